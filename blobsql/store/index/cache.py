"""Packs as memory-mapped files, so that all connections share one copy.

A file is named by its content's hash. Hashing it at each opening would cost more than many queries,
so its modification time is set to a seal made from its name and size: any write or truncation
breaks the seal. That is checked before each use, because reading past the end of a mapped file
kills the process, and with it a whole server.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

from blobsql.engine.pack import Pack
from blobsql.errors import Error

_MOST_OPEN = 200  # each mapping holds a file descriptor
_open: dict[bytes, tuple[int, Pack]] = {}  # inode and pack by digest, least recently used first


def find(folder: Path, digest: bytes) -> Pack | None:
    """Return a pack if its file is there and sound."""
    path = f"{folder}/{digest.hex()}"
    inode, pack = _open.pop(digest, (None, None))
    try:
        status = os.stat(path)
        if status.st_mtime != _seal(digest, status.st_size):
            return None
        if pack is None or status.st_ino != inode:
            with Path(path).open("rb") as file:
                pack = _map(file)
    except FileNotFoundError:
        return None
    _open[digest] = (status.st_ino, pack)
    if len(_open) > _MOST_OPEN:
        _open.pop(next(iter(_open)), None)
    return pack


def store(folder: Path, digest: bytes, parts: Iterable[bytes]) -> Pack:
    """Write a pack's file aside, and rename it. The caller holds the folder's lock."""
    aside, written = folder / "partial", sha256()
    aside.unlink(missing_ok=True)
    with aside.open("x+b") as file:
        for part in parts:
            written.update(part)
            file.write(part)
        if written.digest() != digest:
            raise Error(
                f"pack {digest.hex()[:12]} of the index is missing or damaged",
                hint='Rebuild the index with "blobsql init --reindex".',
            )
        file.flush()
        os.fsync(file.fileno())
        os.utime(file.fileno(), (0, _seal(digest, file.tell())))
        with suppress(FileNotFoundError):  # the cache may be emptied at any time
            aside.replace(folder / digest.hex())
        return _map(file)


def sweep(folder: Path, digests: Iterable[bytes]) -> None:
    """Delete the files of all packs but these."""
    kept = {digest.hex() for digest in digests}
    for path in folder.glob("[0-9a-f]" * 64):
        if path.name not in kept:
            path.unlink(missing_ok=True)


def release(digests: Iterable[bytes]) -> None:
    """Unmap packs that have been replaced, so that their deleted files free their space."""
    for digest in digests:
        _open.pop(digest, None)


def _seal(digest: bytes, size: int) -> int:
    """Return a time in 1987 to 2004, in even seconds, which any file system can hold."""
    return 2**29 + crc32(digest + size.to_bytes(8)) % 2**28 * 2


def _map(file: BinaryIO) -> Pack:
    return Pack(mmap(file.fileno(), 0, access=ACCESS_READ))
