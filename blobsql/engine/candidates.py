"""Find candidate rows near an example, by cells and proxies."""

from collections.abc import Mapping
from functools import cached_property
from typing import TypeAlias

import numpy as np

from blobsql.engine.batch import eligible
from blobsql.engine.pack import Pack
from blobsql.engine.proxy_index import ProxyQuery
from blobsql.engine.tuning import Context
from blobsql.language.plan import Match
from blobsql.model.arrays import Floats, Ints, Mask

# By match, a weighted distance. A row is within the radii if it is within every one of them.
Radii: TypeAlias = Mapping[Match, float]

_SLOTS_PER_STEP = 8192  # as many as fit the processor's cache


class CellFinder:
    """Finds rows for one match by cells and proxies. It may return a row twice."""

    def __init__(self, match: Match, pack: Pack, context: Context) -> None:
        self._match, self._blobs, self._context = match, pack.blobs, context
        self._table = table = pack.tables[match.scope]
        assert table.cells
        self.cells = table.cells
        self._cell_size: int = table.cells.rows.shape[1]
        self._queries = {
            x.feature: ProxyQuery(x.space, x.point, x.weight, table.proxies[x.feature])
            for x in match.parts
        }
        # `center` is the same throughout a cell, so only the area must be checked row by row.
        self._limits_area = match.min_area > 0 or match.max_area < 1

    @cached_property
    def _cell_distances(self) -> Floats:
        """For each cell, a lower bound of its rows' distances, or NaN if none is eligible."""
        distances = np.zeros(len(self.cells.rows), np.float32)
        for query in self._queries.values():
            distances += query.cell_distances()
        if self._match.center:
            distances[~self.cells.center] = np.nan
        if self._match.min_area:
            distances[self.cells.area < np.float64(self._match.min_area)] = np.nan
        return distances

    def nearest(self, count: int, allowed: Mask) -> Ints:
        """Return the `count` slots with the lowest bounds, among those of the nearest cells."""
        sparseness = len(allowed) / max(int(np.count_nonzero(allowed)), 1)
        slots_to_read = (4 * count + self._context.tuning.min_nearest_slots) * sparseness
        cells = int(slots_to_read / self._cell_size) + 1
        near = self._cell_distances < np.inf
        if cells < len(near):
            near[self._cell_distances.argpartition(cells)[cells:]] = False
        slots, bounds = self._slots_within(self._slots_in(near, allowed), np.inf, lower=True)
        return slots.take(bounds.argpartition(count)[:count]) if len(slots) > count else slots

    def cost(self, radius: float) -> int:
        """Return the number of slots in the cells within `radius`."""
        return self._cell_size * int(np.count_nonzero(self._cell_distances <= radius))

    def candidates(self, radius: float, allowed: Mask) -> tuple[Ints, Floats]:
        """Return the slots that may be within `radius`, and their distances' lower bounds.

        They may include slots of images that are not allowed.
        """
        slots = self._slots_in(self._cell_distances <= radius, allowed)
        return self._slots_within(slots, radius, lower=True)

    def rows_within(self, rows: Ints, radius: float, lower: bool) -> Ints:
        """Keep the rows whose distance has a lower (or else an upper) bound within `radius`."""
        slots = self._slots_of(rows, self._cell_distances <= radius)
        return self.cells.rows.take(self._slots_within(slots, radius, lower)[0])

    def distance_bounds(self, rows: Ints, lower: bool, cache: dict[str, Floats]) -> Floats:
        """Return a lower or an upper bound of each row's distance.

        `cache` keeps these rows' proxies by feature, for other matches to use.
        """
        total = np.zeros(len(rows))
        for feature, query in self._queries.items():
            if feature not in cache:
                cache[feature] = query.read(self.cells.slots.take(rows))
            total += query.bound(cache[feature], lower)
        return total

    def _slots_in(self, cells: Mask, allowed: Mask) -> Ints:
        """Return the slots of some cells, without those of other images if that saves time."""
        (numbers,), share = cells.nonzero(), np.count_nonzero(allowed) / len(allowed)
        # Looking up a row's cell costs about twice as much as looking up a slot's image.
        if len(numbers) * self._cell_size >= 2 * share * self._table.size:
            return self._slots_of(self._table.rows(allowed.nonzero()[0])[0], cells)
        slots = (numbers[:, None] * self._cell_size + np.arange(self._cell_size)).ravel()
        if share > 0.5 and not self._limits_area:
            return slots
        return slots.compress(allowed.take(self.cells.images.take(numbers, axis=0).ravel()))

    def _slots_of(self, rows: Ints, cells: Mask) -> Ints:
        """Return the slots of the given rows that lie in the given cells."""
        slots = self.cells.slots.take(rows).astype(np.intp)
        return slots.compress(cells.take(slots // self._cell_size))

    def _slots_within(self, slots: Ints, radius: float, lower: bool) -> tuple[Ints, Floats]:
        """Return the slots whose lower (or else upper) bound is within `radius`, and the bounds."""
        found, bounds = [], []
        for start in range(0, len(slots) or 1, _SLOTS_PER_STEP):
            self._context.check_cancel()
            some = slots[start : start + _SLOTS_PER_STEP]
            if self._limits_area:
                some = some[eligible(self._match, self._blobs, self.cells.rows.take(some))]
            total = np.zeros(len(some), np.float32)
            # The heaviest feature comes first. Each later one reads only the slots still in range.
            for query in self._queries.values():
                total += query.bound(query.read(some), lower)
                if radius < np.inf:
                    (kept,) = (total <= radius).nonzero()
                    some, total = some.take(kept), total.take(kept)
            found.append(some)
            bounds.append(total)
        return (some, total) if len(found) == 1 else (np.concatenate(found), np.concatenate(bounds))
