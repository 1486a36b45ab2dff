"""The segmenter of the `own` recipe, which finds nothing: every picture must bring its regions."""

from typing import NoReturn

from blobsql.errors import UsageError
from blobsql.model.recipe import Recipe
from blobsql.model.region import LONGEST_EMBEDDING
from blobsql.pictures.picture import Picture


def prepare(recipe: Recipe) -> Recipe:
    """Check the options."""
    if not 1 <= recipe.model["dimensions"] <= LONGEST_EMBEDDING:
        raise UsageError(
            f'recipe own needs the option "dimensions", from 1 to {LONGEST_EMBEDDING}',
            hint="Give the length of your embeddings, as in --option dimensions=512.",
        )
    return recipe


def cut(picture: Picture, recipe: Recipe) -> NoReturn:
    raise UsageError(
        "recipe own finds no regions, and this picture came with none",
        hint="Give regions that have embeddings, or an empty list.",
    )
