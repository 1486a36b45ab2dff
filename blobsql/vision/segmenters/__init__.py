"""Ways to cut a picture into regions. One module or folder for each, found by its name.

A segmenter defines `cut(picture, recipe)`, which returns a (rows, columns) map of non-negative
integers, one for each region and 0 for no region, or else a list of `Region`s, which may overlap.
It, and the recipe's features, may also define:

- `prepare(recipe)`, which returns the recipe checked and completed (a model pinned, a
  basis frozen) before a collection stores it. A recipe that is already
  complete comes back as it is.
- `precompute(pictures, recipe)`, which computes layers for several pictures at once.
"""

from collections.abc import Sequence
from types import ModuleType

from blobsql.model.arrays import Ints
from blobsql.model.recipe import Recipe
from blobsql.model.region import Region
from blobsql.pictures.picture import Picture
from blobsql.vision import features, plugins
from blobsql.vision.models.devices import Requirements


def prepare(recipe: Recipe) -> Recipe:
    """Return `recipe` with its options checked, its models pinned and its arrays frozen."""
    for module in _modules(recipe):
        recipe = module.prepare(recipe) if hasattr(module, "prepare") else recipe
    return recipe


def requirements(recipe: Recipe) -> Requirements | None:
    """Fetch, check and prepare a prepared recipe's models, and return what a worker needs for them.

    Return None if the recipe has no models.
    """
    with_models = (x for x in features.modules(recipe) if hasattr(x, "requirements"))
    return max((x.requirements(recipe) for x in with_models), default=None)


def precompute(pictures: Sequence[Picture], recipe: Recipe) -> None:
    """Let the segmenter and the features run their models on a whole batch of pictures at once."""
    for module in _modules(recipe):
        if hasattr(module, "precompute"):
            module.precompute(pictures, recipe)


def _modules(recipe: Recipe) -> list[ModuleType]:
    return [plugins.load(__name__, recipe.segmenter, "segmenter"), *features.modules(recipe)]


def cut(picture: Picture, recipe: Recipe) -> "Ints | list[Region]":
    """Return the picture's label map, or its regions."""
    module = plugins.load(__name__, recipe.segmenter, "segmenter")
    found: Ints | list[Region] = module.cut(picture, recipe)
    return found
