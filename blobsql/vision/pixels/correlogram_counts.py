"""Colour correlograms: which colour names lie side by side (second paper, section 2.1)."""

import numpy as np

from blobsql.model.arrays import Bytes, Ints
from blobsql.pictures.picture import Picture
from blobsql.vision.pixels.color_names import NAMES, categories
from blobsql.vision.pixels.kernels import kernel

_STEPS = ((0, 1), (1, 1), (1, 0), (1, -1))  # down and right: distance 1 in four directions


def count_pairs(picture: Picture, labels: Ints, count: int) -> Ints:
    """Count the neighbouring pixels inside each of regions 1..count, by their two names.

    The result is (count, 11, 11). Each pair counts both ways round, so each matrix is symmetric.
    """
    pairs = _count(categories(picture), labels, count + 1, len(NAMES))[1:]
    return pairs + pairs.transpose(0, 2, 1)


@kernel
def _count(names: Bytes, labels: Ints, regions: int, length: int) -> Ints:
    """scikit-image's `graycomatrix`, called for each region, takes many times as long."""
    rows, columns = labels.shape
    pairs = np.zeros((regions, length, length), np.int32)
    for y in range(rows):
        for x in range(columns):
            label, name = labels[y, x], names[y, x]
            if not label:
                continue
            for down, right in _STEPS:
                v, u = y + down, x + right
                if v < rows and 0 <= u < columns and labels[v, u] == label:
                    pairs[label, name, names[v, u]] += 1
    return pairs
