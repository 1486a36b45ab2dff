"""Find the pictures under a folder, and account for everything else in it."""

import os
import stat
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

from blobsql.library import choosing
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
    folder, name = os.path.split(path)
    prefix, names = os.path.join(folder, ""), list(choosing.sidecar_names(name))
    names += [x.removesuffix("xmp") + "XMP" for x in names if x.endswith(".xmp")]
    listing = choosing.Listing([x for x in names if os.access(prefix + x, os.F_OK)])
    return _found(prefix, name, status, listing)._replace(named=True)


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
                yield _found(prefix, name, status, listing)
            else:
                yield Skipped(path, choosing.kind_of(suffix))
        except OSError as error:
            wanted = suffix in SUFFIXES or _may_be_folder(path)
            yield Unreadable(path, error) if wanted else Skipped(path, choosing.kind_of(suffix))
    return subfolders


def _found(prefix: str, name: str, status: os.stat_result, listing: choosing.Listing) -> Found:
    # The change time catches an editor that puts the modification time back.
    version, sidecars = f"{status.st_mtime_ns}\0{status.st_ctime_ns}", []
    for sidecar in listing.sidecars(name):
        with suppress(OSError):
            beside = os.stat(prefix + sidecar)
            if stat.S_ISREG(beside.st_mode):
                version += f"\0{beside.st_size}\0{beside.st_mtime_ns}\0{beside.st_ctime_ns}"
                sidecars.append(prefix + sidecar)
    modified = status.st_mtime_ns % 2**63
    return Found(prefix + name, status.st_size, version, modified, tuple(sidecars))


def _begins_like_a_picture(path: str) -> bool:
    with open(path, "rb", buffering=0) as file:
        return identify(file.read(HEAD_SIZE)) is not None


def _may_be_folder(path: str) -> bool:
    """Return whether a name has no ending, in a folder that can be listed but not entered."""
    return not os.path.lexists(path) and not os.path.splitext(path)[1]


# A file with any other ending is taken if it begins like a picture. These may, and are not:
# sidecars, notes, and cameras' raw files, which are TIFF outside.
_SIDECARS = ".thm .xmp .aae .pp3 .dop .json .xml .txt .md .csv .db .ini .bak .tmp .part .crdownload"
_RAW = ".3fr .arw .cr2 .dcr .dng .erf .iiq .kdc .mef .mos .nef .nrw .pef .sr2 .srf .srw"
_PASSED_OVER = frozenset(f"{_SIDECARS} {_RAW}".split())
_BACKUPS = ("~", "_original")  # as editors and exiftool leave them
_SYSTEM_FOLDERS = frozenset(
    ["@eaDir", "__MACOSX", "$RECYCLE.BIN", "#recycle", "System Volume Information", "lost+found"]
)


def walk(root: str) -> Iterator[tuple[str, os.stat_result | OSError]]:
    """Yield each picture's path with its status, and each thing that can't be read with its error.

    Files come in the order of their names, and before subfolders. Links are followed, but no
    folder is entered twice.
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
            yield folder, error
            continue

        subfolders, prefix = [], os.path.join(folder, "")
        for name in names:
            if name[0] == ".":
                continue
            path, suffix = prefix + name, name[name.rfind(".") :].lower()
            try:
                status = os.stat(path)
                if stat.S_ISREG(status.st_mode):
                    if suffix in SUFFIXES or _looks_right(path, suffix):
                        yield path, status
                elif stat.S_ISDIR(status.st_mode) and name not in _SYSTEM_FOLDERS:
                    subfolders.append(path)
            except OSError as error:
                if suffix in SUFFIXES or _may_be_folder(path):
                    yield path, error
        waiting += reversed(subfolders)


def is_wanted(relative: str) -> bool:
    """Return whether to take a file by its path alone, where looking inside costs a request."""
    *folders, name = parts = relative.split("/")
    hidden = any(x.startswith(".") for x in parts) or not _SYSTEM_FOLDERS.isdisjoint(folders)
    return not hidden and os.path.splitext(name)[1].lower() in SUFFIXES


def _looks_right(path: str, suffix: str) -> bool:
    if suffix in _PASSED_OVER or suffix.endswith(_BACKUPS):
        return False
    with open(path, "rb", buffering=0) as file:
        return identify(file.read(HEAD_SIZE)) is not None
