"""The embedding that the user supplied with a region. An image gets its regions' mean, by area."""

from typing import TYPE_CHECKING

import numpy as np

from blobsql.errors import UsageError
from blobsql.model.arrays import Floats
from blobsql.model.distances import Embedding
from blobsql.vision.features import Feature

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions

SPACE = Embedding(None, scale=1.25)


def describe(regions: "Regions") -> Floats:
    wanted = regions.recipe.model["dimensions"]
    if regions.embeddings is None:
        raise UsageError(f"recipe own needs an embedding of {wanted} numbers with each region")
    if (length := regions.embeddings.shape[1]) != wanted:
        raise UsageError(
            f"the embeddings have {length} numbers, but the collection's have {wanted}"
        )
    return regions.embeddings.astype(np.float64)


def describe_image(regions: "Regions") -> Floats:
    if regions.embeddings is None:  # as for a picture without regions
        return np.zeros((1, regions.recipe.model["dimensions"]))
    return regions.embeddings


BLOB = Feature(
    f"{SPACE.scale} times the squared distance between the unit embeddings that came with blobs",
    SPACE,
    describe,
)
IMAGE = Feature(
    f"{SPACE.scale} times the squared distance between unit means of images' blobs' embeddings",
    SPACE,
    describe_image,
)
