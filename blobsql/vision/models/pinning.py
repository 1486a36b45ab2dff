"""Pin a recipe to its models' files, and to the projection that goes with them."""

from collections.abc import Callable
from importlib.resources import files

from blobsql.model.recipe import Recipe
from blobsql.pictures.decoding import read
from blobsql.pictures.picture import Picture
from blobsql.vision.models.checkpoint import ROLES, Checkpoint, freeze
from blobsql.vision.models.projection import with_calibration

# A model without a shipped projection has one fitted to the photos that come with scikit-image.
PHOTOS = (
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "moon.png",
    "motorcycle_left.png",
    "page.png",
    "retina.jpg",
    "rocket.jpg",
)


def pin(recipe: Recipe, projection: Callable[..., bytes]) -> Recipe:
    """Return a new recipe pinned. For one that is pinned, check that its models are unchanged.

    `projection` returns the arrays to freeze. It is given each role's checkpoint, and the `side`.
    """
    find = Checkpoint.pinned if recipe.frozen else Checkpoint.find
    checkpoints = {role: find(recipe.model, role) for role in ROLES if role in recipe.model}
    if not recipe.frozen:
        recipe = freeze(recipe, checkpoints, projection(**checkpoints, side=recipe.side))
    return with_calibration(recipe)


def stock_photos(side: int) -> list[Picture]:
    """Return the photos that come with scikit-image."""
    return [read((files("skimage.data") / name).read_bytes(), side) for name in PHOTOS]
