"""Write the label files and the `data.yaml` of a YOLO set, one image at a time."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from blobsql.library.coco import fields, restore
from blobsql.library.coco.categories import Categories
from blobsql.library.coco.coco_writer import UNLABELLED, Dataset
from blobsql.library.coco.fields import Entry, whole_number
from blobsql.library.coco.restore import Chosen
from blobsql.library.yolo.config import SPLITS
from blobsql.model.arrays import Floats
from blobsql.store.annotations import ExportedImage, ImageContents

_LONGEST_STEM = 50  # characters, which at four bytes each leave room in a file name
_ANGLES = np.radians(np.arange(0, 90, 0.25))  # that are tried for the smallest rotated box
_NO_VAL = "# No picture is in the split val, so val repeats train. Its scores will be too high.\n"


class YoloWriter:
    """Writes into an empty `folder`. Call `add` for each image, and then `finish`.

    `shape` is "box", "polygon" or "rotated". With None, a row that came from a YOLO set keeps its
    kind, and any other blob gives a box.
    """

    def __init__(self, folder: Path, dataset: Dataset, shape: str | None) -> None:
        self._folder, self._shape, self._headers = folder, shape, dataset.headers
        lists = {
            file: _by_id(x["coco"].get("categories") or []) for file, x in self._headers.items()
        }
        self._categories = Categories(lists, dataset.all_labels)
        self._categories.add_collection_labels()
        poses = (x["yolo"] for x in self._headers.values() if x.get("yolo"))
        self._pose: dict[str, Any] = {} if shape else next(poses, {})
        self._taken: set[str] = set()
        self._splits: set[str] = set()

    def reserve(self, image: ExportedImage) -> Path:
        """Return where an image's picture belongs, without a suffix."""
        split = image.yolo.get("split") if image.yolo.get("split") in SPLITS else "train"
        name = posixpath.splitext(posixpath.basename(image.path or image.key))[0]
        stem = re.sub(r"^\.|[^\w .,()+=@-]", "_", name) or "_"
        if len(stem.encode()) > 4 * _LONGEST_STEM or f"{split}/{stem}".casefold() in self._taken:
            stem = f"{stem[:_LONGEST_STEM]}-i{image.id}"
        self._taken.add(f"{split}/{stem}".casefold())
        return self._folder / "images" / str(split) / stem

    def add(
        self, image: ExportedImage, contents: ImageContents, chosen: Sequence[Chosen], picture: Path
    ) -> None:
        """Write the label file of an image whose picture has been written where `reserve` said."""
        from_yolo = image.file is not None and "yolo" in self._headers.get(image.file, ())
        size, lines = np.array([image.width, image.height]), []
        for entry, one in restore.annotations(image, contents, chosen):
            assert one
            label, given = one.label or UNLABELLED, entry.get("category_id")
            numbers = self._row(entry, one, size, from_yolo)
            texts = (f"{x:.8f}".rstrip("0").rstrip(".") for x in numbers)
            lines.append(
                f"{self._categories.position(label, image.file, given)} {' '.join(texts)}\n"
            )
        self._splits.add(split := picture.parent.name)
        (folder := self._folder / "labels" / split).mkdir(parents=True, exist_ok=True)
        (folder / f"{picture.name}.txt").write_text("".join(lines), newline="\n")

    def finish(self) -> None:
        # Trainers require both train and val, and take paths as relative to this file.
        splits = [x for x in SPLITS if x in self._splits] or ["train"]
        data: dict[str, Any] = dict.fromkeys(["train", "val"], f"images/{splits[0]}")
        data |= {x: f"images/{x}" for x in splits} | self._pose
        data["names"] = dict(enumerate(map(fields.category_label, self._categories.entries)))
        text = yaml.safe_dump(data, allow_unicode=True, sort_keys=False)
        comment = "" if "val" in splits else _NO_VAL
        (self._folder / "data.yaml").write_text(comment + text, "utf-8", newline="\n")

    def _row(self, entry: Entry, one: Chosen, size: Floats, from_yolo: bool) -> list[float]:
        """Return the numbers of an annotation's row, after its class."""
        had_polygon = from_yolo and not self._shape and entry.get("segmentation")
        if had_polygon or self._shape in ("polygon", "rotated"):
            points = _joined(restore.outline(entry))
            if self._shape == "rotated" and not (len(points) == 4 and from_yolo):
                points = _smallest_rectangle(points)
            points = points / size
            return list((points if had_polygon else points.clip(0, 1)).ravel().tolist())
        if from_yolo:
            x, y, width, height = np.divide(entry["bbox"], [*size, *size]).tolist()
        else:  # The blob's box is clipped to the picture, and encloses a box that is rotated.
            x, y = one.blob.left, one.blob.top
            width, height = one.blob.right - x, one.blob.bottom - y
        row = [x + width / 2, y + height / 2, width, height]
        if "kpt_shape" in self._pose:
            count, columns = self._pose["kpt_shape"]
            keypoints = fields.keypoints(entry) / [*size, 1]
            keypoints = keypoints if len(keypoints) == count else np.zeros((count, 3))
            row += keypoints[:, :columns].ravel().tolist()
        return row


def _by_id(categories: list[Entry]) -> list[Entry]:
    return sorted(categories, key=lambda x: whole_number(x.get("id")) or 0)


def _joined(polygons: Sequence[Floats]) -> Floats:
    """Join polygons into one, since a row holds only one. The bridges enclose no area."""
    if len(polygons) == 1:
        return polygons[0]
    closed = [np.vstack([polygon, polygon[:1]]) for polygon in polygons]
    way_back = [polygon[:1] for polygon in polygons[-2:0:-1]]
    return np.vstack(closed + way_back)


def _smallest_rectangle(points: Floats) -> Floats:
    """Return the corners of the rectangle of least area, at any angle, that holds some points."""
    edge = points[1] - points[0]  # tried first, so that a rectangle gives itself
    angles = np.append(np.arctan2(edge[1], edge[0]), _ANGLES)
    cos, sin = np.cos(angles), np.sin(angles)
    axes = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1)
    projected = axes @ points.T
    best = np.ptp(projected, axis=2).prod(axis=1).round(6).argmin()
    (left, top), (right, bottom) = projected[best].min(axis=1), projected[best].max(axis=1)
    corners: Floats = [[left, top], [right, top], [right, bottom], [left, bottom]] @ axes[best]
    return corners
