"""A region's area, and the elongation and orientation of the ellipse that has its moments.

Elongation is 1 − (short axis / long axis). Orientation is that of the long axis, in degrees
anticlockwise from the horizontal; like anisotropy, it counts in proportion to how marked it is.
"""

from math import isnan, nan
from typing import TYPE_CHECKING

import numpy as np

from blobsql.errors import UsageError
from blobsql.model.arrays import Floats
from blobsql.model.distances import Euclidean
from blobsql.vision.features import Feature

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions


def describe(regions: "Regions") -> Floats:
    xx, xy, yy = regions.geometry.spreads.T
    trace, gap = xx + yy, np.hypot(xx - yy, 2 * xy)
    elongation = 1 - np.sqrt(np.maximum(trace - gap, 0) / (trace + gap))
    return _point(regions.areas, elongation, np.arctan2(-2 * xy, xx - yy) / 2).T


def sketch(area: float = nan, elongation: float = nan, orientation: float = nan) -> Floats:
    if isnan(elongation) and not isnan(orientation):
        raise UsageError(
            "orientation needs an elongation",
            hint="Add one, as in sketch(elongation=0.7, orientation=90).",
        )
    return _point(area, elongation, np.radians(orientation))


def _point(area: "Floats | float", elongation: "Floats | float", angle: "Floats | float") -> Floats:
    """Place shapes so that size, elongation and a right-angle turn each span at most 1."""
    turn = np.multiply(elongation / 2, [np.cos(2 * angle), np.sin(2 * angle)])
    return np.array([np.sqrt(area), elongation, *turn])


BLOB = Feature(
    "the squared distance in √area, elongation and orientation",
    Euclidean(4),
    describe,
    {"area": (0, 1), "elongation": (0, 1), "orientation": (-180, 180)},
    sketch,
    spread=0.29,
)
