"""Find builds of numpy, orjson and FAISS that fit a server's Python and platform."""

import logging
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from packaging import tags
from packaging.requirements import Requirement

from blobsql import paths
from blobsql.errors import SetupError
from blobsql.server import packages

OLDEST_PYTHON = [3, 11]
OLDEST_GLIBC_MINOR = 17


class Wheel(NamedTuple):
    requirement: Requirement
    folders: tuple[str, ...]  # the package, and on Linux the shared libraries that it brings


NUMPY = Wheel(Requirement("numpy>=2.1,<3"), ("numpy", "numpy.libs"))
ORJSON = Wheel(Requirement("orjson>=3.10,<4"), ("orjson",))
FAISS = Wheel(Requirement("faiss-cpu>=1.16,<2"), ("faiss", "faiss_cpu.libs"))


@dataclass(frozen=True)
class Target:
    """A server's Python, as `deploy_receiver.describe_platform` reports it."""

    python: list[int]  # major, minor
    system: str
    machine: str
    glibc: str  # empty if it has none
    macos: str

    def abi(self) -> str:
        """Return the wheel tag of the interpreter, such as cp311."""
        return "cp{}{}".format(*self.python)

    def platforms(self) -> list[str]:
        """Return the tags of the self-contained wheels that the machine runs, newest first."""
        if self.system == "darwin":
            major, minor, *_ = map(int, f"{self.macos}.0".split("."))
            # Releases from 11 on say 10.16 to a Python that was built for an older one.
            version = (11, 0) if (major, minor) == (10, 16) else (major, minor)
            return list(tags.mac_platforms(version, self.machine))
        if not self.glibc:
            return [f"musllinux_1_{minor}_{self.machine}" for minor in (2, 1)]
        minors = range(int(self.glibc.split(".")[1]), OLDEST_GLIBC_MINOR - 1, -1)
        return [f"manylinux_2_{minor}_{self.machine}" for minor in minors]


def folders_for(target: Target) -> list[Path]:
    """Return the folders of compiled packages for `target`: ours if they fit, else downloads."""
    if target.python < OLDEST_PYTHON:
        raise SetupError(
            "the server's PL/Python is Python {}.{}".format(*target.python),
            hint="blobsql needs one built with Python {}.{} or later.".format(*OLDEST_PYTHON),
        )
    if target.system not in ("linux", "darwin"):
        raise SetupError(f"the server runs on {target.system}; blobsql needs Linux or macOS")
    found = _find(NUMPY, target) + _find(ORJSON, target)
    try:
        found += _find(FAISS, target)
    except SetupError as error:  # it has wheels for fewer machines than numpy
        logging.getLogger("blobsql").warning(
            "%s, so it will search embeddings more slowly. %s", error.message, error.hint
        )
    return found


def _find(wheel: Wheel, target: Target) -> list[Path]:
    if _fits(wheel, target):
        site = packages.folder_of(wheel.folders[0]).parent
    else:
        from filelock import FileLock

        name = [wheel.requirement.name, target.abi(), target.platforms()[0]]
        site = paths.cache_folder() / "-".join(name)
        with FileLock(f"{site}.lock"):
            if not site.exists():
                download(wheel, target, site)
    return [site / folder for folder in wheel.folders]


def _fits(wheel: Wheel, target: Target) -> bool:
    """Return whether the wheel that is installed here would run in the server."""
    ours = next(iter(metadata.distributions(name=wheel.requirement.name)), None)
    if not ours or ours.version not in wheel.requirement.specifier:
        return False
    lines = (ours.read_text("WHEEL") or "").splitlines()
    runs = tags.cpython_tags(target.python, [target.abi()], target.platforms())
    return any(f"Tag: {tag}" in lines for tag in runs)


def download(wheel: Wheel, target: Target, folder: Path) -> None:
    """Install a wheel for `target` into a new folder, with pip."""
    with TemporaryDirectory(dir=folder.parent) as aside:
        draft = Path(aside, folder.name)
        options = [
            f"--target={draft}",
            "--python-version={}.{}".format(*target.python),
            "--implementation=cp",
            f"--abi={target.abi()}",
            *(f"--platform={platform}" for platform in target.platforms()),
            "--only-binary=:all:",
            "--no-compile",
            "--no-deps",
            "--quiet",
        ]
        pip = subprocess.run(
            [sys.executable, "-P", "-m", "pip", "install", *options, str(wheel.requirement)],
            capture_output=True,
            text=True,
        )
        if pip.returncode:
            raise SetupError(
                f"could not download {folder.name} for the server",
                pip.stderr.strip(),
                f"Check the network, or unzip a wheel that fits the server into {folder}.",
            )
        draft.rename(folder)
