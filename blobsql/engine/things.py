"""Relations and counts, which are about different things, from scores for a batch's blobs.

Of two blobs that are `joined`, the one that scores higher stands for the thing. So a count leaves
out the other, and a relation takes the two only if each is the better for its own side.
"""

from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import Batch, Pulse, chunks, greatest, pick
from blobsql.language.relations import Relation, joined
from blobsql.model.arrays import Floats, Ints, Mask, spread

_PAIRS = 32768  # at once, which bounds memory and the time between pulses
_FEW = 8  # blobs in an image, for which all pairs cost less than choosing among them


class Sides(NamedTuple):
    """A relation, with each blob's score as its `first` and as its `second` operand."""

    batch: Batch
    relation: Relation
    first: Floats
    second: Floats
    joins: bool
    pulse: Pulse

    def by_blob(self, least: float = 0) -> tuple[Floats, Ints]:
        """Return each blob's score and its partner's place. A score up to `least` may be wrong."""
        return self._best(self.first > least, self.second > least)

    def by_image(self, least: float = 0) -> tuple[Floats, Ints]:
        """As `by_blob`, but right only for each image's best blob."""
        batch, first = self.batch, self.first
        _, runs = batch.rows()
        if len(first) <= _FEW * len(batch.images):
            return self.by_blob(least)
        # The likeliest first blob sets a score that few others, on either side, can reach.
        likeliest = np.zeros(len(first), bool)
        _, places = greatest(first, runs, least)
        likeliest[places[places >= 0]] = True
        reached, _ = greatest(self._best(likeliest, self.second > least)[0], runs)
        floors = np.maximum(reached, np.nextafter(least, 1)).take(batch.owners)
        return self._best(first >= floors, self.second >= floors)

    def _best(self, firsts: Mask, seconds: Mask) -> tuple[Floats, Ints]:
        """Pair the blobs `firsts` with the `seconds` of their images, and keep each one's best."""
        (js,), (ks,) = firsts.nonzero(), seconds.nonzero()
        owners, k_runs = self.batch.owners.take(js), ks.searchsorted(self.batch.rows()[1])
        starts = k_runs.take(owners)
        counts = k_runs[1:].take(owners) - starts
        scores, partners = np.zeros(len(firsts)), np.full(len(firsts), -1)
        for some in chunks(counts, _PAIRS):
            self.pulse()
            places, runs = spread(starts[some], counts[some])
            j, k = js[some].repeat(counts[some]), ks.take(places)
            scores[js[some]], best = greatest(self._scores(j, k), runs)
            partners[js[some]] = pick(k, best)
        return scores, partners

    def _scores(self, j: Ints, k: Ints) -> Floats:
        p, q = self.first.take(j), self.second.take(k)
        r = np.maximum(self.relation.array(self.batch.pairs(j, k)), 0)
        scores: Floats = np.minimum(np.minimum(p, q), r) * (j != k)
        if self.joins:
            rivals = (self.first.take(k) >= p) | (self.second.take(j) >= q)
            (doubtful,) = (rivals & (scores > 0)).nonzero()
            scores[doubtful] *= ~joined(self.batch.pairs(j.take(doubtful), k.take(doubtful)))
        return scores


def best(batch: Batch, scores: Floats, count: int, joins: bool, pulse: Pulse) -> Ints:
    """Return (images, n) places of the best `count` things that score above 0, or −1.

    n is less than `count` if no image has that many blobs.
    """
    _, runs = batch.rows()
    (order,) = scores.nonzero()
    starts = order.searchsorted(runs)
    order = order.take(np.lexsort((-scores.take(order), batch.owners.take(order))))
    starts, sizes = starts[:-1], starts[1:] - starts[:-1]
    places = np.full((len(sizes), min(count, sizes.max(initial=0))), -1)
    found = np.zeros(len(sizes), np.intp)
    rank = 0
    while len(images := ((found < count) & (sizes > rank)).nonzero()[0]):
        pulse()
        j = order.take(starts.take(images) + rank)
        if joins and rank:
            higher = order.take(starts.take(images)[:, None] + np.arange(rank))
            one = joined(batch.pairs(j.repeat(rank), higher.ravel())).reshape(higher.shape)
            images, j = (x[~one.any(axis=1)] for x in (images, j))
        places[images, found.take(images)] = j
        found[images] += 1
        rank += 1
    return places


def nth(scores: Floats, places: Ints, n: int) -> Floats:
    """Return the score of each image's n-th thing among the `best`: 0 if none, and 1 for n = 0."""
    if not 0 < n <= places.shape[1]:
        return np.full(len(places), float(n == 0))
    return np.where(places[:, n - 1] < 0, 0, scores.take(places[:, n - 1]))
