"""What a region shows, as a vision transformer sees it."""

from typing import TYPE_CHECKING

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.model.distances import Embedding
from blobsql.model.recipe import Recipe
from blobsql.model.score_curve import Curve
from blobsql.vision.features import Feature
from blobsql.vision.models.frame import DIMENSIONS, Frame, calibration, unit

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions

# The distance is 2·SCALE·(1 − cosine), so that exp(−d/2) is near 0.5 between like whole images.
SCALE = 1.25
# Patches on a region's edge also show its neighbours, so they count for much less than their share.
FOCUS = 3
# All skies are alike, so among equals the blob in a like scene should come first. The scene takes
# this share of the cosine between two blobs, and this many of the dimensions.
SCENE_SHARE, SCENE_DIMENSIONS = 0.22, 64

# Two cows are far closer than two lawns, and a cow is as close to a sheep as a lawn to a lawn. So a
# thing and a backdrop each have their own cosine that scores 0.5, and their own width of curve.
MIDDLES, WIDTHS = (0.76, 0.44), (0.05, 0.1)
SURELY = (0.4, 0.75)  # the values of the fitted line that mean a thing, and a backdrop


def prepare(recipe: Recipe) -> Recipe:
    from blobsql.vision.models.pinning import pin

    return pin(recipe)


def describe(regions: "Regions") -> Floats:
    from blobsql.vision.models.tokens import coordinates

    patches = coordinates(regions.picture, regions.recipe)
    rows, columns, width = patches.shape
    weights = regions.coverage(rows, columns, smooth=True).reshape(regions.count, -1)
    # Scaled first, since the cube of a speck's share would vanish.
    weights /= np.maximum(weights.max(axis=1, keepdims=True), 1e-30)
    sums = weights**FOCUS @ patches.reshape(-1, width)
    things = Frame.from_bytes(regions.recipe.frozen).settle(sums)
    scene = describe_whole(regions)
    return in_scene(things[:, :-SCENE_DIMENSIONS], scene[:, :SCENE_DIMENSIONS])


def in_scene(things: Floats, scene: Floats) -> Floats:
    """Append the one row of `scene` to each row of `things`, each part scaled to its share."""
    scenes = unit(scene).repeat(len(things), axis=0)
    return np.hstack([np.sqrt(1 - SCENE_SHARE) * unit(things), np.sqrt(SCENE_SHARE) * scenes])


def describe_whole(regions: "Regions") -> Floats:
    from blobsql.vision.models.tokens import tokens

    whole = tokens(regions.picture, regions.recipe).whole
    return Frame.from_bytes(regions.recipe.frozen).whole.project(whole[None])


def curve(descriptor: bytes, recipe: Recipe, phrase: bool) -> Curve:
    """Calibrate an example as a thing, as a backdrop, or between the two if that can't be told."""
    thing, line = thing_part(SPACE.decode(descriptor)), calibration(recipe)
    backdrop = np.mean(SURELY) if line is None else thing @ line[:-1] + line[-1]
    cosine, width = (float(np.interp(backdrop, SURELY, ends)) for ends in (MIDDLES, WIDTHS))
    return Curve(2 * SCALE * (1 - cosine), 2 * SCALE * width)


def thing_part(embedding: Floats) -> Floats:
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
