"""From a picture to its blobs: the whole of ingest that needs no database."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from PIL import Image

from blobsql.errors import UsageError
from blobsql.model.arrays import Array
from blobsql.model.blob import Blob
from blobsql.model.recipe import Recipe
from blobsql.model.region import Region, RegionSet
from blobsql.pictures import decoding, labelmaps
from blobsql.pictures.picture import Picture
from blobsql.vision import description, recipes, segmenters
from blobsql.vision.regions import Regions

# Detectors round their outputs' sizes, so proportions may be off by this much, plus a pixel.
_ASPECT_TOLERANCE = 0.03


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A picture cut into blobs, largest first.

    In `labels`, 0 is no blob and n is `blobs[n - 1]`: the smallest, where several overlap.
    `whole` describes the picture as one, for whole-image queries.
    """

    picture: Picture = field(repr=False)
    recipe: Recipe = field(repr=False)
    labels: Array = field(repr=False)
    blobs: tuple[Blob, ...]
    whole: Blob = field(repr=False)

    def at(self, x: float, y: float) -> Blob:
        """Return the smallest blob under a point, given in 0..1 of the width and height."""
        if not all(isinstance(value, Real) and 0 <= value <= 1 for value in (x, y)):
            raise UsageError(
                f"a point's x and y must be in 0..1: {x!r}, {y!r}",
                hint="Divide pixel coordinates by the picture's width and height.",
            )
        if (blob := labelmaps.blob_at(self.labels, self.blobs, x, y)) is None:
            raise UsageError(
                f"no blob at {x:g}, {y:g}",
                "That point is transparent, or in no region that was kept.",
                "Choose a point inside a blob, or describe any area with region(box=...).",
            )
        return blob

    def region(
        self,
        box: Sequence[float] | None = None,
        mask: "Array | None" = None,
        embedding: "Sequence[float] | Array | None" = None,
    ) -> Blob:
        """Describe any part of the picture, however small, as an example for queries.

        Give either `box`, (left, top, right, bottom) in 0..1, or `mask`, a 2-D array of any size
        that is stretched over the picture. The blob's number is one that `labels` doesn't use.
        The recipe `own` runs no model, so it needs the region's `embedding`.
        """
        if (box is None) == (mask is None):
            raise UsageError("region() takes either a box or a mask")
        given = RegionSet.of([Region(box, mask, embedding=embedding)])
        regions = _supplied(self.picture, self.recipe, given)
        if not regions.labels.any():
            raise UsageError(
                "the region holds no opaque pixel", hint="Cover a visible part of the picture."
            )
        (blob,) = description.blobs(regions)
        return replace(blob, number=len(self.blobs) + 1, center=False)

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
    regions: Iterable[Region] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Segmentation:
    """Cut a path, bytes, a PIL image or an array into blobs, or describe your own `regions`.

    `labels` gives regions as a map of non-negative integers or booleans, 0 for no region, at any
    size with the upright picture's proportions.
    """
    if labels is not None and regions is not None:
        raise UsageError("give regions or labels, not both")
    given = None if regions is None else RegionSet.of(regions)
    given = given if labels is None else RegionSet.of_labels(labels)
    chosen = recipes.find(recipe) if isinstance(recipe, str) else recipe
    chosen = chosen.with_options(options) if options else chosen
    decoded = decoding.read(picture, chosen.side)
    return segment_decoded(decoded, segmenters.prepare(chosen), given)


def segment_decoded(
    picture: Picture, recipe: Recipe, given: RegionSet | None = None
) -> Segmentation:
    """Cut a picture with a prepared recipe, unless its regions are `given`, and describe it."""
    if given is None:
        regions = Regions.of(picture, recipe, segmenters.cut(picture, recipe))
    else:
        regions = _supplied(picture, recipe, given)
    blobs = description.blobs(regions, supplied=given is not None)
    return Segmentation(picture, recipe, regions.labels, blobs, description.image(regions))


def warm_up(recipe: Recipe) -> None:
    """Describe a small picture, which loads a prepared recipe's models and shows that they run."""
    if recipe.frozen:
        gradient = Image.radial_gradient("L").resize((64, 48))
        segment_decoded(decoding.read(gradient, recipe.side), recipe)


def _supplied(picture: Picture, recipe: Recipe, given: RegionSet) -> Regions:
    if given.partition and given.masks and given.masks[0]:
        rows, columns = given.masks[0].shape
        wide, tall = columns * picture.height, rows * picture.width
        if abs(wide - tall) > _ASPECT_TOLERANCE * wide + max(picture.width, picture.height):
            raise UsageError(
                f"labels of {columns}×{rows} don't fit a picture"
                f" of {picture.width}×{picture.height}",
                hint="Give a (rows, columns) array with the proportions of the upright picture.",
            )
    if "own" not in recipe.weights:  # any other model's embeddings would mean something else
        given = given._replace(embeddings=None)
    return Regions.of_set(picture, recipe, given)
