"""The Python packages that a server needs, as files to send."""

import compileall
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import cache_from_source, find_spec
from pathlib import Path

from blobsql.server.deploy_receiver import NAME_DIGITS

PURE_LIBRARIES = ("lark", "sqlglot", "packaging")  # the faiss package imports `packaging`
SKIPPED_FOLDERS = ("__pycache__", "tests", "_examples", "contrib")
SKIPPED_ENDINGS = (".pyi", ".pyc", "~", ".npz")  # only an ingest reads the models' projections
COMPILED_ENDINGS = (".so", ".pyd")  # optional accelerators, built for our platform


@dataclass(frozen=True)
class Bundle:
    """The files of one folder on the server: each one's path there, mapped to its local path."""

    files: dict[str, str]

    def name(self) -> str:
        """Return the folder's name, which depends on all of its contents."""
        digest = hashlib.sha256()
        for relative, path in sorted(self.files.items()):
            content = Path(path).read_bytes()
            digest.update(f"{relative}\0{len(content)}\0".encode())
            digest.update(content)
        return digest.hexdigest()[:NAME_DIGITS]

    def contents(self) -> list[tuple[str, float, bytes]]:
        """Return each file's path, modification time and content, and likewise its bytecode.

        Compiling is the slowest step of a deployment, so the client does it and keeps the result
        for next time. A server with another version of Python compiles its own bytecode.
        """
        files = dict(self.files)
        for relative, path in self.files.items():
            if path.endswith(".py") and compileall.compile_file(path, quiet=2):
                bytecode = Path(cache_from_source(path))
                folder = relative.rpartition("/")[0]
                files[f"{folder}/__pycache__/{bytecode.name}"] = str(bytecode)
        return [
            (relative, Path(path).stat().st_mtime, Path(path).read_bytes())
            for relative, path in files.items()
        ]


def own() -> Bundle:
    """Return blobsql itself, with its SQL, grammar and data files."""
    return Bundle(dict(_files(folder_of("blobsql"))))


def libraries(compiled: list[Path]) -> Bundle:
    """Return the pure-Python libraries, and the packages in the `compiled` folders."""
    files = {name: path for folder in compiled for name, path in _files(folder)}
    for library in PURE_LIBRARIES:
        files |= _files(folder_of(library), SKIPPED_ENDINGS + COMPILED_ENDINGS)
    return Bundle(files)


@cache
def library_versions() -> list[str]:
    """Return the libraries' versions, a quick stand-in for a hash of their files."""
    return [metadata.version(library) for library in ("numpy", *PURE_LIBRARIES)]


def folder_of(package: str) -> Path:
    """Return an installed package's folder, without importing it."""
    spec = find_spec(package)
    assert spec and spec.origin
    return Path(spec.origin).parent


def _files(package: Path, skipped: tuple[str, ...] = SKIPPED_ENDINGS) -> Iterator[tuple[str, str]]:
    above = len(str(package)) - len(package.name)
    for folder, folders, names in os.walk(package, followlinks=True):
        folders[:] = [name for name in folders if name not in SKIPPED_FOLDERS]
        for name in names:
            if not name.startswith(".") and not name.endswith(skipped):
                path = f"{folder}/{name}"
                yield path[above:].replace(os.sep, "/"), path
