"""Walk a local folder, and yield each of its files as a picture, as skipped or as unreadable."""

import os
import stat
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from time import time_ns
from typing import NamedTuple

from blobsql.library import file_types
from blobsql.pictures import sidecar_names, sidecars
from blobsql.pictures.formats import HEAD_SIZE, SUFFIXES, identify

_CLOCK_RESOLUTION = 3 * 10**9  # nanoseconds; more than the coarsest file system's


class Found(NamedTuple):
    """A picture file, by its path or URL. `version` changes whenever it or a sidecar changes."""

    path: str
    size: int
    version: str
    modified: int | None = None
    sidecars: tuple[str, ...] = ()
    named: bool = False  # by the user, rather than found in a folder


class Skipped(NamedTuple):
    """A file or folder that is not ingested. `reason` is a plural, such as "hidden files"."""

    path: str
    reason: str


class Unreadable(NamedTuple):
    """A file or folder that could not be opened."""

    path: str
    error: OSError


def single_file(path: str, status: os.stat_result) -> Found:
    """Return the record of one file that the user gave by its path, with its sidecars."""
    folder = path[: path.rfind(os.sep) + 1]
    try:
        # Most folders have no sidecars, so that answer is cached by the folder's time. A folder
        # that has only just changed could change again and keep its time, so it is not cached.
        changed = os.stat(folder).st_mtime_ns
        no_sidecars = time_ns() > changed + _CLOCK_RESOLUTION and not _has_sidecars(folder, changed)
    except OSError:
        no_sidecars = False
    return _found(path, status, () if no_sidecars else sidecars.beside(path), named=True)


def files(root: str) -> Iterator[Found | Skipped | Unreadable]:
    """Yield everything under a folder: files in the order of their names, then subfolders.

    Links are followed, but no folder is visited twice.
    """
    visited: set[tuple[int, int]] = set()
    to_visit = [root]
    while to_visit:
        folder = to_visit.pop()
        try:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in visited:
                continue
            visited.add((status.st_dev, status.st_ino))
            names = sorted(os.listdir(folder))  # a tenth of the memory that its entries take
        except OSError as error:
            yield Unreadable(folder, error)
            continue
        if folder != root and file_types.is_cache(folder.replace(os.sep, "/"), names):
            yield Skipped(folder, file_types.COPIES)
        else:
            to_visit += reversed((yield from _contents(folder, names)))


def _contents(
    folder: str, names: list[str]
) -> Generator[Found | Skipped | Unreadable, None, list[str]]:
    """Yield the files directly in a folder, and return the subfolders to visit."""
    subfolders, prefix = [], os.path.join(folder, "")
    listing = file_types.Listing(names, lambda name: sidecars.load(prefix + name))
    for name in names:
        path, suffix = prefix + name, file_types.suffix_of(name)
        if name[0] == ".":
            yield Skipped(path, file_types.HIDDEN)
            continue
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                if suffix not in file_types.ALWAYS_TAKEN and (
                    reason := _reason_to_skip(path, name, listing)
                ):
                    yield Skipped(path, reason)
                elif listing.sidecars:
                    yield _found(path, status, [prefix + x for x in listing.sidecars_of(name)])
                else:
                    yield _found(path, status)
            elif not stat.S_ISDIR(status.st_mode):
                yield Skipped(path, file_types.OTHERS)
            elif file_types.is_copies_folder(path.replace(os.sep, "/")):
                yield Skipped(path, file_types.COPIES)
            else:
                subfolders.append(path)
        except OSError as error:
            wanted = suffix in SUFFIXES or _may_be_folder(path)
            yield (
                Unreadable(path, error)
                if wanted
                else Skipped(path, file_types.reason_for_suffix(suffix))
            )
    return subfolders


def _found(
    path: str, status: os.stat_result, sidecar_paths: Sequence[str] = (), named: bool = False
) -> Found:
    # The change time catches an editor that puts the modification time back.
    modified = status.st_mtime_ns
    version = f"{modified}\0{status.st_ctime_ns}"
    for sidecar in sidecar_paths:
        with suppress(OSError):
            other = os.stat(sidecar)
            version += f"\0{other.st_size}\0{other.st_mtime_ns}\0{other.st_ctime_ns}"
    if sidecar_paths:
        version += f"\0{sidecar_names.RULES_VERSION}"
    return Found._make(
        (path, status.st_size, version, modified % 2**63, tuple(sidecar_paths), named)
    )


@lru_cache(maxsize=2**16)
def _has_sidecars(folder: str, _changed: int) -> bool:
    return any(name.endswith(sidecar_names.SUFFIXES) for name in os.listdir(folder))


def _reason_to_skip(path: str, name: str, listing: file_types.Listing) -> str | None:
    """Return why a file is skipped, or None. If its name doesn't tell, read its first bytes."""
    suffix = file_types.suffix_of(name)
    # A name such as a.jpg.json is a sidecar's. There may be one for each photo, so it isn't opened.
    is_sidecar = suffix == ".json" and not SUFFIXES.isdisjoint(
        f".{x}" for x in name.lower().split(".")
    )
    if not is_sidecar and file_types.holds_labels(path):
        return file_types.LABELS
    if (reason := listing.reason_to_skip(name, suffix)) or suffix in SUFFIXES:
        return reason
    with open(path, "rb", buffering=0) as file:
        return None if identify(file.read(HEAD_SIZE)) else file_types.reason_for_suffix(suffix)


def _may_be_folder(path: str) -> bool:
    """Return whether a name has no ending, in a folder that can be listed but not entered."""
    return not os.path.lexists(path) and not os.path.splitext(path)[1]
