"""Tie a recipe to one vision transformer's files, and to the frame that goes with them."""

from functools import cache
from importlib.resources import files

from blobsql.model.recipe import Recipe
from blobsql.pictures.decoding import read
from blobsql.pictures.picture import Picture
from blobsql.vision.models.checkpoint import Checkpoint, freeze
from blobsql.vision.models.frame import Frame, frame_file
from blobsql.vision.models.tokens import infer, means

# A model without a shipped frame has one fitted to the photos that come with scikit-image.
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


def pin(recipe: Recipe) -> Recipe:
    """Complete a new recipe. Of a complete one, only check that its model is still the same."""
    if recipe.frozen:
        Checkpoint.pinned(recipe.model)
        return recipe
    checkpoint = Checkpoint.find(recipe.model)
    return freeze(recipe, {"model": checkpoint}, _frame(checkpoint, recipe.side))


def stock_photos(side: int) -> list[Picture]:
    """Return the photos that come with scikit-image."""
    return [read((files("skimage.data") / name).read_bytes(), side) for name in PHOTOS]


@cache
def _frame(checkpoint: Checkpoint, side: int) -> bytes:
    if (shipped := frame_file(checkpoint.checksum)).is_file():
        return shipped.read_bytes()
    return Frame.around(*means(infer(stock_photos(side), checkpoint))).to_bytes()
