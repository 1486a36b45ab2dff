"""One match against the cells and proxies of one table."""

from functools import cached_property

import numpy as np

from blobsql.engine.batch import Batch, Pulse, eligible
from blobsql.engine.building import CELL
from blobsql.engine.pack import Table
from blobsql.engine.proxies import Probe
from blobsql.language.plan import Match
from blobsql.model.arrays import Floats, Ints, Mask, spread

_SLOTS_AT_ONCE = 8192  # what fits the processor's cache
_ROW_COST = 2  # finding a row's cell costs as much as finding this many slots' images


class Scanner:
    def __init__(self, match: Match, table: Table, pulse: Pulse) -> None:
        self._match, self._table, self._pulse = match, table, pulse
        self._probes = {
            x.feature: Probe(x.space, x.point, x.weight, table.proxies[x.feature])
            for x in match.parts
        }

    @cached_property
    def gaps(self) -> Floats:
        """For each cell, a distance that none of its rows is nearer than."""
        gaps = np.zeros(len(self._table.cells["rows"]), np.float32)
        for probe in self._probes.values():
            gaps += probe.to_cells()
        if (allowed := eligible(self._match, self._table.cells, slice(None))) is not None:
            gaps[~allowed] = np.inf
        return gaps

    def nearest(self, count: int, cells: int, allowed: Mask) -> Ints:
        """Return the images of the `count` rows that seem nearest, in the nearest `cells`."""
        near = self.gaps < np.inf
        if cells < len(near):
            near[self.gaps.argpartition(cells)[cells:]] = False
        slots, bounds = self._within(self._slots(near, allowed), np.inf, lower=True)
        if len(slots) > count:
            slots = slots.take(bounds.argpartition(count)[:count])
        return self._table.cells["images"].take(slots)

    def cost(self, limit: float) -> int:
        """Return how many slots may be within a distance."""
        return CELL * int(np.count_nonzero(self.gaps <= limit))

    def maybe_within(self, limit: float, allowed: Mask) -> Ints:
        """Return the allowed images, some more than once, that may have a row within `limit`."""
        slots = self._slots(self.gaps <= limit, allowed)
        return self._table.cells["images"].take(self._within(slots, limit, lower=True)[0])

    def surely_within(self, limit: float, allowed: Mask) -> Mask:
        """Return which of the allowed images surely have a row within `limit`."""
        near, found = self.gaps <= limit, np.zeros(len(allowed), bool)
        (images,), starts = allowed.nonzero(), self._table.starts
        # One row is proof enough, so most images need only their first few looked at.
        for first, last in ((0, 1), (1, 3), (3, self._table.size)):
            begins = starts.take(images) + first
            counts = (starts[1:].take(images) - begins).clip(0, max(last - first, 0))
            slots = self._slots_of(spread(begins, counts)[0], near)
            found[self._table.cells["images"].take(self._within(slots, limit, lower=False)[0])] = (
                True
            )
            images = images[~found.take(images)]
        return found

    def bounds(self, batch: Batch, lower: bool) -> Floats:
        """Bound the distance to each row of a batch."""
        self._pulse()
        slots = self._table.cells["slots"]
        found = batch.distances(
            self._match,
            lambda part, rows: self._probes[part.feature].read(slots.take(rows)),
            lambda part, codes: self._probes[part.feature].bound(codes, lower),
        )
        return np.maximum(found, 0, out=found)

    def _slots(self, marked: Mask, allowed: Mask) -> Ints:
        """Return the allowed images' slots in the marked cells, and maybe others there."""
        (cells,), share = marked.nonzero(), np.count_nonzero(allowed) / len(allowed)
        if len(cells) * CELL >= _ROW_COST * share * self._table.size:
            return self._slots_of(self._table.rows(allowed.nonzero()[0])[0], marked)
        slots = (cells[:, None] * CELL + np.arange(CELL)).ravel()
        if share > 0.5 and not self._match.min_area:
            return slots  # sifting them would cost more than it saves
        images = self._table.cells["images"].take(cells, axis=0).ravel()
        return slots.compress(allowed.take(images))

    def _slots_of(self, rows: Ints, cells: Mask) -> Ints:
        """Return the slots of those of some rows that are in the marked cells."""
        slots = self._table.cells["slots"].take(rows).astype(np.intp)
        return slots.compress(cells.take(slots // CELL))

    def _within(self, slots: Ints, limit: float, lower: bool) -> tuple[Ints, Floats]:
        """Return the slots whose lower or upper bound is within `limit`, and those bounds."""
        found, bounds = [], []
        for start in range(0, len(slots) or 1, _SLOTS_AT_ONCE):
            self._pulse()
            some = slots[start : start + _SLOTS_AT_ONCE]
            if self._match.min_area:  # `center` needs no check: it is the same throughout a cell
                rows = self._table.cells["rows"].take(some)
                some = some[eligible(self._match, self._table.facts, rows)]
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
