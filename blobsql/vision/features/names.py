"""The shares of the 11 basic colour names, in a byte each, for sketches that name a colour."""

from blobsql.model.arrays import Array
from blobsql.model.distances import Shares
from blobsql.vision.features import Feature, categories
from blobsql.vision.pixels.color_names import NAMES


def sketch(color: str) -> "Array | None":
    """Return the shares for a colour name. Return None for a hex value, which `color` handles."""
    return None if color.strip().startswith("#") else categories.sketch(color)


BLOB = Feature(
    "the L1 distance between the shares of the 11 basic color names, in 250ths",
    Shares(len(NAMES)),
    categories.describe,
    {"color": str},
    sketch,
    spread=categories.BLOB.spread,
)
