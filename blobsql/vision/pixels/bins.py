"""The 218 colour bins of the first paper's section 4: cubes of CIELAB, 20 wide."""

from functools import cache

import numpy as np

from blobsql.model.arrays import Bytes, Floats
from blobsql.pictures.picture import Picture, layer
from blobsql.vision.pixels.lab import lab

WIDTH = 20

# sRGB reaches 229 cubes. These are the 218 fullest, as {L: {a: (lowest b, highest b)}} of their
# centres. Stored histograms index them in this order.
# fmt: off
_GAMUT = {
    10: {-20: (-20, 20), 0: (-40, 20), 20: (-60, 20), 40: (-80, 20), 60: (-80, -60)},
    30: {-40: (0, 40), -20: (-20, 40), 0: (-40, 40), 20: (-60, 40), 40: (-80, 60),
         60: (-100, 60), 80: (-100, -40)},
    50: {-60: (20, 60), -40: (-20, 60), -20: (-40, 60), 0: (-60, 60), 20: (-80, 60),
         40: (-100, 60), 60: (-100, 60), 80: (-100, 60), 100: (-80, -40)},
    70: {-80: (40, 80), -60: (0, 80), -40: (-40, 80), -20: (-40, 80), 0: (-60, 80),
         20: (-60, 80), 40: (-60, 80), 60: (-60, 80), 80: (-60, 0), 100: (-60, -40)},
    90: {-80: (20, 80), -60: (0, 80), -40: (-40, 100), -20: (-40, 100), 0: (-40, 80),
         20: (-20, 80), 40: (-20, 0)},
}
# fmt: on
CENTERS = np.array(
    [
        (lightness, a, b)
        for lightness, rows in _GAMUT.items()
        for a, (lowest, highest) in rows.items()
        for b in range(lowest, highest + 1, WIDTH)
    ]
)
COUNT = len(CENTERS)

_CUBES = (5, 11, 11)
_CORNER = np.array([0, -110, -110], np.float32)


@cache
def _nearest_bins() -> Bytes:
    middles = (np.indices(_CUBES).reshape(3, -1).T + 0.5) * WIDTH + _CORNER
    nearest: Bytes = ((middles[:, None] - CENTERS) ** 2).sum(axis=2).argmin(axis=1).astype(np.uint8)
    return nearest


def to_bins(planes: Floats) -> Bytes:
    """Return the 0-based bin of each colour in (3, ...) CIELAB planes."""
    lightness, a, b = ((planes.reshape(3, -1) - _CORNER[:, None]) / WIDTH).astype(np.int16)
    cube = (np.minimum(lightness, _CUBES[0] - 1) * _CUBES[1] + a) * _CUBES[2] + b
    bins: Bytes = _nearest_bins().take(cube).reshape(planes.shape[1:])
    return bins


@layer
def color_bins(picture: Picture) -> Bytes:
    """Return each pixel's bin, (rows, columns)."""
    return to_bins(lab(picture))
