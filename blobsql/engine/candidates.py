"""Find candidate rows near an example: by cells and proxies, or by quantized embeddings."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from blobsql.engine import quantized_index
from blobsql.engine.batch import RowReader, eligible
from blobsql.engine.pack import Pack
from blobsql.engine.proxy_index import ProxyQuery
from blobsql.engine.quantized_index import CosineBound
from blobsql.engine.tuning import Context
from blobsql.language.plan import Match, Part
from blobsql.model import faiss_loader
from blobsql.model.arrays import Floats, Ints, Mask
from blobsql.model.distances import EmbeddingColumn
from blobsql.model.recipe import Scope

# By match, a weighted distance. A row is within the radii if it is within every one of them.
Radii: TypeAlias = Mapping[Match, float]

_SLOTS_PER_STEP = 8192  # as many as fit the processor's cache
_BYTES_PER_STEP = 2**20  # of embeddings. With less, two threads mostly wait for Python's lock
_SAMPLE_SIZE = 256  # rows from which the share that a scan would keep is estimated
_SAMPLE_STRIDE = 2_654_435_761  # a prime, so that the sample is spread over images and their blobs
_MARGIN = 1e-9  # allows for rounding in a radius


def embedding_part(match: Match) -> Part | None:
    """Return the heaviest part of a match that is an embedding, or None if it has none."""
    return next((part for part in match.parts if part.space.index == "quantized"), None)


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


class _Direction(NamedTuple):
    """The sum of some examples' unit vectors, as a direction to scan for."""

    bound: CosineBound
    length: float  # of the sum
    sample_cosines: Floats  # with a sample of rows, sorted


class _Scan(NamedTuple):
    """A scan for the rows whose cosine with a direction may reach `min_cosine`."""

    bound: CosineBound
    min_cosine: float
    share_kept: float  # an estimate


class EmbeddingFinder:
    """Finds rows for all the matches whose embedding is one `feature` of one table.

    A match may have other parts too. Their distances are never negative, so the embedding's
    distance is a lower bound of the total.
    """

    def __init__(self, scope: Scope, feature: str, pack: Pack, context: Context) -> None:
        self._feature, self._pack, self._context = feature, pack, context
        self._table = table = pack.tables[scope]
        self._column = cast(EmbeddingColumn, table.columns[feature])
        can_scan = feature in table.quantized and faiss_loader.available()
        self._index = table.quantized[feature] if can_scan else None
        self._directions: dict[tuple[Match, ...], _Direction] = {}

    def cost(self, radii: Radii) -> float:
        """Estimate the cost of finding all the table's rows that are within some radii."""
        size, shares = self._table.size, [self._scan(radii).share_kept if self._index else 1]
        return min(self._costs(size, size, shares))

    def candidates(self, queries: Sequence[Radii], allowed: Mask) -> list[Ints]:
        """For each query, return the allowed images' rows that are within its radii, or a few more.

        It scans the quantized embeddings first, unless comparing every row in full costs less.
        """
        table, (images,) = self._table, allowed.nonzero()
        count = len(images) * table.size / len(allowed)
        if self._index and count > self._context.tuning.min_rows_to_scan:
            span = range(table.starts[images[0]], table.starts[images[-1] + 1])
            scans = [self._scan(radii) for radii in queries]
            scanning, reading = self._costs(len(span), count, [x.share_kept for x in scans])
            if scanning < reading:
                asked, check = [(x.bound, x.min_cosine) for x in scans], self._context.check_cancel
                found = quantized_index.scan(self._index, table.size, span, asked, check)
                if images[-1] - images[0] >= len(images):  # the span holds other images too
                    found = [rows.compress(allowed.take(table.owners(rows))) for rows in found]
                pairs = zip(queries, found, strict=True)
                return [self.rows_within([radii], rows, True)[0] for radii, rows in pairs]
        return self.rows_within(queries, table.rows(images)[0], True)

    def rows_within(self, queries: Sequence[Radii], rows: Ints, lower: bool) -> list[Ints]:
        """Compare rows in full, and return for each query those that are within its radii.

        A row that is within rounding error of a radius is kept only if `lower` is true.
        """
        found, margin = [[rows[:0]] for _ in queries], _MARGIN if lower else -_MARGIN
        size = _BYTES_PER_STEP // self._column.codes.shape[1]
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            reader = RowReader(self._pack, some)
            for pieces, radii in zip(found, queries, strict=True):
                self._context.check_cancel()
                near = (reader.distances(x) < radius + margin for x, radius in radii.items())
                pieces.append(some.compress(reduce(np.logical_and, near)))
        return [np.concatenate(pieces) for pieces in found]

    def _costs(self, span: int, rows: float, shares_kept: list[float]) -> tuple[float, float]:
        """Estimate the cost of some queries on `rows` rows, with a scan of `span` and without."""
        tuning, queries, kept = self._context.tuning, len(shares_kept), sum(shares_kept)
        scanning = span * (tuning.scan_cost * queries + tuning.hit_cost * kept)
        scanning += rows * kept * (tuning.fetch_cost + tuning.compare_cost)
        return scanning, rows * (tuning.read_cost + tuning.compare_cost * queries)

    def _part(self, match: Match) -> Part:
        return next(part for part in match.parts if part.feature == self._feature)

    def _cosine_at(self, match: Match, distance: float) -> float:
        """Return the cosine with a match's embedding that amounts to a weighted distance."""
        part = self._part(match)
        cosine = 1 - distance / (2 * part.weight * float(part.point @ part.point))
        return min(max(cosine, -2), 2)  # the distance may be infinite

    def _scan(self, radii: Radii) -> _Scan:
        """Choose the scan that keeps the fewest rows: for one example, or for the sum of them all.

        If x·a ≥ p and x·b ≥ q, then x·(a + b) ≥ p + q. That test is the stricter one when the
        examples differ much.
        """
        choices = [tuple(radii)] * (len(radii) > 1) + [(match,) for match in reversed([*radii])]
        scans = []
        for matches in choices:
            if matches not in self._directions:
                self._directions[matches] = self._direction(matches)
            bound, length, cosines = self._directions[matches]
            min_cosine = sum(self._cosine_at(x, radii[x]) for x in matches) / length
            share_kept = 1 - cosines.searchsorted(min_cosine - bound.usual_slack) / len(cosines)
            scans.append(_Scan(bound, min_cosine, float(share_kept)))
        return min(scans, key=lambda scan: scan.share_kept)

    def _direction(self, matches: tuple[Match, ...]) -> _Direction:
        assert self._index
        points = np.array([self._part(match).point for match in matches])
        total = (points * points).sum(axis=1) ** -0.5 @ points
        length = max(float(total @ total) ** 0.5, 1e-3)
        unit = (total / length).astype(np.float32)
        return _Direction(CosineBound(unit, self._index), length, np.sort(self._sample @ unit))

    @cached_property
    def _sample(self) -> Floats:
        """A sample of the table's embeddings, at unit length."""
        return self._column.units(np.arange(_SAMPLE_SIZE) * _SAMPLE_STRIDE % self._table.size)
