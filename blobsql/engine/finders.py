"""Find the rows near one example: by cells and proxies, or for an embedding by coarse copies."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from blobsql.engine import coarse, lookups
from blobsql.engine.batch import Pulse, eligible
from blobsql.engine.pack import Pack
from blobsql.engine.proxies import Probe
from blobsql.language.plan import Match, Part
from blobsql.model.arrays import Floats, Ints, Mask

_SLOTS_AT_ONCE = 8192  # what fits the processor's cache
_BYTES_AT_ONCE = 2**18  # of embeddings, likewise
_ROW_COST = 2  # finding a row's cell costs as much as finding this many slots' images
_SLOTS_FOR_GUESS = 4  # slots looked at for each image guessed, beyond the first few:
_FIRST_SLOTS = 2048
_SAMPLE = 256  # rows that show what share of a table a ceiling would keep
# What it costs to read a coarse copy, to take a row that it keeps, to fetch an embedding and to
# compare that with one example, in units of the time that a slot takes.
_SCAN, _KEEP, _FETCH, _COMPARE = 0.25, 1.5, 4, 1


def embedded(match: Match) -> Part | None:
    """Return the part by whose coarse copies a match is found, or None if it is found by cells."""
    return next((part for part in match.parts if part.space.index == "coarse"), None)


class CellFinder:
    """One match against the cells and proxies of its table. It may give a row twice."""

    def __init__(self, match: Match, pack: Pack, pulse: Pulse) -> None:
        self._match, self._blobs, self._pulse = match, pack.blobs, pulse
        self._table = table = pack.tables[match.scope]
        assert table.cells
        self._cells = table.cells
        self._cell_size: int = table.cells.rows.shape[1]
        self._probes = {
            x.feature: Probe(x.space, x.point, x.weight, table.proxies[x.feature])
            for x in match.parts
        }
        # `center` is the same throughout a cell, so only a size needs each row looked at.
        self._sized = match.min_area > 0 or match.max_area < 1

    @cached_property
    def _gaps(self) -> Floats:
        """For each cell, a distance that none of its rows is nearer than: NaN if it has none."""
        gaps = np.zeros(len(self._cells.rows), np.float32)
        for probe in self._probes.values():
            gaps += probe.to_cells()
        if self._match.center:
            gaps[~self._cells.center] = np.nan
        if self._match.min_area:
            gaps[self._cells.area < np.float64(self._match.min_area)] = np.nan
        return gaps

    def nearest(self, count: int, allowed: Mask) -> Ints:
        """Return the `count` rows that seem nearest, from the nearest cells."""
        thinning = len(allowed) / max(int(np.count_nonzero(allowed)), 1)
        cells = int((count * _SLOTS_FOR_GUESS + _FIRST_SLOTS) * thinning / self._cell_size) + 1
        near = self._gaps < np.inf
        if cells < len(near):
            near[self._gaps.argpartition(cells)[cells:]] = False
        slots, bounds = self._within(self._slots(near, allowed), np.inf, lower=True)
        if len(slots) > count:
            slots = slots.take(bounds.argpartition(count)[:count])
        return self._cells.rows.take(slots)

    def cost(self, limit: float) -> int:
        return self._cell_size * int(np.count_nonzero(self._gaps <= limit))

    def candidates(self, limit: float, allowed: Mask) -> Ints:
        """Return the rows of allowed images, and maybe of others, that may be within `limit`."""
        slots = self._slots(self._gaps <= limit, allowed)
        return self._cells.rows.take(self._within(slots, limit, lower=True)[0])

    def sift(self, rows: Ints, limit: float, lower: bool) -> Ints:
        """Return those of some rows whose lower or upper bound is within `limit`."""
        slots = self._slots_of(rows, self._gaps <= limit)
        return self._cells.rows.take(self._within(slots, limit, lower)[0])

    def bounds(self, rows: Ints, lower: bool, read: dict[str, Floats]) -> Floats:
        total = np.zeros(len(rows))
        for feature, probe in self._probes.items():
            if feature not in read:
                read[feature] = probe.read(self._cells.slots.take(rows))
            total += probe.bound(read[feature], lower)
        return total

    def _slots(self, marked: Mask, allowed: Mask) -> Ints:
        """Return the allowed images' slots in the marked cells, and maybe others there."""
        (cells,), share = marked.nonzero(), np.count_nonzero(allowed) / len(allowed)
        if len(cells) * self._cell_size >= _ROW_COST * share * self._table.size:
            return self._slots_of(self._table.rows(allowed.nonzero()[0])[0], marked)
        slots = (cells[:, None] * self._cell_size + np.arange(self._cell_size)).ravel()
        if share > 0.5 and not self._sized:
            return slots  # sifting them would cost more than it saves
        return slots.compress(allowed.take(self._cells.images.take(cells, axis=0).ravel()))

    def _slots_of(self, rows: Ints, cells: Mask) -> Ints:
        """Return the slots of those of some rows that are in the marked cells."""
        slots = self._cells.slots.take(rows).astype(np.intp)
        return slots.compress(cells.take(slots // self._cell_size))

    def _within(self, slots: Ints, limit: float, lower: bool) -> tuple[Ints, Floats]:
        """Return the slots whose lower or upper bound is within `limit`, and those bounds."""
        found, bounds = [], []
        for start in range(0, len(slots) or 1, _SLOTS_AT_ONCE):
            self._pulse()
            some = slots[start : start + _SLOTS_AT_ONCE]
            if self._sized:
                some = some[eligible(self._match, self._blobs, self._cells.rows.take(some))]
            total = np.zeros(len(some), np.float32)
            # The heaviest feature reads every slot, and each other one what is still in reach.
            for probe in self._probes.values():
                total += probe.bound(probe.read(some), lower)
                if limit < np.inf:
                    (kept,) = (total <= limit).nonzero()
                    some, total = some.take(kept), total.take(kept)
            found.append(some)
            bounds.append(total)
        return np.concatenate(found), np.concatenate(bounds)


class EmbeddingFinder:
    """One match that has an embedding among its parts. What it finds is exact.

    No part's distance is negative, so the embedding's alone is a lower bound of their sum.
    """

    def __init__(self, match: Match, part: Part, pack: Pack, pulse: Pulse) -> None:
        self._match, self._part, self._blobs, self._pulse = match, part, pack.blobs, pulse
        self._table = pack.tables[match.scope]
        self._index = self._table.coarse.get(part.feature) if lookups.available() else None
        self.source = match.scope, part.feature  # finders that have the same can share their reads
        self._square = float(part.point @ part.point)  # the same for every point

    @cached_property
    def _ceiling(self) -> coarse.Ceiling:
        assert self._index
        return coarse.Ceiling(self._part.point / self._square**0.5, self._index)

    @cached_property
    def _sample(self) -> Floats:
        rows = np.linspace(0, self._table.size, _SAMPLE, endpoint=False).astype(np.intp)
        return np.sort(self._distances(rows, {}))

    def _span(self) -> float:
        """Return the weighted distance that a cosine lower by 1 adds."""
        return 2 * self._square * self._part.weight

    def _kept(self, limit: float) -> float:
        """Return about what share of the rows have a ceiling within `limit`."""
        reach = limit + self._ceiling.slack * self._span()
        return float(self._sample.searchsorted(reach)) / _SAMPLE

    def cost(self, limit: float) -> float:
        if not self._index:
            return self._table.size * (_FETCH + _COMPARE)
        return self._table.size * (_SCAN + self._kept(limit) * (_KEEP + _FETCH + _COMPARE))

    def sift(self, rows: Ints, limit: float, lower: bool = True) -> Ints:
        """Return those of some rows that are within `limit`."""
        (within,) = self._sift_for([(self, limit)], rows)
        return within

    def candidates(
        self, asked: Sequence[tuple["EmbeddingFinder", float]], allowed: Mask
    ) -> list[Ints]:
        """Return the allowed rows within each limit of each finder of this one's `source`.

        It scans the coarse copies, unless so few images are allowed, or so many rows would be kept,
        that reading the embeddings is quicker.
        """
        table, (images,) = self._table, allowed.nonzero()
        if self._index and len(images):
            span = range(table.starts[images[0]], table.starts[images[-1] + 1])
            count = len(images) * table.size / len(allowed)
            kept = sum(finder._kept(limit) for finder, limit in asked)
            scanning = len(span) * (_SCAN * len(asked) + _KEEP * kept) + count * kept * (
                _FETCH + _COMPARE
            )
            if scanning < count * (_FETCH + _COMPARE * len(asked)):
                floors = [(finder._ceiling, 1 - limit / finder._span()) for finder, limit in asked]
                found = coarse.reaching(self._index, table.size, span, floors, self._pulse)
                return [
                    finder.sift(rows.compress(allowed.take(table.owners(rows))), limit)
                    for (finder, limit), rows in zip(asked, found, strict=True)
                ]
        return self._sift_for(asked, table.rows(images)[0])

    def _sift_for(self, asked: Sequence[tuple["EmbeddingFinder", float]], rows: Ints) -> list[Ints]:
        within = np.empty((len(asked), len(rows)), bool)
        for some in self._chunks(len(rows)):
            self._pulse()
            gathered: dict[str, Any] = {}
            for place, (finder, limit) in enumerate(asked):
                within[place, some] = finder._distances(rows[some], gathered) <= limit
        return [
            finder._eligible(rows.compress(x)) for (finder, _), x in zip(asked, within, strict=True)
        ]

    def _chunks(self, count: int) -> Iterator[slice]:
        size = _BYTES_AT_ONCE // max(len(self._part.point), 64)
        return (slice(start, start + size) for start in range(0, count, size))

    def _distances(self, rows: Ints, gathered: dict[str, Any]) -> Floats:
        total = np.zeros(len(rows))
        for part in self._match.parts:
            if part.feature not in gathered:
                gathered[part.feature] = part.space.gather(self._table.columns[part.feature], rows)
            total += part.weight * part.measure(gathered[part.feature])
        return total

    def _eligible(self, rows: Ints) -> Ints:
        allowed = eligible(self._match, self._blobs, rows)
        return rows if allowed is None else rows.compress(allowed)
