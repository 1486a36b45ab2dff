"""A segmentation as plain text, for psql."""

import numpy as np

from blobsql.model.arrays import Array, Bytes, Mask
from blobsql.model.blob import Blob
from blobsql.text import printable

# One for each possible blob, after the blank for none.
_LETTERS = " ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789" + "".join(
    map(chr, range(0xC0, 0xE5))
)
_NAMED = 0.1  # the least share of a colour that is worth naming


def letter(number: int) -> str:
    return _LETTERS[number]


def title(image_id: int, path: str | None, width: int, height: int) -> str:
    return f"i{image_id}  {width}×{height}  {printable(path or '')}".rstrip()


def resample(labels: Bytes, width: int, cell_height: float) -> Bytes:
    """Fit a map into a square of `width` columns, for cells `cell_height` times as tall as wide."""
    scale = width / max(labels.shape[:2])
    rows, columns = (
        ((np.arange(count) + 0.5) * size / count).astype(np.intp)
        for size, count in (
            (labels.shape[0], max(round(labels.shape[0] * scale / cell_height), 1)),
            (labels.shape[1], max(round(labels.shape[1] * scale), 1)),
        )
    )
    cells: Bytes = labels[np.ix_(rows, columns)]
    return cells


def outlines(labels: Bytes, width: int) -> list[str]:
    """Draw each blob as its letter along its edge, with dots inside."""
    cells = resample(labels, width, 2)
    return ["".join(row) for row in np.where(_inner(cells), "·", np.array(list(_LETTERS))[cells])]


def heart(mask: Mask) -> tuple[int, int]:
    """Return the row and column of a point deep inside a mask that is not empty."""
    while (deeper := _inner(mask)).any():
        mask = deeper
    points = np.argwhere(mask)
    row, column = points[len(points) // 2]
    return int(row), int(column)


def _inner(cells: Array) -> Mask:
    padded = np.pad(cells, 1)
    sides = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    inner: Mask = np.logical_and.reduce([side == cells for side in sides]) & (cells > 0)
    return inner


def colors(blob: Blob) -> str:
    return ", ".join(
        f"{name} {share:.0%}" for name, share in blob.colors.items() if share >= _NAMED
    )


def legend(blob: Blob) -> str:
    center = "  (centre)" * blob.center
    name = f"b{blob.id:<7} " if blob.id else ""
    return f"{letter(blob.number)}  {name}{blob.area:4.0%}  {colors(blob)}{center}"
