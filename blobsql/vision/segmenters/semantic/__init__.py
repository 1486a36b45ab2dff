"""Segment a picture by merging superpixels that have similar patch tokens and colours."""

from functools import partial

import numpy as np

from blobsql.model.arrays import Floats, Ints, Mask
from blobsql.model.recipe import Recipe
from blobsql.pictures.picture import Picture
from blobsql.vision.features import semantic
from blobsql.vision.models.pooling import pool
from blobsql.vision.models.projection import Projection, unit
from blobsql.vision.models.tokens import coordinates, precompute
from blobsql.vision.pixels.lab import lab
from blobsql.vision.recipes.semantic import RECIPE
from blobsql.vision.segmenters.semantic.graph import Graph, merge
from blobsql.vision.segmenters.semantic.parts import join
from blobsql.vision.segmenters.semantic.superpixels import edges, superpixels

__all__ = ["cut", "precompute", "prepare", "split_into_parts"]

RANGES = {"threshold": (0.1, 100), "join": (0, 1)}


def prepare(recipe: Recipe) -> Recipe:
    """Check the options, and pin the model, which the feature shares."""
    recipe.check_ranges(RANGES)
    pinned = semantic.prepare(recipe)
    # The default cosine was chosen with a bank. A classifier's patches are all closer than that.
    default = not recipe.frozen and recipe.parameters["join"] == RECIPE.parameters["join"]
    if default and not Projection.from_bytes(pinned.frozen).bank.size:
        return pinned.with_options({"join": 1.0})
    return pinned


def cut(picture: Picture, recipe: Recipe) -> Ints:
    """Return the picture's regions, of any size."""
    parts, sums, touching = split_into_parts(
        picture, unit(coordinates(picture, recipe)), recipe.parameters["threshold"]
    )
    if not parts.any():
        return parts
    embed = partial(Projection.from_bytes(recipe.frozen).smooth, **recipe.settings["smoothing"])
    things = join(sums, touching, embed, recipe.parameters["join"])
    return np.append(0, things + 1).take(parts)


def split_into_parts(
    picture: Picture, tokens: Floats, threshold: float
) -> tuple[Ints, Floats, Mask]:
    """Cut a picture along its edges, and merge the pieces by their colours and a grid of tokens.

    Return a map of the parts 1..n, the sum of the tokens over each, and which of them touch.
    """
    planes = lab(picture)
    strength = edges(planes)
    pieces = superpixels(strength, picture.opaque)
    if not pieces.any():
        return pieces, np.empty((0, tokens.shape[-1])), np.empty((0, 0), bool)
    sums = pool(tokens, pieces, int(pieces.max()))
    graph = Graph.of(pieces, sums, planes, strength)
    names, parts = np.unique(merge(graph, float(threshold)), return_inverse=True)
    return (
        np.append(0, parts + 1).take(pieces),
        (parts == np.arange(len(names))[:, None]) @ sums,
        graph.borders[np.ix_(names, names)] > 0,
    )
