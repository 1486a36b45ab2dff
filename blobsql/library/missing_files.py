"""Check whether stored files are still on disk, and tell deleted ones from an unplugged disk."""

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
    """Return whether a local file is absent, or its time or size is no longer the stored one."""
    if source.modified is None:
        return False
    try:
        status = os.stat(paths.from_text(source.key))
    except OSError:
        return paths.is_absent(source.key)
    return (status.st_mtime_ns % 2**63, status.st_size) != (source.modified, size)


def find_deleted(sources: Iterable[SourceRow], force: bool) -> tuple[list[SourceRow], Counter[str]]:
    """Return the sources whose files were deleted, and counts of those that may be unplugged.

    An absent file may be on an unplugged disk if no file at all is left under its `anchor`. The
    counts are by anchor. With `force`, every absent file counts as deleted.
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
        for x in folder_walk.files(paths.to_local(folder))
    )
