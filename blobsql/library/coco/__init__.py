"""Read pictures and their regions from a COCO file, as labelling tools export it."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any, NamedTuple

from blobsql import paths
from blobsql.errors import PictureError, UsageError
from blobsql.library.coco import json_stream
from blobsql.library.coco.annotation_regions import CocoAnnotations
from blobsql.library.coco.fields import IMAGE_FIELDS, Entry, id_text, is_placeholder
from blobsql.library.coco.picture_paths import PicturePaths
from blobsql.library.folder_walk import Skipped
from blobsql.library.inputs import Failure, Source
from blobsql.store.annotations import AnnotationFile
from blobsql.text import quoted

_NAME_FIELDS = ("file_name", "path", "coco_url")  # the fields that may name an image's file
_SHAPE_FIELDS = ("bbox", "segmentation", "keypoints")
_CONVERT = "Export or convert the annotations as COCO instances, or as YOLO."
# Other kinds of file, by a field that only they have: what each is, and what to do.
_OTHER_KINDS = {
    "segments_info": ("a COCO panoptic file", "Give the instances file of the same pictures."),
    "caption": ("a COCO captions file", "Give the instances file of the same pictures."),
    "score": (
        "a detector's results list, which names no picture",
        'Make it the "annotations" of the COCO file that lists those pictures.',
    ),
    "data": ("a Label Studio JSON export", _CONVERT),
    "shapes": ("a LabelMe file", _CONVERT),
}

_TABLES = """
    CREATE TABLE image (id, json);
    CREATE TABLE annotation (image, category, json);
