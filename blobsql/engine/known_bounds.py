"""What is known about one term in one pack: a lower and an upper level for each image.

A pack never changes, so no bound goes out of date. A word's bounds come from the pack's word table.
Those of any other term start out wide, or as an earlier search left them in the cache, and each
search tightens only those that it needs.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol, cast

import numpy as np

from blobsql.engine import fast_scan, levels, quantized_index
from blobsql.engine.pack import Pack
from blobsql.engine.quantized_index import RowBounds
from blobsql.engine.tuning import Context
from blobsql.language.plan import Part
from blobsql.model.arrays import Array, Bytes, Floats, Ints, reduce_runs
from blobsql.model.distances import EmbeddingColumn
from blobsql.model.dot_products import Int8Rows
from blobsql.model.recipe import Scope

_BYTES_PER_STEP = 2**19  # of embeddings that are compared at once: they fit the processor's cache
_DENSE = 8  # for more than one image in this many, it is quicker to test all of a table's rows


class Cache(Protocol):
    """A store of bytes that searches share. It may lose any entry."""

    def get(self, key: bytes, size: int) -> bytes | None:
        """Return a key's value, which has `size` bytes, or None."""

    def put(self, key: bytes, value: bytes) -> None:
        """Store a key's value."""


class KnownBounds:
    """A `lower` and an `upper` level for each image of a pack, kept in a cache under `key`."""

    def __init__(self, pack: Pack, key: bytes, cache: Cache | None) -> None:
        self._cache = cache if pack.digest and not pack.ranks_blobs else None
        self._key, self._changed = pack.digest + key, False
        found = self._cache and self._cache.get(self._key, 2 * len(pack))
        self.is_new = not found
        found = found or bytes(len(pack)) + bytes([levels.TOP]) * len(pack)
        self._both = np.frombuffer(bytearray(found), np.uint8).reshape(2, -1)
        self.lower, self.upper = self._both

    def narrow(self, images: "Ints | slice", lower: "Bytes | int", upper: "Bytes | int") -> None:
        """Record that some images' levels are at least `lower` and at most `upper`."""
        self.lower[images] = np.maximum(self.lower[images], lower)
        self.upper[images] = np.minimum(self.upper[images], upper)
        self._changed = True

    def save(self) -> None:
        """Put the bounds in the cache, if this search has added to them."""
        if self._cache and self._changed:
            self._cache.put(self._key, self._both.tobytes())


