"""A segmentation as plain text, for psql."""

from collections.abc import Sequence

import numpy as np

from blobsql.model.arrays import Array, Mask
from blobsql.model.blob import Blob
from blobsql.pictures import labelmaps
from blobsql.text import printable, quoted

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789" + "".join(
    map(chr, range(0xC0, 0xE5))
)
_NAMED = 0.1  # the least share of a colour that is worth naming


def letter(number: int) -> str:
    """Return a blob's letter. They start again at the hundredth."""
    return _LETTERS[(number - 1) % len(_LETTERS)]


def title(image_id: int, path: str | None, width: int, height: int) -> str:
    return f"i{image_id}  {width}×{height}  {printable(path or '')}".rstrip()


def cells(labels: Array, width: int) -> tuple[int, int]:
    """Return the rows and columns of characters that fit a map into a square of `width` columns."""
    rows, columns = labels.shape
    scale = width / max(rows, columns)
    return max(round(rows * scale / 2), 1), max(round(columns * scale), 1)


def outlines(labels: Array, blobs: Sequence[Blob], width: int) -> list[str]:
    """Draw each blob as its letter along its edge, with dots inside."""
    shape = cells(labels, width)
    drawing = np.full(shape, " ")
    for blob in blobs:
        mask = labelmaps.mask(labels, blob, shape)
        drawing[mask & (drawing == " ")] = "·"
        drawing[mask & ~inner(mask)] = letter(blob.number)
    return ["".join(row) for row in drawing]


def heart(mask: Mask, step: int = 1) -> tuple[int, int]:
    """Return the row and column of a point deep inside a mask, looking at every `step`th pixel."""
    if not mask[::step, ::step].any():
        step = 1
    mask = mask[::step, ::step]
    while (deeper := inner(mask)).any():
        mask = deeper
    points = np.argwhere(mask)
    row, column = points[len(points) // 2] * step
    return int(row), int(column)


def inner(mask: Mask) -> Mask:
    """Return a mask less its outline, which includes the picture's edge."""
    padded = np.pad(mask, 1)
    return mask & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]


def colors(blob: Blob) -> str:
    return ", ".join(
        f"{name} {share:.0%}" for name, share in blob.colors.items() if share >= _NAMED
    )


def facts(blob: Blob) -> str:
    """Return a blob's area, label and colours."""
    area = f"{blob.area:4.0%}" if blob.area >= 0.001 else "<.1%"
    area = f"{blob.area:.1%}" if 0.001 <= blob.area < 0.0095 else area
    return "  ".join(filter(None, [area, blob.label and quoted(blob.label), colors(blob)]))


def legend(blob: Blob) -> str:
    name = f"b{blob.id:<7} " if blob.id else ""
    return f"{letter(blob.number)}  {name}{facts(blob)}{'  (centre)' * blob.center}"
