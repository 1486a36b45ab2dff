"""A pack: the descriptors and the index of some images, as records of arrays in one buffer.

Take three images with 2, 1 and 3 blobs, and cells of four slots:

    image    0      1    2            an index into `Pack.ids`
    row      0  1   2    3  4  5      a blob; `starts` is 0 2 3 6
    cell     0             1          a group of similar rows
    slot     0  1  2  3    4  5  6  7
    its row  4  0  2  5    1  3  1  3    a cell that is not full repeats its rows

Descriptors, quantized embeddings and geometry are stored in row order, so that an image's are read
together. Proxies are stored in slot order, so that a cell's are. A pack has two tables: that of
blobs, and that of whole images, which has one row for each image.
"""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from itertools import chain, pairwise
from mmap import mmap
from typing import NamedTuple

import numpy as np

from blobsql.engine.proxy_index import Cells, Proxies
from blobsql.engine.quantized_index import Quantized
from blobsql.engine.word_table import WordTable
from blobsql.errors import Error
from blobsql.model.arrays import (
    Bytes,
    Floats,
    Ints,
    Mask,
    Record,
    concat_ranges,
    deserialize_records,
    is_in,
    serialize_records,
)
from blobsql.model.recipe import SCOPES, Scope
from blobsql.vision import features

# Raise it whenever a record's fields or their meaning change, so that stored packs are rebuilt,
# and whenever levels or scores do, so that cached bounds are dropped. Sizes and the quantizer's
# steps need no new version: they are read from the arrays.
VERSION = 6
_STAMP = f"blobsql pack {VERSION}\n".encode()  # what a pack starts with
CHECKSUMS_AT = 64  # their offset, which is fixed so that they can be read without the rest


class OutdatedPack(Error):
    """A pack was written by another version of blobsql."""


class BlobAttributes(NamedTuple):
    """Each blob's id and geometry, and whether a user supplied it, by row."""

    ids: Ints
    area: Floats
    x: Floats
    y: Floats
    center: Mask
    box: Floats  # (rows, 4): left, top, right, bottom
    supplied: Mask


class Borders(NamedTuple):
    """How much of each blob's outline runs along each other blob of its image.

    A row has a byte for each blob number, in 255ths. Regions that may overlap have no bytes.
    """

    shares: Bytes
    starts: Ints  # each row's offset in `shares`, then the end; just (0,) if no row has any
    numbers: Ints  # each row's blob number

    def known(self, rows: Ints) -> Mask:
        """Return which rows have borders."""
        return self.starts.take(rows + 1, mode="clip") > self.starts.take(rows, mode="clip")

    def along(self, j: Ints, k: Ints) -> Floats:
        """Return the share of row j's outline that runs along row k, of the same image."""
        if not len(self.shares):
            return np.zeros(len(j))
        indexes = self.starts.take(j) + self.numbers.take(k) - 1
        return self.shares.take(indexes, mode="clip") * (indexes < self.starts.take(j + 1)) / 255


class Table:
    """The descriptors and indexes of a pack's blobs, or of its whole images, in image order."""

    def __init__(self, scope: Scope, records: Mapping[str, Record]) -> None:
        def by_feature(kind: str) -> Iterator[tuple[str, Record]]:
            folder = f"{scope}/{kind}/"
            return ((at[len(folder) :], x) for at, x in records.items() if at.startswith(folder))

        self.starts: Ints  # each image's first row, then the number of rows
        self.starts, self._owners = records[f"{scope}/rows"]
        self.size = len(self._owners)
        self.columns: dict[str, Record] = {
            name: features.find(name, scope).space.Column(*x) for name, x in by_feature("column")
        }
        cells = records.get(f"{scope}/cells")
        self.cells = Cells(*cells) if cells else None
        self.proxies = {name: Proxies(*x) for name, x in by_feature("proxies")}
        self.quantized = {name: Quantized(*x) for name, x in by_feature("quantized")}
        self.words = {name: WordTable(*x) for name, x in by_feature("words")}

    def rows(self, images: Ints) -> tuple[Ints, Ints]:
        """Return the rows of some images, and the offsets at which each image's rows start."""
        starts = self.starts.take(images)
        return concat_ranges(starts, self.starts[1:].take(images) - starts)

    def rows_between(self, images: Ints, first: int, last: int) -> tuple[Ints, Ints]:
        """Do as `rows` does, for only each image's own rows from `first` up to `last`."""
        starts = self.starts.take(images) + first
        sizes = (self.starts[1:].take(images) - starts).clip(0, max(last - first, 0))
        return concat_ranges(starts, sizes)

    def rounds(self) -> list[tuple[int, int]]:
        """Return ever longer ranges for `rows_between`, for a search that one row can settle."""
        return list(pairwise((0, 1, 3, 9, 27, self.size)))

    def owners(self, rows: Ints) -> Ints:
        """Return the image of each row."""
        return self._owners.take(rows)

    def by_row(self) -> "Table":
        """Return this table as if each row were an image."""
        table = copy(self)
        table.starts = np.arange(self.size + 1)
        table._owners = table.starts[:-1]
        table.cells = self.cells and self.cells._replace(images=self.cells.rows)
        return table


class Pack:
    """A read-only view of a pack's buffer. Its images are numbered from 0, in order of `ids`.

    `digest` is the hash of a stored pack. Nothing is cached about a pack without one.
    """

    def __init__(self, buffer: bytes | mmap, digest: bytes = b"") -> None:
        if buffer[: len(_STAMP)] != _STAMP:
            raise OutdatedPack(
                "the index was written by another version of blobsql",
                hint='Run "blobsql init" to rebuild it.',
            )
        _, records = deserialize_records(buffer)
        self.digest = digest
        self.ids: Ints
        self.ids, self.widths, self.heights = records["images"]
        self.blobs = BlobAttributes(*records["blobs"])
        self.borders = Borders(*records["borders"])
        self.tables: dict[Scope, Table] = {scope: Table(scope, records) for scope in SCOPES}
        self.indexed = "blob/cells" in records
        self.hidden: Ints = np.empty(0, np.intp)  # images that no search may select
        self._source: Pack | None = None

    @property
    def source(self) -> "Pack":
        """The pack that `by_blob` was called on, or this one."""
        return self if self._source is None else self._source

    @property
    def ranks_blobs(self) -> bool:
        """Whether this is a result of `by_blob`, in which each blob counts as an image."""
        return self._source is not None

    def __len__(self) -> int:
        return len(self.ids)

    def without(self, ids: Ints) -> "Pack":
        """Return this pack with the images that have these ids hidden."""
        pack = copy(self)
        pack.hidden = np.union1d(self.hidden, np.flatnonzero(is_in(self.ids, ids)))
        return pack

    def by_blob(self) -> "Pack":
        """Return this pack as if each blob were an image, so that a search ranks blobs."""
        pack = copy(self)
        pack.ids, pack.tables = self.blobs.ids, {"blob": self.tables["blob"].by_row()}
        pack.hidden, pack._source = self.tables["blob"].rows(self.hidden)[0], self
        return pack


def serialize(
    records: Iterable[tuple[str, Record]], checksums: "Ints | None" = None
) -> Iterator[memoryview]:
    """Yield the pieces of a pack's buffer. A stored pack has a checksum of each image's rows."""
    first: dict[str, Record] = {"stamp": (np.frombuffer(_STAMP.ljust(CHECKSUMS_AT), np.uint8),)}
    if checksums is not None:
        first["checksums"] = (checksums.astype(">i8"),)
    return serialize_records({}, chain(first.items(), records))
