"""What a whole picture shows: SigLIP 2's full embedding, which `scene(...)` compares with words.

It needs the feature `objects`, whose models and projection it shares.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from blobsql.model.arrays import Floats
from blobsql.model.distances import Embedding
from blobsql.model.recipe import Recipe
from blobsql.vision.features import Feature, Words
from blobsql.vision.models.objects.joint_space import JointProjection
from blobsql.vision.models.projection import unit

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions


def prepare(recipe: Recipe) -> Recipe:
    """Record the length of the model's embeddings. `objects` has already frozen the projection."""
    if "dimensions" in recipe.model:
        return recipe
    dimensions = len(JointProjection.from_bytes(recipe.frozen).image_mean)
    return replace(recipe, model={**recipe.model, "dimensions": dimensions})


def describe(regions: "Regions") -> Floats:
    from blobsql.vision.models.objects.model_outputs import run_models

    embedding = run_models(regions.picture, regions.recipe).features.image
    mean = JointProjection.from_bytes(regions.recipe.frozen).image_mean
    return unit(embedding[None] - regions.recipe.settings["scene_centring"] * mean)


def describe_phrases(recipe: Recipe, outputs: Mapping[str, Floats]) -> Floats:
    mean = JointProjection.from_bytes(recipe.frozen).model_text_mean
    return unit(unit(outputs["model"]) - recipe.settings["scene_centring"] * mean)


IMAGE = Feature(
    "the squared distance between unit embeddings of whole images, which sentences also have",
    Embedding(None, 1),
    describe,
    words=Words(describe_phrases, for_scenes=True),
    spread=2,
)
