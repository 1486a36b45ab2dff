"""Write a COCO file, an image at a time."""

import json
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple
from uuid import uuid4

from blobsql.library.coco import rle
from blobsql.library.coco.annotations import FIELDS
from blobsql.model.blob import Blob
from blobsql.model.image import Original, StoredImage
from blobsql.pictures import labelmaps


class Chosen(NamedTuple):
    """A blob to write, its category, and the `term` and `score` that it matched with, if any."""

    blob: Blob
    label: str
    match: Mapping[str, Any]


class CocoFile:
    """A context that replaces the file at `path` only once all is written.

    Ids that came from a COCO file are kept, if they are whole numbers and all different.
    """

    def __init__(self, path: "str | os.PathLike[str]", originals: Collection[Original]) -> None:
        self._path = Path(path).absolute()
        self._originals = {original.id: original for original in originals}
        self._own_image_ids = _are_ids(str(x.coco.get("id")) for x in originals)
        self._own_blob_ids = _are_ids(key for x in originals for key in x.blob_keys)
        folders = [posixpath.dirname(x.path) for x in originals if x.path and x.path[0] == "/"]
        self._root = posixpath.join(posixpath.commonpath(folders), "") if folders else ""
        self._images: list[str] = []
        self._categories: dict[str, int] = {}

    def __enter__(self) -> "CocoFile":
        self._draft = self._path.with_name(f".{uuid4().hex}.json")
        try:
            self._file = self._draft.open("w", encoding="ascii")
        except OSError as error:
            raise type(error)(error.errno, error.strerror, str(self._path)) from None
        self._file.write('{"info": {}, "licenses": [],\n"annotations": [')
        self._separator = "\n"
        return self

    def add(self, image: StoredImage, chosen: Sequence[Chosen]) -> None:
        original = self._originals[image.id]
        entry: dict[str, Any] = original.coco | {
            "id": int(original.coco["id"]) if self._own_image_ids else image.id,
            "file_name": self._name(original),
            "width": image.width,
            "height": image.height,
            "blobsql": {"image_id": image.id, "path": image.path},
        }
        self._images.append(json.dumps(entry))
        for one in chosen:
            self._file.write(
                self._separator + json.dumps(self._annotation(image, entry["id"], one))
            )
            self._separator = ",\n"

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            with self._file as file:
                categories = [{"id": n, "name": name} for name, n in self._categories.items()]
                file.write('\n],\n"images": [\n' + ",\n".join(self._images))
                file.write(f'\n],\n"categories": {json.dumps(categories)}}}\n')
            if error is None:
                self._draft.replace(self._path)
        finally:
            self._draft.unlink(missing_ok=True)

    def _name(self, original: Original) -> str:
        given, path = original.coco.get("file_name"), original.path or original.key
        return str(given) if path.endswith(f"/{given}") else path.removeprefix(self._root)

    def _annotation(self, image: StoredImage, image_id: int, chosen: Chosen) -> dict[str, Any]:
        blob, size = chosen.blob, (image.width, image.height)
        left, top, right, bottom = blob.box_in(*size)
        segmentation: object = []
        if blob.mask != b"":
            segmentation = rle.encode(labelmaps.shapes(image.labels, [blob]).on(size[::-1]), size)
        meta = json.loads(blob.meta or "{}")
        meta = meta if isinstance(meta, dict) else {"meta": meta}
        return {
            "id": int(blob.key or 0) if self._own_blob_ids else blob.id,
            "image_id": image_id,
            "category_id": self._categories.setdefault(chosen.label, len(self._categories) + 1),
            "bbox": [round(x, 2) for x in (left, top, right - left, bottom - top)],
            "area": round(blob.area * image.width * image.height, 2),
            "iscrowd": 0,
            **{name: value for name, value in meta.items() if name not in FIELDS},
            "blobsql": {"blob_id": blob.id, "key": blob.key, **chosen.match},
            "segmentation": segmentation,
        }


def _are_ids(keys: Iterable[str | None]) -> bool:
    listed = list(keys)
    whole = all(re.fullmatch(r"0|[1-9][0-9]{0,17}", key or "") for key in listed)
    return whole and len(set(listed)) == len(listed)
