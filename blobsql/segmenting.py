"""`blobsql.segment`: from anything readable to its blobs, with no database."""

from collections.abc import Mapping
from typing import Any

from blobsql import recipes, segmentation, segmenters
from blobsql.arrays import Array
from blobsql.pictures import decoding
from blobsql.recipe import Recipe
from blobsql.segmentation import Segmentation

__all__ = ["Segmentation", "segment"]


def segment(
    picture: decoding.Readable,
    recipe: str | Recipe = recipes.DEFAULT,
    *,
    labels: "Array | None" = None,
    options: Mapping[str, Any] | None = None,
) -> Segmentation:
    """Cut a path, bytes, a PIL image or an array into blobs, or along your own `labels`."""
    chosen = recipes.find(recipe) if isinstance(recipe, str) else recipe
    chosen = chosen.with_options(options) if options else chosen
    decoded = decoding.read(picture, chosen.side)
    return segmentation.segment(decoded, segmenters.prepare(chosen, [decoded]), labels)
