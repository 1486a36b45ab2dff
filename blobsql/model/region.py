"""The regions that a user or a detector supplies for a picture, and their validation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from blobsql.errors import UsageError
from blobsql.model.arrays import Array, Floats
from blobsql.model.run_lengths import Runs, scan
from blobsql.text import quoted, storable, to_json

MOST_REGIONS = 5000  # in one picture
LONGEST_EMBEDDING = 4096
LONGEST_NAME = 500  # characters in a label or a key, which at four bytes each fit a B-tree entry
# A detector's box may overshoot the picture. One that does so by more than this is in pixels.
_OVERSHOOT = 0.5


@dataclass(frozen=True, eq=False, slots=True)
class Region:
    """A part of a picture: a box, a mask or both. Regions may overlap, nest and be of any size.

    `box` is left, top, right and bottom, in 0..1 of the upright picture. `mask` is a 2-D array of
    any resolution, stretched over the whole picture; whatever is not 0 is inside. `key` names the
    region within its picture, and `meta` is stored as JSON. `embedding` is for the recipe `own`.
    A region is checked when it is used, so a wrong one fails only its own picture.
    """

    box: "Sequence[float] | Array | None" = None
    mask: "Array | Runs | None" = None
    label: str | int | None = None
    key: str | int | None = None
    meta: Mapping[str, Any] | None = None
    embedding: "Sequence[float] | Array | None" = None


class RegionSet(NamedTuple):
    """One picture's regions, checked and copied. Each field has an entry for each region.

    `metas` are JSON. A `partition` came from one label map, so its regions don't overlap.
    """

    boxes: Floats
    masks: Sequence[Runs | None]
    labels: Sequence[str | None]
    keys: Sequence[str | None]
    metas: Sequence[str | None]
    embeddings: "Floats | None" = None
    partition: bool = False

    @classmethod
    def of(cls, regions: Iterable[Region]) -> "RegionSet":
        """Validate and copy some regions. Raise UsageError for the first that is wrong."""
        given = list(regions) if isinstance(regions, Iterable) else [regions]
        _check_count(len(given))
        rows = []
        for index, region in enumerate(given):
            try:
                rows.append(_checked(region))
            except UsageError as error:
                raise _naming_region(error, given, index) from None
        boxes, masks, labels, keys, metas = zip(*rows, strict=True) if rows else [()] * 5
        seen: dict[str, int] = {}
        for index, key in enumerate(keys):
            if key is not None and seen.setdefault(key, index) != index:
                raise UsageError(f"two regions have the key {quoted(key)}")
        return cls(np.reshape(boxes, (-1, 4)), masks, labels, keys, metas, _embeddings(given))

    @classmethod
    def of_labels(cls, labels: Array) -> "RegionSet":
        """Make a region for each non-zero value of a label map, which is also its label and key."""
        labels = _as_2d_array(labels, "labels")
        if labels.dtype.kind not in "biu":
            raise UsageError(
                f"labels must be integers or booleans, not {labels.dtype}",
                hint="Give each region a positive whole number, and 0 to pixels of no region.",
            )
        lines, found = scan(labels)
        values, sizes = np.unique(found, return_counts=True)
        if (values < 0).any():
            raise UsageError(
                f"labels must not be negative: {values[0]}", hint="Use 0 for pixels of no region."
            )
        _check_count(len(values))
        parts = np.split(lines[np.argsort(found, kind="stable")], sizes.cumsum())
        regions = (
            Region(mask=Runs(labels.shape, part), label=int(value), key=int(value))
            for value, part in zip(values, parts, strict=False)
        )
        return cls.of(regions)._replace(partition=True)

    def take(self, order: Sequence[int]) -> "RegionSet":
        """Return the same regions in another order."""
        return RegionSet(
            self.boxes.take(order, axis=0),
            [self.masks[index] for index in order],
            [self.labels[index] for index in order],
            [self.keys[index] for index in order],
            [self.metas[index] for index in order],
            None if self.embeddings is None else self.embeddings.take(order, axis=0),
            self.partition,
        )


def _check_count(count: int) -> None:
    if count > MOST_REGIONS:
        raise UsageError(
            f"{count:,} regions are over the limit of {MOST_REGIONS:,} for one picture",
            hint="Cut the picture into tiles.",
        )


def _naming_region(error: UsageError, regions: Sequence[Region], index: int) -> UsageError:
    """Return an error whose message first names the region, by its key or else its index."""
    key = getattr(regions[index], "key", None)
    name = f"region {index}" if key is None else f"region {quoted(key)}"
    return UsageError(f"{name}: {error.message}", error.detail, error.hint)


def _checked(region: Region) -> tuple[Any, ...]:
    """Validate a region, and return its box, mask, label, key and metadata as JSON."""
    if not isinstance(region, Region):
        raise UsageError(f"expected a Region, not a {type(region).__name__}")
    mask = None if region.mask is None else _runs(region.mask)
    if region.box is not None:
        box = _box(region.box)
    elif mask:
        sides = mask.sides()
        box = (*sides[:, :2].min(axis=0), *sides[:, 2:].max(axis=0))
    else:
        raise UsageError("it needs a box or a mask")
    meta = to_json(region.meta) if region.meta else None
    return box, mask, checked_name(region.label, "label"), checked_name(region.key, "key"), meta


def _box(given: Any) -> tuple[float, float, float, float]:
    """Validate a box, and clip it to the picture."""
    try:
        left, top, right, bottom = map(float, given)
    except (TypeError, ValueError):
        left = top = right = bottom = np.nan
    if not (
        -_OVERSHOOT <= left < right <= 1 + _OVERSHOOT
        and -_OVERSHOOT <= top < bottom <= 1 + _OVERSHOOT
        and left < 1 > top
        and right > 0 < bottom
    ):
        raise UsageError(
            f"box must be (left, top, right, bottom) in 0..1, and not empty: {quoted(given)}",
            hint="Divide pixel coordinates by the picture's width and height.",
        )
    return max(left, 0.0), max(top, 0.0), min(right, 1.0), min(bottom, 1.0)


def _runs(mask: "Array | Runs") -> Runs:
    """Validate a mask, and return it run-length encoded."""
    if not isinstance(mask, Runs):
        mask = _as_2d_array(mask, "mask")
        if mask.dtype.kind not in "biuf" or (mask.dtype.kind == "f" and np.isnan(mask).any()):
            raise UsageError(f"mask must hold booleans or finite numbers; it holds {mask.dtype}")
        mask = Runs.of(mask.astype(bool, copy=False))
    if not len(mask.lines):
        raise UsageError("its mask is empty")
    return mask


def _as_2d_array(given: Array, name: str) -> Array:
    try:
        plane = np.asarray(given)
    except ValueError as error:
        raise UsageError(f"{name} must be a 2-D array; its rows differ in length") from error
    if plane.ndim != 2 or not plane.size:
        raise UsageError(f"{name} must be a 2-D array of (rows, columns), not shape {plane.shape}")
    return plane


def checked_name(value: object, kind: str) -> str | None:
    """Return a label or a key (the `kind`) as text. Raise UsageError if it can't be stored."""
    if value is None:
        return None
    text = str(value)
    fits = isinstance(value, (str, int, Integral)) and 0 < len(text) <= LONGEST_NAME
    if not fits or not storable(text):
        raise UsageError(
            f"a {kind} is a whole number or text of 1 to {LONGEST_NAME} characters,"
            f" not {quoted(text)}"
        )
    return text


