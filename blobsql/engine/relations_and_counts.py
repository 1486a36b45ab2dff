"""Relations and counts, which are about different things, from scores for a batch's blobs.

Of two blobs that are `joined`, the one that scores higher stands for the thing. A count takes only
the blobs that stand, and so does a relation of some things to each other. One between two kinds of
thing takes joined blobs only if each scores higher for its own side.
"""

from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import Batch, Pulse, chunks, greatest, pick
from blobsql.language.relations import SCORE_STEPS, Relation, may_be_duplicates
from blobsql.model.arrays import Floats, Ints, Mask, reduce_runs, spread

_PAIRS = 32768  # at once, which bounds memory and the time between pulses
_FEW = 8  # blobs in an image, for which all pairs cost less than choosing among them


class Things:
    """The blobs that score above 0, by image, then by falling score and rising number."""

    def __init__(self, batch: Batch, scores: Floats, joins: bool, pulse: Pulse) -> None:
        self._batch, self._scores, self._joins, self._pulse = batch, scores, joins, pulse
        (places,) = scores.nonzero()
        keys = _grades(scores.take(places)) if joins else scores.take(places)
        self._owners = batch.owners.take(places)
        self._places = places.take(np.lexsort((-keys, self._owners)))
        self._ahead = _numbered(self._owners)  # how many of its image come before each

    def standing(self, among: Mask) -> Mask:
        """Return those of some blobs, by place, that stand for a thing."""
        (chosen,) = among.take(self._places).nonzero()
        found = np.zeros(len(among), bool)
        found[self._places.take(chosen)] = self._stand(chosen)
        return found

    def best(self, count: int) -> Ints:
        """Return (images, n) places of the best `count` things, or −1. n is no more than needed."""
        images = len(self._batch.images)
        stands, lacking = np.zeros(len(self._places), bool), np.ones(images, bool)
        low, high, ahead = 0, count, self._ahead
        while len(
            chosen := np.flatnonzero((low <= ahead) & (ahead < high) & lacking[self._owners])
        ):
            stands[chosen] = self._stand(chosen)
            lacking = np.bincount(self._owners[stands], minlength=images) < count
            low, high = high, high * 3
        owners, places = self._owners[stands], self._places[stands]
        columns = _numbered(owners)
        found = np.full((images, columns.max(initial=-1) + 1), -1)
        found[owners, columns] = places
        return found[:, :count]

    def nth(self, best: Ints, n: int) -> Floats:
        """Return the score of each image's n-th among the `best`: 0 if none, and 1 for n = 0."""
        if not 0 < n <= best.shape[1]:
            return np.full(len(best), float(n == 0))
        return np.where(best[:, n - 1] < 0, 0, self._scores.take(best[:, n - 1]))

    def _stand(self, chosen: Ints) -> Mask:
        """Return which of some blobs, by their index in this order, join none before them."""
        stands, counts = np.ones(len(chosen), bool), self._ahead.take(chosen)
        for some in chunks(counts, _PAIRS) if self._joins else ():
            self._pulse()
            earlier, runs = spread(chosen[some] - counts[some], counts[some])
            j, k = self._places.take(chosen[some]).repeat(counts[some]), self._places.take(earlier)
            stands[some] = (
                reduce_runs(np.maximum, may_be_duplicates(self._batch.pairs(j, k)), runs, 0) == 0
            )
        return stands


class Sides(NamedTuple):
    """A relation, with each blob's score as its `first` and as its `second` operand.

    If it `joins`, joined blobs must each be the better for their side. With `things`, which has
    the scores of both sides, they must stand.
    """

    batch: Batch
    relation: Relation
    first: Floats
    second: Floats
    joins: bool
    pulse: Pulse
    things: Things | None = None

    def by_blob(self, least: float = 0) -> tuple[Floats, Ints]:
        """Return each blob's score and its partner's place. A score up to `least` may be wrong."""
        return self._best(self.first > least, self.second > least)

    def by_image(self, least: float = 0) -> tuple[Floats, Ints]:
        """As `by_blob`, but right only for each image's best blob."""
        batch, first, second = self.batch, self.first, self.second
        _, runs = batch.rows()
        if np.count_nonzero(first > least) <= _FEW * len(batch.images):
            return self.by_blob(least)
        # The likeliest first blob sets a score that few others, on either side, can reach.
        likeliest, seconds = np.zeros(len(first), bool), second > least
        _, places = greatest(first, runs, least)
        likeliest[places[places >= 0]] = True
        if self.things:  # the lower a blob ranks, the more it costs to tell if it stands
            means = reduce_runs(np.add, second, runs, 0) / np.maximum(np.diff(runs), 1)
            seconds &= second >= means.take(batch.owners) / 4
        reached, _ = greatest(self._best(likeliest, seconds)[0], runs)
        floors = np.maximum(reached, np.nextafter(least, 1)).take(batch.owners)
        return self._best(first >= floors, second >= floors)

    def _best(self, firsts: Mask, seconds: Mask) -> tuple[Floats, Ints]:
        """Pair the blobs `firsts` with the `seconds` of their images, and keep each one's best."""
        if self.things:
            standing = self.things.standing(firsts | seconds)
            firsts, seconds = firsts & standing, seconds & standing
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
        if self.joins and not self.things:
            rivals = _grades(self.first.take(k)) >= _grades(p)
            rivals |= _grades(self.second.take(j)) >= _grades(q)
            (doubtful,) = (rivals & (scores > 0)).nonzero()
            scores[doubtful] *= ~may_be_duplicates(
                self.batch.pairs(j.take(doubtful), k.take(doubtful))
            )
        return scores


def _grades(scores: Floats) -> Floats:
    return np.rint(scores * SCORE_STEPS)


def _numbered(owners: Ints) -> Ints:
    """Number each run of equal values in a sorted array from 0."""
    return np.arange(len(owners)) - owners.searchsorted(owners)
