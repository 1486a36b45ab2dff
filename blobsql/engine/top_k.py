"""The top k: the best images that a search has found so far."""

from threading import Lock

import numpy as np

from blobsql.engine.scoring import Scored
from blobsql.language.plan import Plan


class TopK:
    """Collects scored images, from any thread, and keeps the best `k` (all if None).

    `threshold` is the score that an image needs to get in. It starts at `min_score`, and rises to
    the k-th best score. `after` is a score and an id: only images that rank below it are kept.
    """

    def __init__(
        self, k: int | None, min_score: float, plan: Plan, after: tuple[float, int] | None = None
    ) -> None:
        self.k, self.threshold, self.after = k, min_score, after
        self._parts, self._ranked, self._unranked = [Scored.empty(plan)], 0, 0
        self._lock = Lock()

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
        with self._lock:
            self._parts.append(scored)
            self._unranked += len(scored.ids)
            # Wait for several new images, or a large top k would be sorted over and over.
            if self.k and self._unranked > max(self.k // 32, self.k - self._ranked - 1):
                self.ranking()

    def ranking(self) -> Scored:
        """Return the top k by falling score, then rising id, and update the threshold."""
        if self._unranked:
            every = Scored(*map(np.concatenate, zip(*self._parts, strict=True)))
            best = every.take(np.lexsort((every.ids, -every.scores))[: self.k])
            self._parts, self._ranked, self._unranked = [best], len(best.ids), 0
            if self.full:
                self.threshold = float(best.scores[-1])
        return self._parts[0]
