"""Pin the `semantic` recipe to one model's files and to the projection that goes with them."""

from functools import cache
from importlib.resources import files

from blobsql.model.recipe import Recipe
from blobsql.pictures.decoding import read
from blobsql.pictures.picture import Picture
from blobsql.vision.models.checkpoint import Checkpoint, freeze
from blobsql.vision.models.projection import Projection, projection_file, with_calibration
from blobsql.vision.models.tokens import infer, means, require_torch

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


def pin(recipe: Recipe) -> Recipe:
    """Return a new recipe pinned. For one that is pinned, check that its model is unchanged."""
    require_torch()
    if recipe.frozen:
        Checkpoint.pinned(recipe.model)
        return with_calibration(recipe)
    checkpoint = Checkpoint.find(recipe.model)
    frozen = freeze(recipe, {"model": checkpoint}, _projection(checkpoint, recipe.side))
    return with_calibration(frozen)


def stock_photos(side: int) -> list[Picture]:
    """Return the photos that come with scikit-image."""
    return [read((files("skimage.data") / name).read_bytes(), side) for name in PHOTOS]


@cache
def _projection(checkpoint: Checkpoint, side: int) -> bytes:
    if (shipped := projection_file(checkpoint.checksum)).is_file():
        return shipped.read_bytes()
    return Projection.random(*means(infer(stock_photos(side), checkpoint))).to_bytes()