class BestCosines(KnownBounds):
    """Bounds of the best cosine of each image's rows with one embedding."""

    def __init__(
        self, pack: Pack, scope: Scope, part: Part, cache: Cache | None, context: Context
    ) -> None:
        self._part, self._context = part, context
        self._table = table = pack.tables[scope]
        self._one_row_each = scope == "image" or pack.ranks_blobs
        self.column = cast(EmbeddingColumn, table.columns[part.feature])
        self.row_bounds: RowBounds | None = None  # from a scan in this search
        self._cheap_level = 0  # that few of those reach
        words = None if pack.ranks_blobs else table.words.get(part.feature)
        word = words.find(part.descriptor) if words else None
        if words and word is not None:
            self.lower = self.upper = words.levels[word]
            self.origin, self.is_new, self._cache = float(words.origins[word]), False, None
        else:
            super().__init__(pack, f"{scope}/{part.feature}/".encode() + part.descriptor, cache)
            self.origin = levels.ORIGIN

    @property
    def is_word(self) -> bool:
        """Whether the bounds are from the word table, and so all tight."""
        return self.lower is self.upper

    def undecided(self, images: Ints, level: int) -> Ints:
        """Return those of some images whose bounds are not tight, and include `level`."""
        lower, upper = self.lower.take(images), self.upper.take(images)
        return images[(lower < upper) & (lower <= level) & (level <= upper)]

    def above(self, images: Ints, level: int) -> Ints:
        """Return those of some images whose bounds are not tight, and reach `level`."""
        upper = self.upper.take(images)
        return images[(self.lower.take(images) < upper) & (level <= upper)]

    def worth_a_scan(self, images: int) -> bool:
        """Return whether a quantized scan of the table costs less than comparing so many images."""
        costs_less = images > len(self.upper) * self._context.tuning.scan_cost
        is_quantized = self._part.feature in self._table.quantized
        return costs_less and is_quantized and not self.row_bounds and fast_scan.available()

    @staticmethod
    def scan(group: Sequence["BestCosines"]) -> None:
        """Give each of a few embeddings of one column its `row_bounds`, and narrow its images'."""
        first = group[0]
        table, check_cancel = first._table, first._context.check_cancel
        directions = [x._vector / np.float32(x._length) for x in group]
        index = table.quantized[first._part.feature]
        found = quantized_index.scan(index, table.size, directions, check_cancel)
        for each, rows in zip(group, found, strict=True):
            # Without a bound, these rows' images would seem the best, and set a low threshold.
            rows.replace(index.outliers, each._cosines(index.outliers))
            best: Array = rows.sums
            if not first._one_row_each:
                best = reduce_runs(np.maximum, best, table.starts, 0)
            cosines = best.astype(np.float32) * np.float32(rows.unit) + np.float32(rows.base)
            each.narrow(slice(None), 0, levels.of_cosines(cosines))
            each.row_bounds = rows
            cheap = rows.cosine_of_share(first._context.tuning.spare_rows)
            each._cheap_level = int(levels.of_cosines(np.array(cheap)))

    def tighten_above(self, images: Ints, level: int) -> None:
        """Make each image's bounds tight, unless its level turns out to be under `level`.

        After a scan, only the rows that may reach that level are compared. If they are few, so are
        those of some lower levels, which the next page or an added term will need.
        """
        table = self._table
        level = min(level, max(level - self._context.tuning.spare_levels, self._cheap_level))
        if not self.row_bounds or level <= 0:
            best = self._best_of(*table.rows(images))
            self.narrow(images, best, best)
            return
        sums, least = (
            self.row_bounds.sums,
            self.row_bounds.min_sum(self.origin + level * levels.STEP),
        )
        if len(images) * _DENSE > len(self.upper):
            wanted = np.zeros(len(self.upper), bool)
            wanted[images] = True
            rows: Ints = np.flatnonzero(sums >= least)
            rows = rows.compress(wanted.take(table.owners(rows)))
        else:
            rows, _ = table.rows(images)
            rows = rows.compress(sums.take(rows) >= least)
        offsets = np.append(rows.searchsorted(table.starts.take(images)), len(rows))
        best = self._best_of(rows, offsets)
        self.narrow(images, best, np.maximum(best, level - 1))

    def tighten_below(self, images: Ints, level: int) -> None:
        """Make each image's bounds tight, unless its level turns out to be over `level`.

        One row suffices for that, so each round looks at more rows of only the undecided images.
        """
        table, tuning = self._table, self._context.tuning
        few = len(images) * table.size <= tuning.min_rows_for_rounds * len(self.upper)
        for first, last in [(0, table.size)] if few or self._one_row_each else table.rounds():
            self.narrow(images, self._best_of(*table.rows_between(images, first, last)), levels.TOP)
            images = images[self.lower.take(images) <= level]
        self.narrow(images, 0, self.lower.take(images))

    def _best_of(self, rows: Ints, offsets: Ints) -> Bytes:
        """Compare some rows in full, and return the best level in each of their runs."""
        return levels.of_cosines(reduce_runs(np.maximum, self._cosines(rows), offsets, -np.inf))

    def _cosines(self, rows: Ints) -> Floats:
        codes, found = self.column.codes, np.empty(len(rows))
        size = _BYTES_PER_STEP // codes.shape[1]
        for start in range(0, len(rows), size):
            self._context.check_cancel()
            some = slice(start, start + size)
            found[some] = Int8Rows(codes, rows[some]).dot(self._vector)
        found /= np.sqrt(self.column.squares.take(rows)) * self._length
        return found

    @cached_property
    def _vector(self) -> Floats:
        return np.frombuffer(self._part.descriptor, np.int8).astype(np.float32)

    @cached_property
    def _length(self) -> float:
        return float(np.linalg.norm(self._vector.astype(np.float64)))
