"""The `objects` feature: OWL-ViT's and SigLIP 2's joint embedding of a region or a phrase."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.model.distances import Embedding
from blobsql.model.recipe import Recipe
from blobsql.model.score_curve import Curve
from blobsql.vision.features import Feature, Words
from blobsql.vision.models.devices import Requirements
from blobsql.vision.models.objects.boxes import explain_away
from blobsql.vision.models.objects.joint_space import JointProjection
from blobsql.vision.models.projection import (
    DIMENSIONS,
    calibration,
    projection_file,
    unit,
)

if TYPE_CHECKING:
    from blobsql.vision.models.checkpoint import Checkpoint
    from blobsql.vision.regions import Regions


def prepare(recipe: Recipe) -> Recipe:
    """Pin both models and freeze their projection. If that is done, only check the models."""
    from blobsql.vision.models.pinning import pin

    return pin(recipe, _projection)


def requirements(recipe: Recipe) -> Requirements:
    from blobsql.vision.models.objects import model_outputs

    return model_outputs.requirements(recipe)


@cache
def _projection(detector: "Checkpoint", model: "Checkpoint", side: int) -> bytes:
    from blobsql.vision.models.pinning import stock_photos

    if (shipped := projection_file(detector.checksum, model.checksum)).is_file():
        return shipped.read_bytes()
    from blobsql.vision.models.objects.fitting import fit

    return fit(detector, model, stock_photos(side)).to_bytes()


def describe(regions: "Regions") -> Floats:
    """Return each region's joint embedding.

    Regions that the segmenter detected are boxes of any confidence, and surfaces. Any other region
    is taken to be one whole thing, and is described without regard to the rest.
    """
    from blobsql.vision.models.objects.model_outputs import run_models

    outputs, settings = run_models(regions.picture, regions.recipe), regions.recipe.settings
    projection, proposals = JointProjection.from_bytes(regions.recipe.frozen), outputs.proposals
    coverage = regions.coverage(*outputs.features.locality.shape)
    scenes = np.tile(outputs.features.image, (regions.count, 1))
    embeddings, trust = proposals.embed_boxes(regions.boxes)
    is_surface, confidences = np.zeros(regions.count, bool), np.full(regions.count, np.inf)
    if regions.detected and regions.given:
        is_surface[:] = [mask is not None for mask in regions.given.masks]
        confidences[~is_surface] = proposals.confidences(regions.boxes[~is_surface])
        embeddings[is_surface], trust[:] = proposals.embed_surfaces(coverage[is_surface]), 1
        coverage[is_surface] *= outputs.features.locality
        # A surface gets no share of the scene, or grass beside a bear would match "bear".
        scenes[is_surface] = projection.image_mean

    pooled = outputs.pooled(coverage)
    joined = projection.regions(embeddings, trust, pooled, scenes, regions.areas, settings)
    pulled = projection.pull_things(joined, confidences, **settings["pull"])
    if pull := settings["surface_pull"]:
        pulled[is_surface] = projection.pull_surfaces(joined[is_surface], **pull)
    if regions.detected and (arguments := settings["explaining_away"]):
        things = (x[~is_surface] for x in (pulled, regions.boxes, confidences))
        pulled[~is_surface] = explain_away(*things, **arguments)
    return pulled


def describe_image(regions: "Regions") -> Floats:
    from blobsql.vision.models.objects.model_outputs import run_models

    embedding = run_models(regions.picture, regions.recipe).features.image
    return JointProjection.from_bytes(regions.recipe.frozen).image(embedding[None])


def describe_scenes(recipe: Recipe, outputs: Mapping[str, Floats]) -> Floats:
    """Embed sentences for a collection of version 1, which lacks the longer feature `scene`."""
    projection = JointProjection.from_bytes(recipe.frozen)
    mean = recipe.settings["scene_centring"] * projection.model_text_mean
    return unit(unit(outputs["model"]) - mean) @ projection.model_axes


def describe_phrases(recipe: Recipe, outputs: Mapping[str, Floats]) -> Floats:
    return JointProjection.from_bytes(recipe.frozen).phrases(
        outputs["model"], outputs.get("detector"), recipe.settings["agreement"]
    )


def curve(descriptor: bytes, recipe: Recipe, phrase: bool) -> Curve:
    """Return the curve that turns distances from this descriptor into scores.

    A phrase's curve depends on its cosine with the mean region, which only a shipped projection
    has. Otherwise all phrases share one curve.
    """
    usual = Curve(*recipe.settings["phrase_curve" if phrase else "example_curve"])
    if not phrase or (mean := calibration(recipe)) is None:
        return usual
    generality = recipe.settings["generality"]
    cosine = SPACE.decode(descriptor) @ mean
    scale = float(np.interp(cosine, generality["cosines"], generality["scales"]))
    return Curve(2 - scale * (2 - usual.middle), scale * usual.width)


SPACE = Embedding(DIMENSIONS, 1)
BLOB = Feature(
    "the squared distance between unit embeddings of things, which phrases also have",
    SPACE,
    describe,
    words=Words(describe_phrases),
    spread=2,
    curve=curve,
)
IMAGE = Feature(
    "the squared distance between unit embeddings of the whole images",
    SPACE,
    describe_image,
    words=Words(describe_scenes, for_scenes=True),
    spread=2,
)
