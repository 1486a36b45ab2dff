"""What a region shows, as OWL-ViT and SigLIP 2 see it, in a space that phrases share."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from blobsql.model.arrays import Floats
from blobsql.model.curve import Curve
from blobsql.model.recipe import Recipe
from blobsql.model.spaces import Embedding
from blobsql.vision.features import Feature, Words
from blobsql.vision.models.checkpoint import Checkpoint, freeze
from blobsql.vision.models.frame import DIMENSIONS
from blobsql.vision.models.objects.joint import PROMPTS, JointFrame

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions

# By logistic regression on the tuning photos of benchmarks/objects.py.
PHRASE_CURVE, EXAMPLE_CURVE = Curve(1.08, 0.128), Curve(0.86, 0.176)


def prepare(recipe: Recipe) -> Recipe:
    """Pin both models and freeze their frame. Of a complete recipe, only check the models."""
    find = Checkpoint.pinned if recipe.frozen else Checkpoint.find
    checkpoints = {role: find(recipe.model, role) for role in PROMPTS}
    if recipe.frozen:
        return recipe
    return freeze(recipe, checkpoints, _frame(**checkpoints, side=recipe.side))


@cache
def _frame(detector: Checkpoint, model: Checkpoint, side: int) -> bytes:
    from blobsql.vision.models.pinning import frame_file, stock_photos

    if (shipped := frame_file(detector, model)).is_file():
        return shipped.read_bytes()
    from blobsql.vision.models.objects.fitting import fit

    return fit(detector, model, stock_photos(side)).to_bytes()


def describe(regions: "Regions") -> Floats:
    from blobsql.vision.models.objects.sight import sight

    seen = sight(regions.picture, regions.recipe)
    pooled = seen.pooled(regions.coverage(*seen.values.shape[:2]))
    frame = JointFrame.from_bytes(regions.recipe.frozen)
    return frame.regions(*seen.proposals.at(regions.boxes), pooled, seen.image, regions.areas)


def describe_image(regions: "Regions") -> Floats:
    from blobsql.vision.models.objects.sight import sight

    embedding = sight(regions.picture, regions.recipe).image
    return JointFrame.from_bytes(regions.recipe.frozen).image(embedding[None])


def describe_phrases(recipe: Recipe, outputs: Mapping[str, Floats]) -> Floats:
    return JointFrame.from_bytes(recipe.frozen).phrases(outputs["model"], outputs.get("detector"))


SPACE = Embedding(DIMENSIONS, 1)
BLOB = Feature(
    "the squared distance between unit embeddings of things, which phrases also have",
    SPACE,
    describe,
    words=Words(PROMPTS, describe_phrases),
    spread=2,
    curve=lambda descriptor, recipe, phrase: PHRASE_CURVE if phrase else EXAMPLE_CURVE,
)
IMAGE = Feature(
    "the squared distance between unit embeddings of the whole images",
    SPACE,
    describe_image,
    spread=2,
)
