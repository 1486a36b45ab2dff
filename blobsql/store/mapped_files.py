"""Stored bytes as memory-mapped files, so that all connections share one copy.

A file is named by its content's hash. Hashing it at each opening would cost more than many queries.
Instead its modification time is set to a number computed from its name and size, the seal, which
any write or truncation changes. Check it before each use: reading past the end of a mapped file
kills the process, and with it a whole server.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from mmap import ACCESS_READ, mmap
from pathlib import Path
from zlib import crc32

from blobsql.errors import Error
from blobsql.store.session import Session

_ATTEMPTS = 100


def inode(folder: Path, digest: bytes) -> int | None:
    """Return the inode of a file that is there and sealed."""
    try:
        status = os.stat(f"{folder}/{digest.hex()}")
    except FileNotFoundError:
        return None
    return status.st_ino if status.st_mtime == _seal(digest, status.st_size) else None


def mapped(
    session: Session,
    folder: Path,
    digest: bytes,
    parts: Callable[[], Iterable[bytes]],
    needed: Callable[[bytes], bool],
) -> mmap:
    """Map a file. If it is not there, write its `parts`, and delete those no longer `needed`."""
    for _ in range(_ATTEMPTS):
        # The folder may be deleted at any time, even between these steps.
        with suppress(FileNotFoundError, FileExistsError):
            if not inode(folder, digest):
                for above in (*folder.parents[1::-1], folder):
                    above.mkdir(0o700, parents=True, exist_ok=True)
                with session.lock(folder / "lock"):
                    if not inode(folder, digest):
                        for path in folder.glob("[0-9a-f]" * 64):
                            if not needed(bytes.fromhex(path.name)):
                                path.unlink(missing_ok=True)
                        return _written(folder, digest, parts())
            with (folder / digest.hex()).open("rb") as file:
                return mmap(file.fileno(), 0, access=ACCESS_READ)
    raise Error(f"can't keep a cache in {folder}", hint="See that it can be a folder.")


def _written(folder: Path, digest: bytes, parts: Iterable[bytes]) -> mmap:
    aside = folder / "partial"
    aside.unlink(missing_ok=True)
    with aside.open("x+b") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
        os.utime(file.fileno(), (0, _seal(digest, file.tell())))
        with suppress(FileNotFoundError):
            aside.replace(folder / digest.hex())
        return mmap(file.fileno(), 0, access=ACCESS_READ)


def _seal(digest: bytes, size: int) -> int:
    """Return a time in 1987 to 2004, in even seconds, which any file system can hold."""
    return 2**29 + crc32(digest + size.to_bytes(8)) % 2**28 * 2
