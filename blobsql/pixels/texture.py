"""Colour and texture at the scale that suits each place (sections 2.2 and 2.3)."""

from dataclasses import dataclass

import numpy as np

from blobsql.arrays import Floats, Mask
from blobsql.kernels import kernel
from blobsql.pictures.picture import Picture, layer
from blobsql.pixels import cells
from blobsql.pixels.lab import lab
from blobsql.pixels.polarity import ANISOTROPY, CONTRAST, POLARITY, WEIGHT, cell_sums, measure

# In pixels. A cell is itself a window of scale 0.5; at scale 0, polarity is 1 by definition.
SCALES = tuple(k / 2 for k in range(8))
STEADY_POLARITY = 0.02
UNIFORM_CONTRAST = 0.1
LAST = True


@dataclass(frozen=True, eq=False)
class Texture:
    """Planes with one value for each cell, measured at its selected scale.

    `color` is smoothed CIELAB over 100, (3, rows, columns). `anisotropy`, `polarity` and `contrast`
    are in 0..1. `opaque` marks the cells that hold an opaque pixel.
    """

    color: Floats
    anisotropy: Floats
    polarity: Floats
    contrast: Floats
    opaque: Mask


@layer
def texture(picture: Picture) -> Texture:
    """Widen each cell's window until its polarity stops falling, and describe what it holds."""
    planes = lab(picture)
    opaque = np.ones(planes.shape[1:], bool) if picture.opaque is None else picture.opaque
    sums = cell_sums(planes, opaque)
    weight = sums[WEIGHT].copy()
    windows = sums.reshape(len(sums), -1)

    finest = measure(windows)
    selected, contrast = finest.copy(), finest[CONTRAST].copy()
    polarity = _smoothed(finest[POLARITY], weight, SCALES[1])
    falling = 1 - polarity >= STEADY_POLARITY
    for smaller, scale in zip(SCALES[1:], SCALES[2:], strict=False):
        cells.blur(sums, scale**2 - smaller**2)
        measures = measure(windows)
        _replace(selected, measures, falling)
        contrast += measures[CONTRAST]
        before, polarity = polarity, _smoothed(measures[POLARITY], weight, scale)
        falling = (before - polarity >= STEADY_POLARITY) & (falling | LAST)
    _replace(selected, finest, contrast < UNIFORM_CONTRAST * len(SCALES[1:]))

    found = selected.reshape(-1, *weight.shape)
    return Texture(found[:3], found[ANISOTROPY], found[POLARITY], found[CONTRAST], weight > 0)


def _smoothed(polarity: Floats, weight: Floats, scale: float) -> Floats:
    """Average the polarity of opaque cells over twice the scale."""
    pair = np.array([polarity.reshape(weight.shape) * weight, weight])
    cells.blur(pair, (2 * scale) ** 2)
    smoothed: Floats = (pair[0] / np.maximum(pair[1], 1e-9)).ravel()
    return smoothed


@kernel
def _replace(old: Floats, new: Floats, where: Mask) -> None:
    for plane in range(len(old)):
        for i in range(len(where)):
            kept, offered = old[plane, i], new[plane, i]
            old[plane, i] = offered if where[i] else kept
