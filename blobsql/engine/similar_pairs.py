"""Find all pairs of similar blobs, by comparing each cell's proxies with those of nearby cells."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np

from blobsql.engine import proxy_index
from blobsql.engine.pack import Pack
from blobsql.engine.proxy_index import Cells, Proxies, RowProxies
from blobsql.engine.scoring import round_scores
from blobsql.engine.search import Selection
from blobsql.engine.tuning import CancelCheck, Context
from blobsql.errors import UsageError
from blobsql.model.arrays import Floats, Ints, Mask
from blobsql.model.distances import WeightedFeature
from blobsql.model.score_curve import DECAY

MOST_PAIRS = 5_000_000
_CELLS_PER_STEP = 16  # so that a product stays in the processor's cache
_PAIRS_PER_STEP = 2048
_OUT_OF_REACH = 1e30  # a squared length that keeps a slot out of every pair


class _PackCells:
    """A pack's cells and proxies. `active` marks one slot for each row that is `wanted`."""

    def __init__(
        self,
        features: Sequence[WeightedFeature],
        pack: Pack,
        wanted: Mask,
        check_cancel: CancelCheck,
    ) -> None:
        self.pack, self.table = pack, pack.tables["blob"]
        table, (rows,) = self.table, wanted.nonzero()
        if (cells := table.cells) and all(x.feature in table.proxies for x in features):
            self.rows, self.proxies = cells.rows, [table.proxies[x.feature] for x in features]
        else:  # packs store no proxies of embeddings, since only this search can use them
            proxies = [
                RowProxies.of(x, table.columns[x.feature], rows, check_cancel) for x in features
            ]
            area, center = pack.blobs.area[rows], np.zeros(len(rows), bool)
            cells = Cells.of(proxies, rows, area, center, Context(check_cancel))
            self.rows, self.proxies = rows[cells.rows], [Proxies.of(x, cells) for x in proxies]
        unrepeated = cells.slots[cells.rows].ravel() == np.arange(cells.rows.size)
        self.active: Mask = wanted[self.rows] & unrepeated.reshape(self.rows.shape)
        self.occupied = self.active.any(axis=1)

    def points(self, part: WeightedFeature, rows: Ints) -> Floats:
        """Return some rows' points in one feature's space."""
        return part.space.points(self.table.columns[part.feature], rows)

    def ids(self, rows: Ints) -> Ints:
        """Return (rows, 2): blob id and image id."""
        return np.column_stack([self.pack.blobs.ids[rows], self.pack.ids[self.table.owners(rows)]])


def find(
    features: Sequence[WeightedFeature],
    packs: Sequence[Pack],
    min_score: float,
    min_area: float,
    selection: Selection,
    check_cancel: CancelCheck,
) -> tuple[Ints, Floats]:
    """Return the pairs of blobs in different images that score at least `min_score`, best first.

    The first array has a row for each pair: the lower blob id, its image id, the higher blob id
    and its image id. The second has the scores.
    """
    radius = min(max(DECAY.distance_at(min_score), 0), 1e6) + 1e-9
    sides = []
    for pack in packs:
        wanted = selection.mask(pack).repeat(np.diff(pack.tables["blob"].starts))
        wanted &= pack.blobs.area >= np.float64(min_area)
        if wanted.any():
            sides.append(_PackCells(features, pack, wanted, check_cancel))
    found, scores, count = [np.empty((0, 4), np.int64)], [np.empty(0)], 0
    sides.sort(key=lambda side: -side.table.size)
    for right, left in combinations_with_replacement(sides, 2):
        for first, second in _candidates(features, left, right, radius, check_cancel):
            ids = np.hstack([left.ids(first), right.ids(second)])
            score = round_scores(DECAY.scores(_distances(features, left, first, right, second)))
            kept = (score >= min_score) & (ids[:, 1] != ids[:, 3])
            found.append(ids[kept])
            scores.append(score[kept])
            if (count := count + len(found[-1])) > MOST_PAIRS:
                raise UsageError(
                    f"more than {MOST_PAIRS:,} pairs score {min_score}",
                    hint="Raise min_score, narrow the images with among, or tell plain regions "
                    'apart with weights such as {"shape": 1, "position": 1, "background": 1}.',
                )
    ids, score = np.concatenate(found), np.concatenate(scores)
    ids = np.where(ids[:, :1] < ids[:, 2:3], ids, np.roll(ids, 2, axis=1))
    order = np.lexsort((ids[:, 2], ids[:, 0], -score))
    return ids[order], score[order]


