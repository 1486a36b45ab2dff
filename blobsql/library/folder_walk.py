"""Find the pictures under a folder, and account for everything else in it."""

import os
import stat
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from time import time_ns
from typing import NamedTuple

from blobsql.library import file_types
from blobsql.pictures import sidecars
from blobsql.pictures.formats import HEAD_SIZE, SUFFIXES, identify

_TICK = 3 * 10**9  # nanoseconds; more than the coarsest file system's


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
    folder = path[: path.rfind(os.sep) + 1]
    try:
        # Most folders have none, which one listing shows for all their files. A folder that has
        # only just changed could change again within the same tick of its clock.
        changed = os.stat(folder).st_mtime_ns
        alone = time_ns() > changed + _TICK and not _has_sidecars(folder, changed)
    except OSError:
        alone = False
    return _found(path, status, () if alone else sidecars.beside(path), named=True)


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
        if folder != root and file_types.is_cache(folder.replace(os.sep, "/"), names):
            yield Skipped(folder, file_types.COPIES)
        else:
            waiting += reversed((yield from _contents(folder, names)))


def _contents(
    folder: str, names: list[str]
) -> Generator[Found | Skipped | Unreadable, None, list[str]]:
    """Yield what a folder's own files are, and return the subfolders to enter."""
    subfolders, prefix, listing = [], os.path.join(folder, ""), file_types.Listing(names)
    for name in names:
        path, suffix = prefix + name, file_types.suffix_of(name)
        if name[0] == ".":
            yield Skipped(path, file_types.HIDDEN)
            continue
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                if suffix not in file_types.ALWAYS_TAKEN and (
                    why := _objection(path, name, listing)
                ):
                    yield Skipped(path, why)
                elif listing.sidecars:
                    yield _found(path, status, [prefix + x for x in listing.sidecars_of(name)])
                else:
                    yield _found(path, status)
            elif not stat.S_ISDIR(status.st_mode):
                yield Skipped(path, file_types.OTHERS)
            elif file_types.holds_copies(path.replace(os.sep, "/")):
                yield Skipped(path, file_types.COPIES)
            else:
                subfolders.append(path)
        except OSError as error:
            wanted = suffix in SUFFIXES or _may_be_folder(path)
            yield Unreadable(path, error) if wanted else Skipped(path, file_types.kind_of(suffix))
    return subfolders


def _found(
    path: str, status: os.stat_result, beside: Sequence[str] = (), named: bool = False
) -> Found:
    # The change time catches an editor that puts the modification time back.
    modified = status.st_mtime_ns
    version = f"{modified}\0{status.st_ctime_ns}"
    for sidecar in beside:
        with suppress(OSError):
            other = os.stat(sidecar)
            version += f"\0{other.st_size}\0{other.st_mtime_ns}\0{other.st_ctime_ns}"
    return Found._make((path, status.st_size, version, modified % 2**63, tuple(beside), named))


@lru_cache(maxsize=2**16)
def _has_sidecars(folder: str, _changed: int) -> bool:
    return any(name.endswith(sidecars.SUFFIXES) for name in os.listdir(folder))


def _objection(path: str, name: str, listing: file_types.Listing) -> str | None:
    """Return why a file is passed over, looking at its first bytes if its name leaves it open."""
    suffix = file_types.suffix_of(name)
    if (why := listing.objection(name, suffix)) or suffix in SUFFIXES:
        return why
    with open(path, "rb", buffering=0) as file:
        return None if identify(file.read(HEAD_SIZE)) else file_types.kind_of(suffix)


def _may_be_folder(path: str) -> bool:
    """Return whether a name has no ending, in a folder that can be listed but not entered."""
    return not os.path.lexists(path) and not os.path.splitext(path)[1]
