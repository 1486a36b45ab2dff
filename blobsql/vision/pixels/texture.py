"""Colour and texture at each cell's selected scale (Blobworld, sections 2.2 and 2.3)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from blobsql.model.arrays import Floats, Mask
from blobsql.pictures.picture import Picture, layer
from blobsql.vision.pixels import cells
from blobsql.vision.pixels.kernels import kernel
from blobsql.vision.pixels.lab import lab
from blobsql.vision.pixels.polarity import (
    ANISOTROPY,
    CONTRAST,
    POLARITY,
    WEIGHT,
    cell_sums,
    measure,
)

# In pixels. A cell is itself a window of scale 0.5, too small for polarity to have fallen.
SCALES = tuple(k / 2 for k in range(1, 8))
STEADY_POLARITY = 0.02
UNIFORM_CONTRAST = 0.1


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
    """Describe each cell by the window at its selected scale."""
    planes = lab(picture)
    opaque = np.ones(planes.shape[1:], bool) if picture.opaque is None else picture.opaque
    sums = cell_sums(planes, opaque)
    weight = sums[WEIGHT].copy()
    found = _select(_windows(sums), weight).reshape(-1, *weight.shape)
    return Texture(found[:3], found[ANISOTROPY], found[POLARITY], found[CONTRAST], weight > 0)


def _windows(sums: Floats) -> Iterator[Floats]:
    """Measure the window round each cell at each scale, widening `sums` in place."""
    yield measure(sums.reshape(len(sums), -1))
    for smaller, scale in pairwise(SCALES):
        cells.blur(sums, scale**2 - smaller**2)
        yield measure(sums.reshape(len(sums), -1))


def _select(windows: Iterator[Floats], weight: Floats) -> Floats:
    """Select each cell's scale: the first at which polarity has fallen and is steady again.

    Along an edge polarity never falls, so edges keep the finest scale, as uniform areas do. The
    paper stops at the first steady step, which in crisp stripes comes before the fall.
    """
    finest = next(windows)
    selected, contrast = finest.copy(), finest[CONTRAST].copy()
    polarity = np.ones_like(contrast)
    falling, settled = np.zeros((2, weight.size), bool)
    for scale, measures in zip(SCALES[1:], windows, strict=True):
        _replace(selected, measures, falling)
        contrast += measures[CONTRAST]
        before, polarity = polarity, _smoothed(measures[POLARITY], weight, scale)
        steady = before - polarity < STEADY_POLARITY
        settled |= falling & steady
        falling = ~(steady | settled)
    _replace(selected, finest, contrast / len(SCALES) < UNIFORM_CONTRAST)
    return selected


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