def _candidates(
    features: Sequence[WeightedFeature],
    left: _PackCells,
    right: _PackCells,
    radius: float,
    check_cancel: CancelCheck,
) -> Iterator[tuple[Ints, Ints]]:
    """Yield paired rows of `left` and `right` whose proxies are within `radius`, each pair once."""
    # All features' proxies are scaled and concatenated, so that one Euclidean test covers them.
    # That also holds under L1: such a distance b ≤ radius is at least b² / radius, and b² is at
    # least the squared Euclidean distance. `reach` allows for the quantization of both proxies.
    scales = [x.weight**0.5 if x.space.power == 2 else x.weight / radius**0.5 for x in features]

    def concatenated(pieces: Sequence[Floats], leading: tuple[int, ...]) -> Floats:
        scaled = [x * np.float32(scale) for x, scale in zip(pieces, scales, strict=True)]
        return np.concatenate([np.empty((*leading, 0)), *scaled], axis=-1, dtype=np.float32)

    size = right.rows.shape[1]
    lows = concatenated([x.lows.T for x in right.proxies], right.rows.shape[:1]).T.copy()
    highs = concatenated([x.highs.T for x in right.proxies], right.rows.shape[:1]).T.copy()
    stored = [x.codes[:, :-1] * x.steps[:-1] for x in right.proxies]
    vectors = concatenated(stored, (right.rows.size,)).reshape(*right.rows.shape, -1)
    del stored
    norms = np.einsum("...i,...i", vectors, vectors)
    step = float(np.linalg.norm(concatenated([x.steps[:-1] for x in right.proxies], ())))
    reach = (radius**0.5 + step) ** 2 + proxy_index.rounding_error(float(norms.max(initial=0)))
    columns = np.dstack(
        [vectors, np.where(right.active, norms, _OUT_OF_REACH), np.ones_like(norms)]
    )
    del vectors

    for cell in np.flatnonzero(left.occupied):
        check_cancel()
        (indexes,) = left.active[cell].nonzero()
        rows = left.rows[cell, indexes]
        if left is right:
            own = columns[cell, indexes, :-2]
        else:
            pieces = zip(features, right.proxies, strict=True)
            own = concatenated(
                [proxy_index.project(left.points(x, rows), i.mean, i.basis) for x, i in pieces],
                rows.shape,
            )
        first = cell if left is right else 0
        # The gap between two boxes is that from one's corner to the other, enlarged by its size.
        low, high = own.min(axis=0), own.max(axis=0)
        gaps = proxy_index.box_gaps(lows[:, first:] - (high - low)[:, None], highs[:, first:], low)
        cells = (
            np.flatnonzero((np.einsum("ij,ij->i", gaps, gaps) <= reach) & right.occupied[first:])
            + first
        )
        factors = np.column_stack([-2 * own, np.ones(len(own)), (own * own).sum(axis=1)])
        factors = factors.astype(np.float32).T
        for start in range(0, len(cells), _CELLS_PER_STEP):
            some = cells[start : start + _CELLS_PER_STEP]
            close = columns[some].reshape(len(some) * size, -1) @ factors <= reach
            slots, mine = np.divmod(np.flatnonzero(close), len(own))
            slots = some[slots // size] * size + slots % size
            if left is right:
                later = slots > cell * size + indexes[mine]
                slots, mine = slots[later], mine[later]
            for at in range(0, len(slots), _PAIRS_PER_STEP):
                check_cancel()
                chunk = slice(at, at + _PAIRS_PER_STEP)
                yield rows[mine[chunk]], right.rows.take(slots[chunk])


def _distances(
    features: Sequence[WeightedFeature],
    left: _PackCells,
    first: Ints,
    right: _PackCells,
    second: Ints,
) -> Floats:
    """Return the exact distance of each pair of a row of `left` and a row of `right`."""
    (first, j), (second, k) = (np.unique(rows, return_inverse=True) for rows in (first, second))
    total = np.zeros(len(j))
    for part in features:
        differences = left.points(part, first)[j] - right.points(part, second)[k]
        total += part.weight * part.space.lengths(differences)
    return total
