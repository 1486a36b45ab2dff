"""The second-moment matrix and the polarity within a window (section 2.2).

Everything here is made from sums over the window, so a larger window is a blur of a smaller one.
"""

import numpy as np

from blobsql.model.arrays import Floats, Mask
from blobsql.vision.pixels.cells import SIDE
from blobsql.vision.pixels.kernels import kernel

# The planes of sums over opaque pixels: their number, their colour, the gradient (gx, gy), its
# outer product, and its unsigned projections |gx|, |gy|, |gx + gy| and |gx − gy|.
WEIGHT, L, A, B, GX, GY, XX, XY, YY, ACROSS, DOWN, FALLING, RISING = range(SUMS := 13)

# The planes that describe a window. The first three are its mean colour, over 100.
ANISOTROPY, POLARITY, CONTRAST = range(3, MEASURES := 6)

_ZERO, _HALF, _ONE, _TWO, _HUNDREDTH, _TINY = np.array([0, 0.5, 1, 2, 0.01, 1e-9], np.float32)


def cell_sums(lab: Floats, opaque: Mask) -> Floats:
    """Return the sums over each cell, (SUMS, rows, columns), from a picture's CIELAB planes."""
    rows, columns = opaque.shape
    # A transparent border makes whole cells, and gives every pixel four neighbours.
    padded = np.zeros((4, rows + rows % SIDE + 2, columns + columns % SIDE + 2), np.float32)
    inside = padded[:, 1 : rows + 1, 1 : columns + 1]
    inside[WEIGHT] = opaque
    np.multiply(lab, inside[WEIGHT] * _HUNDREDTH, out=inside[L:])
    return _pool(padded)


@kernel
def _pool(padded: Floats) -> Floats:
    rows, columns = padded.shape[1] - 2, padded.shape[2] - 2
    sums = np.zeros((SUMS, rows // SIDE, columns // SIDE), np.float32)
    terms = np.empty((SUMS, columns), np.float32)
    weight, light = padded[WEIGHT], padded[L]
    for y in range(rows):
        for plane in range(GX):
            for x in range(columns):
                terms[plane, x] = padded[plane, y + 1, x + 1]
        for x in range(columns):
            # Centred differences, in which a transparent neighbour is like the pixel itself.
            own, half = light[y + 1, x + 1], weight[y + 1, x + 1] * _HALF
            left = (light[y + 1, x] - own) * weight[y + 1, x]
            right = (light[y + 1, x + 2] - own) * weight[y + 1, x + 2]
            above = (light[y, x + 1] - own) * weight[y, x + 1]
            below = (light[y + 2, x + 1] - own) * weight[y + 2, x + 1]
            terms[GX, x], terms[GY, x] = (right - left) * half, (below - above) * half
        for x in range(columns):
            gx, gy = terms[GX, x], terms[GY, x]
            terms[XX, x], terms[XY, x], terms[YY, x] = gx * gx, gx * gy, gy * gy
        for x in range(columns):
            gx, gy = terms[GX, x], terms[GY, x]
            terms[ACROSS, x], terms[DOWN, x] = abs(gx), abs(gy)
            terms[FALLING, x], terms[RISING, x] = abs(gx + gy), abs(gx - gy)
        for plane in range(SUMS):
            for x in range(columns // SIDE):
                sums[plane, y // SIDE, x] += terms[plane, SIDE * x] + terms[plane, SIDE * x + 1]
    return sums


@kernel
def measure(sums: Floats) -> Floats:
    """Turn (SUMS, windows) into (MEASURES, windows): colour, anisotropy, polarity and contrast."""
    windows = sums.shape[1]
    measures = np.empty((MEASURES, windows), np.float32)
    for plane in range(3):
        for i in range(windows):
            measures[plane, i] = sums[L + plane, i] / (sums[WEIGHT, i] + _TINY)
    for i in range(windows):
        # The eigenvalues are (trace ± gap) / 2.
        trace, skew, cross = sums[XX, i] + sums[YY, i], sums[XX, i] - sums[YY, i], sums[XY, i]
        gap = np.sqrt(skew * skew + _TWO * _TWO * cross * cross)
        measures[ANISOTROPY, i] = min(_TWO * gap / (trace + gap + _TINY), _ONE)
        measures[CONTRAST, i] = min(_TWO * np.sqrt(trace / (sums[WEIGHT, i] + _TINY)), _ONE)
    for i in range(windows):
        skew, cross = sums[XX, i] - sums[YY, i], _TWO * sums[XY, i]
        # The dominant gradient direction n is a mix of the nearest axis and the nearest diagonal,
        # and E₊ + E₋ = Σ|∇I·n| is the same mix of their sums. Only gradients that are nearly
        # perpendicular to n, and so count for little, make that inexact.
        major = abs(skew) + np.sqrt(skew * skew + cross * cross) + _TINY
        slope = cross / major
        gx, gy, across, down = sums[GX, i], sums[GY, i], sums[ACROSS, i], sums[DOWN, i]
        falling, rising = sums[FALLING, i], sums[RISING, i]
        signed = gx + slope * gy if skew > _ZERO else gy + slope * gx
        axis = across if skew > _ZERO else down
        diagonal = falling if cross > _ZERO else rising
        unsigned = axis + abs(slope) * (diagonal - axis)
        measures[POLARITY, i] = min((abs(signed) + _TINY) / (unsigned + _TINY), _ONE)
    return measures