"""
_INDEX = "CREATE INDEX by_image ON annotation (image)"
_IMAGE = "SELECT json FROM image WHERE rowid = ?"
_ANNOTATIONS = "SELECT category, json FROM annotation WHERE image = ? ORDER BY rowid"
_ORPHANS = (
    "SELECT image, count(*) FROM annotation WHERE image NOT IN (SELECT id FROM image) GROUP BY 1"
)


class _Listed(NamedTuple):
    """An entry of "images": its row in the spool, its id as text, and its file name."""

    row: int
    id: str
    name: str


def from_coco(
    folder: "str | os.PathLike[str]", file: "str | os.PathLike[str]"
) -> Generator[Source | Failure | Skipped]:
    """Yield, for `ingest`, each picture that a COCO `file` lists, found under `folder`.

    The file is streamed into a temporary SQLite database, which joins annotations to their images.
    """
    file = os.fspath(file)
    if not os.path.isdir(folder):
        raise UsageError(
            f"{quoted(folder, 500)} is not a folder", hint="Name the pictures' folder."
        )
    with closing(sqlite3.connect("", check_same_thread=False)) as spool:
        header, listed = _load(file, spool)
        labels, stored = _labels(file, header), AnnotationFile.of({"coco": header})
        info = header.get("info")
        label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
        pictures = PicturePaths(paths.absolute(os.fspath(folder)), (x.name for x in listed))

        # A picture may be listed several times, such as once for each annotator.
        by_path: dict[str, list[_Listed]] = defaultdict(list)
        paths_by_id: dict[str, set[str]] = defaultdict(set)
        missing: dict[str, str] = {}
        for entry in listed:
            name = entry.name or f"image {entry.id} of {paths.to_text(file)}"
            try:
                path = pictures.find(name)
            except PictureError as error:
                path = os.path.join(pictures.root, name)
                missing[path] = error.message
            by_path[path].append(entry)
            paths_by_id[entry.id].add(path)

        for path, entries in by_path.items():
            ids = dict.fromkeys(x.id for x in entries)
            rows = [row for x in ids for row in spool.execute(_ANNOTATIONS, [x])]
            shared = [x for x in ids if len(paths_by_id[x]) > 1]
            if path in missing:
                yield Failure(paths.to_text(path), missing[path])
            elif shared and rows:
                problem = f"another picture has its id, {shared[0]}, so its annotations are unknown"
                yield Failure(paths.to_text(path), problem)
            else:
                images = [spool.execute(_IMAGE, [x.row]).fetchone()[0] for x in entries]
                used = {x: labels.get(x, x) for x in sorted({category for category, _ in rows})}
                texts = (text for _, text in rows)
                regions = CocoAnnotations(stored, images, texts, used, label_studio)
                first = json.loads(images[0]).items()
                meta = {name: x for name, x in first if name not in IMAGE_FIELDS}
                yield Source(path, meta={"coco": meta}, regions=regions)
        for image_id, count in spool.execute(_ORPHANS):
            problem = f"no image has the id {image_id}, which {count:,} of its annotations name"
            yield Failure(paths.to_text(file), problem)
        yield from pictures.others({*by_path, paths.absolute(file)})


def _load(file: str, spool: sqlite3.Connection) -> tuple[Entry, list[_Listed]]:
    """Fill the spool, and return the file's other fields and its images.

    Raise UsageError if it is another kind of file, or none of its annotations can be right.
    """
    if file.lower().endswith(".xml"):
        raise _refusal(file, "XML, as Pascal VOC and CVAT write it", _CONVERT)
    if file.lower().endswith((".yaml", ".yml", ".txt")):
        raise _refusal(file, "part of a YOLO set", "Use --yolo, or blobsql.from_yolo().")
    header: Entry = {}
    listed: list[_Listed] = []
    first_annotation, has_shapes = None, False
    largest = 0.0  # of the boxes' numbers, until one shows that they are pixels
    spool.executescript(_TABLES)
    for section, entry, text in json_stream.members(file, ("images", "annotations")):
        if not section:
            raise _other_kind(file, entry, "a list")
        if section not in ("images", "annotations"):
            header[section] = json.loads(text)
        elif not isinstance(entry, dict):
            if entry is not None:
                raise UsageError(f"{quoted(file, 500)} has {quoted(text)} among its {section}")
        elif section == "images":
            listed.append(_Listed(len(listed) + 1, id_text(entry.get("id")), _file_name(entry)))
            spool.execute("INSERT INTO image VALUES (?, ?)", (listed[-1].id, text))
        else:
            ids = map(id_text, (entry.get("image_id"), entry.get("category_id")))
            spool.execute("INSERT INTO annotation VALUES (?, ?, ?)", (*ids, text))
            first_annotation = first_annotation or entry
            has_shapes = has_shapes or any(name in entry for name in _SHAPE_FIELDS)
            if largest <= 1 and not is_placeholder(box := entry.get("bbox")):
                with suppress(TypeError, ValueError):
                    largest = max(largest, *map(float, box or ()))
    if not listed:
        raise _other_kind(file, header, 'JSON that lists no "images"')
    if first_annotation and not has_shapes:
        raise _other_kind(file, first_annotation, "a file without boxes, masks or keypoints")
    if 0 < largest <= 1:
        raise UsageError(
            f"every box in {quoted(file, 500)} is under a pixel, so they are probably in 0..1",
            hint="COCO's boxes are x, y, width and height in pixels. Scale them first.",
        )
    spool.execute(_INDEX)
    return header, listed


def _other_kind(file: str, entry: Any, default: str) -> UsageError:
    """Return the error for a file that is not COCO instances, naming its kind if an entry tells."""
    telling = [name for name in _OTHER_KINDS if isinstance(entry, dict) and name in entry]
    return _refusal(file, *(_OTHER_KINDS[telling[0]] if telling else (default, _CONVERT)))


def _refusal(file: str, kind: str, hint: str) -> UsageError:
    return UsageError(f"{quoted(file, 500)} is not a COCO instances file: it is {kind}", hint=hint)


def _labels(file: str, header: Entry) -> dict[str, Any]:
    """Return each category's name, by its id as text."""
    categories = header.get("categories") or []
    if not isinstance(categories, list) or not all(isinstance(x, dict) for x in categories):
        raise UsageError(f'the "categories" of {quoted(file, 500)} are not a list of objects')
    labels: dict[str, Any] = {}
    for category in categories:
        name, number = category.get("name"), id_text(category.get("id"))
        if name and labels.setdefault(number, name) != name:
            raise UsageError(f"two categories in {quoted(file, 500)} have the id {number}")
    return labels


def _file_name(image: Entry) -> str:
    names = (image.get(field) for field in _NAME_FIELDS)
    return next((name for name in names if name and isinstance(name, str)), "")
