"""Find a folder's pictures by the paths that a COCO file, perhaps from another machine, gives."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from blobsql import paths
from blobsql.errors import PictureError
from blobsql.library import folder_walk
from blobsql.library.folder_walk import Found, Skipped
from blobsql.library.inputs import Failure, reason
from blobsql.model.spelling import fold

UNLISTED = "pictures that the COCO file doesn't list"
_DEEPEST = 8  # parts of a path that are compared
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # what Label Studio puts before a file's name


class PicturePaths:
    """The files under the folder `root`, and the different `names` that are to be found there."""

    def __init__(self, root: str, names: Iterable[str]) -> None:
        self.root = root
        self._name_counts = Counter(_suffixes(name)[-1] for name in set(names))
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        self._reports: list[Failure | Skipped] = []  # for each file, in case it is not listed
        for found in folder_walk.files(root):
            if isinstance(found, Found):
                self._reports.append(Skipped(found.path, UNLISTED))
                for suffix in _suffixes(found.path.removeprefix(os.path.dirname(root))):
                    self._by_suffix[suffix].append(found.path)
            elif isinstance(found, Skipped):
                self._reports.append(found)
            else:
                self._reports.append(Failure(found.path, reason(found.error)))

    def find(self, name: str) -> str:
        """Return the path that a name stands for. No file outside the folder is ever taken."""
        path = os.path.normpath(os.path.join(self.root, name.replace("\\", "/")))
        if path.startswith(os.path.join(self.root, "")) and os.path.isfile(path):
            return path
        given = _suffixes(name)
        decoded = _suffixes(unquote(name).rpartition("?d=")[2].partition("?")[0])
        suffixes = [*given, *decoded, _UPLOAD_PREFIX.sub("", decoded[-1])]
        if self._name_counts[given[-1]] > 1 and len(given) > 1:  # as train/1.jpg and val/1.jpg
            suffixes = [suffix for suffix in suffixes if "/" in suffix]
        match next(filter(None, map(self._by_suffix.get, suffixes)), []):
            case []:
                raise PictureError("no such file in the folder")
            case [path]:
                return path
            case several:
                example = paths.to_text(several[0])
                raise PictureError(f"{len(several)} files could be this one, such as {example}")

    def others(self, used: set[str]) -> Iterator[Failure | Skipped]:
        """Yield a report of each of the folder's files that is not among the `used` paths."""
        for report in self._reports:
            if report.path not in used:
                yield report._replace(path=paths.to_text(report.path))


def _suffixes(path: str) -> list[str]:
    """Return a path's case-folded suffixes, from the longest down to its file name."""
    parts = fold(path).strip("/").split("/")[-_DEEPEST:]
    return ["/".join(parts[start:]) for start in range(len(parts))]
