"""Find the pictures under a folder."""

import os
from collections.abc import Iterator
from operator import attrgetter

from blobsql.pictures.formats import HEAD_SIZE, SUFFIXES, identify

# A file with any other ending is taken if it begins like a picture. These may, and are not:
# sidecars, notes, and cameras' raw files, which are TIFF outside.
_SIDECARS = ".thm .xmp .aae .pp3 .dop .json .xml .txt .md .csv .db .ini .bak .tmp .part .crdownload"
_RAW = ".3fr .arw .cr2 .dcr .dng .erf .iiq .kdc .mef .mos .nef .nrw .pef .sr2 .srf .srw"
_PASSED_OVER = frozenset(f"{_SIDECARS} {_RAW}".split())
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
            entries = sorted(os.scandir(folder), key=attrgetter("name"))
        except OSError as error:
            yield folder, error
            continue

        subfolders = []
        for entry in entries:
            name = entry.name
            if name[0] == ".":
                continue
            suffix = name[name.rfind(".") :].lower()
            try:
                if entry.is_file():
                    if suffix in SUFFIXES or (suffix not in _PASSED_OVER and _looks_right(entry)):
                        yield entry.path, entry.stat()
                elif entry.is_dir():
                    subfolders += [] if name in _SYSTEM_FOLDERS else [entry.path]
                elif suffix in SUFFIXES:
                    entry.stat()  # a broken link raises, and a pipe or a device is passed over
            except OSError as error:
                if suffix in SUFFIXES:
                    yield entry.path, error
        waiting += reversed(subfolders)


def _looks_right(entry: os.DirEntry[str]) -> bool:
    with open(entry, "rb", buffering=0) as file:
        return identify(file.read(HEAD_SIZE)) is not None
