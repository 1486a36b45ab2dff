"""Copy large stored values, such as packs and text models, to files that all connections map.

A file is named by its content's hash, which is checked once, when it is copied. Checking it at each
opening would cost more than many queries. Instead, a finished file gets a modification time that is
computed from its name and size, and any later write or truncation changes that time. Callers must
check it before each use: reading past the end of a mapped file kills the process, and with it the
whole server.

A copy that is cancelled, as by a statement timeout, leaves a partial file, which the next one
continues.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Protocol
from zlib import crc32

from blobsql.errors import Error
from blobsql.store.session import Session

_ATTEMPTS = 100


class StoredFile(Protocol):
    """A file's content as the database holds it: in parts, one in each row."""

    @property
    def digest(self) -> bytes: ...

    def part_sizes(self) -> Sequence[int]:
        """Return the size of each part, in order."""

    def read_part(self, number: int) -> bytes:
        """Return a part, counting from 0. It is empty if its row is gone."""

    def verify(self, parts: Iterable[bytes]) -> None:
        """Raise an Error unless these parts have the digest. This must run no statement."""


def inode(folder: Path, digest: bytes) -> int | None:
    """Return the inode of a finished and unchanged file, or None if there is none."""
    try:
        status = os.stat(f"{folder}/{digest.hex()}")
    except FileNotFoundError:
        return None
    return status.st_ino if status.st_mtime == _finished_mtime(digest, status.st_size) else None


def mapped(
    session: Session, folder: Path, stored: StoredFile, needed: Callable[[bytes], bool]
) -> mmap:
    """Map a stored file, after copying it to `folder` if it is not there.

    Before a copy, the folder's other files are deleted unless `needed` is true of their digests.
    """
    for _ in range(_ATTEMPTS):
        # The folder may be deleted at any time, even between these steps.
        with suppress(FileNotFoundError, FileExistsError):
            if not inode(folder, stored.digest):
                make_folder(folder)
                with session.lock(folder / "lock"):
                    if not inode(folder, stored.digest):
                        _delete_unneeded(folder, needed)
                        return _copy(folder, stored)
            with (folder / stored.digest.hex()).open("rb") as file:
                return mmap(file.fileno(), 0, access=ACCESS_READ)
    raise Error(f"can't keep a cache in {folder}", hint="See that it can be a folder.")


def make_folder(folder: Path) -> None:
    """Create a cache folder and the two above it, readable by this user alone."""
    for path in (*folder.parents[1::-1], folder):
        path.mkdir(0o700, parents=True, exist_ok=True)


def _delete_unneeded(folder: Path, needed: Callable[[bytes], bool]) -> None:
    for path in folder.glob("[0-9a-f]" * 64 + "*"):
        if not needed(bytes.fromhex(path.stem)):
            path.unlink(missing_ok=True)


def _copy(folder: Path, stored: StoredFile) -> mmap:
    """Write the parts that the partial file lacks, then verify it, rename it and map it.

    The file is never truncated, and each part goes to its own offset. So no harm is done if two
    processes write at once, as they can after the lock file has been deleted.
    """
    partial = folder / f"{stored.digest.hex()}.partial"
    sizes = stored.part_sizes()
    with open(os.open(partial, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        copied = file.seek(0, os.SEEK_END)
        for number, end in enumerate(accumulate(sizes)):
            if end > copied:
                file.seek(end - sizes[number])
                file.write(stored.read_part(number))

        # No statement runs from here on, so no timeout can interrupt the rest.
        file.flush()
        file.seek(0)
        try:
            # The last part is read to the end, in case the file is too long.
            stored.verify(map(file.read, [*sizes[:-1], -1]))
        except Error:
            partial.unlink(missing_ok=True)
            if not copied:
                raise
            return _copy(folder, stored)  # a crash may have damaged what was copied earlier
        os.fsync(file.fileno())
        os.utime(file.fileno(), (0, _finished_mtime(stored.digest, file.tell())))
        with suppress(FileNotFoundError):
            partial.replace(folder / stored.digest.hex())
        return mmap(file.fileno(), 0, access=ACCESS_READ)


def _finished_mtime(digest: bytes, size: int) -> int:
    """Return a time in 1987 to 2004, in even seconds, which any file system can hold."""
    return 2**29 + crc32(digest + size.to_bytes(8)) % 2**28 * 2
