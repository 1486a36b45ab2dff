"""Regions from a vision transformer's patch tokens, with their edges where the pixels' are."""

from collections.abc import Iterable
from math import inf

import numpy as np

from blobsql.arrays import Ints
from blobsql.errors import UsageError
from blobsql.pictures.picture import Picture
from blobsql.pixels.lab import lab
from blobsql.pixels.learned.frame import unit
from blobsql.pixels.learned.pooling import pool
from blobsql.pixels.learned.tokens import coordinates, preview
from blobsql.recipe import Recipe
from blobsql.segmenters.semantic.merging import Graph, merge
from blobsql.segmenters.semantic.pinning import pin
from blobsql.segmenters.semantic.superpixels import edges, superpixels

__all__ = ["cut", "prepare", "preview"]


def prepare(recipe: Recipe, samples: Iterable[Picture]) -> Recipe:
    """Pin the model and freeze its frame, which never depends on the samples."""
    threshold = recipe.parameters["threshold"]
    if not 0 < threshold < inf:
        raise UsageError(f'option "threshold" must be above 0: {threshold!r}')
    return pin(recipe)


def cut(picture: Picture, recipe: Recipe) -> Ints:
    """Return the picture's regions, of any size."""
    planes = lab(picture)
    strength = edges(planes)
    pieces = superpixels(strength, picture.opaque)
    if not pieces.any():
        return pieces
    sums = pool(unit(coordinates(picture, recipe)), pieces, int(pieces.max()))
    owners = merge(Graph.of(pieces, sums, planes, strength), float(recipe.parameters["threshold"]))
    return np.append(0, owners + 1).take(pieces)
