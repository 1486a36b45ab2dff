"""Move coordinates from the frame that was annotated to the upright picture.

A frame is the picture at the size that the file gives, as it is stored or as it is shown.
A transform is a 3×3 matrix that takes (x, y, 1) from one frame to another.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from blobsql.errors import PictureError
from blobsql.library.coco import rle
from blobsql.model.arrays import Floats
from blobsql.pictures.picture import Picture

# For each EXIF orientation that swaps the axes, the transform that makes 0..1 upright.
_UPRIGHT = {
    5: [[0, 1, 0], [1, 0, 0], [0, 0, 1]],
    6: [[0, -1, 1], [1, 0, 0], [0, 0, 1]],
    7: [[0, -1, 1], [-1, 0, 1], [0, 0, 1]],
    8: [[0, 1, 0], [-1, 0, 1], [0, 0, 1]],
}


class Frame(NamedTuple):
    """The size that coordinates refer to, and the EXIF orientation that makes them upright."""

    width: int
    height: int
    orientation: int = 1

    @classmethod
    def of(cls, entry: dict[str, Any], picture: Picture) -> "Frame":
        """Return the frame that an image's entry gives by its width and height."""
        given, shown = (entry.get("width"), entry.get("height")), (picture.width, picture.height)
        if not all(given):
            return cls(*shown)
        try:
            width, height = (round(float(side or 0)) for side in given)
        except (OverflowError, TypeError, ValueError):
            width = height = 0
        if rle.same_proportions((width, height), shown):
            return cls(width, height)
        if picture.orientation in _UPRIGHT and rle.same_proportions((height, width), shown):
            return cls(width, height, picture.orientation)
        raise PictureError(
            "the COCO file gives its size as {}×{}, which doesn't fit {}×{}".format(*given, *shown)
        )

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def as_shown(self) -> "Frame":
        """Return the upright frame of the same scale."""
        return Frame(self.height, self.width) if self.orientation in _UPRIGHT else self

    def to_unit(self) -> Floats:
        """Return the transform from this frame's pixels to 0..1 of the upright picture."""
        turn = np.array(_UPRIGHT[self.orientation]) if self.orientation in _UPRIGHT else np.eye(3)
        transform: Floats = turn @ np.diag([1 / self.width, 1 / self.height, 1])
        return transform


def moved(points: "Floats | Sequence[Any]", transform: Floats) -> Floats:
    """Transform points, given as x and y in turn. The result is (points, 2)."""
    result: Floats = np.reshape(points, (-1, 2)) @ transform[:2, :2].T + transform[:2, 2]
    return result


def corners(box: Sequence[float], degrees: float = 0) -> Floats:
    """Return the corners, (4, 2), of a COCO box that is rotated clockwise about its centre."""
    x, y, width, height = box
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    offsets = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (width / 2, height / 2)
    result: Floats = offsets @ [[cos, sin], [-sin, cos]] + (x + width / 2, y + height / 2)
    return result


def bounding_box(points: Floats) -> list[float]:
    """Return the COCO box (x, y, width, height) round some points, (points, 2)."""
    return [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]
