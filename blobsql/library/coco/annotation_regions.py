"""Turn one picture's COCO annotations into its regions, keeping the good ones of a faulty file."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import blake2b
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from blobsql.errors import PictureError, UsageError
from blobsql.library.coco import fields, frames, rle
from blobsql.library.coco.fields import Entry, id_text
from blobsql.library.coco.frames import Frame
from blobsql.library.supplied_regions import Parsed, Supplied
from blobsql.model.arrays import Floats
from blobsql.model.region import Region, RegionSet
from blobsql.model.run_lengths import Rectangles, Runs
from blobsql.pictures.orientation import oriented
from blobsql.pictures.picture import Picture
from blobsql.store.annotations import AnnotationFile, Placement, Record
from blobsql.text import quoted


class Annotation(NamedTuple):
    """An annotation in COCO's form, with its `label`, and its `name` in messages."""

    entry: Entry
    frame: Frame
    label: Any
    name: str


class CocoAnnotations(Supplied):
    """A picture's entries and annotations, each as its JSON text. `labels` are by category id."""

    def __init__(
        self,
        file: AnnotationFile,
        images: Iterable[str],
        annotations: Iterable[str],
        labels: dict[str, Any],
        from_label_studio: bool,
    ) -> None:
        self._images, self._annotations = (f"[{','.join(x)}]" for x in (images, annotations))
        self._labels, self._from_label_studio = labels, from_label_studio
        text = ascii((labels, from_label_studio)) + self._images + self._annotations
        self.file, self.size = file, len(text)
        self.digest = blake2b(text.encode(), digest_size=16).digest()

    def read(self, picture: Picture) -> Parsed:
        entries = json.loads(self._annotations)
        stated = {id_text(x.get("id")): Frame.of(x, picture) for x in json.loads(self._images)}
        as_shown = {
            image
            for image, frame in stated.items()
            if frame.orientation != 1
            and (self._from_label_studio or _boxes_fit_only_as_shown(entries, frame))
        }
        annotations = []
        for place, entry in enumerate(entries, 1):
            frame = stated[image := id_text(entry.get("image_id"))]
            if self._from_label_studio and entry.get("segmentation"):
                frame = Frame(*frame.size)  # It stretches upright polygons over the stored size.
            elif image in as_shown:
                frame = frame.as_shown()
            category = entry.get("category_id")
            label = None if category is None else self._labels[id_text(category)]
            name = f"annotation {quoted(entry['id']) if 'id' in entry else place}"
            annotations.append(Annotation(entry, frame, label, name))
        regions, placements, rejected = to_regions(annotations)
        return Parsed(regions, Record(self._images, self._annotations, placements), rejected)


def to_regions(
    annotations: Sequence[Annotation],
) -> tuple[RegionSet, list[Placement | None], list[str]]:
    """Return the good annotations' regions, each annotation's placement, and why some have none."""
    regions: dict[int, Region] = {}
    faults: dict[int, str] = {}
    for place, annotation in enumerate(annotations):
        try:
            regions[place] = _region(annotation)
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            faults[place] = error.message if isinstance(error, PictureError) else "it is malformed"
    # An id that is repeated identifies nothing, so those regions are known by their boxes instead.
    keys = Counter(str(x.key) for x in regions.values())
    regions = {n: x if keys[str(x.key)] == 1 else replace(x, key=None) for n, x in regions.items()}
    try:
        checked = RegionSet.of(regions.values())
    except UsageError:  # Find which regions are at fault. This is slower than checking all at once.
        for place, region in list(regions.items()):
            try:
                RegionSet.of([region])
            except UsageError as error:
                faults[place] = error.message.partition(": ")[2]
                del regions[place]
        checked = RegionSet.of(regions.values())
    placements: list[Placement | None] = [None] * len(annotations)
    for number, place in enumerate(regions, 1):
        placements[place] = Placement(number, *annotations[place].frame)
    return checked, placements, [f"{annotations[x].name}: {faults[x]}" for x in sorted(faults)]


