"""A picture's regions, and the sums over their pixels that features are made from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from blobsql.model.arrays import Array, Bytes, Floats, Ints, Mask
from blobsql.model.recipe import Recipe
from blobsql.pictures.picture import Picture
from blobsql.vision.pixels.kernels import kernel
from blobsql.vision.regions.geometry import Geometry

SMALLEST_BLOB = 0.01


@dataclass(frozen=True, eq=False)
class Regions:
    """A label map over a picture: 0 outside every region and where transparent, else 1..count."""

    picture: Picture
    recipe: Recipe
    labels: Bytes
    count: int

    @classmethod
    def of(cls, picture: Picture, recipe: Recipe, labels: Array) -> "Regions":
        """Keep the labels that cover enough of the picture to be blobs, largest first."""
        labels = _visible(picture, labels).astype(np.intp)
        sizes = np.bincount(labels.ravel())
        sizes[0] = 0
        kept = np.argsort(-sizes, kind="stable")[: (sizes > SMALLEST_BLOB * labels.size).sum()]
        numbers = np.zeros(len(sizes), np.uint8)
        numbers[kept] = np.arange(1, len(kept) + 1)
        return cls(picture, recipe, numbers.take(labels), len(kept))

    @classmethod
    def single(cls, picture: Picture, recipe: Recipe, mask: Mask) -> "Regions":
        """Make one region of a mask's opaque pixels, however few: it may be empty."""
        return cls(picture, recipe, _visible(picture, mask).astype(np.uint8, order="C"), 1)

    def histograms(self, values: Bytes, length: int) -> Ints:
        """Count opaque pixels by label and value, (count + 1, length). Row 0 is no region."""
        opaque = ... if self.picture.opaque is None else self.picture.opaque
        return _count(self.labels[opaque].ravel(), values[opaque].ravel(), self.count + 1, length)

    def means(self, values: Array) -> Floats:
        """Average a (rows, columns) array over each region. An empty region gets 0."""
        sums = np.bincount(self.labels.ravel(), values.ravel(), self.count + 1)[1:]
        means: Floats = sums / np.maximum(self.sizes, 1)
        return means

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.of(self.labels, self.count)

    @property
    def sizes(self) -> Ints:
        """The number of pixels in each region."""
        return self.geometry.sizes

    @property
    def areas(self) -> Floats:
        """The fraction of the picture that each region covers."""
        return self.sizes / self.labels.size


@kernel
def _count(labels: Bytes, values: Bytes, regions: int, length: int) -> Ints:
    # Neighbours mostly share a counter. With four tables, one addition needn't wait for the last.
    counts = np.zeros((4, regions, length), np.intp)
    for pixel in range(len(labels)):
        counts[pixel & 3, labels[pixel], values[pixel]] += 1
    total: Ints = counts[0] + counts[1] + counts[2] + counts[3]
    return total


def _visible(picture: Picture, labels: Array) -> Array:
    return labels if picture.opaque is None else labels * picture.opaque
