"""Regions from a vision transformer's patch tokens, with their edges where the pixels' are."""

import numpy as np

from blobsql.model.arrays import Ints
from blobsql.model.recipe import Recipe
from blobsql.pictures.picture import Picture
from blobsql.vision.models.frame import Frame, unit
from blobsql.vision.models.pinning import pin
from blobsql.vision.models.pooling import pool
from blobsql.vision.models.tokens import coordinates, preview
from blobsql.vision.pixels.lab import lab
from blobsql.vision.recipes.semantic import RECIPE
from blobsql.vision.segmenters.semantic.graph import Graph, merge
from blobsql.vision.segmenters.semantic.parts import join
from blobsql.vision.segmenters.semantic.superpixels import edges, superpixels

__all__ = ["cut", "prepare", "preview"]

RANGES = {"threshold": (0.1, 100), "join": (0, 1)}


def prepare(recipe: Recipe) -> Recipe:
    """Pin the model and freeze its frame."""
    recipe.check_ranges(RANGES)
    pinned = pin(recipe)
    # The default cosine was chosen with a bank. A classifier's patches are all closer than that.
    default = not recipe.frozen and recipe.parameters["join"] == RECIPE.parameters["join"]
    if default and not Frame.from_bytes(pinned.frozen).bank.size:
        return pinned.with_options({"join": 1.0})
    return pinned


def cut(picture: Picture, recipe: Recipe) -> Ints:
    """Return the picture's regions, of any size."""
    planes = lab(picture)
    strength = edges(planes)
    pieces = superpixels(strength, picture.opaque)
    if not pieces.any():
        return pieces
    sums = pool(unit(coordinates(picture, recipe)), pieces, int(pieces.max()))
    graph = Graph.of(pieces, sums, planes, strength)
    names, parts = np.unique(
        merge(graph, float(recipe.parameters["threshold"])), return_inverse=True
    )
    things = join(
        (parts == np.arange(len(names))[:, None]) @ sums,
        graph.borders[np.ix_(names, names)] > 0,
        Frame.from_bytes(recipe.frozen),
        recipe.parameters["join"],
    )
    return np.append(0, things[parts] + 1).take(pieces)
