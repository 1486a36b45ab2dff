"""The best images that a search has found so far."""

from threading import Lock

import numpy as np

from blobsql.engine.scoring import Scored
from blobsql.language.plan import Plan


class Leaders:
    """The best k images so far. `floor` is the score that another needs to join them."""

    def __init__(
        self, k: int | None, floor: float, step: Plan, after: tuple[float, int] | None = None
    ) -> None:
        self.k, self.floor, self.after = k, floor, after
        self._parts, self._ranked, self._waiting = [Scored.empty(step)], 0, 0
        self._lock = Lock()

    @property
    def full(self) -> bool:
        return self._ranked == self.k

    def add(self, scored: Scored) -> None:
        wanted = scored.scores >= self.floor
        if self.after:
            score, last = self.after
            wanted &= (scored.scores < score) | ((scored.scores == score) & (scored.ids > last))
        scored = scored.take(wanted)
        with self._lock:
            self._parts.append(scored)
            self._waiting += len(scored.ids)
            # Ranking waits until it is worth its cost, or a large k would be sorted over and over.
            if self.k and self._waiting > self.k // 32 and self._ranked + self._waiting >= self.k:
                self.ranking()

    def ranking(self) -> Scored:
        """Return the leaders by falling score, then rising id."""
        if self._waiting:
            joined = Scored(*map(np.concatenate, zip(*self._parts, strict=True)))
            best = joined.take(np.lexsort((joined.ids, -joined.scores))[: self.k])
            self._parts, self._ranked, self._waiting = [best], len(best.ids), 0
            if self.full:
                self.floor = float(best.scores[-1])
        return self._parts[0]
