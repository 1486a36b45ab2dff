"""From a picture to its blobs: the whole of ingest that needs no database."""

from dataclasses import dataclass, field

import numpy as np

from blobsql import features, segmenters
from blobsql.arrays import Array, Bytes
from blobsql.blob import Blob
from blobsql.errors import UsageError
from blobsql.pictures.picture import Picture
from blobsql.recipe import Recipe
from blobsql.regions import Regions


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A picture cut into blobs. In `labels`, 0 is no blob and n is `blobs[n - 1]`."""

    picture: Picture = field(repr=False)
    recipe: Recipe = field(repr=False)
    labels: Bytes = field(repr=False)
    blobs: tuple[Blob, ...]
    whole: Blob = field(repr=False)

    def at(self, x: float, y: float) -> Blob:
        """Return the blob under a point, given in 0..1 of the width and height."""
        rows, columns = self.labels.shape
        number = self.labels[min(int(y * rows), rows - 1), min(int(x * columns), columns - 1)]
        if not number:
            raise UsageError(f"no blob at {x}, {y}")
        return self.blobs[number - 1]


def _descriptors(regions: Regions, scope: features.Scope) -> list[dict[str, bytes]]:
    names = regions.recipe.weights if scope == "blob" else regions.recipe.image_weights
    found: list[dict[str, bytes]] = [{} for _ in range(regions.count)]
    for name in names:
        feature = features.find(name, scope)
        for descriptors, vector in zip(found, feature.describe(regions), strict=True):
            descriptors[name] = feature.space.encode(vector)
    return found


def segment(picture: Picture, recipe: Recipe, labels: "Array | None" = None) -> Segmentation:
    """Cut a picture with a prepared recipe, or along the caller's `labels`, and describe it."""
    regions = Regions.of(picture, recipe, segmenters.cut(picture, recipe) if labels is None else labels)
    blobs = tuple(
        Blob(recipe.signature, descriptors, n + 1, regions.sizes[n] / regions.labels.size, *regions.centroids[n])
        for n, descriptors in enumerate(_descriptors(regions, "blob"))
    )
    whole = Regions.of(picture, recipe, np.ones_like(regions.labels))
    return Segmentation(picture, recipe, regions.labels, blobs, Blob(recipe.signature, _descriptors(whole, "image")[0]))
