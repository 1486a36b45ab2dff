"""Read the fields of a COCO annotation, in the many ways that tools write them."""

import re
from typing import Any, TypeAlias

import numpy as np

from blobsql.model.arrays import Floats

Entry: TypeAlias = dict[str, Any]  # an image, annotation, category or licence

# These make a region. An annotation's other fields become its blob's metadata.
REGION_FIELDS = frozenset(
    {"id", "image_id", "category_id", "bbox", "segmentation", "area", "embedding", "blobsql"}
)
# An image's other fields become `coco` in its metadata.
IMAGE_FIELDS = ("width", "height", "blobsql")
# These hold numbers, or lists of them.
NUMERIC_FIELDS = (
    *("bbox", "segmentation", "area", "iscrowd", "ignore", "score"),
    *("keypoints", "num_keypoints", "skeleton"),
)
_PLACEHOLDERS = ([0, 0, 0, 0], [0, 0, 1, 1], [0, 0, -1, -1], [-1, -1, 0, 0], [-1, -1, -1, -1])
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,99}")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,30}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def id_text(value: object) -> str:
    """Return an id as text that is the same for 7, 7.0 and "7"."""
    return ascii(value).strip("'").removesuffix(".0")


def whole_number(value: object) -> int | None:
    """Return 7 for 7, 7.0 or "7", and None for an id such as "a7" or "007"."""
    return int(text) if _WHOLE.fullmatch(text := id_text(value)) else None


def category_label(category: Entry) -> str:
    """Return the label that a category gives its blobs: its name, or else its id."""
    return str(category.get("name") or id_text(category.get("id")))


def with_numbers(entry: Entry) -> Entry:
    """Convert, in place, the numbers that an entry's numeric fields hold as text."""
    for name in NUMERIC_FIELDS:
        if type(value := entry.get(name)) in (str, list):
            entry[name] = _as_numbers(value)
    return entry


def _as_numbers(value: Any) -> Any:
    if isinstance(value, str) and _DECIMAL.fullmatch(text := value.strip()):
        return int(text) if _WHOLE.fullmatch(text) else float(text)
    if isinstance(value, list) and not {int, float}.issuperset(map(type, value)):
        return [_as_numbers(x) for x in value]
    return value


def polygons(annotation: Entry) -> list[Floats]:
    """Return an annotation's polygons, each (points, 2). A run-length mask gives none."""
    segmentation = annotation.get("segmentation")
    if not segmentation or isinstance(segmentation, dict):
        return []
    nested = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return [np.array(polygon, np.float64).reshape(-1, 2) for polygon in nested if polygon]


def keypoints(annotation: Entry) -> Floats:
    """Return an annotation's keypoints as rows of x, y and visibility, or none if they aren't."""
    try:
        return np.array(annotation.get("keypoints") or [], np.float64).reshape(-1, 3)
    except (TypeError, ValueError):
        return np.empty((0, 3))


def rotation(annotation: Entry) -> float:
    """Return the degrees by which CVAT has rotated an annotation's box clockwise."""
    attributes = annotation.get("attributes")
    degrees = _as_numbers(attributes.get("rotation")) if isinstance(attributes, dict) else 0
    is_box = isinstance(degrees, int | float) and not annotation.get("segmentation")
    return float(degrees) if is_box and degrees % 360 > 0 else 0


def is_placeholder(box: Any) -> bool:
    """Return whether a box is missing, or is one that tools write in place of a missing one."""
    if not box:
        return True
    if not isinstance(box, list) or len(box) != 4:
        return False
    if all(x is None or x != x for x in box):
        return True
    return _as_numbers(box) in _PLACEHOLDERS
