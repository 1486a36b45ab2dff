"""Pool a grid of patch tokens over the regions of a label map."""

import numpy as np

from blobsql.model.arrays import Array, Floats
from blobsql.vision.pixels.kernels import kernel


def pool(patches: Floats, labels: Array, count: int, focus: int = 1) -> Floats:
    """Return the weighted sum of the patch tokens under each of the labels 1..count.

    The grid is upsampled bilinearly to the size of `labels`. A patch's weight is the number of
    pixels that it contributes to the region, raised to the power `focus`.
    """
    rows, columns, width = patches.shape
    weights = _weights(labels, count + 1, rows, columns)[1:].reshape(count, rows * columns)
    return weights.astype(np.float32) ** focus @ patches.reshape(-1, width)


@kernel
def _weights(labels: Array, count: int, rows: int, columns: int) -> Floats:
    """Share each pixel among the four nearest patches, and add the shares up by label."""
    height, width = labels.shape
    weights = np.zeros((count, rows, columns))
    for y in range(height):
        top, bottom, down = _between(y, height, rows)
        for x in range(width):
            left, right, across = _between(x, width, columns)
            label = labels[y, x]
            weights[label, top, left] += (1 - down) * (1 - across)
            weights[label, top, right] += (1 - down) * across
            weights[label, bottom, left] += down * (1 - across)
            weights[label, bottom, right] += down * across
    return weights


@kernel
def _between(pixel: int, pixels: int, patches: int) -> tuple[int, int, float]:
    """Return the two patches around a pixel on one axis, and its position between them in 0..1."""
    place = max((pixel + 0.5) * patches / pixels - 0.5, 0.0)
    before = int(place)
    return before, min(before + 1, patches - 1), place - before
