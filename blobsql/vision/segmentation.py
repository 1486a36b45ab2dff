"""From a picture to its blobs: the whole of ingest that needs no database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from blobsql.errors import UsageError
from blobsql.model.arrays import Array, Bytes
from blobsql.model.blob import Blob
from blobsql.model.recipe import Recipe
from blobsql.pictures import decoding, labelmaps
from blobsql.pictures.picture import Picture
from blobsql.vision import description, recipes, segmenters
from blobsql.vision.regions import SMALLEST_BLOB, Regions, masks


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A picture cut into blobs, largest first. In `labels`, 0 is no blob and n is `blobs[n - 1]`.

    `whole` describes the picture as one, for whole-image queries.
    """

    picture: Picture = field(repr=False)
    recipe: Recipe = field(repr=False)
    labels: Bytes = field(repr=False)
    blobs: tuple[Blob, ...]
    whole: Blob = field(repr=False)

    def at(self, x: float, y: float) -> Blob:
        """Return the blob under a point, given in 0..1 of the width and height."""
        if not masks.are_fractions(x, y):
            raise UsageError(
                f"a point's x and y must be in 0..1: {x!r}, {y!r}",
                hint="Divide pixel coordinates by the picture's width and height.",
            )
        number = labelmaps.at(self.labels, x, y)
        if not number:
            raise UsageError(
                f"no blob at {x:g}, {y:g}",
                f"That point is transparent, or in no region larger than {SMALLEST_BLOB:.0%}.",
                "Choose a point inside a blob, or describe any area with region(box=...).",
            )
        return self.blobs[number - 1]

    def region(self, box: Sequence[float] | None = None, mask: "Array | None" = None) -> Blob:
        """Describe any part of the picture, however small, as an example for queries.

        Give either `box`, (left, top, right, bottom) in 0..1, or `mask`, a 2-D array of any size
        that is stretched over the picture. The blob's number is one that `labels` doesn't use.
        """
        if box is not None and mask is None:
            chosen = masks.from_box(self.picture, box)
        elif mask is not None and box is None:
            chosen = masks.from_mask(self.picture, mask)
        else:
            raise UsageError("region() takes either a box or a mask")
        regions = Regions.single(self.picture, self.recipe, chosen)
        if not regions.labels.any():
            raise UsageError(
                "the region holds no opaque pixel", hint="Cover a visible part of the picture."
            )
        return description.example(regions, len(self.blobs) + 1)

    def to_dict(self) -> dict[str, Any]:
        """Return the picture as a binding, for `like(:name)` and `center(:name)`."""
        center = next((blob.to_dict() for blob in self.blobs if blob.center), None)
        return {"whole": self.whole.to_dict(), "center": center}

    def sheet(self) -> Image.Image:
        """Draw the picture with its blobs outlined."""
        from blobsql.drawing import sheets

        return sheets.segmentation(Image.fromarray(self.picture.rgb), self.labels, self.blobs)

    def _repr_png_(self) -> bytes | None:
        return self.sheet()._repr_png_()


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
    return segment_decoded(decoded, segmenters.prepare(chosen), labels)


def segment_decoded(
    picture: Picture, recipe: Recipe, labels: "Array | None" = None
) -> Segmentation:
    """Cut a picture with a prepared recipe, or along the caller's `labels`, and describe it.

    `labels` holds non-negative integers or booleans, 0 for no region, at any size with the upright
    picture's proportions.
    """
    cut = segmenters.cut(picture, recipe) if labels is None else masks.from_labels(picture, labels)
    regions = Regions.of(picture, recipe, cut)
    blobs, whole = description.blobs(regions), description.whole(picture, recipe)
    return Segmentation(picture, recipe, regions.labels, blobs, whole)
