"""Colour correlograms: which colour names lie side by side (second paper, section 2.1)."""

import numpy as np

from blobsql.model.arrays import Bytes, Ints
from blobsql.model.runs import Rectangles
from blobsql.pictures.picture import Picture
from blobsql.vision.pixels.kernels import kernel
from blobsql.vision.pixels.names import NAMES, categories

_STEPS = ((0, 1), (1, 1), (1, 0), (1, -1))  # down and right: distance 1 in four directions


def count_pairs(picture: Picture, labels: Ints, count: int) -> Ints:
    """Return `pairs_within` regions 1..count of a label map."""
    return pairs_within(picture, Rectangles.of_labels(labels, count))


def pairs_within(picture: Picture, pixels: Rectangles) -> Ints:
    """Count the neighbouring pixels inside each region, by their two names.

    The result is (regions, 11, 11). Each pair counts both ways round, so each matrix is symmetric.
    """
    pairs = _count(categories(picture), pixels.sides, pixels.offsets, len(NAMES))
    return pairs + pairs.transpose(0, 2, 1)


@kernel
def _count(names: Bytes, sides: Ints, offsets: Ints, length: int) -> Ints:
    rows, columns = names.shape
    pairs = np.zeros((len(offsets) - 1, length, length), np.int32)
    latest = np.full((rows + 1, columns + 2), -1, np.int32)  # each pixel's region, with a margin
    for region in range(len(pairs)):
        own = sides[offsets[region] : offsets[region + 1]]
        for left, top, right, bottom in own:
            for y in range(top, bottom):
                for x in range(left, right):
                    latest[y, x + 1] = region
        for left, top, right, bottom in own:
            for y in range(top, bottom):
                for x in range(left, right):
                    for down, across in _STEPS:
                        if latest[y + down, x + across + 1] == region:
                            pairs[region, names[y, x], names[y + down, x + across]] += 1
    return pairs
