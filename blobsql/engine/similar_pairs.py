"""All pairs of similar blobs: each cell meets the cells near it, in one matrix product."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from blobsql.engine import proxy_index
from blobsql.engine.batch import Pulse
from blobsql.engine.pack import Pack
from blobsql.engine.proxy_index import Cells, Proxies, Reduced
from blobsql.engine.scoring import settled
from blobsql.engine.search import Selection
from blobsql.errors import UsageError
from blobsql.model.arrays import Floats, Ints, Mask
from blobsql.model.distances import Space
from blobsql.model.score_curve import DECAY

MOST_PAIRS = 5_000_000
_CELLS_AT_ONCE = 16  # so that a product stays in the processor's cache
_PAIRS_AT_ONCE = 2048
_OUT_OF_REACH = 1e30


class Factor(NamedTuple):
    feature: str
    weight: float
    space: Space


class _Side:
    """A pack's cells, and which of their slots take part: not repeats, nor blobs left out."""

    def __init__(self, parts: Sequence[Factor], pack: Pack, wanted: Mask, pulse: Pulse) -> None:
        self.pack, self.table = pack, pack.tables["blob"]
        table, (rows,) = self.table, wanted.nonzero()
        if (cells := table.cells) and all(x.feature in table.proxies for x in parts):
            self.rows, self.proxies = cells.rows, [table.proxies[x.feature] for x in parts]
        else:  # packs keep no proxies of embeddings, which only a search for close pairs can use
            reduced = [
                Reduced.of(x.space, table.columns[x.feature], rows, x.weight, pulse) for x in parts
            ]
            cells = Cells.of(reduced, rows, pack.blobs.area[rows], np.zeros(len(rows), bool), pulse)
            self.rows, self.proxies = rows[cells.rows], [Proxies.of(x, cells) for x in reduced]
        unrepeated = cells.slots[cells.rows].ravel() == np.arange(cells.rows.size)
        self.open: Mask = wanted[self.rows] & unrepeated.reshape(self.rows.shape)
        self.occupied = self.open.any(axis=1)

    def points(self, part: Factor, rows: Ints) -> Floats:
        return part.space.points(self.table.columns[part.feature], rows)

    def ids(self, rows: Ints) -> Ints:
        """Return (rows, 2): blob id and image id."""
        return np.column_stack([self.pack.blobs.ids[rows], self.pack.ids[self.table.owners(rows)]])


def find(
    parts: Sequence[Factor],
    packs: Sequence[Pack],
    min_score: float,
    min_area: float,
    selection: Selection,
    pulse: Pulse,
) -> tuple[Ints, Floats]:
    """Return the pairs in different images that score `min_score`, best first, and their scores.

    A pair is the lower blob id, its image id, the higher blob id and its image id.
    """
    limit = min(max(DECAY.distance_at(min_score), 0), 1e6) + 1e-9
    sides = []
    for pack in packs:
        wanted = selection.mask(pack).repeat(np.diff(pack.tables["blob"].starts))
        wanted &= pack.blobs.area >= np.float64(min_area)
        if wanted.any():
            sides.append(_Side(parts, pack, wanted, pulse))
    found, scores, count = [np.empty((0, 4), np.int64)], [np.empty(0)], 0
    for far, near in combinations_with_replacement(sorted(sides, key=lambda x: -x.table.size), 2):
        for first, second in _candidates(parts, near, far, limit, pulse):
            ids = np.hstack([near.ids(first), far.ids(second)])
            score = settled(DECAY.scores(_distances(parts, near, first, far, second)))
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
    parts: Sequence[Factor], near: _Side, far: _Side, limit: float, pulse: Pulse
) -> Iterator[tuple[Ints, Ints]]:
    """Yield rows of `near` and of `far` whose proxies are within `limit`, each pair once."""
    # Under L1, a part b ≤ limit is at least b² / limit, and b² is at least |w·Δ|². So all parts
    # join one Euclidean test, which allows a step for the rounding of the two proxies.
    scales = [x.weight**0.5 if x.space.power == 2 else x.weight / limit**0.5 for x in parts]
    indexes = far.proxies

    def joined(pieces: Sequence[Floats], leading: tuple[int, ...]) -> Floats:
        scaled = [x * np.float32(scale) for x, scale in zip(pieces, scales, strict=True)]
        return np.concatenate([np.empty((*leading, 0)), *scaled], axis=-1, dtype=np.float32)

    size = far.rows.shape[1]
    lows = joined([x.lows.T for x in indexes], far.rows.shape[:1]).T.copy()
    highs = joined([x.highs.T for x in indexes], far.rows.shape[:1]).T.copy()
    stored = [x.codes[:, :-1] * x.steps[:-1] for x in indexes]
    vectors = joined(stored, (far.rows.size,)).reshape(*far.rows.shape, -1)
    del stored
    norms = np.einsum("...i,...i", vectors, vectors)
    step = float(np.linalg.norm(joined([x.steps[:-1] for x in indexes], ())))
    reach = (limit**0.5 + step) ** 2 + proxy_index.rounding(float(norms.max(initial=0)))
    columns = np.dstack([vectors, np.where(far.open, norms, _OUT_OF_REACH), np.ones_like(norms)])
    del vectors

    for cell in np.flatnonzero(near.occupied):
        pulse()
        (places,) = near.open[cell].nonzero()
        rows = near.rows[cell, places]
        if near is far:
            own = columns[cell, places, :-2]
        else:
            pieces = zip(parts, indexes, strict=True)
            own = joined(
                [proxy_index.project(near.points(x, rows), i.mean, i.basis) for x, i in pieces],
                rows.shape,
            )
        first = cell if near is far else 0
        # Two boxes are as far apart as one's corner is from the other, widened by its size.
        low, high = own.min(axis=0), own.max(axis=0)
        gaps = proxy_index.gaps(lows[:, first:] - (high - low)[:, None], highs[:, first:], low)
        cells = (
            np.flatnonzero((np.einsum("ij,ij->i", gaps, gaps) <= reach) & far.occupied[first:])
            + first
        )
        factors = np.column_stack([-2 * own, np.ones(len(own)), (own * own).sum(axis=1)])
        factors = factors.astype(np.float32).T
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            some = cells[start : start + _CELLS_AT_ONCE]
            close = columns[some].reshape(len(some) * size, -1) @ factors <= reach
            slots, mine = np.divmod(np.flatnonzero(close), len(own))
            slots = some[slots // size] * size + slots % size
            if near is far:
                later = slots > cell * size + places[mine]
                slots, mine = slots[later], mine[later]
            for at in range(0, len(slots), _PAIRS_AT_ONCE):
                pulse()
                chunk = slice(at, at + _PAIRS_AT_ONCE)
                yield rows[mine[chunk]], far.rows.take(slots[chunk])


def _distances(
    parts: Sequence[Factor], near: _Side, first: Ints, far: _Side, second: Ints
) -> Floats:
    (first, j), (second, k) = (np.unique(rows, return_inverse=True) for rows in (first, second))
    total = np.zeros(len(j))
    for part in parts:
        differences = near.points(part, first)[j] - far.points(part, second)[k]
        total += part.weight * part.space.lengths(differences)
    return total
