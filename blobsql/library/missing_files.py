"""What this machine's disks say of stored files: still there, deleted, or perhaps unplugged."""

import os
from collections import Counter
from collections.abc import Iterable
from functools import cache

from blobsql import paths
from blobsql.library import folder_walk
from blobsql.library.file_types import COPIES, HIDDEN
from blobsql.library.folder_walk import Found, Skipped
from blobsql.store.sources import SourceRow


def anchor(folder: str, root: str | None) -> str:
    """Return the folder that will be empty or absent if the disk of `folder` is unplugged.

    That is its nearest mount point or link, or else the `root` under which it was found.
    """
    while (
        root and len(folder) > len(root) and not (os.path.ismount(folder) or os.path.islink(folder))
    ):
        folder = os.path.dirname(folder)
    return folder


def has_left(source: SourceRow, size: int | None) -> bool:
    """Return whether a local file's path is vacant, or holds a file of another time or size."""
    if source.modified is None:
        return False
    try:
        status = os.stat(paths.from_text(source.key))
    except OSError:
        return paths.is_absent(source.key)
    return (status.st_mtime_ns % 2**63, status.st_size) != (source.modified, size)


def left_its_folder(source: SourceRow) -> bool:
    return paths.is_absent(source.key) and not paths.is_absent(os.path.dirname(source.key))


def absent(sources: Iterable[SourceRow], force: bool) -> tuple[list[SourceRow], Counter[str]]:
    """Return the sources whose files were deleted, and count the other absent ones by anchor.

    An anchor with no file left under it looks like a disk that is unplugged, unless by `force`.
    """
    deleted, unplugged, is_there = [], Counter[str](), cache(_holds_a_file)
    for source in sources:
        if source.path and paths.is_absent(source.path):
            folder = source.anchor or os.path.dirname(source.path)
            if force or is_there(folder):
                deleted.append(source)
            else:
                unplugged[folder] += 1
    return deleted, unplugged


def _holds_a_file(folder: str) -> bool:
    """Return whether a folder holds any file but those that systems leave on an empty mount."""
    return any(
        isinstance(x, Found) or (isinstance(x, Skipped) and x.reason not in (HIDDEN, COPIES))
        for x in folder_walk.files(os.fsdecode(paths.from_text(folder)))
    )
