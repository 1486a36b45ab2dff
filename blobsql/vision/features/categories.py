"""The share of a region that has each of the 11 basic colour names (second paper, section 2)."""

from typing import TYPE_CHECKING

import numpy as np

from blobsql.model.arrays import Array, Floats
from blobsql.model.distances import Manhattan
from blobsql.vision.features import Feature
from blobsql.vision.pixels.color_names import NAMES, categories, probabilities, swatch

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions


def describe(regions: "Regions") -> Floats:
    counts = regions.histograms(categories(regions.picture), len(NAMES))[1:]
    shares: Floats = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return shares


def sketch(color: str) -> Array:
    planes, shares = swatch(color)
    return np.bincount(probabilities(planes).argmax(axis=1), shares, len(NAMES))


BLOB = IMAGE = Feature(
    "the L1 distance between the shares of the 11 basic color names",
    Manhattan(len(NAMES)),
    describe,
    {"color": str},
    sketch,
    spread=1.4,
)
