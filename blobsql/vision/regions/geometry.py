"""Where the regions of a label map lie, how they spread, and which of them meet."""

from dataclasses import dataclass

import numpy as np

from blobsql.model.arrays import Bytes, Floats, Ints
from blobsql.vision.pixels.kernels import kernel

WIDEST_SLIVER = 2


@dataclass(frozen=True, eq=False)
class Geometry:
    """One row for each region.

    `sizes` are in pixels. `centroids` (x, y) and `boxes` (left, top, right, bottom) are in 0..1 of
    the width and height, y downward. `spreads` are the central moments xx, xy and yy, in pixels².
    """

    sizes: Ints
    centroids: Floats
    boxes: Floats
    spreads: Floats

    @classmethod
    def of(cls, labels: Bytes, count: int) -> "Geometry":
        """Measure regions 1..count."""
        moments, corners = (table[1:] for table in _moments(labels, count))
        sizes = moments[:, 0].astype(np.intp)
        means = moments[:, 1:] / np.maximum(sizes, 1)[:, None]
        spreads = means[:, 2:] - means[:, [0, 0, 1]] * means[:, [0, 1, 1]]
        extent = labels.shape[::-1]
        return cls(sizes, means[:, :2] / extent, corners / (extent * 2), spreads)


@kernel
def _moments(labels: Bytes, count: int) -> tuple[Floats, Floats]:
    """Integrate 1, x, y, xx, xy and yy over each region, a run of pixels at a time."""
    rows, columns = labels.shape
    moments, corners = np.zeros((count + 1, 6)), np.zeros((count + 1, 4))
    for top in range(rows):
        left = 0
        for right in range(1, columns + 1):
            label = labels[top, left]
            if right < columns and labels[top, right] == label:
                continue
            if moments[label, 0] == 0:
                corners[label, 0], corners[label, 1] = left, top
            corners[label, 0] = min(corners[label, 0], left)
            corners[label, 2], corners[label, 3] = max(corners[label, 2], right), top + 1
            length, x, y = right - left, (left + right) / 2, top + 0.5
            moments[label, 0] += length
            moments[label, 1] += length * x
            moments[label, 2] += length * y
            moments[label, 3] += length * (x * x + length * length / 12)
            moments[label, 4] += length * x * y
            moments[label, 5] += length * (y * y + 1 / 12)
            left = right
    return moments, corners


def center(labels: Bytes) -> int:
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
    shares = np.rint(255 * shared / sides[1:].sum(axis=1, keepdims=True))
    found: Bytes = np.maximum(shares, shared > 0).astype(np.uint8)
    return found


@kernel
def _sides(labels: Bytes, count: int) -> Ints:
    """Count the left and right ends of each region's runs by the region that they face, or 0."""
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
