"""The top k: the best images that a search has found so far."""

import numpy as np

from blobsql.engine.scoring import Scored
from blobsql.language.plan import Plan
from blobsql.model.arrays import Floats, Ints, Mask

_ROUNDING = 2**-34  # more than rounding can add to a score, as a share of it


class TopK:
    """Collects scored images, and keeps the best `k` (all if None).

    `threshold` is the score that an image needs to get in. It starts at `min_score`, and rises to
    the k-th best score. `after` is a score and an id: only images that rank below it are kept.
    """

    def __init__(
        self, k: int | None, min_score: float, plan: Plan, after: tuple[float, int] | None = None
    ) -> None:
        self.k, self.threshold, self.after = k, min_score, after
        self._parts, self._ranked, self._unranked = [Scored.empty(plan)], 0, 0

    @property
    def full(self) -> bool:
        """Whether k images have been ranked, so that `threshold` is a real image's score."""
        return self._ranked == self.k

    def add(self, scored: Scored) -> None:
        """Take in those of some images that reach the threshold."""
        wanted = scored.scores >= self.threshold
        if self.after:
            score, last = self.after
            wanted &= (scored.scores < score) | ((scored.scores == score) & (scored.ids > last))
        scored = scored.take(wanted)
        self._parts.append(scored)
        self._unranked += len(scored.ids)
        # Wait for several new images, or a large top k would be sorted over and over.
        if self.k and self._unranked > max(self.k // 32, self.k - self._ranked - 1):
            self.ranking()

    def may_enter(self, upper: Floats, ids: Ints) -> Mask:
        """Return which images may get in, given upper bounds of their scores before rounding."""
        reaches = upper >= self.threshold * (1 - _ROUNDING)
        if not self.full or 0 < self.threshold < 1:
            return reaches
        # Very many images may tie at 0 or at 1, and a tie goes to the lower id.
        wins_a_tie: Mask = ids < self._parts[0].ids[-1]
        return reaches & wins_a_tie if self.threshold else (upper > 0) | wins_a_tie

    def ranking(self) -> Scored:
        """Return the top k by falling score, then rising id, and update the threshold."""
        if self._unranked:
            every = Scored(*map(np.concatenate, zip(*self._parts, strict=True)))
            best = every.take(np.lexsort((every.ids, -every.scores))[: self.k])
            self._parts, self._ranked, self._unranked = [best], len(best.ids), 0
            if self.full:
                self.threshold = float(best.scores[-1])
        return self._parts[0]
