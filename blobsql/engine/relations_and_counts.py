"""Score relations and counts from blobs' scores, with non-maximum suppression.

Two blobs that overlap or touch may be duplicates: two detections of one thing. A blob is suppressed
if such a blob scores higher. A count ignores suppressed blobs, and so does a relation between
things of one kind. A relation between two kinds of thing pairs possible duplicates only if each
scores higher than the other for its own operand.
"""

from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import Batch
from blobsql.engine.tuning import Context
from blobsql.language.relations import SCORE_STEPS, Relation, may_be_duplicates
from blobsql.model.arrays import (
    Floats,
    Ints,
    Mask,
    concat_ranges,
    max_of_runs,
    reduce_runs,
    split_by_size,
    take_or,
)


class RankedBlobs:
    """The blobs of a batch that score above 0, ranked within each image by score, then number.

    If `suppress` is true, non-maximum suppression is applied, to as few blobs as each call needs.
    """

    def __init__(self, batch: Batch, scores: Floats, suppress: bool, context: Context) -> None:
        self._batch, self._scores, self._suppress, self._context = batch, scores, suppress, context
        (positions,) = scores.nonzero()
        keys = _in_steps(scores.take(positions)) if suppress else scores.take(positions)
        # These three arrays are in the ranked order.
        self._owners = batch.owners.take(positions)
        self._positions = positions.take(np.lexsort((-keys, self._owners)))
        self._ranks = _index_within_runs(self._owners)

    def unsuppressed(self, among: Mask) -> Mask:
        """Narrow a mask of the batch's blobs to those that score above 0 and aren't suppressed."""
        (chosen,) = among.take(self._positions).nonzero()
        kept = np.zeros(len(among), bool)
        kept[self._positions.take(chosen)] = self._survive(chosen)
        return kept

    def best(self, count: int) -> Ints:
        """Return the positions of each image's best `count` unsuppressed blobs, padded with −1.

        The array is (images, n), where n is less than `count` if no image has that many.
        """
        images, ranks = len(self._batch.images), self._ranks
        kept, needs_more = np.zeros(len(self._positions), bool), np.ones(images, bool)
        low, high = 0, count
        while len(
            chosen := np.flatnonzero((low <= ranks) & (ranks < high) & needs_more[self._owners])
        ):
            kept[chosen] = self._survive(chosen)
            needs_more = np.bincount(self._owners[kept], minlength=images) < count
            low, high = high, high * 3
        owners, positions = self._owners[kept], self._positions[kept]
        columns = _index_within_runs(owners)
        found = np.full((images, columns.max(initial=-1) + 1), -1)
        found[owners, columns] = positions
        return found[:, :count]

    def nth_score(self, best: Ints, n: int) -> Floats:
        """Return the score of each image's n-th blob in `best`: 0 if it has none, 1 if n is 0."""
        if not 0 < n <= best.shape[1]:
            return np.full(len(best), float(n == 0))
        return np.where(best[:, n - 1] < 0, 0, self._scores.take(best[:, n - 1]))

    def _survive(self, chosen: Ints) -> Mask:
        """Return which blobs, given by index in the ranked order, duplicate no better blob."""
        survive, counts = np.ones(len(chosen), bool), self._ranks.take(chosen)
        if not self._suppress:
            return survive
        for some in split_by_size(counts, self._context.tuning.pairs_per_step):
            self._context.check_cancel()
            better, offsets = concat_ranges(chosen[some] - counts[some], counts[some])
            j = self._positions.take(chosen[some]).repeat(counts[some])
            duplicates = may_be_duplicates(self._batch.pairs(j, self._positions.take(better)))
            survive[some] = reduce_runs(np.maximum, duplicates, offsets, 0) == 0
        return survive


