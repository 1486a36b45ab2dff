"""Find the pictures under a folder."""

import os
import stat
from collections.abc import Iterator

from blobsql.pictures.formats import HEAD_SIZE, SUFFIXES, identify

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


def _may_be_folder(path: str) -> bool:
    """Return whether a name has no ending, in a folder that can be listed but not entered."""
    return not os.path.lexists(path) and not os.path.splitext(path)[1]
