"""Turn an image's blobs back into COCO annotations, as its file had them if there was one."""

import json
from functools import cached_property

import numpy as np

from blobsql.library.coco import fields, frames, rle
from blobsql.library.coco.fields import REGION_FIELDS, Entry
from blobsql.library.coco.frames import Frame
from blobsql.model.arrays import Array, Floats
from blobsql.model.run_lengths import Runs
from blobsql.pictures import labelmaps
from blobsql.store.annotations import ImageContents

_DECIMALS = 2  # of a pixel, in coordinates that are computed


def annotations(contents: ImageContents, verbatim: bool = False) -> list[tuple[Entry, int | None]]:
    """Return an annotation for each blob, in the upright picture's pixels, with the blob's row.

    Its ids are those that its file gave, if any. With `verbatim`, coordinates stay in the file's
    frame, nothing is repaired, and the annotations that were rejected come too, without a row.
    """
    shapes, blobs = _Shapes(contents), contents.blobs
    if (record := contents.record) is None:
        return [(shapes.annotation(row), row) for row in range(len(blobs.ids))]
    found: list[tuple[Entry, int | None]] = []
    remaining = {number: row for row, number in enumerate(blobs.numbers)}
    for given, placement in zip(json.loads(record.annotations), record.placements, strict=True):
        if placement is None:
            if verbatim and not record.edit:
                found.append((given, None))
        elif (row := remaining.pop(placement.number, None)) is not None:
            # The blob's metadata holds the other fields, with any changes that a user has made.
            entry = {name: x for name, x in given.items() if name in REGION_FIELDS}
            entry |= _meta_fields(blobs.metas[row])
            if record.edit or not verbatim:
                shapes.repair(fields.with_numbers(entry), row, Frame(*placement[1:]))
            found.append((entry, row))
    return found + [(shapes.annotation(row), row) for row in remaining.values()]


def _meta_fields(text: str | None) -> Entry:
    meta = json.loads(text or "{}")
    if not isinstance(meta, dict):
        return {"meta": meta}
    return {name: value for name, value in meta.items() if name not in REGION_FIELDS}


class _Shapes:
    """Computes the boxes, masks and keypoints of one image's blobs, each given by its row."""

    def __init__(self, contents: ImageContents) -> None:
        self._size = width, height = contents.image.width, contents.image.height
        self._blobs, self._label_map = contents.blobs, contents.label_map
        self._edit = contents.record and contents.record.edit
        boxes = self._blobs.boxes * (width, height, width, height)
        boxes[:, 2:] -= boxes[:, :2]
        self._boxes = boxes.round(_DECIMALS).tolist()
        self._areas = (self._blobs.areas * (width * height)).round(_DECIMALS).tolist()

    def annotation(self, row: int) -> Entry:
        """Return the annotation of a blob that came from no file."""
        entry = {"bbox": self._boxes[row], "area": self._areas[row], "iscrowd": 0}
        if meta := self._blobs.metas[row]:
            entry |= fields.with_numbers(_meta_fields(meta))
        entry["segmentation"] = [] if self._blobs.masks[row] == b"" else self._mask(row)
        return entry

    def repair(self, entry: Entry, row: int, frame: Frame) -> None:
        """Put a given annotation in the upright picture's pixels, and in COCO's standard form."""
        box, segmentation = entry.get("bbox"), entry.get("segmentation")
        has_box = not fields.is_placeholder(box)
        is_moved = frame != (*self._size, 1) or bool(self._edit)
        if is_moved:
            self._move(entry, row, frame, has_box)
        if not has_box:
            entry["bbox"], entry["area"] = self._boxes[row], entry.get("area") or self._areas[row]
        elif box and not is_moved and (box[2] < 0 or box[3] < 0):
            entry["bbox"] = frames.bounding_box(frames.corners(box))
        if segmentation and isinstance(segmentation, dict):
            if is_moved or segmentation.get("size") != [*self._size[::-1]]:
                entry["segmentation"] = self._mask(row) if self._blobs.masks[row] else []
        elif segmentation and not is_moved and not isinstance(segmentation[0], list):
            entry["segmentation"] = [segmentation]
        if "id" not in entry:  # as for a YOLO row, which lacks what COCO's readers require
            entry.update({"area": self._areas[row], "iscrowd": 0, "segmentation": []} | entry)

    def _move(self, entry: Entry, row: int, frame: Frame, has_box: bool) -> None:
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
            entry["area"] = self._areas[row] if self._edit else round(area * abs(scale), _DECIMALS)
        if len(keypoints := fields.keypoints(entry)):
            placed = keypoints.any(axis=1)  # 0, 0, 0 stands for a point that was not labelled
            keypoints[placed, :2] = frames.moved(keypoints[placed, :2], transform)
            if self._edit:
                cut_off = ((keypoints[:, :2] < 0) | (keypoints[:, :2] > self._size)).any(axis=1)
                keypoints[cut_off] = 0
                entry["num_keypoints"] = int((keypoints[:, 2] > 0).sum())
            entry["keypoints"] = _rounded(keypoints)

    def _moved(self, points: Floats, transform: Floats, clip: bool = True) -> Floats:
        """Transform points. If the picture was edited, `clip` them to what is left of it."""
        points = frames.moved(points, transform)
        return points.clip(0, self._size) if clip and self._edit else points

    def _mask(self, row: int) -> Entry | list[float]:
        """Return a blob's run-length mask, or [] if it is too small to show in the label map."""
        from blobsql.library.coco import mask_encoding

        mask = self._blobs.masks[row]
        runs = Runs.decode(mask) if mask else Runs.of(self._labels == self._blobs.numbers[row])
        return mask_encoding.encode(runs, self._size) if len(runs.lines) else []

    @cached_property
    def _labels(self) -> Array:
        assert self._label_map
        return labelmaps.decode(self._label_map)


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
