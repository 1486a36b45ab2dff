"""Draw and describe an image's blobs as plain text, for psql and terminals."""

from collections.abc import Sequence

import numpy as np

from blobsql.model.arrays import Array, Mask
from blobsql.model.blob import Blob
from blobsql.pictures import labelmaps
from blobsql.text import printable, quoted

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789" + "".join(
    map(chr, range(0xC0, 0xE5))
)
_MIN_COLOR_SHARE = 0.1  # a colour is named if it covers this much of a blob


def letter(number: int) -> str:
    """Return the character that stands for a blob's 1-based number. They repeat after 99."""
    return _LETTERS[(number - 1) % len(_LETTERS)]


def title(image_id: int, path: str | None, width: int, height: int) -> str:
    """Return a heading with an image's id, size and path."""
    return f"i{image_id}  {width}×{height}  {printable(path or '')}".rstrip()


def grid_shape(labels: Array, width: int) -> tuple[int, int]:
    """Return the rows and columns of characters in which to draw a label map.

    It fits a square that is `width` characters wide. A character is twice as tall as it is wide.
    """
    rows, columns = labels.shape
    scale = width / max(rows, columns)
    return max(round(rows * scale / 2), 1), max(round(columns * scale), 1)


def outlines(labels: Array, blobs: Sequence[Blob], width: int) -> list[str]:
    """Return lines of text that show each blob as its letter along its edge, with dots inside."""
    shape = grid_shape(labels, width)
    drawing = np.full(shape, " ")
    for blob in blobs:
        mask = labelmaps.mask(labels, blob, shape)
        drawing[mask & (drawing == " ")] = "·"
        drawing[mask & ~eroded(mask)] = letter(blob.number)
    return ["".join(row) for row in drawing]


def interior_point(mask: Mask, step: int = 1) -> tuple[int, int]:
    """Return the row and column of a point deep inside a mask, looking at every `step`th pixel."""
    if not mask[::step, ::step].any():
        step = 1
    mask = mask[::step, ::step]
    while (deeper := eroded(mask)).any():
        mask = deeper
    points = np.argwhere(mask)
    row, column = points[len(points) // 2] * step
    return int(row), int(column)


def eroded(mask: Mask) -> Mask:
    """Erode a mask by one pixel. What lies beyond the picture counts as outside the mask."""
    padded = np.pad(mask, 1)
    return mask & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]


def _main_colors(blob: Blob) -> str:
    """Return a blob's main colours, as in "green 70%, brown 20%"."""
    return ", ".join(
        f"{name} {share:.0%}" for name, share in blob.colors.items() if share >= _MIN_COLOR_SHARE
    )


def summary(blob: Blob) -> str:
    """Return a blob's area, label and main colours on one line."""
    area = f"{blob.area:4.0%}" if blob.area >= 0.001 else "<.1%"
    area = f"{blob.area:.1%}" if 0.001 <= blob.area < 0.0095 else area
    return "  ".join(filter(None, [area, blob.label and quoted(blob.label), _main_colors(blob)]))


def legend(blob: Blob) -> str:
    """Return a blob's line in a legend: its letter, its id and its summary."""
    name = f"b{blob.id:<7} " if blob.id else ""
    return f"{letter(blob.number)}  {name}{summary(blob)}{'  (centre)' * blob.center}"
