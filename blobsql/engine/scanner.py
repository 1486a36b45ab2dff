"""A plan's matches against one pack's index: which rows may be near an example, and how near."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TypeAlias

import numpy as np

from blobsql.engine.batch import Pulse, eligible
from blobsql.engine.pack import Pack
from blobsql.engine.proxies import Probe
from blobsql.language.plan import Match
from blobsql.model.arrays import Floats, Ints, Mask, spread

Limits: TypeAlias = Mapping[Match, float]  # distances that one row must all be within

_SLOTS_AT_ONCE = 8192  # what fits the processor's cache
_ROW_COST = 2  # finding a row's cell costs as much as finding this many slots' images
_SLOTS_FOR_GUESS = 4  # slots looked at for each image guessed, beyond the first few:
_FIRST_SLOTS = 2048


class Scanner:
    """Every distance here is weighted, and `allowed` is a mask of the pack's images."""

    def __init__(self, pack: Pack, matches: Iterable[Match], pulse: Pulse) -> None:
        self._pack, self._pulse = pack, pulse
        self._finders = {match: _CellFinder(match, pack, pulse) for match in matches}
        self._rows: Ints | None = None
        self._read: dict[str, Floats] = {}  # of those rows, by feature

    def nearest(self, match: Match, count: int, allowed: Mask) -> Mask:
        """Guess about `count` allowed images that are nearest."""
        return self._images(match, self._finders[match].nearest(count, allowed), allowed)

    def cost(self, limits: Limits) -> float:
        """Return about how many rows `maybe_within` would read."""
        return min(self._finders[match].cost(limit) for match, limit in limits.items())

    def maybe_within(self, limits: Limits, allowed: Mask, count: int = 1) -> Mask:
        """Return the allowed images that may have `count` rows, each within all the limits."""
        first, *others = limits
        if others:
            first, *others = sorted(limits, key=lambda x: self.cost({x: limits[x]}))
        rows = self._finders[first].candidates(limits[first], allowed)
        for match in others:
            rows = self._finders[match].sift(rows, limits[match], lower=True)
        return self._images(first, rows, allowed, count)

    def surely_within(self, match: Match, limit: float, allowed: Mask) -> Mask:
        """Return the allowed images that surely have a row within `limit`."""
        table, found = self._pack.tables[match.scope], np.zeros(len(allowed), bool)
        (images,), starts = allowed.nonzero(), table.starts
        # One row is proof enough, so most images need only their first few looked at.
        for first, last in ((0, 1), (1, 3), (3, table.size)):
            begins = starts.take(images) + first
            counts = (starts[1:].take(images) - begins).clip(0, max(last - first, 0))
            rows = self._finders[match].sift(spread(begins, counts)[0], limit, lower=False)
            found[table.owners(rows)] = True
            images = images[~found.take(images)]
        return found

    def bounds(self, match: Match, rows: Ints, lower: bool) -> Floats:
        """Bound the distance to some rows. A row that the match may not choose is at infinity."""
        self._pulse()
        if rows is not self._rows:
            self._rows, self._read = rows, {}
        found = self._finders[match].bounds(rows, lower, self._read)
        if (allowed := eligible(match, self._pack.blobs, rows)) is not None:
            found[~allowed] = np.inf
        return np.maximum(found, 0, out=found)

    def _images(self, match: Match, rows: Ints, allowed: Mask, count: int = 1) -> Mask:
        """Return the allowed images that own `count` of some rows."""
        owners = self._pack.tables[match.scope].owners(rows)
        if count > 1:
            return allowed & (np.bincount(owners, minlength=len(allowed)) >= count)
        found = np.zeros(len(allowed), bool)
        found[owners] = True
        return found & allowed


class _CellFinder:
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
        self._sized = bool(match.min_area or getattr(match, "max_area", 1) < 1)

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