class RelationScorer(NamedTuple):
    """Scores a relation on a batch, given each blob's score as its `first` and `second` operand.

    If `suppress` is true, possible duplicates are paired only if each is the better for its own
    operand. If `ranked` is given, as for things of one kind, only unsuppressed blobs are paired.
    """

    batch: Batch
    relation: Relation
    first: Floats
    second: Floats
    suppress: bool
    context: Context
    ranked: RankedBlobs | None = None

    def all_blobs(self, threshold: float = 0) -> tuple[Floats, Ints]:
        """Return each blob's score as the first operand, and its best partner's position or −1.

        A score that is no more than `threshold` may come out too low.
        """
        return self._best_partners(self.first > threshold, self.second > threshold)

    def best_blobs(self, threshold: float = 0) -> tuple[Floats, Ints]:
        """Return what `all_blobs` does, but sooner, and correct only for each image's best blob."""
        batch, first, second = self.batch, self.first, self.second
        _, offsets = batch.rows()
        if np.count_nonzero(first > threshold) <= self.context.tuning.few_blobs * len(batch.images):
            return self.all_blobs(threshold)
        # Pair each image's best first operand. Few other blobs can reach the score that this gives.
        firsts, seconds = np.zeros(len(first), bool), second > threshold
        _, best = max_of_runs(first, offsets, threshold)
        firsts[best[best >= 0]] = True
        if self.ranked:  # skip low-ranking blobs here, since suppression costs most for those
            means = reduce_runs(np.add, second, offsets, 0) / np.maximum(np.diff(offsets), 1)
            seconds &= second >= means.take(batch.owners) / 4
        reached, _ = max_of_runs(self._best_partners(firsts, seconds)[0], offsets)
        needed = np.maximum(reached, np.nextafter(threshold, 1)).take(batch.owners)
        return self._best_partners(first >= needed, second >= needed)

    def _best_partners(self, firsts: Mask, seconds: Mask) -> tuple[Floats, Ints]:
        """Try each of `firsts` with all `seconds` of its image. Return as `all_blobs` does."""
        if self.ranked:
            kept = self.ranked.unsuppressed(firsts | seconds)
            firsts, seconds = firsts & kept, seconds & kept
        (js,), (ks,) = firsts.nonzero(), seconds.nonzero()
        owners, k_offsets = self.batch.owners.take(js), ks.searchsorted(self.batch.rows()[1])
        starts = k_offsets.take(owners)
        counts = k_offsets[1:].take(owners) - starts
        scores, partners = np.zeros(len(firsts)), np.full(len(firsts), -1)
        for some in split_by_size(counts, self.context.tuning.pairs_per_step):
            self.context.check_cancel()
            indexes, offsets = concat_ranges(starts[some], counts[some])
            j, k = js[some].repeat(counts[some]), ks.take(indexes)
            scores[js[some]], best = max_of_runs(self._pair_scores(j, k), offsets)
            partners[js[some]] = take_or(k, best)
        return scores, partners

    def _pair_scores(self, j: Ints, k: Ints) -> Floats:
        """Return the score of each pair of positions: the least of both operands and geometry."""
        first, second = self.first.take(j), self.second.take(k)
        geometry = np.maximum(self.relation.array(self.batch.pairs(j, k)), 0)
        scores: Floats = np.minimum(np.minimum(first, second), geometry) * (j != k)
        if self.suppress and not self.ranked:
            outscored = _in_steps(self.first.take(k)) >= _in_steps(first)
            outscored |= _in_steps(self.second.take(j)) >= _in_steps(second)
            (doubtful,) = (outscored & (scores > 0)).nonzero()
            pairs = self.batch.pairs(j.take(doubtful), k.take(doubtful))
            scores[doubtful] *= ~may_be_duplicates(pairs)
        return scores


def _in_steps(scores: Floats) -> Floats:
    """Round scores for comparison, so that no rounding error decides which blob is suppressed."""
    return np.rint(scores * SCORE_STEPS)


def _index_within_runs(values: Ints) -> Ints:
    """Number the items of each run of equal values in a sorted array, from 0."""
    return np.arange(len(values)) - values.searchsorted(values)
