"""Find a build of numpy that fits a server's Python and platform."""

import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from blobsql.errors import SetupError
from blobsql.server import folders, packages

OLDEST_PYTHON = [3, 11]
NUMPY = "numpy>=2.1,<3"
OLDEST_GLIBC_MINOR = 17


@dataclass(frozen=True)
class Target:
    """A server's Python, as `receiver.survey` describes it."""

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
            return self._macos_platforms()
        if not self.glibc:
            return [f"musllinux_1_{minor}_{self.machine}" for minor in (2, 1)]
        minors = range(int(self.glibc.split(".")[1]), OLDEST_GLIBC_MINOR - 1, -1)
        return [f"manylinux_2_{minor}_{self.machine}" for minor in minors]

    def _macos_platforms(self) -> list[str]:
        major, minor, *_ = map(int, f"{self.macos}.0".split("."))
        if (major, minor) == (10, 16):  # what 11 and later tell a Python built for an older one
            major = 11
        versions = [f"{x}_0" for x in range(major, 10, -1)]
        if self.machine == "x86_64":
            versions += [f"10_{x}" for x in range(minor if major == 10 else 16, 8, -1)]
        return [f"macosx_{version}_{self.machine}" for version in versions]


def numpy_for(target: Target) -> Path:
    """Return the folder of a numpy package for `target`: ours if it fits, else a download."""
    if target.python < OLDEST_PYTHON:
        raise SetupError(
            "the server's PL/Python is Python {}.{}".format(*target.python),
            hint="blobsql needs one built with Python {}.{} or later.".format(*OLDEST_PYTHON),
        )
    if target.system not in ("linux", "darwin"):
        raise SetupError(f"the server runs on {target.system}; blobsql needs Linux or macOS")
    ours = (metadata.distribution("numpy").read_text("WHEEL") or "").splitlines()
    abi = target.abi()
    if any(f"Tag: {abi}-{abi}-{platform}" in ours for platform in target.platforms()):
        return packages.folder_of("numpy")
    from filelock import FileLock

    folder = folders.cache() / f"numpy-{abi}-{target.platforms()[0]}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            _download(target, folder)
    return folder / "numpy"


def _download(target: Target, folder: Path) -> None:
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
            "--quiet",
        ]
        pip = subprocess.run(
            [sys.executable, "-P", "-m", "pip", "install", *options, NUMPY],
            capture_output=True,
            text=True,
        )
        if pip.returncode:
            raise SetupError(
                f"could not download {folder.name} for the server",
                pip.stderr.strip(),
                f"Check the network, or unzip a numpy wheel that fits the server into {folder}.",
            )
        draft.rename(folder)
