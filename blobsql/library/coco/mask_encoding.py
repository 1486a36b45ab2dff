"""Write a mask in COCO's compressed form at any size, without drawing it at that size.

Importing this loads numba, so it is imported only when there is a mask to write.
"""

from typing import Any

import numpy as np

from blobsql.model.arrays import Bytes, Ints
from blobsql.model.run_lengths import Runs
from blobsql.vision.pixels.kernels import kernel


def encode(mask: Runs, size: tuple[int, int]) -> dict[str, Any]:
    """Stretch a mask that is not empty over a picture of some width and height, and encode it.

    It covers the pixels whose centres lie in it, and always at least one.
    """
    edges = _edges(np.ascontiguousarray(mask.lines, np.int64), *mask.shape, *size)
    return {"size": [size[1], size[0]], "counts": _compressed(edges).tobytes().decode()}


@kernel
def _edges(lines: Ints, rows: int, columns: int, width: int, height: int) -> Ints:
    """Return where each run of pixels starts, reading down the columns, and then their end."""
    top, bottom = lines[0, 0], lines[-1, 0] + 1
    left, right = lines[:, 1].min(), lines[:, 2].max()
    window = np.zeros((right - left, bottom - top + 2), np.bool_)  # transposed, with a margin
    for run in range(len(lines)):
        for column in range(lines[run, 1], lines[run, 2]):
            window[column - left, lines[run, 0] - top + 1] = True

    edges, count = np.zeros(4 * width, np.int64), 1
    ys, found, scanned = np.empty(bottom - top + 1, np.int64), 0, -1  # the edges of one column
    for x in range(width):
        column = (2 * x + 1) * columns // (2 * width)
        if not left <= column < right:
            continue
        if column != scanned:
            scanned, found, pixels = column, 0, window[column - left]
            for row in range(bottom - top + 1):
                if pixels[row] != pixels[row + 1]:
                    ys[found] = (2 * (top + row) * height + rows - 1) // (2 * rows)
                    found += 1
        if count + found >= len(edges):
            edges = np.concatenate((edges, np.zeros(count + found, np.int64)))
        for place in range(found):
            edges[count] = x * height + ys[place]
            # Two edges at one place cancel out. Only the first run may be empty.
            count += -1 if count > 1 and edges[count] == edges[count - 1] else 1

    if count == 1:  # It slipped between the centres, so it takes a pixel under its middle run.
        row, start, end = lines[len(lines) // 2]
        edges[1] = (start + end) * width // (2 * columns) * height
        edges[1] += (2 * row + 1) * height // (2 * rows)
        edges[2], count = edges[1] + 1, 3
    edges[count] = width * height
    return edges[: count + (edges[count - 1] < width * height)]


@kernel
def _compressed(edges: Ints) -> Bytes:
    """Return the lengths of the runs as COCO's text: five bits to a character, lowest first."""
    text, length = np.empty(8 * len(edges), np.uint8), 0
    for run in range(len(edges) - 1):
        value = edges[run + 1] - edges[run]
        if run > 2:  # Later runs are given as a difference from the last of the same kind.
            value -= edges[run - 1] - edges[run - 2]
        more = True
        while more:
            bits, value = value & 31, value >> 5
            more = value != (-1 if bits & 16 else 0)
            text[length] = 48 + bits + 32 * more
            length += 1
    return text[:length]
