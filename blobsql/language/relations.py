"""Spatial relations between two blobs, j and k. Each gives an r in 0..1, in SQL and on arrays."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from blobsql.model.arrays import Floats


class Geometry(Protocol):
    """Pairs of blobs, each pair within one image."""

    def offsets(self) -> tuple[Floats, Floats]:
        """Return dx and dy from j's centroid to k's, in the full picture's pixels."""

    def diagonals(self) -> Floats:
        """Return the picture's diagonal, in pixels."""

    def borders(self) -> tuple[Floats, Floats]:
        """Return the share of j's outline that runs along k, and of k's along j."""


class Relation(NamedTuple):
    """Two forms of one formula, before it is clamped to 0..1. `sql` reads `j`, `k` and `image`."""

    sql: str
    array: Callable[[Geometry], Floats]


_DX = "image.width * (k.x - j.x)"
_DY = "image.height * (k.y - j.y)"
_J_ALONG_K = "get_byte(j.borders, k.number - 1) / 255.0"
_K_ALONG_J = "get_byte(k.borders, j.number - 1) / 255.0"


def _direction(vertical: bool, sign: int) -> Relation:
    """1 within 45° of the direction in which k should lie from j, and 0 from 90°."""
    along, across = (_DY, _DX) if vertical else (_DX, _DY)
    angle = f"degrees(atan2(abs({across}), {'-' * (sign < 0)}{along}))"

    def array(pairs: Geometry) -> Floats:
        dx, dy = pairs.offsets()
        ahead, aside = (sign * dy, dx) if vertical else (sign * dx, dy)
        return np.where(ahead > 0, 2 - np.degrees(np.arctan2(abs(aside), ahead)) / 45, 0)

    return Relation(f"CASE WHEN j.x = k.x AND j.y = k.y THEN 0 ELSE 2 - {angle} / 45 END", array)


RELATIONS = {
    "left_of": _direction(vertical=False, sign=1),
    "right_of": _direction(vertical=False, sign=-1),
    "above": _direction(vertical=True, sign=1),
    "below": _direction(vertical=True, sign=-1),
    # 1 while the centroids are within a quarter of the diagonal, and 0 from half of it.
    "near": Relation(
        f"2 - 4 * sqrt((({_DX}) ^ 2 + ({_DY}) ^ 2) / (image.width ^ 2 + image.height ^ 2))",
        lambda pairs: 2 - 4 * np.hypot(*pairs.offsets()) / pairs.diagonals(),
    ),
    # 1 once their common border is a tenth of either outline.
    "touches": Relation(
        f"10 * greatest({_J_ALONG_K}, {_K_ALONG_J})",
        lambda pairs: 10 * np.maximum(*pairs.borders()),
    ),
    # 0 while at most half of j's outline runs along k, and 1 from three quarters.
    "inside": Relation(f"4 * {_J_ALONG_K} - 2", lambda pairs: 4 * pairs.borders()[0] - 2),
}
