"""What a region shows, as a vision transformer sees it."""

from typing import TYPE_CHECKING

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.model.spaces import Embedding
from blobsql.vision.features import Feature
from blobsql.vision.models.frame import DIMENSIONS, Frame, unit

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions

# The score is exp(−SCALE·(1 − cosine)): this puts the line between match and non-match near 0.5.
SCALE = 1.25
# Patches on a region's edge also show its neighbours, so they count for much less than their share.
FOCUS = 3
# All skies are alike, so among equals the blob in a like scene should come first. The scene takes
# this share of the cosine between two blobs, and this many of the dimensions.
SCENE_SHARE, SCENE_DIMENSIONS = 0.22, 64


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


SPACE = Embedding(DIMENSIONS, SCALE)
BLOB = Feature(
    f"{SCALE} times the squared distance between unit embeddings of blobs in their scenes",
    SPACE,
    describe,
)
IMAGE = Feature(
    f"{SCALE} times the squared distance between unit embeddings of the whole images",
    SPACE,
    describe_whole,
)
