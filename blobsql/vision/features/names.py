"""The shares of the 11 colour names that every blob stores, so that a sketch's red means red."""

from blobsql.model.arrays import Array
from blobsql.model.distances import Shares
from blobsql.vision.features import Feature, categories
from blobsql.vision.pixels.color_names import NAMES


def sketch(color: str) -> "Array | None":
    """Return all of one name. A hex value is finer than any name, and is left to `color`."""
    return None if color.strip().startswith("#") else categories.sketch(color)


BLOB = Feature(
    "the L1 distance between the shares of the 11 basic color names, in 250ths",
    Shares(len(NAMES)),
    categories.describe,
    {"color": str},
    sketch,
    spread=categories.BLOB.spread,
)
