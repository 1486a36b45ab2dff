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
from blobsql.vision.models.objects.joint_space import PROMPTS, JointProjection
from blobsql.vision.models.projection import DIMENSIONS, calibration, projection_file, unit

if TYPE_CHECKING:
    from blobsql.vision.models.checkpoint import Checkpoint
    from blobsql.vision.regions import Regions

# Fitted on the tuning half of COCO, the widths by logistic regression. The midpoints, at cosines
# of 0.45 and 0.57, give phrases their best F1 and examples a precision of 0.7.
PHRASE_CURVE, EXAMPLE_CURVE = Curve(1.1, 0.123), Curve(0.86, 0.173)
# Centring subtracts what most regions have in common, which is much of what a general word such
# as "person" means. So general phrases reach lower cosines, and their curve is scaled to match:
# GENERALITY is a range of cosines with the mean region, and SHRINKING the scale at each end.
GENERALITY, SHRINKING = (0, 0.23), (1, 0.36)
SCENE_CURVE = Curve(1.5, 0.34)  # a cosine of 0.25 scores 0.5


def prepare(recipe: Recipe) -> Recipe:
    """Pin both models and freeze their projection. If that is done, only check the models."""
    from blobsql.vision.models.checkpoint import Checkpoint, freeze

    find = Checkpoint.pinned if recipe.frozen else Checkpoint.find
    checkpoints = {role: find(recipe.model, role) for role in PROMPTS}
    if recipe.frozen:
        return recipe
    return freeze(recipe, checkpoints, _projection(**checkpoints, side=recipe.side))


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

    Regions from the recipe's own segmenter bring the detector's embeddings with them. Any other
    region gets one from the proposals that overlap its box.
    """
    from blobsql.vision.models.objects.model_outputs import run_models

    outputs = run_models(regions.picture, regions.recipe)
    projection = JointProjection.from_bytes(regions.recipe.frozen)
    coverage = regions.coverage(*outputs.features.locality.shape)
    scenes = np.tile(outputs.features.image, (regions.count, 1))
    if regions.embeddings is None or regions.given is None:
        detected, trust = outputs.proposals.embed_boxes(regions.boxes)
    else:
        detected, trust = regions.embeddings, np.ones(regions.count)
        # A surface gets no share of the scene, or grass beside a bear would match "bear".
        surfaces = [mask is not None for mask in regions.given.masks]
        coverage[surfaces] *= outputs.features.locality
        scenes[surfaces] = projection.image_mean
    return projection.regions(detected, trust, outputs.pooled(coverage), scenes, regions.areas)


def describe_image(regions: "Regions") -> Floats:
    from blobsql.vision.models.objects.model_outputs import run_models

    embedding = run_models(regions.picture, regions.recipe).features.image
    return JointProjection.from_bytes(regions.recipe.frozen).image(embedding[None])


def describe_scenes(recipe: Recipe, outputs: Mapping[str, Floats]) -> Floats:
    """Embed sentences for a collection of version 1, which lacks the longer feature `scene`."""
    projection = JointProjection.from_bytes(recipe.frozen)
    return unit(unit(outputs["model"]) - projection.model_text_mean) @ projection.model_axes


def describe_phrases(recipe: Recipe, outputs: Mapping[str, Floats]) -> Floats:
    return JointProjection.from_bytes(recipe.frozen).phrases(
        outputs["model"], outputs.get("detector")
    )


def curve(descriptor: bytes, recipe: Recipe, phrase: bool) -> Curve:
    """Return the curve that turns distances from this descriptor into scores.

    A phrase's curve depends on its cosine with the mean region, which only a shipped projection
    has. Otherwise all phrases share one curve.
    """
    if not phrase:
        return EXAMPLE_CURVE
    if (mean := calibration(recipe)) is None:
        return PHRASE_CURVE
    share = float(np.interp(SPACE.decode(descriptor) @ mean, GENERALITY, SHRINKING))
    return Curve(2 - share * (2 - PHRASE_CURVE.middle), share * PHRASE_CURVE.width)


SPACE = Embedding(DIMENSIONS, 1)
BLOB = Feature(
    "the squared distance between unit embeddings of things, which phrases also have",
    SPACE,
    describe,
    words=Words(PROMPTS, describe_phrases),
    spread=2,
    curve=curve,
)
IMAGE = Feature(
    "the squared distance between unit embeddings of the whole images",
    SPACE,
    describe_image,
    words=Words({"model": "{}"}, describe_scenes, SCENE_CURVE),
    spread=2,
)
