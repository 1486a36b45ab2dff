"""Texture is measured on a grid of 2×2-pixel cells. Blur such a grid, or upsample it to pixels."""

from math import ceil

import numpy as np

from blobsql.model.arrays import Array, Floats
from blobsql.vision.pixels.kernels import kernel

SIDE = 2


def to_pixels(cells: Array, shape: tuple[int, ...]) -> Array:
    """Give each pixel of a picture of `shape` the value of its cell."""
    rows, columns = shape
    return cells.repeat(SIDE, axis=1)[:, :columns].repeat(SIDE, axis=0)[:rows]


def blur(planes: Floats, variance: float) -> None:
    """Smooth (planes, rows, columns) in place, by a binomial window of `variance` in pixels².

    Values beyond the edge are zero, so a mean is a blurred sum over a blurred weight.
    scikit-image's `gaussian` takes many times as long.
    """
    variance /= SIDE**2
    passes = ceil(variance)
    # Five taps: [side, 1 − 2·side, side] convolved with itself.
    side = variance / passes / 4
    middle = 1 - 2 * side
    taps = np.array([middle**2 + 2 * side**2, 2 * side * middle, side**2], np.float32)
    _convolve(planes, taps, passes)


@kernel
def _convolve(planes: Floats, taps: Floats, passes: int) -> None:
    count, rows, columns = planes.shape
    own, near, far = taps[0], taps[1], taps[2]
    padded = np.zeros((rows, columns + 4), np.float32)
    across = np.zeros((rows + 4, columns), np.float32)
    for index in range(count):
        plane = planes[index]
        for _ in range(passes):
            for y in range(rows):
                for x in range(columns):
                    padded[y, x + 2] = plane[y, x]
            for y in range(rows):
                for x in range(columns):
                    across[y + 2, x] = (
                        own * padded[y, x + 2]
                        + near * (padded[y, x + 1] + padded[y, x + 3])
                        + far * (padded[y, x] + padded[y, x + 4])
                    )
            for y in range(rows):
                for x in range(columns):
                    plane[y, x] = (
                        own * across[y + 2, x]
                        + near * (across[y + 1, x] + across[y + 3, x])
                        + far * (across[y, x] + across[y + 4, x])
                    )
