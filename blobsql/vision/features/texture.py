"""The mean contrast and anisotropy of a region (section 4), and an image's histograms of them."""

from math import nan
from typing import TYPE_CHECKING

import numpy as np

from blobsql.errors import UsageError
from blobsql.model.arrays import Floats, Ints
from blobsql.model.distances import Euclidean, Histogram
from blobsql.vision.features import Feature

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions

BINS = 21


def describe(regions: "Regions") -> Floats:
    from blobsql.vision.pixels.cells import to_pixels

    shape = regions.shape
    return np.array([regions.means(to_pixels(plane, shape)) for plane in _planes(regions)]).T


def histograms(regions: "Regions") -> Ints:
    """Count pixels by contrast, then by anisotropy × contrast, in bins centred on 0, 0.05 .. 1."""
    from blobsql.vision.pixels.cells import to_pixels

    shape = regions.shape
    bins = [np.rint(plane * (BINS - 1)).astype(np.uint8) for plane in _planes(regions)]
    return np.hstack([regions.histograms(to_pixels(plane, shape), BINS)[1:] for plane in bins])


def _planes(regions: "Regions") -> tuple[Floats, Floats]:
    from blobsql.vision.pixels.texture import texture

    found = texture(regions.picture)
    return found.contrast, found.anisotropy * found.contrast


def similarity() -> Floats:
    """Return A for two histograms that share one sum, giving the mean of their two distances."""
    gaps = np.arange(BINS)[:, None] - np.arange(BINS)
    return np.kron(2 * np.eye(2), np.exp2(-(gaps**2)))


def sketch(contrast: float | None = None, anisotropy: float = nan) -> tuple[float, float]:
    if contrast is None:
        raise UsageError(
            "anisotropy needs a contrast",
            hint="Add one, as in sketch(contrast=0.3, anisotropy=0.8).",
        )
    return contrast, anisotropy * contrast


def attributes(descriptor: bytes) -> tuple[float, float]:
    """Return the contrast and anisotropy from which `sketch` would make a blob's descriptor."""
    contrast, product = BLOB.space.point(descriptor).tolist()
    return contrast, product / contrast if contrast else 0.0


BLOB = Feature(
    "the squared distance between (contrast, anisotropy × contrast) pairs",
    Euclidean(2),
    describe,
    {"contrast": (0, 1), "anisotropy": (0, 1)},
    sketch,
    spread=0.03,
)
IMAGE = Feature(
    "the mean quadratic distance between 21-bin histograms of contrast and anisotropy × contrast",
    Histogram(similarity),
    histograms,
    spread=0.13,
)
