"""The colour histogram of a region, compared so that near colours count as alike (section 4)."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from blobsql.model.arrays import Array, Floats, Ints
from blobsql.model.distances import Histogram
from blobsql.vision.features import Feature
from blobsql.vision.pixels import bins

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions


def similarity() -> Floats:
    """Return the bins' similarity matrix, A in the quadratic distance.

    The paper's matrix, 1 on the diagonal and 0.5 for adjacent bins, is not positive definite. This
    Gaussian one is, and has the same values for bins that share a face.
    """
    gaps = (bins.CENTERS[:, None] - bins.CENTERS) / bins.WIDTH
    matrix: Floats = np.exp2(-np.einsum("ijk,ijk->ij", gaps, gaps))
    return matrix


def counts(regions: "Regions") -> Ints:
    """Count opaque pixels by region and bin. Row 0 is the whole picture's."""
    return regions.histograms(bins.color_bins(regions.picture), bins.COUNT)


def sketch(color: str) -> Array:
    from blobsql.vision.pixels.color_names import swatch

    planes, shares = swatch(color)
    return np.bincount(bins.to_bins(planes), shares, bins.COUNT)


SPACE = Histogram(similarity)
BLOB = Feature(
    "the quadratic distance between 218-bin CIELAB histograms",
    SPACE,
    lambda regions: counts(regions)[1:],
    {"color": str},
    sketch,
    spread=0.74,
)
IMAGE = replace(BLOB, spread=0.32)
