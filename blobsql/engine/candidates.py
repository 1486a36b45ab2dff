"""Find the rows near one example: by cells and proxies, or for an embedding by coarse copies."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from blobsql.engine import coarse_index
from blobsql.engine.batch import Pulse, Reading, eligible
from blobsql.engine.pack import Pack
from blobsql.engine.proxy_index import Probe
from blobsql.language.plan import Match, Part
from blobsql.model import faiss_loader
from blobsql.model.arrays import Floats, Ints, Mask
from blobsql.model.distances import Directions
from blobsql.model.recipe import Scope

Limits: TypeAlias = Mapping[Match, float]  # distances that one row must all be within

_SLOTS_AT_ONCE = 8192  # what fits the processor's cache
_BYTES_AT_ONCE = 2**20  # of embeddings. In shorter steps, two threads mostly wait on each other
_ROW_COST = 2  # finding a row's cell costs as much as finding this many slots' images
_SLOTS_FOR_GUESS = 4  # slots looked at for each image guessed, beyond the first few:
_FIRST_SLOTS = 1024
_SAMPLE = 256  # rows that show what share of a table a ceiling would keep
_SCATTER = 2_654_435_761  # a prime, whose multiples spread those over images and their blobs
# What it costs to read a coarse copy, to take a row that it keeps, to fetch that row's embedding,
# to read an embedding along with the rest of its image's, and to compare one with an example, in
# units of the time that a slot takes.
_SCAN, _KEEP, _FETCH, _READ, _COMPARE = 0.25, 1, 2.5, 1.4, 0.7
_FEWEST = 2048  # so few rows are read sooner than a scan is set up
_MARGIN = 1e-9  # allows for rounding in a limit


def embedded(match: Match) -> Part | None:
    """Return the part by whose coarse copies a match is found, or None if it is found by cells."""
    return next((part for part in match.parts if part.space.index == "coarse"), None)


class CellFinder:
    """One match against the cells and proxies of its table. It may give a row twice."""

    def __init__(self, match: Match, pack: Pack, pulse: Pulse) -> None:
        self._match, self._blobs, self._pulse = match, pack.blobs, pulse
        self._table = table = pack.tables[match.scope]
        assert table.cells
        self.cells = table.cells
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
        gaps = np.zeros(len(self.cells.rows), np.float32)
        for probe in self._probes.values():
            gaps += probe.to_cells()
        if self._match.center:
            gaps[~self.cells.center] = np.nan
        if self._match.min_area:
            gaps[self.cells.area < np.float64(self._match.min_area)] = np.nan
        return gaps

    def nearest(self, count: int, allowed: Mask) -> Ints:
        """Return the `count` slots that seem nearest, in the nearest cells."""
        thinning = len(allowed) / max(int(np.count_nonzero(allowed)), 1)
        cells = int((count * _SLOTS_FOR_GUESS + _FIRST_SLOTS) * thinning / self._cell_size) + 1
        near = self._gaps < np.inf
        if cells < len(near):
            near[self._gaps.argpartition(cells)[cells:]] = False
        slots, bounds = self._within(self._slots(near, allowed), np.inf, lower=True)
        return slots.take(bounds.argpartition(count)[:count]) if len(slots) > count else slots

    def cost(self, limit: float) -> int:
        return self._cell_size * int(np.count_nonzero(self._gaps <= limit))

    def candidates(self, limit: float, allowed: Mask) -> tuple[Ints, Floats]:
        """Return the allowed images' slots, or more, that may be within `limit`, and bounds."""
        return self._within(self._slots(self._gaps <= limit, allowed), limit, lower=True)

    def sift(self, rows: Ints, limit: float, lower: bool) -> Ints:
        """Return those of some rows whose lower or upper bound is within `limit`."""
        slots = self._slots_of(rows, self._gaps <= limit)
        return self.cells.rows.take(self._within(slots, limit, lower)[0])

    def bounds(self, rows: Ints, lower: bool, read: dict[str, Floats]) -> Floats:
        total = np.zeros(len(rows))
        for feature, probe in self._probes.items():
            if feature not in read:
                read[feature] = probe.read(self.cells.slots.take(rows))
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
        return slots.compress(allowed.take(self.cells.images.take(cells, axis=0).ravel()))

    def _slots_of(self, rows: Ints, cells: Mask) -> Ints:
        """Return the slots of those of some rows that are in the marked cells."""
        slots = self.cells.slots.take(rows).astype(np.intp)
        return slots.compress(cells.take(slots // self._cell_size))

    def _within(self, slots: Ints, limit: float, lower: bool) -> tuple[Ints, Floats]:
        """Return the slots whose lower or upper bound is within `limit`, and those bounds."""
        found, bounds = [], []
        for start in range(0, len(slots) or 1, _SLOTS_AT_ONCE):
            self._pulse()
            some = slots[start : start + _SLOTS_AT_ONCE]
            if self._sized:
                some = some[eligible(self._match, self._blobs, self.cells.rows.take(some))]
            total = np.zeros(len(some), np.float32)
            # The heaviest feature reads every slot, and each other one what is still in reach.
            for probe in self._probes.values():
                total += probe.bound(probe.read(some), lower)
                if limit < np.inf:
                    (kept,) = (total <= limit).nonzero()
                    some, total = some.take(kept), total.take(kept)
            found.append(some)
            bounds.append(total)
        return (some, total) if len(found) == 1 else (np.concatenate(found), np.concatenate(bounds))


class _Aim(NamedTuple):
    """A row that is within some limits has at least this `cosine` with the ceiling's direction."""

    ceiling: coarse_index.Ceiling
    cosine: float
    kept: float  # about what share of all rows the ceiling lets through


class EmbeddingFinder:
    """The matches that have one `feature` as their embedding, against its column in one table.

    No part's distance is negative, so the embedding's alone is a lower bound of their sum.
    """

    def __init__(self, scope: Scope, feature: str, pack: Pack, pulse: Pulse) -> None:
        self._feature, self._pack, self._pulse = feature, pack, pulse
        self._table = table = pack.tables[scope]
        self._column = cast(Directions, table.columns[feature])
        self._index = (
            table.coarse[feature] if feature in table.coarse and faiss_loader.available() else None
        )
        self._ceilings: dict[tuple[Match, ...], tuple[coarse_index.Ceiling, float, Floats]] = {}

    def cost(self, limits: Limits) -> float:
        """Return what it takes to find the rows that are within all of some limits."""
        kept = self._aim(limits).kept if self._index else 1
        return self._table.size * min(_SCAN + kept * (_KEEP + _FETCH + _COMPARE), _READ + _COMPARE)

    def candidates(self, asked: Sequence[Limits], allowed: Mask) -> list[Ints]:
        """For each of some limits, return the allowed rows, or more, that may be within them all.

        It scans the coarse copies, unless so few images are allowed, or so many rows would be kept,
        that reading the embeddings is quicker.
        """
        table, (images,) = self._table, allowed.nonzero()
        count = len(images) * table.size / len(allowed)
        if self._index and count > _FEWEST:
            span = range(table.starts[images[0]], table.starts[images[-1] + 1])
            aims = [self._aim(limits) for limits in asked]
            kept = sum(aim.kept for aim in aims)
            scanning = len(span) * (_SCAN * len(asked) + _KEEP * kept)
            scanning += count * kept * (_FETCH + _COMPARE)
            if scanning < count * (_READ + _COMPARE * len(asked)):
                floors = [(aim.ceiling, aim.cosine) for aim in aims]
                found = coarse_index.reaching(self._index, table.size, span, floors, self._pulse)
                if images[-1] - images[0] >= len(images):
                    found = [rows.compress(allowed.take(table.owners(rows))) for rows in found]
                return [
                    self._within([x], rows, True)[0] for x, rows in zip(asked, found, strict=True)
                ]
        return self._within(asked, table.rows(images)[0], True)

    def sift(self, match: Match, rows: Ints, limit: float, lower: bool) -> Ints:
        """Return those of some rows whose lower or upper bound is within `limit`."""
        return self._within([{match: limit}], rows, lower)[0]

    def _part(self, match: Match) -> Part:
        return next(part for part in match.parts if part.feature == self._feature)

    def _cosine_at(self, match: Match, distance: float) -> float:
        part = self._part(match)
        cosine = 1 - distance / (2 * part.weight * float(part.point @ part.point))
        return min(max(cosine, -2), 2)  # a limit may be infinite

    def _aim(self, limits: Limits) -> _Aim:
        """Return the aim that keeps fewest rows: at one example, or at all of them together.

        A row whose cosine with each is at least so much has the sum of those with their sum. That
        is the sharper test where the examples are unlike.
        """
        choices = [(match,) for match in limits] + [tuple(limits)] * (len(limits) > 1)
        aims = []
        for matches in choices:
            if matches not in self._ceilings:
                self._ceilings[matches] = self._ceiling(matches)
            ceiling, length, sample = self._ceilings[matches]
            cosine = sum(self._cosine_at(x, limits[x]) for x in matches) / length
            kept = 1 - sample.searchsorted(cosine - ceiling.slack) / len(sample)
            aims.append(_Aim(ceiling, cosine, float(kept)))
        return min(reversed(aims), key=lambda aim: aim.kept)

    def _ceiling(self, matches: tuple[Match, ...]) -> tuple[coarse_index.Ceiling, float, Floats]:
        """Return the ceiling for some examples' sum, its length, and some cosines with it."""
        assert self._index
        points = np.array([self._part(match).point for match in matches])
        total = (points * points).sum(axis=1) ** -0.5 @ points
        length = max(float(total @ total) ** 0.5, 1e-3)
        direction = (total / length).astype(np.float32)
        return (
            coarse_index.Ceiling(direction, self._index),
            length,
            np.sort(self._sample @ direction),
        )

    @cached_property
    def _sample(self) -> Floats:
        rows = np.arange(_SAMPLE) * _SCATTER % self._table.size
        lengths = np.sqrt(self._column.squares[rows, None], dtype=np.float32)
        units: Floats = self._column.codes.take(rows, axis=0) / lengths
        return units

    def _within(self, asked: Sequence[Limits], rows: Ints, lower: bool) -> list[Ints]:
        """For each of some limits, return those of some rows that may be, or surely are, within."""
        found, margin = [[rows[:0]] for _ in asked], _MARGIN if lower else -_MARGIN
        size = _BYTES_AT_ONCE // self._column.codes.shape[1]
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            reading = Reading(self._pack, some)
            for pieces, limits in zip(found, asked, strict=True):
                self._pulse()
                near = (reading.distances(x) < limit + margin for x, limit in limits.items())
                pieces.append(some.compress(reduce(np.logical_and, near)))
        return [np.concatenate(pieces) for pieces in found]
