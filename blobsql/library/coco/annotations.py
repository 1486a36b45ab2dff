"""From one image's COCO annotations to its regions."""

import json
from hashlib import blake2b
from typing import Any

import numpy as np

from blobsql.errors import PictureError
from blobsql.library.coco import rle
from blobsql.library.supplied_regions import Supplied
from blobsql.model.arrays import Floats
from blobsql.model.region import Region, RegionSet
from blobsql.model.run_lengths import Rectangles, Runs
from blobsql.pictures.picture import Picture
from blobsql.text import quoted

# Any other field becomes the region's metadata.
FIELDS = {"id", "image_id", "category_id", "bbox", "segmentation", "area", "embedding", "blobsql"}
# For each EXIF orientation that swaps the axes: whether x and y are then mirrored.
_MIRRORED = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


class Annotations(Supplied):
    """An image's width and height as the file gives them, its annotations as JSON, and labels."""

    def __init__(self, size: tuple[Any, Any], texts: list[str], labels: dict[str, Any]) -> None:
        self._size, self._json, self._labels = size, f"[{','.join(texts)}]".encode(), labels
        digest = blake2b(ascii((size, labels)).encode() + self._json, digest_size=16)
        self.digest, self.size = digest.digest(), len(self._json)

    @staticmethod
    def id_of(value: object) -> str:
        """Return what is the same in 7, 7.0 and "7"."""
        return ascii(value).strip("'").removesuffix(".0")

    def read(self, picture: Picture) -> RegionSet:
        size, turned = self._frame(picture)
        regions = []
        for place, annotation in enumerate(json.loads(self._json)):
            try:
                box, mask = _shape(annotation, size)
            except (KeyError, OverflowError, TypeError, ValueError) as error:
                cause = error.message if isinstance(error, PictureError) else "it is malformed"
                name = quoted(annotation["id"]) if "id" in annotation else place
                raise PictureError(f"annotation {name}: {cause}") from error
            if turned:
                box, mask = _upright(box, mask, *_MIRRORED[picture.orientation])
            ours, category = annotation.get("blobsql"), annotation.get("category_id")
            key = (isinstance(ours, dict) and ours.get("key")) or annotation.get("id")
            regions.append(
                Region(
                    box,
                    mask,
                    None if category is None else self._labels[self.id_of(category)],
                    self.id_of(key) if isinstance(key, float) else key,
                    {name: value for name, value in annotation.items() if name not in FIELDS},
                    annotation.get("embedding"),
                )
            )
        return RegionSet.of(regions)

    def _frame(self, picture: Picture) -> tuple[tuple[int, int], bool]:
        """Return the size that was annotated, and whether that is of the photo before its turn."""
        shown = picture.width, picture.height
        if not all(self._size):
            return shown, False
        try:
            width, height = (round(float(side)) for side in self._size)
        except (OverflowError, TypeError, ValueError):
            width = height = 0
        if rle.alike((width, height), shown):
            return (width, height), False
        if picture.orientation in _MIRRORED and rle.alike((height, width), shown):
            return (width, height), True
        raise PictureError(
            "the COCO file gives its size as {}×{}, which doesn't fit {}×{}".format(
                *self._size, *shown
            )
        )


def _shape(
    annotation: dict[str, Any], size: tuple[int, int]
) -> "tuple[Floats | None, Runs | None]":
    """Return an annotation's box, in 0..1, and its mask. Either may be missing."""
    segmentation, box = annotation.get("segmentation"), annotation.get("bbox")
    mask = None
    if isinstance(segmentation, dict) and segmentation:
        mask = rle.decode(segmentation, size)
    elif segmentation and (polygons := _polygons(segmentation)):
        mask = rle.fill(polygons, size)
        if not box and not len(mask.lines):  # too thin to hold a pixel
            points = np.concatenate(polygons)
            box = [*points.min(axis=0), *np.ptp(points, axis=0)]
    if mask and not len(mask.lines):
        mask = None
    if mask and not any(box or ()):
        return None, mask
    if not box:
        raise PictureError("it has neither a box nor a segmentation")
    return _box(box, size), mask


def _polygons(segmentation: list[Any]) -> list[Floats]:
    nested = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return [np.array(polygon, np.float64).reshape(-1, 2) for polygon in nested if polygon]


def _box(given: list[Any], size: tuple[int, int]) -> Floats:
    x, y, across, down = map(float, given)
    sides = []
    for start, length, extent in ((x, across, size[0]), (y, down, size[1])):
        low, high = sorted((start, start + length))
        if not (low <= extent and high >= 0):
            raise PictureError(f"its box {quoted(given)} is outside the picture")
        low, high = max(low, 0), min(high, extent)
        if low == high:  # a point or a line is one pixel thick
            low = min(low, extent - 1)
            high = min(low + 1, extent)
        sides.append((low / extent, high / extent))
    return np.array(sides).T.ravel()


def _upright(
    box: "Floats | None", mask: Runs | None, mirror_x: bool, mirror_y: bool
) -> "tuple[Floats | None, Runs | None]":
    if box is not None:
        corners = box.reshape(2, 2)[:, ::-1]
        box = np.where([mirror_x, mirror_y], 1 - corners[::-1], corners).ravel()
    if mask:
        pixels = Rectangles.of([(0, 0, 1, 1)], [mask]).on(mask.shape).paint(mask.shape).T
        mask = Runs.of(pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])
    return box, mask
