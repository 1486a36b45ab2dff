"""Spatial relations between two blobs, j and k. Each is written once in SQL and once in numpy.

The blobs of a partition know their common borders. Regions that may overlap have only their boxes.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from blobsql.model.arrays import Floats, Mask


class BlobPairs(Protocol):
    """Pairs of blobs, each pair within one image. All numbers are float64."""

    def sizes(self) -> tuple[Floats, Floats]:
        """Return the picture's width and height, in pixels."""

    def offsets(self) -> tuple[Floats, Floats]:
        """Return dx and dy from j's centroid to k's, in the full picture's pixels."""

    def partitioned(self) -> Mask:
        """Return which pairs belong to a partition, and so know their common borders."""

    def borders(self) -> tuple[Floats, Floats]:
        """Return the share of j's outline that runs along k, and of k's along j."""

    def boxes(self) -> tuple[Floats, Floats]:
        """Return j's boxes and k's, each (4, pairs): left, top, right and bottom, in 0..1."""

    def supplied(self) -> Mask:
        """Return the pairs in which a region is a user's own."""


class Relation(NamedTuple):
    """How well two blobs meet a relation, before clamping to 0..1, in SQL and on arrays.

    `sql` is an expression on the rows `j`, `k` and `image`.
    """

    sql: str
    array: Callable[[BlobPairs], Floats]


_DX = "image.width * (k.x - j.x::float8)"
_DY = "image.height * (k.y - j.y::float8)"
_DIAGONAL = "sqrt(image.width ^ 2 + image.height ^ 2)"
_PARTITIONED = "length(j.borders) > 0"
_J_ALONG_K = "get_byte(j.borders, k.number - 1) / 255.0"
_K_ALONG_J = "get_byte(k.borders, j.number - 1) / 255.0"
# How far the boxes overlap along each axis, or if negative the gap between them.
_ACROSS, _DOWN = (
    f"(least(j.{x}_max, k.{x}_max) - greatest(j.{x}_min, k.{x}_min)::float8)" for x in "xy"
)
_SHARED = f"greatest({_ACROSS}, 0) * greatest({_DOWN}, 0)"
_J_AREA, _K_AREA = (
    f"(({x}.x_max - {x}.x_min::float8) * ({x}.y_max - {x}.y_min::float8))" for x in "jk"
)
_TINY = 1e-18  # stands for the area of a box that has none


def _overlaps(pairs: BlobPairs) -> tuple[Floats, Floats]:
    j, k = pairs.boxes()
    across, down = np.minimum(j[2:], k[2:]) - np.maximum(j[:2], k[:2])
    return across, down


def _areas(pairs: BlobPairs) -> tuple[Floats, Floats, Floats]:
    """Return the area that the boxes share, that of j's and that of k's."""
    across, down = _overlaps(pairs)
    j, k = ((right - left) * (bottom - top) for left, top, right, bottom in pairs.boxes())
    return np.maximum(across, 0) * np.maximum(down, 0), j, k


def _direction(vertical: bool, sign: int) -> Relation:
    """1 within 45° of the direction in which k should lie from j, and 0 from 90°."""
    along, across = (_DY, _DX) if vertical else (_DX, _DY)
    angle = f"degrees(atan2(abs({across}), {'-' * (sign < 0)}{along}))"

    def array(pairs: BlobPairs) -> Floats:
        dx, dy = pairs.offsets()
        ahead, aside = (sign * dy, dx) if vertical else (sign * dx, dy)
        return np.where(ahead > 0, 2 - np.degrees(np.arctan2(abs(aside), ahead)) / 45, 0)

    return Relation(f"CASE WHEN j.x = k.x AND j.y = k.y THEN 0 ELSE 2 - {angle} / 45 END", array)


