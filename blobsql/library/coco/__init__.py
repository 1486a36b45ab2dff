"""Pictures and their regions from a COCO file, as labelling tools export it."""

import json
import os
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any
from urllib.parse import unquote

from blobsql import paths
from blobsql.errors import PictureError, UsageError
from blobsql.library import folder_walk
from blobsql.library.coco.annotations import Annotations
from blobsql.library.coco.json_stream import entries
from blobsql.library.folder_walk import Found, Skipped
from blobsql.library.inputs import Failure, Source, reason
from blobsql.model.spelling import fold
from blobsql.text import quoted

UNLISTED = "pictures that the COCO file doesn't list"
_NAMES = ("file_name", "path", "coco_url")  # the fields that may name an image's file
_DEEPEST = 8  # parts of a path that are compared
_UPLOADED = re.compile(r"^[0-9a-f]{8}(-|__)")  # what Label Studio puts before a file's name


def from_coco(
    folder: "str | os.PathLike[str]", file: "str | os.PathLike[str]"
) -> Generator[Source | Failure | Skipped]:
    """Yield, for `ingest`, each picture that a COCO `file` lists, found under `folder`.

    The file is read piece by piece, and its annotations wait on disk to be joined to their images.
    """
    file = os.fspath(file)
    if not os.path.isdir(folder):
        raise UsageError(
            f"{quoted(folder, 500)} is not a folder", hint="Name the pictures' folder."
        )
    with closing(sqlite3.connect("", check_same_thread=False)) as spool:
        labels, names = _load(file, spool)
        files = _Files(paths.absolute(os.fspath(folder)), names)
        for image_id, text, times in spool.execute(_IMAGES):
            image = json.loads(text)
            name = _name(image) or f"image {image_id} of {paths.to_text(file)}"
            try:
                if times > 1:
                    raise PictureError(f"{times} images have the id {image_id}")
                path = files.claim(name)
            except PictureError as error:
                yield Failure(paths.to_text(os.path.join(files.root, name)), error.message)
                continue
            texts = [x for (x,) in spool.execute(_ANNOTATIONS, [image_id])]
            used = {x: labels.get(x, x) for (x,) in spool.execute(_CATEGORIES, [image_id])}
            size = image.pop("width", None), image.pop("height", None)
            image.pop("blobsql", None)
            yield Source(path, meta={"coco": image}, regions=Annotations(size, texts, used))
        for image_id, count in spool.execute(_ORPHANS):
            problem = f"no image has the id {image_id}, which {count:,} of its annotations name"
            yield Failure(paths.to_text(file), problem)
        yield from files.unclaimed()


_TABLES = """
    CREATE TABLE image (id, json);
    CREATE TABLE annotation (image, category, json);
"""
_INDEXES = """
    CREATE INDEX by_id ON image (id);
    CREATE INDEX by_image ON annotation (image, category);
"""
_IMAGES = "SELECT id, json, (SELECT count(*) FROM image WHERE id = one.id) FROM image one"
_ANNOTATIONS = "SELECT json FROM annotation WHERE image = ? ORDER BY rowid"
_CATEGORIES = "SELECT DISTINCT category FROM annotation WHERE image = ? ORDER BY 1"
_ORPHANS = (
    "SELECT image, count(*) FROM annotation WHERE image NOT IN (SELECT id FROM image) GROUP BY 1"
)


def _load(file: str, spool: sqlite3.Connection) -> tuple[dict[str, Any], Counter[str]]:
    """Fill the spool. Return each category's name, and how many images have each file name."""
    labels: dict[str, Any] = {}
    names: Counter[str] = Counter()
    spool.executescript(_TABLES)
    for section, entry, text in entries(file):
        if section not in ("annotations", "images", "categories"):
            continue
        if not isinstance(entry, dict):
            raise UsageError(f"{quoted(file, 500)} has {quoted(text)} among its {section}")
        if section == "annotations":
            ids = map(Annotations.id_of, (entry.get("image_id"), entry.get("category_id")))
            spool.execute("INSERT INTO annotation VALUES (?, ?, ?)", (*ids, text))
        elif section == "images":
            spool.execute(
                "INSERT INTO image VALUES (?, ?)", (Annotations.id_of(entry.get("id")), text)
            )
            names[_ends(_name(entry))[-1]] += 1
        elif name := json.loads(text).get("name"):
            category = Annotations.id_of(entry.get("id"))
            if labels.setdefault(category, name) != name:
                raise UsageError(f"two categories in {quoted(file, 500)} have the id {category}")
    if not names:
        raise UsageError(f'{quoted(file, 500)} is not a COCO file: it lists no "images"')
    spool.executescript(_INDEXES)
    return labels, names


def _name(image: dict[str, Any]) -> str:
    names = (image.get(field) for field in _NAMES)
    return next((name for name in names if name and isinstance(name, str)), "")


def _ends(path: str) -> list[str]:
    """Return the ends of a path, however it is spelt: the longest first, and last its name."""
    parts = fold(path).strip("/").split("/")[-_DEEPEST:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


class _Files:
    """The pictures under a folder, to be found by the paths that another machine had for them."""

    def __init__(self, root: str, listed: Counter[str]) -> None:
        self.root, self._listed = root, listed
        self._by_end: dict[str, list[str]] = defaultdict(list)
        self._claimed: set[str] = set()
        self._others: list[Failure | Skipped] = []  # what to say of each file, unless it is claimed
        for found in folder_walk.files(root):
            if isinstance(found, Found):
                self._others.append(Skipped(found.path, UNLISTED))
                for end in _ends(found.path.removeprefix(os.path.dirname(root))):
                    self._by_end[end].append(found.path)
            elif isinstance(found, Skipped):
                self._others.append(found)
            else:
                self._others.append(Failure(found.path, reason(found.error)))

    def claim(self, name: str) -> str:
        """Return the path that a name stands for. No file outside the folder is ever taken."""
        path = os.path.normpath(os.path.join(self.root, name.replace("\\", "/")))
        if not path.startswith(os.path.join(self.root, "")) or not os.path.isfile(path):
            path = self._likeliest(name)
        if path in self._claimed:
            raise PictureError("the COCO file lists this picture twice")
        self._claimed.add(path)
        return path

    def _likeliest(self, name: str) -> str:
        """Return the file whose path ends most like a name."""
        given, decoded = _ends(name), _ends(unquote(name).rpartition("?d=")[2].partition("?")[0])
        ends = [*given, *decoded, _UPLOADED.sub("", decoded[-1])]
        if self._listed[given[-1]] > 1 and len(given) > 1:  # such as train/1.jpg and val/1.jpg
            ends = [end for end in ends if "/" in end]
        match next(filter(None, map(self._by_end.get, ends)), []):
            case []:
                raise PictureError("no such file in the folder")
            case [path]:
                return path
            case several:
                example = paths.to_text(several[0])
                raise PictureError(f"{len(several)} files could be this one, such as {example}")

    def unclaimed(self) -> Iterator[Failure | Skipped]:
        for other in self._others:
            if other.path not in self._claimed:
                yield other._replace(path=paths.to_text(other.path))
