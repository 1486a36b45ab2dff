"""Turn one picture's YOLO label file into its regions, by way of COCO's form."""

import json
from collections.abc import Sequence
from hashlib import blake2b
from math import isfinite

import numpy as np

from blobsql.errors import PictureError
from blobsql.library.coco import frames
from blobsql.library.coco.annotation_regions import Annotation, to_regions
from blobsql.library.coco.fields import Entry
from blobsql.library.coco.frames import Frame
from blobsql.library.supplied_regions import Parsed, Supplied
from blobsql.pictures.picture import Picture
from blobsql.store.annotations import AnnotationFile, Record
from blobsql.text import quoted

_LARGEST = 2  # a coordinate above this is in pixels, and not just a little outside the picture


class YoloLabels(Supplied):
    """The `text` of a label file. `names` are by class, and `keypoints` is a set's `kpt_shape`."""

    def __init__(
        self,
        file: AnnotationFile,
        text: str,
        names: Sequence[str],
        keypoints: tuple[int, int] | None,
    ) -> None:
        self._text, self._names, self._keypoints = text, names, keypoints
        # Only the names that it uses count, so that a new class leaves other pictures unchanged.
        used = [names[x] if x < len(names) else None for x in classes(text)]
        self.file, self.size = file, len(text)
        self.digest = blake2b(ascii((text, used, keypoints)).encode(), digest_size=16).digest()

    def read(self, picture: Picture) -> Parsed:
        frame, annotations, faults = Frame(picture.width, picture.height), [], []
        for number, line in enumerate(self._text.splitlines(), 1):
            if not (words := line.partition("#")[0].split()):
                continue
            name = f"line {number} of its label file"
            try:
                entry = self._entry(words, frame.size)
            except PictureError as error:
                faults.append(f"{name}, {quoted(line.strip())}: {error.message}")
            else:
                annotations.append(
                    Annotation(entry, frame, self._names[entry["category_id"]], name)
                )
        regions, placements, rejected = to_regions(annotations)
        record = Record("[]", json.dumps([x.entry for x in annotations]), placements)
        return Parsed(regions, record, faults + rejected)

    def _entry(self, words: Sequence[str], size: tuple[int, int]) -> Entry:
        """Return a row as a COCO annotation, in pixels."""
        try:
            values = [float(word) for word in words[1:]]
        except ValueError:
            values = []
        if (category := _class(words[0])) is None or len(values) < 4:
            raise PictureError("expected a class and four or more numbers, with spaces between")
        if category >= len(self._names):
            raise PictureError(f"the set has no class {category}")
        entry: Entry = {"category_id": category}

        count, width = self._keypoints or _guessed_keypoints(values)
        is_pose = count > 0 and len(values) - count * width in (4, 5)
        if (len(values) - is_pose * count * width) % 2:  # a detector adds its confidence
            entry["score"] = values.pop()
            if not 0 <= entry["score"] <= 1:
                raise PictureError("its last number is neither a coordinate nor a confidence")
        if not all(isfinite(x) and abs(x) <= _LARGEST for x in (values[:4] if is_pose else values)):
            raise PictureError("its coordinates are not in 0..1")

        if len(values) > 4 and not is_pose:  # a polygon, or the corners of a rotated box
            points = np.reshape(values, (-1, 2)) * size
            entry["segmentation"] = [points.ravel().tolist()]
            return entry | {"bbox": frames.bounding_box(points)}
        centre, extent = np.reshape(values[:4], (2, 2)) * size
        entry["bbox"] = [*(centre - extent / 2).tolist(), *extent.tolist()]
        if is_pose:
            rows = np.reshape(values[4:], (count, width))
            # Without a visibility, a point that was not labelled is negative, or at the origin.
            seen = rows[:, 2] if width == 3 else 2 * ((rows >= 0).all(axis=1) & rows.any(axis=1))
            entry["keypoints"] = np.column_stack([rows[:, :2] * size, seen]).ravel().tolist()
            entry["num_keypoints"] = int((seen > 0).sum())
        return entry


def classes(text: str) -> list[int]:
    """Return the different classes in the text of a label file, sorted."""
    words = {first for line in text.splitlines() for first in line.split(None, 1)[:1]}
    return sorted({x for x in map(_class, words) if x is not None})


def _class(word: str) -> int | None:
    """Parse a class, which numpy may have written as 3.0 or 3.000e+00."""
    try:
        number = float(word)
    except ValueError:
        return None
    return int(number) if number >= 0 and number.is_integer() else None


def _guessed_keypoints(values: Sequence[float]) -> tuple[int, int]:
    """Return the `kpt_shape` that a row's visibility flags show it to have, or else (0, 0)."""
    flags = values[6::3]
    is_pose = len(values) % 3 == 1 and 2 in flags and {0, 1, 2}.issuperset(flags)
    return (len(flags), 3) if is_pose else (0, 0)
