"""What a region shows, as OWL-ViT and SigLIP 2 see it, in a space that phrases share."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.model.distances import Embedding
from blobsql.model.recipe import Recipe
from blobsql.model.score_curve import Curve
from blobsql.vision.features import Feature, Words
from blobsql.vision.models.frame import DIMENSIONS, calibration, frame_file
from blobsql.vision.models.objects.joint_space import PROMPTS, JointFrame

if TYPE_CHECKING:
    from blobsql.vision.models.checkpoint import Checkpoint
    from blobsql.vision.regions import Regions

# On the tuning half of COCO, the widths are by logistic regression. The middles, cosines of
# 0.45 and 0.57, give phrases their best F1 and examples a precision of 0.7.
PHRASE_CURVE, EXAMPLE_CURVE = Curve(1.1, 0.123), Curve(0.86, 0.173)
# Centring takes away what most regions share, and that is much of what "person" or "furniture"
# means. So a phrase's cosines shrink as its cosine with the mean region rises, to this share.
GENERALITY, SHRINKING = (0, 0.23), (1, 0.36)


def prepare(recipe: Recipe) -> Recipe:
    """Pin both models and freeze their frame. Of a complete recipe, only check the models."""
    from blobsql.vision.models.checkpoint import Checkpoint, freeze

    find = Checkpoint.pinned if recipe.frozen else Checkpoint.find
    checkpoints = {role: find(recipe.model, role) for role in PROMPTS}
    if recipe.frozen:
        return recipe
    return freeze(recipe, checkpoints, _frame(**checkpoints, side=recipe.side))


@cache
def _frame(detector: "Checkpoint", model: "Checkpoint", side: int) -> bytes:
    from blobsql.vision.models.pinning import stock_photos

    if (shipped := frame_file(detector.checksum, model.checksum)).is_file():
        return shipped.read_bytes()
    from blobsql.vision.models.objects.fitting import fit

    return fit(detector, model, stock_photos(side)).to_bytes()


def describe(regions: "Regions") -> Floats:
    """Regions from the recipe's own segmenter come with the detector's embeddings."""
    from blobsql.vision.models.objects.model_outputs import sight

    seen = sight(regions.picture, regions.recipe)
    frame = JointFrame.from_bytes(regions.recipe.frozen)
    coverage = regions.coverage(*seen.look.locality.shape)
    settings = np.tile(seen.look.image, (regions.count, 1))
    if regions.embeddings is None or regions.given is None:
        detected, trust = seen.proposals.at(regions.boxes)
    else:
        detected, trust = regions.embeddings, np.ones(regions.count)
        # The grass round a bear must not pass for one, so a surface gets nothing of the whole.
        surfaces = [mask is not None for mask in regions.given.masks]
        coverage[surfaces] *= seen.look.locality
        settings[surfaces] = frame.image_mean
    return frame.regions(detected, trust, seen.pooled(coverage), settings, regions.areas)


def describe_image(regions: "Regions") -> Floats:
    from blobsql.vision.models.objects.model_outputs import sight

    embedding = sight(regions.picture, regions.recipe).look.image
    return JointFrame.from_bytes(regions.recipe.frozen).image(embedding[None])


def describe_phrases(recipe: Recipe, outputs: Mapping[str, Floats]) -> Floats:
    return JointFrame.from_bytes(recipe.frozen).phrases(outputs["model"], outputs.get("detector"))


def curve(descriptor: bytes, recipe: Recipe, phrase: bool) -> Curve:
    """A shipped frame's calibration is its mean region. Without one, all phrases share a curve."""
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
    spread=2,
)
