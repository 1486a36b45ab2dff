"""Recipes: a segmenter, a set of features and their default weights. One module for each."""

from blobsql.model.recipe import Recipe
from blobsql.vision import plugins

DEFAULT = "blobworld"


def find(name: str) -> Recipe:
    """Return the recipe called `name`, with today's default parameters."""
    recipe: Recipe = plugins.load(__name__, name, "recipe").RECIPE
    return recipe
