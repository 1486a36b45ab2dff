"""Tie a recipe to one model's files, and to the frame that goes with them."""

import hashlib
from dataclasses import replace
from functools import cache
from importlib.resources import files

from blobsql.model.recipe import Recipe
from blobsql.pictures.decoding import read
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.frame import Frame
from blobsql.vision.models.tokens import infer, means
from blobsql.vision.recipes.semantic import RECIPE

# The commits that a model's bare name means, so that all collections made with it agree.
REVISIONS = {"facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
# Frames fitted ahead on thousands of photos, each named by its model's checksum.
FRAMES = files(__package__) / "frames"
# Any other model's frame is centred on the photos that come with scikit-image.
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
    checkpoint = locate(recipe)
    frame = _frame(checkpoint, recipe.side)
    # The default cosine was chosen with a bank. A classifier's patches are all closer than that.
    if (
        recipe.parameters["join"] == RECIPE.parameters["join"]
        and not Frame.from_bytes(frame).bank.size
    ):
        recipe = recipe.with_options({"join": 1.0})
    return freeze(recipe, checkpoint, frame)


def locate(recipe: Recipe) -> Checkpoint:
    """Find the model that a new recipe asks for."""
    name = recipe.model["model"]
    return Checkpoint.find(name, recipe.model["revision"] or REVISIONS.get(name, ""))


def freeze(recipe: Recipe, checkpoint: Checkpoint, frame: bytes) -> Recipe:
    """Return the recipe with a model and a frame, both named by their checksums."""
    model = {
        "model": checkpoint.name,
        "revision": checkpoint.revision,
        "checksum": checkpoint.checksum,
        "frame": hashlib.blake2b(frame, digest_size=16).hexdigest(),
    }
    return replace(recipe, model=model, frozen=frame)


@cache
def _frame(checkpoint: Checkpoint, side: int) -> bytes:
    shipped = FRAMES / f"{checkpoint.checksum}.npz"
    if shipped.is_file():
        return shipped.read_bytes()
    pictures = [read((files("skimage.data") / name).read_bytes(), side) for name in PHOTOS]
    return Frame.around(*means(infer(pictures, checkpoint))).to_bytes()
