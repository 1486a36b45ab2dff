"""The `semantic` feature: a region's pooled patch tokens, with a little of its scene."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.model.distances import Embedding
from blobsql.model.recipe import Recipe
from blobsql.model.score_curve import Curve
from blobsql.vision.features import Feature
from blobsql.vision.models.devices import Requirements
from blobsql.vision.models.projection import (
    DIMENSIONS,
    Projection,
    calibration,
    projection_file,
    unit,
)

if TYPE_CHECKING:
    from blobsql.vision.models.checkpoint import Checkpoint
    from blobsql.vision.regions import Regions

# The distance is 2·SCALE·(1 − cosine), so that exp(−d/2) is near 0.5 between like whole images.
SCALE = 1.25
WORKER_MEMORY = 800_000_000  # bytes, with torch and the default model


def prepare(recipe: Recipe) -> Recipe:
    """Pin the model and freeze its projection. If that is done, only check the model."""
    from blobsql.vision.models.pinning import pin
    from blobsql.vision.models.tokens import require_torch

    require_torch()
    return pin(recipe, _projection)


@cache
def _projection(model: "Checkpoint", side: int) -> bytes:
    from blobsql.vision.models.pinning import stock_photos
    from blobsql.vision.models.tokens import infer, means

    if (shipped := projection_file(model.checksum)).is_file():
        return shipped.read_bytes()
    return Projection.random(*means(infer(stock_photos(side), model))).to_bytes()


def requirements(recipe: Recipe) -> Requirements:
    prepare(recipe)
    return Requirements(WORKER_MEMORY)


def describe(regions: "Regions") -> Floats:
    from blobsql.vision.models.tokens import coordinates

    patches, settings = coordinates(regions.picture, regions.recipe), regions.recipe.settings
    rows, columns, width = patches.shape
    weights = regions.coverage(rows, columns, smooth=True).reshape(regions.count, -1)
    # Rescale first, or the cube of a tiny region's coverage would underflow.
    weights /= np.maximum(weights.max(axis=1, keepdims=True), 1e-30)
    sums = weights ** settings["focus"] @ patches.reshape(-1, width)
    things = Projection.from_bytes(regions.recipe.frozen).smooth(sums, **settings["smoothing"])
    scene, length = describe_whole(regions), settings["scene_dimensions"]
    return in_scene(things[:, :-length], scene[:, :length], settings["scene_share"])


def in_scene(things: Floats, scene: Floats, share: float) -> Floats:
    """Append the one row of `scene` to each row of `things`, as this `share` of their cosines."""
    scenes = unit(scene).repeat(len(things), axis=0)
    return np.hstack([np.sqrt(1 - share) * unit(things), np.sqrt(share) * scenes])


def describe_whole(regions: "Regions") -> Floats:
    from blobsql.vision.models.tokens import tokens

    whole = tokens(regions.picture, regions.recipe).whole
    return Projection.from_bytes(regions.recipe.frozen).whole.project(whole[None])


def curve(descriptor: bytes, recipe: Recipe, phrase: bool) -> Curve:
    """Return an example's score curve: a thing's, a backdrop's, or a mix if it may be either."""
    thing, line = thing_part(SPACE.decode(descriptor), recipe), calibration(recipe)
    kind_range = recipe.settings["kind_range"]
    backdrop = np.mean(kind_range) if line is None else thing @ line[:-1] + line[-1]
    cosine, width = (
        float(np.interp(backdrop, kind_range, recipe.settings[x])) for x in ("middles", "widths")
    )
    return Curve(2 * SCALE * (1 - cosine), 2 * SCALE * width)


def thing_part(embedding: Floats, recipe: Recipe) -> Floats:
    """Return the part of an embedding that describes the region itself, without its scene."""
    return unit(embedding[: -recipe.settings["scene_dimensions"]])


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
