"""The part of a deployment that runs in the server, and writes files under its data directory.

The client sends this module's source with each call, so it imports only the standard library, and
must load even in a Python that is too old for blobsql. A folder is named by a hash of its contents,
and every change is an atomic rename, so a deployment can be killed at any point.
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
# An unused folder is kept this long, since a backend may have chosen it and not yet locked it.
GRACE_SECONDS = 600
SCHEMAS_KEPT = 3  # the code of this many schema versions stays, for databases not yet upgraded


def describe_platform() -> dict[str, Any]:
    """Describe this Python and its machine."""
    return {
        "python": list(sys.version_info[:2]),
        "system": sys.platform,
        "machine": platform.machine(),
        "glibc": platform.libc_ver()[1],
        "macos": platform.mac_ver()[0],
    }


def renew(name: str) -> bool:
    """Restart a folder's grace period, and return whether the folder exists."""
    try:
        os.utime(ROOT / name)
    except FileNotFoundError:
        return False
    return True


def unpack(name: str, files: list[tuple[str, float, bytes]], durable: bool) -> None:
    """Make a folder of files, each (path, modification time, content), with their bytecode."""
    draft = _temporary_name(ROOT / name)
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
            if not renew(name):  # else another deployment was quicker
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def activate(folders: list[str], schema: str, stamp: str, startup: str) -> None:
    """Make `folders` the code for databases with this `schema` fingerprint, and for new ones.

    Other databases keep the folders of their own schemas. Folders that nothing uses are removed.
    """
    by_schema: dict[str, list[str]] = {}  # the oldest first
    with suppress(FileNotFoundError):
        previous = json.loads(CURRENT.read_bytes())
        by_schema = previous.get("by_schema", {"": previous["folders"]})
    for names in by_schema.values():
        for name in names:
            renew(name)
    by_schema.pop(schema, None)
    by_schema = dict([*by_schema.items(), (schema, folders)][-SCHEMAS_KEPT:])
    SITE.mkdir(exist_ok=True)
    _write(SITE / "blobsql_startup.py", startup)
    _write(CURRENT, json.dumps({"folders": folders, "stamp": stamp, "by_schema": by_schema}))
    _write(SITE / "blobsql.pth", "import blobsql_startup\n")
    for folder in ROOT.glob(FOLDERS):
        with suppress(BlockingIOError, FileNotFoundError):
            if time.time() - folder.stat().st_mtime > GRACE_SECONDS:
                _remove_unless_locked(folder)


def write_files(folder: str, files: dict[str, str]) -> bool:
    """Write an extension's files, in order, and return whether that was allowed."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            _write(Path(folder, name), text)
    except OSError:
        return False
    return True


def file_identity(path: str) -> list[object] | None:
    """Return a value that is equal in two processes only if `path` is the same file for both."""
    with suppress(OSError):
        found = Path(path).stat()
        return [platform.node(), found.st_dev, found.st_ino]
    return None


def _write(path: Path, text: str) -> None:
    content = text.encode()
    if path.exists() and path.read_bytes() == content:
        return
    draft = _temporary_name(path)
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
        shutil.rmtree(path.rename(_temporary_name(path)), ignore_errors=True)
    finally:
        os.close(descriptor)


def _temporary_name(path: Path) -> Path:
    return path.with_name(uuid.uuid4().hex[:NAME_DIGITS])