def _either(by_borders: Relation, by_boxes: Relation) -> Relation:
    def array(pairs: BlobPairs) -> Floats:
        partitioned = pairs.partitioned()
        if partitioned.all():
            return by_borders.array(pairs)
        return np.where(partitioned, by_borders.array(pairs), by_boxes.array(pairs))

    sql = f"CASE WHEN {_PARTITIONED} THEN {by_borders.sql} ELSE {by_boxes.sql} END"
    return Relation(sql, array)


def _boxes_touch(pairs: BlobPairs) -> Floats:
    sizes = pairs.sizes()
    gaps = (np.minimum(x, 0) * size for x, size in zip(_overlaps(pairs), sizes, strict=True))
    touching: Floats = 1 - 50 * np.hypot(*gaps) / np.hypot(*sizes)
    return touching


def _box_inside(pairs: BlobPairs) -> Floats:
    shared, j, k = _areas(pairs)
    return np.where(j <= k, 2.5 * shared / np.maximum(j, _TINY) - 1.25, 0)


RELATIONS = {
    "left_of": _direction(vertical=False, sign=1),
    "right_of": _direction(vertical=False, sign=-1),
    "above": _direction(vertical=True, sign=1),
    "below": _direction(vertical=True, sign=-1),
    # 1 while the centroids are within a quarter of the diagonal, and 0 from half of it.
    "near": Relation(
        f"2 - 4 * sqrt(({_DX}) ^ 2 + ({_DY}) ^ 2) / {_DIAGONAL}",
        lambda pairs: 2 - 4 * np.hypot(*pairs.offsets()) / np.hypot(*pairs.sizes()),
    ),
    "touches": _either(
        # 1 once their common border is a tenth of either outline.
        Relation(
            f"10 * greatest({_J_ALONG_K}, {_K_ALONG_J})",
            lambda pairs: 10 * np.maximum(*pairs.borders()),
        ),
        # 1 where the boxes meet or overlap, and 0 from a gap of a fiftieth of the diagonal.
        Relation(
            f"1 - 50 * sqrt((image.width * least({_ACROSS}, 0)) ^ 2"
            f" + (image.height * least({_DOWN}, 0)) ^ 2) / {_DIAGONAL}",
            _boxes_touch,
        ),
    ),
    "inside": _either(
        # 0 while at most half of j's outline runs along k, and 1 from three quarters.
        Relation(f"4 * {_J_ALONG_K} - 2", lambda pairs: 4 * pairs.borders()[0] - 2),
        # 0 while at most half of j's box is in k's, or it is the larger, and 1 from nine tenths.
        Relation(
            f"CASE WHEN {_J_AREA} <= {_K_AREA}"
            f" THEN 2.5 * {_SHARED} / greatest({_J_AREA}, {_TINY}) - 1.25 ELSE 0 END",
            _box_inside,
        ),
    ),
}

# Possible duplicates' scores are rounded to this many steps, so rounding errors break no tie.
SCORE_STEPS = 10**10
_DUPLICATE_BORDER = 0.1  # of either outline
_DUPLICATE_OVERLAP = 0.7  # of the smaller box

MAY_BE_DUPLICATES_SQL = f"""
    NOT (j.supplied OR k.supplied) AND CASE WHEN {_PARTITIONED}
        THEN greatest({_J_ALONG_K}, {_K_ALONG_J}) > {_DUPLICATE_BORDER}
        ELSE {_SHARED} > {_DUPLICATE_OVERLAP} * least({_J_AREA}, {_K_AREA})
    END
"""


def may_be_duplicates(pairs: BlobPairs) -> Mask:
    """Return which pairs touch or overlap enough to be one thing.

    Non-maximum suppression then keeps the blob with the higher score.
    """
    shared, j, k = _areas(pairs)
    by_borders = np.maximum(*pairs.borders()) > _DUPLICATE_BORDER
    by_boxes = shared > _DUPLICATE_OVERLAP * np.minimum(j, k)
    return ~pairs.supplied() & np.where(pairs.partitioned(), by_borders, by_boxes)
