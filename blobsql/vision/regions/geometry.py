"""The sizes, centroids, boxes and second moments of regions, and the borders between them."""

from dataclasses import dataclass

import numpy as np

from blobsql.model.arrays import Array, Bytes, Floats, Ints
from blobsql.model.run_lengths import Rectangles
from blobsql.vision.pixels.kernels import kernel

WIDEST_SLIVER = 2
_LEAST_SPREAD = 1e-9  # a floor, since rounding can make a tiny region's variance negative


@dataclass(frozen=True, eq=False)
class Geometry:
    """One row for each region.

    `sizes` are in pixels. `centroids` (x, y) and `boxes` (left, top, right, bottom) are in 0..1 of
    the width and height, y downward. `spreads` are the central moments xx, xy and yy, in pixels².
    """

    sizes: Floats
    centroids: Floats
    boxes: Floats
    spreads: Floats

    @classmethod
    def of(cls, regions: Rectangles, shape: tuple[int, int]) -> "Geometry":
        """Measure regions given as rectangles, in fractional pixels of a picture of `shape`."""
        moments, corners = _moments(regions.sides.astype(np.float64), regions.offsets)
        sizes = moments[:, 0]
        means = moments[:, 1:] / np.where(sizes > 0, sizes, 1)[:, None]
        spreads = means[:, 2:] - means[:, [0, 0, 1]] * means[:, [0, 1, 1]]
        spreads[:, ::2] = np.maximum(spreads[:, ::2], _LEAST_SPREAD)
        extent = shape[::-1]
        return cls(sizes, means[:, :2] / extent, corners / (extent * 2), spreads)


@kernel
def _moments(sides: Floats, offsets: Ints) -> tuple[Floats, Floats]:
    """Integrate 1, x, y, xx, xy and yy over each region, a rectangle at a time.

    scikit-image's `regionprops_table` takes many times as long, and can't overlap regions.
    """
    moments, corners = np.zeros((len(offsets) - 1, 6)), np.zeros((len(offsets) - 1, 4))
    for region in range(len(moments)):
        sums, box = moments[region], corners[region]
        for left, top, right, bottom in sides[offsets[region] : offsets[region + 1]]:
            if sums[0] == 0:
                box[0], box[1] = left, top
            box[0], box[1] = min(box[0], left), min(box[1], top)
            box[2], box[3] = max(box[2], right), max(box[3], bottom)
            width, height, x, y = right - left, bottom - top, (left + right) / 2, (top + bottom) / 2
            size = width * height
            sums[0] += size
            sums[1] += size * x
            sums[2] += size * y
            sums[3] += size * (x * x + width * width / 12)
            sums[4] += size * x * y
            sums[5] += size * (y * y + height * height / 12)
    return moments, corners


def center(labels: Array) -> int:
    """Return the region with the most pixels in the middle ninth, or the first of equals."""
    top, left = ((side + 1) // 3 for side in labels.shape)
    middle = labels[top : labels.shape[0] - top, left : labels.shape[1] - left]
    return int(np.bincount(middle.ravel(), minlength=2)[1:].argmax()) + 1


def borders(labels: Bytes, count: int) -> Bytes:
    """Return the share, in 255ths, of each region's outline along each other, (count, count).

    The picture's edge is part of an outline. Slivers that belong to no region are looked across.
    Regions that meet at all have a share of at least 1.
    """
    sides = _sides(labels, count) + _sides(np.ascontiguousarray(labels.T), count)
    np.fill_diagonal(sides, 0)
    shared = sides[1:, 1:]
    shares = np.rint(255 * shared / np.maximum(sides[1:].sum(axis=1, keepdims=True), 1))
    found: Bytes = np.maximum(shares, shared > 0).astype(np.uint8)
    return found


@kernel
def _sides(labels: Bytes, count: int) -> Ints:
    """Count, for each pair of regions, the horizontal steps from one into the other (0 is none)."""
    rows, columns = labels.shape
    sides = np.zeros((count + 1, count + 1), np.intp)
    for y in range(rows):
        last, gap = np.intp(0), 0
        for x in range(columns):
            label = np.intp(labels[y, x])
            if label == 0:
                gap += 1
                continue
            if gap > WIDEST_SLIVER:
                sides[last, 0] += 1
                sides[label, 0] += 1
            elif label != last:
                sides[last, label] += 1
                sides[label, last] += 1
            last, gap = label, 0
        sides[last, 0] += 1
    return sides
