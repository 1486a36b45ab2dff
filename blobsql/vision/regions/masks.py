"""A user's own regions, checked and brought to the working picture's size."""

from collections.abc import Sequence
from math import ceil
from numbers import Real

import numpy as np

from blobsql.errors import UsageError
from blobsql.model.arrays import Array, Ints, Mask
from blobsql.pictures.picture import Picture

# Detectors round their outputs' sizes, so proportions may be off by this much, plus a pixel.
_ASPECT_TOLERANCE = 0.03


def from_labels(picture: Picture, labels: Array) -> Ints:
    """Resize a label map, and renumber it compactly and in order. 0 stays 0."""
    labels = _plane(labels, "labels")
    if labels.dtype.kind not in "biu":
        raise UsageError(
            f"labels must be integers or booleans, not {labels.dtype}",
            hint="Give each region a positive whole number, and 0 to pixels of no region.",
        )
    if labels.min() < 0:
        raise UsageError(
            f"labels must not be negative: {labels.min()}", hint="Use 0 for pixels of no region."
        )
    rows, columns = labels.shape
    wide, tall = columns * picture.height, rows * picture.width
    if abs(wide - tall) > _ASPECT_TOLERANCE * wide + max(picture.width, picture.height):
        raise UsageError(
            f"labels of {columns}×{rows} don't fit a picture of {picture.width}×{picture.height}",
            hint="Give a (rows, columns) array with the proportions of the upright picture.",
        )
    values, numbers = np.unique(_resized(labels, picture), return_inverse=True)
    renumbered: Ints = numbers + (values[0] != 0)
    return renumbered


def from_mask(picture: Picture, mask: Array) -> Mask:
    """Stretch a mask over the picture. Its region is wherever it is not zero."""
    mask = _plane(mask, "mask")
    if mask.dtype.kind not in "biuf" or not np.isfinite(mask).all():
        raise UsageError(f"mask must hold booleans or finite numbers; it holds {mask.dtype}")
    chosen: Mask = _resized(mask, picture) != 0
    if not chosen.any():
        # A mask finer than the working picture keeps the pixels that it falls in.
        (rows, columns), (y, x) = chosen.shape, mask.nonzero()
        chosen[y * rows // mask.shape[0], x * columns // mask.shape[1]] = True
    return chosen


def from_box(picture: Picture, box: Sequence[float]) -> Mask:
    """Return the pixels whose centres lie in (left, top, right, bottom): at least one."""
    sides = list(box) if np.iterable(box) else []
    if len(sides) != 4 or not are_fractions(*sides) or sides[0] >= sides[2] or sides[1] >= sides[3]:
        raise UsageError(
            f"box must be (left, top, right, bottom) in 0..1, and not empty: {box!r}",
            hint="Divide pixel coordinates by the picture's width and height.",
        )
    left, top, right, bottom = sides
    rows, columns, _ = picture.rgb.shape
    chosen = np.zeros((rows, columns), bool)
    chosen[_span(top, bottom, rows), _span(left, right, columns)] = True
    return chosen


def are_fractions(*values: object) -> bool:
    """Tell whether all the values are numbers in 0..1."""
    return all(isinstance(value, Real) and 0 <= float(value) <= 1 for value in values)


def _span(start: float, end: float, length: int) -> slice:
    first, last = ceil(start * length - 0.5), ceil(end * length - 0.5)
    middle = int((start + end) / 2 * length)
    return slice(first, last) if first < last else slice(middle, middle + 1)


def _plane(given: Array, name: str) -> Array:
    try:
        plane = np.asarray(given)
    except ValueError as error:
        raise UsageError(f"{name} must be a 2-D array; its rows differ in length") from error
    if plane.ndim != 2 or not plane.size:
        raise UsageError(f"{name} must be a 2-D array of (rows, columns), not shape {plane.shape}")
    return plane


def _resized(plane: Array, picture: Picture) -> Array:
    """Take the value under the centre of each working pixel."""
    y, x = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(plane.shape, picture.rgb.shape[:2], strict=True)
    )
    resized: Array = plane[np.ix_(y, x)]
    return resized
