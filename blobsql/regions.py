"""A picture's regions, and the sums over their pixels that features are made from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from blobsql.arrays import Array, Bytes, Floats, Ints
from blobsql.pictures.picture import Picture
from blobsql.recipe import Recipe

SMALLEST_BLOB = 0.01


@dataclass(frozen=True, eq=False)
class Regions:
    """A label map over a picture: 0 outside every region and where transparent, else 1..count."""

    picture: Picture
    recipe: Recipe
    labels: Bytes
    count: int

    @classmethod
    def of(
        cls, picture: Picture, recipe: Recipe, labels: Array, smallest: float = SMALLEST_BLOB
    ) -> "Regions":
        """Keep the labels that cover more than `smallest` of the picture, largest first."""
        labels = labels.astype(np.intp) if picture.opaque is None else labels * picture.opaque
        sizes = np.bincount(labels.ravel())
        sizes[0] = 0
        kept = np.argsort(-sizes, kind="stable")[: (sizes > smallest * labels.size).sum()]
        numbers = np.zeros(len(sizes), np.uint8)
        numbers[kept] = np.arange(1, len(kept) + 1)
        return cls(picture, recipe, numbers.take(labels), len(kept))

    def histograms(self, values: Bytes, length: int) -> Ints:
        """Count opaque pixels by label and value, (count + 1, length). Row 0 is no region."""
        pairs = self.labels.astype(np.intp) * length + values
        pairs = pairs.ravel() if self.picture.opaque is None else pairs[self.picture.opaque]
        return np.bincount(pairs, minlength=(self.count + 1) * length).reshape(-1, length)

    def means(self, values: Array) -> Floats:
        """Average a (rows, columns) array over each region."""
        sums = np.bincount(self.labels.ravel(), values.ravel(), self.count + 1)[1:]
        return sums / self.sizes

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.labels.ravel(), minlength=self.count + 1)[1:]

    @cached_property
    def centroids(self) -> Floats:
        """(count, 2): x and y in 0..1."""
        rows, columns = self.labels.shape
        y, x = np.indices((rows, columns)) + 0.5
        return np.stack([self.means(x) / columns, self.means(y) / rows], axis=1)
