"""The server's half of a deployment: functions that write under its data directory.

The client sends this module's source with each call, so it imports only the standard library, and
must load in a Python old enough to be refused. Deployments need no lock against each other: names
depend on contents, and every change is a rename.
"""

from __future__ import annotations

import compileall
import json
import os
import platform
import shutil
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path("blobsql")
SITE = ROOT / "python"
CURRENT = SITE / "current"
# pg_basebackup fails on a data directory with any longer path, so folders' names are short.
LONGEST_PATH = 99
NAME_DIGITS = 10
FOLDERS = "[0-9a-f]" * NAME_DIGITS  # a glob
# A folder that a deployment or a starting backend has just chosen is not yet locked by anyone.
GRACE_SECONDS = 600


def survey() -> dict[str, Any]:
    """Describe this Python and its machine."""
    return {
        "python": list(sys.version_info[:2]),
        "system": sys.platform,
        "machine": platform.machine(),
        "glibc": platform.libc_ver()[1],
        "macos": platform.mac_ver()[0],
    }


def claim(name: str) -> bool:
    """Return whether a folder is there, and if so keep it for the grace period."""
    try:
        os.utime(ROOT / name)
    except FileNotFoundError:
        return False
    return True


def unpack(name: str, files: list[tuple[str, float, bytes]], durable: bool) -> None:
    """Make a folder of files, each (path, modification time, content), with their bytecode."""
    draft = _aside(ROOT / name)
    try:
        for relative, modified, content in files:
            path = draft / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            os.utime(path, (modified, modified))  # bytecode that came along stays valid
        compileall.compile_dir(draft, quiet=2)
        for bytecode in draft.rglob("*.pyc"):
            if len(str(bytecode)) > LONGEST_PATH:
                bytecode.unlink()
        if durable:
            os.sync()  # before the rename; an fsync of each file takes fifty times as long
        try:
            draft.rename(ROOT / name)
        except OSError:
            if not claim(name):  # else another deployment was quicker
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def activate(folders: list[str], stamp: str, startup: str) -> None:
    """Make new backends import from `folders`, and remove the folders that none uses."""
    with suppress(FileNotFoundError):
        for outgoing in json.loads(CURRENT.read_bytes())["folders"]:
            claim(outgoing)
    SITE.mkdir(exist_ok=True)
    _write(SITE / "blobsql_startup.py", startup)
    _write(CURRENT, json.dumps({"folders": folders, "stamp": stamp}))
    _write(SITE / "blobsql.pth", "import blobsql_startup\n")
    for folder in ROOT.glob(FOLDERS):
        with suppress(BlockingIOError, FileNotFoundError):
            if time.time() - folder.stat().st_mtime > GRACE_SECONDS:
                _remove_unless_locked(folder)


def place(folder: str, files: dict[str, str]) -> bool:
    """Write an extension's files, in order, and return whether that was allowed."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            _write(Path(folder, name), text)
    except OSError:
        return False
    return True


def identify(path: str) -> list[object] | None:
    """Return a value that is the same in two processes only if they see the same file there."""
    with suppress(OSError):
        found = Path(path).stat()
        return [platform.node(), found.st_dev, found.st_ino]
    return None


def _write(path: Path, text: str) -> None:
    content = text.encode()
    if path.exists() and path.read_bytes() == content:
        return
    draft = _aside(path)
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file)
    draft.chmod(0o644)
    draft.replace(path)


def _remove_unless_locked(path: Path) -> None:
    import fcntl  # a client on Windows imports this module too

    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Renamed first, so that a folder under its own name is always complete.
        shutil.rmtree(path.rename(_aside(path)), ignore_errors=True)
    finally:
        os.close(descriptor)


def _aside(path: Path) -> Path:
    return path.with_name(uuid.uuid4().hex[:NAME_DIGITS])
