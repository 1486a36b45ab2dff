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
from blobsql.library.yolo.config import SPLITS
from blobsql.model.arrays import Floats
from blobsql.store.annotations import ExportedImage, ImageContents

_DECIMALS = 6  # as labelling tools write them
_LONGEST_STEM = 50  # characters, which at four bytes each leave room in a file name
_ANGLES = np.radians(np.arange(0, 90, 0.25))  # that are tried for the smallest rotated box
_NO_VAL = "# No picture is in the split val, so val repeats train. Its scores will be too high.\n"


class YoloWriter:
    """Writes into an empty `folder`. Call `add` for each image, and then `finish`.

    `shape` is "box", "polygon" or "rotated". With None, the rows that came from a YOLO set keep
    their kind, and other blobs give boxes.
    """

    def __init__(self, folder: Path, dataset: Dataset, shape: str | None) -> None:
        self._folder, self._shape, self._headers = folder, shape, dataset.headers
        lists = {
            file: _by_id(x["coco"].get("categories") or []) for file, x in self._headers.items()
        }
        self._categories = Categories(lists, dataset.all_labels)
        self._categories.add_all_labels()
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

    def add(self, contents: ImageContents, picture: Path) -> None:
        """Write the label file of an image whose picture has been written where `reserve` said."""
        image, annotations, lines = contents.image, restore.annotations(contents), []
        size = np.array([image.width, image.height])
        from_yolo = image.file is not None and "yolo" in self._headers.get(image.file, ())
        # Trainers skip a picture whose label file has both boxes and polygons.
        has_polygons = from_yolo and any(entry.get("segmentation") for entry, _ in annotations)
        shape = self._shape or ("polygon" if has_polygons else "box")
        for entry, row in annotations:
            assert row is not None
            label, given = contents.blobs.labels[row] or UNLABELLED, entry.get("category_id")
            if shape == "box":
                numbers = _box(contents.blobs.boxes[row]) + self._keypoints(entry, size)
            else:
                points = _joined(restore.outline(entry))
                if shape == "rotated" and not (from_yolo and len(points) == 4):
                    points = _smallest_rectangle(points)
                numbers = (points / size).clip(0, 1).ravel().tolist()
            texts = (f"{x:.{_DECIMALS}f}".rstrip("0").rstrip(".") for x in numbers)
            position = self._categories.position(label, image.file, given)
            lines.append(f"{position} {' '.join(texts)}\n")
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

    def _keypoints(self, entry: Entry, size: Floats) -> list[float]:
        """Return the numbers that follow a box in a set of poses."""
        count, columns = self._pose.get("kpt_shape", (0, 3))
        keypoints = fields.keypoints(entry) / [*size, 1]
        keypoints = keypoints if len(keypoints) == count else np.zeros((count, 3))
        return list(keypoints[:, :columns].ravel().tolist())


def _box(sides: Floats) -> list[float]:
    """Return the centre, width and height of a box, given its left, top, right and bottom."""
    left, top, right, bottom = sides.tolist()
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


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
