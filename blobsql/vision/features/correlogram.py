"""Four texture statistics of a region's colour correlogram (second paper, section 2.1).

Each takes correlograms, (regions, 11, 11), that are symmetric and sum to 1.
"""

from typing import TYPE_CHECKING

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.model.distances import Manhattan
from blobsql.vision.features import Feature
from blobsql.vision.pixels.color_names import NAMES

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions

# The statistics were made for grey levels, so the names must stand on a scale. This one runs from
# the colours of backgrounds to those that stand out.
# fmt: off
SCALE = (
    "grey", "black", "blue", "brown", "green", "purple", "pink", "white", "yellow", "red", "orange"
)
# fmt: on
_LEVELS = np.array([SCALE.index(name) for name in NAMES])
_GAINS = np.array([0.05, 1.2, 0.2, 1.7])


def entropy(correlograms: Floats) -> Floats:
    """Return how varied the pairs are, in nats."""
    return _mean(correlograms, -np.log(np.where(correlograms > 0, correlograms, 1)))


def inverse_difference_moment(correlograms: Floats) -> Floats:
    """Return how alike neighbours are, 1 if they always share their name."""
    return _mean(correlograms, 1 / (1 + (_LEVELS[:, None] - _LEVELS) ** 2))


def cluster_prominence(correlograms: Floats) -> Floats:
    """Return the fourth central moment of the sum of a pair's levels."""
    first, second = _deviations(correlograms)
    return _mean(correlograms, np.square(np.square(first + second)))


def correlation(correlograms: Floats) -> Floats:
    """Return Haralick's correlation between neighbours' levels, 1 for a single colour."""
    first, second = _deviations(correlograms)
    covariance, variance = _mean(correlograms, first * second), _mean(correlograms, first**2)
    found: Floats = np.divide(covariance, variance, np.ones_like(variance), where=variance > 0)
    return found


def _deviations(correlograms: Floats) -> tuple[Floats, Floats]:
    deviations = _LEVELS - (correlograms.sum(axis=1) @ _LEVELS)[:, None]
    return deviations[:, :, None], deviations[:, None, :]


def _mean(correlograms: Floats, values: Floats) -> Floats:
    means: Floats = (correlograms * values).sum(axis=(1, 2))
    return means


def describe(regions: "Regions") -> Floats:
    """Return the statistics scaled so that a flat region is at 0 and none drowns the others."""
    from blobsql.vision.pixels.correlogram_counts import count_pairs

    pairs = np.concatenate([count_pairs(regions.picture, *layer) for layer in regions.layers()])
    totals = pairs.sum(axis=(1, 2))
    correlograms = pairs / np.maximum(totals, 1)[:, None, None]
    # The roots even out long tails; `abs` guards them from rounding.
    statistics = [
        entropy(correlograms),
        np.sqrt(abs(1 - inverse_difference_moment(correlograms))),
        cluster_prominence(correlograms) ** 0.25,
        np.sqrt(abs(1 - correlation(correlograms))),
    ]
    # A region with no two pixels side by side has no texture.
    return np.where(totals[:, None] > 0, np.stack(statistics, axis=1) * _GAINS, 0)


BLOB = IMAGE = Feature(
    "the L1 distance between four scaled texture statistics of the color correlogram",
    Manhattan(len(_GAINS)),
    describe,
    spread=0.6,
)