def _embeddings(regions: Sequence[Region]) -> "Floats | None":
    """Return the regions' embeddings, (regions, length), or None if no region has one."""
    if all(region.embedding is None for region in regions):
        return None
    vectors: list[Floats] = []
    for index, region in enumerate(regions):
        try:
            vectors.append(_vector(region.embedding, len(vectors[0]) if vectors else None))
        except UsageError as error:
            raise _naming_region(error, regions, index) from None
    stacked: Floats = np.array(vectors)
    largest = abs(stacked).max(axis=1)
    for index in np.flatnonzero(~np.isfinite(largest) | (largest == 0)).tolist():
        fault = "holds NaN or infinity" if largest[index] else "is all zeros"
        raise _naming_region(UsageError(f"its embedding {fault}"), regions, index)
    return stacked


def _vector(given: Any, length: int | None) -> Floats:
    """Validate one embedding, which must have `length` numbers unless that is None."""
    if given is None:
        raise UsageError("it has no embedding, though other regions have")
    try:
        vector = np.asarray(given, np.float32)
    except (TypeError, ValueError):
        raise UsageError("its embedding is not a list of numbers") from None
    if vector.ndim != 1 or not 0 < len(vector) <= LONGEST_EMBEDDING:
        raise UsageError(
            f"its embedding must be 1 to {LONGEST_EMBEDDING:,} numbers, not shape {vector.shape}"
        )
    if length not in (None, len(vector)):
        raise UsageError(f"its embedding has {len(vector)} numbers, but the first has {length}")
    return vector
