"""A pack: the descriptors and the index of some images, as named arrays in one buffer.

The buffer holds the arrays, then their layout as JSON, then that JSON's length in eight bytes.
"""

import json
import math
from collections.abc import Iterable, Iterator
from copy import copy
from mmap import mmap
from typing import Any

import numpy as np

from blobsql.model.arrays import Array, Ints, spread
from blobsql.model.recipe import SCOPES, Scope
from blobsql.model.spaces import Column

_ALIGNMENT = 64
_TRAILER = 8


class Table:
    """The blobs of a pack, or its whole images. Rows are in the order of images, then numbers.

    The index lists the rows in another order, as slots, in which similar rows share a cell.
    """

    def __init__(self, arrays: dict[str, Any]) -> None:
        self.starts: Ints = arrays["starts"]  # each image's first row, and last the row count
        self.facts: Column = arrays["facts"]  # by row: id, area, x, y and center
        self.columns: dict[str, Column] = arrays["columns"]
        self.cells: Column = arrays["cells"]
        self.proxies: dict[str, Column] = arrays["proxies"]
        self.size = int(self.starts[-1])

    def rows(self, images: Ints) -> tuple[Ints, Ints]:
        """Return the rows of some images, and where each image's run of them starts."""
        starts = self.starts.take(images)
        return spread(starts, self.starts[1:].take(images) - starts)

    def owners(self, rows: Ints) -> Ints:
        """Return the image of each row."""
        return self.starts.searchsorted(rows, "right") - 1


class Pack:
    """Images are numbered from 0 within a pack, in the order of their `ids`."""

    def __init__(self, buffer: bytes | mmap) -> None:
        length = int.from_bytes(buffer[-_TRAILER:], "little")
        arrays: dict[str, Any] = {}
        for path, dtype, shape, offset in json.loads(buffer[-_TRAILER - length : -_TRAILER]):
            *folders, name = path.split("/")
            folder = arrays
            for key in folders:
                folder = folder.setdefault(key, {})
            folder[name] = np.frombuffer(buffer, dtype, math.prod(shape), offset).reshape(shape)
        self.ids: Ints = arrays["ids"]
        self.widths: Ints = arrays["widths"]
        self.heights: Ints = arrays["heights"]
        self.borders: Ints = arrays["borders"]  # for each image, a square of one byte for each pair
        self.border_starts: Ints = arrays["border_starts"]
        self.tables: dict[Scope, Table] = {scope: Table(arrays[scope]) for scope in SCOPES}

    def __len__(self) -> int:
        return len(self.ids)

    def by_blob(self) -> "Pack":
        """Return this pack as if each blob were an image, so that a search ranks blobs."""
        table = copy(self.tables["blob"])
        table.starts = np.arange(table.size + 1)
        table.cells = {**table.cells, "images": table.cells["rows"]}
        pack = copy(self)
        pack.ids, pack.tables = table.facts["id"], {"blob": table}
        return pack


def serialize(arrays: Iterable[tuple[str, Array]]) -> Iterator[memoryview]:
    """Yield the pieces of a pack's buffer, holding one array at a time."""
    layout, offset = [], 0
    for path, array in arrays:
        layout.append((path, array.dtype.str, array.shape, offset))
        padding = -array.nbytes % _ALIGNMENT
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        yield memoryview(bytes(padding))
        offset += array.nbytes + padding
    text = json.dumps(layout).encode()
    yield memoryview(text + len(text).to_bytes(_TRAILER, "little"))
