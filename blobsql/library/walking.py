"""Find the pictures under a folder, and account for everything else in it."""

import os
import stat
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

from blobsql.library import choosing
from blobsql.pictures import sidecars
from blobsql.pictures.formats import HEAD_SIZE, SUFFIXES, identify


class Found(NamedTuple):
    """A file, by its path or URL. `version` changes whenever it or a sidecar may have."""

    path: str
    size: int
    version: str
    modified: int | None = None
    sidecars: tuple[str, ...] = ()
    named: bool = False  # by the user, rather than found in a folder


class Skipped(NamedTuple):
    """A file or folder that was passed over. `reason` names its kind, in the plural."""

    path: str
    reason: str


class Unreadable(NamedTuple):
    path: str
    error: OSError


def named(path: str, status: os.stat_result) -> Found:
    """Return a file that the user has named, with the sidecars beside it."""
    return _found(path, status, sidecars.beside(path))._replace(named=True)


def files(root: str) -> Iterator[Found | Skipped | Unreadable]:
    """Yield what a folder holds. Files come in the order of their names, and before subfolders.

    Links are followed, but no folder is entered twice.
    """
    entered: set[tuple[int, int]] = set()
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        try:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in entered:
                continue
            entered.add((status.st_dev, status.st_ino))
            names = sorted(os.listdir(folder))  # a tenth of the memory that its entries take
        except OSError as error:
            yield Unreadable(folder, error)
            continue
        if folder != root and choosing.is_cache(folder.replace(os.sep, "/"), names):
            yield Skipped(folder, choosing.COPIES)
        else:
            waiting += reversed((yield from _contents(folder, names)))


def _contents(
    folder: str, names: list[str]
) -> Generator[Found | Skipped | Unreadable, None, list[str]]:
    """Yield what a folder's own files are, and return the subfolders to enter."""
    subfolders, prefix, listing = [], os.path.join(folder, ""), choosing.Listing(names)
    for name in names:
        path, suffix = prefix + name, choosing.suffix_of(name)
        if name[0] == ".":
            yield Skipped(path, choosing.HIDDEN)
            continue
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                if choosing.holds_copies(path.replace(os.sep, "/")):
                    yield Skipped(path, choosing.COPIES)
                else:
                    subfolders.append(path)
            elif not stat.S_ISREG(status.st_mode):
                yield Skipped(path, choosing.OTHERS)
            elif objection := listing.objection(name, suffix):
                yield Skipped(path, objection)
            elif suffix in SUFFIXES or _begins_like_a_picture(path):
                yield _found(path, status, [prefix + x for x in listing.sidecars(name)])
            else:
                yield Skipped(path, choosing.kind_of(suffix))
        except OSError as error:
            wanted = suffix in SUFFIXES or _may_be_folder(path)
            yield Unreadable(path, error) if wanted else Skipped(path, choosing.kind_of(suffix))
    return subfolders


def _found(path: str, status: os.stat_result, beside: list[str]) -> Found:
    # The change time catches an editor that puts the modification time back.
    version = f"{status.st_mtime_ns}\0{status.st_ctime_ns}"
    for sidecar in beside:
        with suppress(OSError):
            other = os.stat(sidecar)
            version += f"\0{other.st_size}\0{other.st_mtime_ns}\0{other.st_ctime_ns}"
    return Found(path, status.st_size, version, status.st_mtime_ns % 2**63, tuple(beside))


def _begins_like_a_picture(path: str) -> bool:
    with open(path, "rb", buffering=0) as file:
        return identify(file.read(HEAD_SIZE)) is not None


def _may_be_folder(path: str) -> bool:
    """Return whether a name has no ending, in a folder that can be listed but not entered."""
    return not os.path.lexists(path) and not os.path.splitext(path)[1]