def _boxes_fit_only_as_shown(entries: Sequence[Entry], stored: Frame) -> bool:
    """Return whether the boxes of a turned photo overflow its stored size, but not as shown."""
    try:
        boxes = np.array([x["bbox"] for x in entries if x.get("bbox")], np.float64).reshape(-1, 4)
    except (TypeError, ValueError):
        return False
    reach = (boxes[:, :2] + boxes[:, 2:]).max(axis=0, initial=0) - 1
    return bool((reach > stored.size).any() and (reach <= stored.as_shown().size).all())


def _region(annotation: Annotation) -> Region:
    entry, frame = annotation.entry, annotation.frame
    box, mask = _shape(entry, frame.size)
    if frame.orientation != 1:
        box, mask = _upright(box, mask, frame)
    ours = entry.get("blobsql")
    key = (isinstance(ours, dict) and ours.get("key")) or entry.get("id")
    return Region(
        box,
        mask,
        annotation.label,
        id_text(key) if isinstance(key, float) else key,
        {name: value for name, value in entry.items() if name not in fields.REGION_FIELDS},
        entry.get("embedding"),
    )


def _shape(entry: Entry, size: tuple[int, int]) -> "tuple[Floats | None, Runs | None]":
    """Return an annotation's box, in 0..1, and its mask. Either may be None."""
    given, segmentation = entry.get("bbox"), entry.get("segmentation")
    box = None if fields.is_placeholder(given) else _numbers(given)
    polygons = fields.polygons(entry)
    if box and (degrees := fields.rotation(entry)):
        polygons = [frames.corners(box, degrees)]
        box = frames.bounding_box(polygons[0])

    mask = None
    if polygons:
        mask = rle.rasterize(polygons, size)
    elif isinstance(segmentation, dict) and segmentation:
        mask = rle.decode(segmentation, size)
    if mask and len(mask.lines):
        return (_in_unit(box, size) if box else None), mask

    if box is None:  # Take the box of a polygon too thin to hold a pixel, or of the keypoints.
        points = fields.keypoints(entry)
        points = np.concatenate(polygons or [points[points[:, 2] > 0, :2]])
        if not points.any():
            raise PictureError(
                f"its box {quoted(json.dumps(given))} is a placeholder"
                if given
                else "it has no box, segmentation or keypoints"
            )
        box = frames.bounding_box(points)
    if min(box) >= 0 and max(box) <= 1:
        raise PictureError("it is under a pixel, so its coordinates are probably in 0..1")
    return _in_unit(box, size), None


def _numbers(box: Any) -> list[float]:
    try:
        numbers = [float(x) for x in box] if isinstance(box, list) else []
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != 4 or not all(map(isfinite, numbers)):
        raise PictureError(f"its box {quoted(json.dumps(box))} is not four numbers")
    return numbers


def _in_unit(box: Sequence[float], size: tuple[int, int]) -> Floats:
    """Clip a COCO box to the picture, and return its left, top, right and bottom in 0..1."""
    x, y, width, height = box
    sides = []
    for start, length, extent in ((x, width, size[0]), (y, height, size[1])):
        low, high = sorted((start, start + length))
        if not (low <= extent and high >= 0):
            numbers = ", ".join(f"{x:g}" for x in box)
            raise PictureError(f"its box [{numbers}] is outside the picture")
        low, high = max(low, 0), min(high, extent)
        if low == high:  # a point or a line is one pixel thick
            low = min(low, extent - 1)
            high = min(low + 1, extent)
        sides.append((low / extent, high / extent))
    return np.array(sides).T.ravel()


def _upright(
    box: "Floats | None", mask: Runs | None, frame: Frame
) -> "tuple[Floats | None, Runs | None]":
    """Turn a box in 0..1, and a mask, from the stored photo to the upright one."""
    if box is not None:
        turned = frames.moved(box, Frame(1, 1, frame.orientation).to_unit())
        box = np.sort(turned, axis=0).ravel()
    if mask:
        pixels = Rectangles.of([(0, 0, 1, 1)], [mask]).on(mask.shape).paint(mask.shape)
        mask = Runs.of(np.asarray(oriented(Image.fromarray(pixels), frame.orientation)))
    return box, mask
