"""COCO's polygons and run-length masks, through pycocotools. Sizes are (width, height).

Its C code trusts its input, so everything is checked first.
"""

from typing import Any

import numpy as np
from pycocotools import mask as tools  # type: ignore[import-untyped, unused-ignore]

from blobsql.errors import PictureError
from blobsql.model.arrays import Floats
from blobsql.model.run_lengths import Rectangles, Runs, scan
from blobsql.pictures.size_limit import MAX_PIXELS

_OUTLINE_TOLERANCE = 0.6  # pixels by which a polygon may differ from its mask's edge


def same_proportions(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Return whether one size could be the other's, scaled and rounded."""
    if min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        return False
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(*size, *other)


def rasterize(polygons: list[Floats], size: tuple[int, int]) -> Runs:
    """Return the pixels inside any of some polygons, each (points, 2)."""
    points = np.concatenate(polygons)
    if not (abs(points / size - 0.5) < 2).all():
        raise PictureError("its polygon is far outside the picture")
    # Only the window round them is drawn.
    corner = np.floor(points.min(axis=0) - 1).clip(0, np.subtract(size, 1)).astype(int)
    width, height = np.maximum(np.ceil(points.max(axis=0) + 1).clip(0, size) - corner, 1)
    # pycocotools rounds to fifths of a pixel. Moving a point first could tip that the other way.
    moved = (np.trunc(5 * polygon + 0.5) / 5 - corner for polygon in polygons if len(polygon) > 2)
    flat = [polygon.ravel().tolist() for polygon in moved]
    if not flat:
        return Runs(size[::-1], np.empty((0, 3), np.int32))
    lines, _ = scan(tools.decode(tools.merge(tools.frPyObjects(flat, int(height), int(width)))))
    return Runs(size[::-1], lines + corner[[1, 0, 0]].astype(np.int32))


def decode(encoded: dict[str, Any], size: tuple[int, int]) -> Runs:
    """Return a run-length mask whose counts are a list, or compressed as text."""
    height, width = map(int, encoded.get("size") or size[::-1])
    if not same_proportions((width, height), size):
        raise PictureError(f"its mask of {width}×{height} doesn't fit {size[0]}×{size[1]}")
    counts = encoded["counts"]
    if isinstance(counts, list):
        complete = sum(counts) == width * height and min(counts) >= 0
    else:
        # pycocotools notices too many counts, but not too few. So try a mask one pixel smaller.
        complete = isinstance(counts, str) and _overflows(counts, width * height - 1)
    if not complete:
        raise PictureError(f"its mask's counts don't add up to {width}×{height}")
    mask = {"size": [height, width], "counts": counts}
    if isinstance(counts, list):
        mask = tools.frPyObjects(mask, height, width)
    return Runs.of(tools.decode(mask))


def outlines(encoded: dict[str, Any]) -> list[list[float]]:
    """Return a flat polygon round each connected part of a mask. Holes are filled."""
    from scipy import ndimage  # type: ignore[import-untyped, unused-ignore]
    from skimage import measure

    width, height = encoded["size"][::-1]
    runs = decode(encoded, (width, height))
    if not len(runs.lines):
        return []
    left, top = runs.lines[:, 1].min(), runs.lines[0, 0]
    window = runs._replace(lines=runs.lines - (top - 1, left - 1, left - 1))  # with a margin
    shape = window.lines[-1, 0] + 2, window.lines[:, 2].max() + 1
    pixels = Rectangles.of([(0, 0, 1, 1)], [window._replace(shape=shape)]).on(shape).paint(shape)
    polygons = []
    for contour in measure.find_contours(ndimage.binary_fill_holes(pixels), 0.5):  # type: ignore[no-untyped-call, unused-ignore]
        points = measure.approximate_polygon(contour, _OUTLINE_TOLERANCE)  # type: ignore[no-untyped-call, unused-ignore]
        points = points if len(points) > 3 else contour
        polygons.append((points[:-1, ::-1] + (left - 0.5, top - 0.5)).ravel().tolist())
    return polygons


def _overflows(counts: str, pixels: int) -> bool:
    """Return whether compressed counts add up to more than some number of pixels."""
    try:
        tools.decode({"size": [1, pixels], "counts": counts})
    except ValueError:
        return True
    return False
