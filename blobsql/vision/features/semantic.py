"""The `semantic` feature: a region's pooled patch tokens, with a little of its scene."""

from typing import TYPE_CHECKING

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.model.distances import Embedding
from blobsql.model.recipe import Recipe
from blobsql.model.score_curve import Curve
from blobsql.vision.features import Feature
from blobsql.vision.models.devices import Requirements
from blobsql.vision.models.projection import DIMENSIONS, Projection, calibration, unit

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions

# The distance is 2·SCALE·(1 − cosine), so that exp(−d/2) is near 0.5 between like whole images.
SCALE = 1.25
# Patches on a region's edge also show its neighbours, so they count for much less than their share.
FOCUS = 3
# All skies look alike, so among equal regions the one in a similar scene should rank first. The
# scene's embedding makes up this share of the cosine, and this many of the dimensions.
SCENE_SHARE, SCENE_DIMENSIONS = 0.22, 64

# Things such as cows need a higher cosine to match than backdrops such as lawns do. These are the
# cosine that scores 0.5 and the curve's width, each for a thing and for a backdrop.
MIDDLES, WIDTHS = (0.76, 0.44), (0.05, 0.1)
# A linear regression tells the two apart. These of its outputs mean a thing and a backdrop.
KIND_RANGE = (0.4, 0.75)
WORKER_MEMORY = 800_000_000  # bytes, with torch and the default model


def prepare(recipe: Recipe) -> Recipe:
    from blobsql.vision.models.pinning import pin

    return pin(recipe)


def requirements(recipe: Recipe) -> Requirements:
    prepare(recipe)
    return Requirements(WORKER_MEMORY)


def describe(regions: "Regions") -> Floats:
    from blobsql.vision.models.tokens import coordinates

    patches = coordinates(regions.picture, regions.recipe)
    rows, columns, width = patches.shape
    weights = regions.coverage(rows, columns, smooth=True).reshape(regions.count, -1)
    # Rescale first, or the cube of a tiny region's coverage would underflow.
    weights /= np.maximum(weights.max(axis=1, keepdims=True), 1e-30)
    sums = weights**FOCUS @ patches.reshape(-1, width)
    things = Projection.from_bytes(regions.recipe.frozen).smooth(sums)
    scene = describe_whole(regions)
    return in_scene(things[:, :-SCENE_DIMENSIONS], scene[:, :SCENE_DIMENSIONS])


def in_scene(things: Floats, scene: Floats) -> Floats:
    """Append the one row of `scene` to each row of `things`, each part scaled to its share."""
    scenes = unit(scene).repeat(len(things), axis=0)
    return np.hstack([np.sqrt(1 - SCENE_SHARE) * unit(things), np.sqrt(SCENE_SHARE) * scenes])


def describe_whole(regions: "Regions") -> Floats:
    from blobsql.vision.models.tokens import tokens

    whole = tokens(regions.picture, regions.recipe).whole
    return Projection.from_bytes(regions.recipe.frozen).whole.project(whole[None])


def curve(descriptor: bytes, recipe: Recipe, phrase: bool) -> Curve:
    """Return an example's score curve: a thing's, a backdrop's, or a mix if it may be either."""
    thing, line = thing_part(SPACE.decode(descriptor)), calibration(recipe)
    backdrop = np.mean(KIND_RANGE) if line is None else thing @ line[:-1] + line[-1]
    cosine, width = (float(np.interp(backdrop, KIND_RANGE, ends)) for ends in (MIDDLES, WIDTHS))
    return Curve(2 * SCALE * (1 - cosine), 2 * SCALE * width)


def thing_part(embedding: Floats) -> Floats:
    """Return the part of an embedding that describes the region itself, without its scene."""
    return unit(embedding[:-SCENE_DIMENSIONS])


SPACE = Embedding(DIMENSIONS, SCALE)
BLOB = Feature(
    f"{SCALE} times the squared distance between unit embeddings of blobs in their scenes",
    SPACE,
    describe,
    curve=curve,
)
IMAGE = Feature(
    f"{SCALE} times the squared distance between unit embeddings of the whole images",
    SPACE,
    describe_whole,
)
