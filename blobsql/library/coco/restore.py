"""Turn an image's blobs back into COCO annotations, as its file had them if there was one."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from blobsql.library.coco import fields, frames, rle
from blobsql.library.coco.fields import REGION_FIELDS, Entry
from blobsql.library.coco.frames import Frame
from blobsql.model.arrays import Floats
from blobsql.model.run_lengths import Rectangles, Runs
from blobsql.pictures import labelmaps
from blobsql.store.annotations import ExportedBlob, ExportedImage, ImageContents

_DECIMALS = 2  # of a pixel, in coordinates that are computed


class Chosen(NamedTuple):
    """A blob to write, its category's name, and the `term` and `score` that it matched with."""

    blob: ExportedBlob
    label: str | None
    match: Mapping[str, Any] | None


def annotations(
    image: ExportedImage, contents: ImageContents, chosen: Sequence[Chosen], verbatim: bool = False
) -> Iterator[tuple[Entry, Chosen | None]]:
    """Yield an annotation for each chosen blob, in the pixels of the upright picture.

    Its ids are those that its file gave, if any. With `verbatim`, coordinates stay in the file's
    frame, nothing is repaired, and the annotations that were rejected come too, without a blob.
    """
    shapes = _Shapes(image, contents)
    if (record := contents.record) is None:
        yield from ((shapes.annotation(one.blob), one) for one in chosen)
        return
    remaining = {one.blob.number: one for one in chosen}
    for given, placement in zip(json.loads(record.annotations), record.placements, strict=True):
        if placement is None:
            if verbatim and not record.edit:
                yield given, None
        elif one := remaining.pop(placement.number, None):
            # The blob's metadata holds the other fields, with any changes that a user has made.
            entry = {name: x for name, x in given.items() if name in REGION_FIELDS}
            entry |= _meta_fields(one.blob)
            if record.edit or not verbatim:
                shapes.repair(fields.with_numbers(entry), one.blob, Frame(*placement[1:]))
            yield entry, one
    yield from ((shapes.annotation(one.blob), one) for one in remaining.values())


def _meta_fields(blob: ExportedBlob) -> Entry:
    if blob.meta is None:
        return {}
    meta = json.loads(blob.meta)
    if not isinstance(meta, dict):
        return {"meta": meta}
    return {name: value for name, value in meta.items() if name not in REGION_FIELDS}


class _Shapes:
    """Computes the boxes, masks and keypoints of one image's annotations."""

    def __init__(self, image: ExportedImage, contents: ImageContents) -> None:
        self._size = image.width, image.height
        self._labels = labelmaps.decode(contents.labels) if contents.labels else None
        self._edit = contents.record and contents.record.edit

    def annotation(self, blob: ExportedBlob) -> Entry:
        """Return the annotation of a blob that came from no file."""
        entry = {"bbox": self._box(blob), "area": self._area(blob), "iscrowd": 0}
        if blob.meta:
            entry |= fields.with_numbers(_meta_fields(blob))
        entry["segmentation"] = [] if blob.mask == b"" else self._mask(blob)
        return entry

    def repair(self, entry: Entry, blob: ExportedBlob, frame: Frame) -> None:
        """Put a given annotation in the upright picture's pixels, and in COCO's standard form."""
        box, segmentation = entry.get("bbox"), entry.get("segmentation")
        has_box = not fields.is_placeholder(box)
        is_moved = frame != (*self._size, 1) or bool(self._edit)
        if is_moved:
            self._move(entry, blob, frame, has_box)
        if not has_box:
            entry["bbox"] = self._box(blob)
        elif box and not is_moved and (box[2] < 0 or box[3] < 0):
            entry["bbox"] = frames.bounding_box(frames.corners(box))
        if segmentation and isinstance(segmentation, dict):
            if is_moved or segmentation.get("size") != [*self._size[::-1]]:
                entry["segmentation"] = self._mask(blob) if blob.mask else []
        elif segmentation and not is_moved and not isinstance(segmentation[0], list):
            entry["segmentation"] = [segmentation]
        if "id" not in entry:  # as for a YOLO row, which lacks what COCO's readers require
            entry.update({"area": self._area(blob), "iscrowd": 0, "segmentation": []} | entry)

    def _move(self, entry: Entry, blob: ExportedBlob, frame: Frame, has_box: bool) -> None:
        transform = np.diag([*self._size, 1]) @ (self._edit or np.eye(3)) @ frame.to_unit()
        scale, degrees = float(np.linalg.det(transform)), fields.rotation(entry)
        if has_box:
            corners = self._moved(frames.corners(entry["bbox"]), transform, clip=not degrees)
            entry["bbox"] = _rounded(frames.bounding_box(corners))
        if degrees and scale < 0:  # a mirror reverses the direction
            entry["attributes"] = entry["attributes"] | {"rotation": -degrees % 360}
        if polygons := fields.polygons(entry):
            entry["segmentation"] = [_rounded(self._moved(x, transform)) for x in polygons]
        if isinstance(area := entry.get("area"), int | float):
            entry["area"] = self._area(blob) if self._edit else round(area * abs(scale), _DECIMALS)
        if len(keypoints := fields.keypoints(entry)):
            placed = keypoints.any(axis=1)  # 0, 0, 0 stands for a point that was not labelled
            keypoints[placed, :2] = frames.moved(keypoints[placed, :2], transform)
            if self._edit:
                keypoints[
                    ((keypoints[:, :2] < 0) | (keypoints[:, :2] > self._size)).any(axis=1)
                ] = 0
                entry["num_keypoints"] = int((keypoints[:, 2] > 0).sum())
            entry["keypoints"] = _rounded(keypoints)

    def _moved(self, points: Floats, transform: Floats, clip: bool = True) -> Floats:
        """Transform points. If the picture was edited, `clip` them to what is left of it."""
        points = frames.moved(points, transform)
        return points.clip(0, self._size) if clip and self._edit else points

    def _box(self, blob: ExportedBlob) -> list[float]:
        width, height = self._size
        left, top = blob.left * width, blob.top * height
        sides = left, top, blob.right * width - left, blob.bottom * height - top
        return [round(x * 100) / 100 for x in sides]  # four times as fast as round(x, 2)

    def _area(self, blob: ExportedBlob) -> float:
        return round(blob.area * self._size[0] * self._size[1] * 100) / 100

    def _mask(self, blob: ExportedBlob) -> Entry:
        if blob.mask:
            runs = Runs.decode(blob.mask)
        else:
            assert self._labels is not None
            runs = Runs.of(self._labels == blob.number)
        box = blob.left, blob.top, blob.right, blob.bottom
        shape = Rectangles.of([box], [runs if len(runs.lines) else None])
        return rle.encode(shape.on(self._size[::-1]), self._size)


def _rounded(numbers: "Floats | list[float]") -> list[float]:
    """Return a flat list of rounded numbers, in which whole ones are integers."""
    return [int(x) if x.is_integer() else x for x in np.round(numbers, _DECIMALS).ravel().tolist()]


def outline(entry: Entry) -> list[Floats]:
    """Return polygons round an annotation: its own, its mask's, or else its box's corners."""
    segmentation = entry.get("segmentation")
    if segmentation and isinstance(segmentation, dict):
        entry = entry | {"segmentation": rle.outlines(segmentation)}
    polygons = [x for x in fields.polygons(entry) if len(x) > 2]
    return polygons or [frames.corners(entry["bbox"], fields.rotation(entry))]
