"""The exact top k: guess a good score, rule out by cells and by bounds, then score what is left."""

from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import NamedTuple, SupportsInt

import numpy as np

from blobsql.arrays import Ints, Mask
from blobsql.engine.bounds import Bounds
from blobsql.engine.pack import Pack
from blobsql.engine.scoring import BATCH, Pulse, Scored, score
from blobsql.language.plan import Step, terms

_FEW = 96  # so few images are scored sooner than they are bounded
_MARGIN = 1e-9  # allows for `settled`, and for undoing weights


class Selection(NamedTuple):
    """The images to search: those `among` some ids, or all if None, less any to `exclude`."""

    among: "Ints | None" = None
    exclude: "Ints | None" = None

    def mask(self, pack: Pack) -> Mask:
        allowed = np.ones(len(pack), bool) if self.among is None else np.isin(pack.ids, self.among)
        return allowed if self.exclude is None else allowed & ~np.isin(pack.ids, self.exclude)


class Stages:
    """How many images each stage kept, and the seconds it took, over all packs."""

    def __init__(self) -> None:
        self.totals: dict[str, tuple[int, float]] = {}
        self._since = perf_counter()

    def end(self, stage: str, images: SupportsInt) -> None:
        """Count the time since the last call, and `images`, to a stage."""
        now = perf_counter()
        count, seconds = self.totals.get(stage, (0, 0))
        self.totals[stage] = (count + int(images), seconds + now - self._since)
        self._since = now


class Leaders:
    """The best k images so far. `floor` is the score that another needs to join them."""

    def __init__(self, k: int | None, floor: float, term_count: int) -> None:
        self.k, self.floor = k, floor
        shape = (0, term_count)
        nothing = np.empty(0, np.int64), np.empty(0), np.empty(shape), np.empty((*shape, 2), int)
        self._parts, self._ranked, self._waiting = [Scored(*nothing)], 0, 0

    @property
    def full(self) -> bool:
        return self._ranked == self.k

    def add(self, scored: Scored) -> None:
        scored = scored.take(scored.scores >= self.floor)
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


def search(
    step: Step,
    packs: Sequence[Pack],
    k: int | None,
    min_score: float,
    selection: Selection,
    pulse: Pulse,
    stages: Stages,
) -> Scored:
    """Return the best `k` (all if None) of the selected images that score at least `min_score`."""
    leaders = Leaders(k, min_score, len(terms(step)))
    # The largest pack sets the highest floor for the others.
    for pack in sorted(packs, key=len, reverse=True) if k != 0 else ():
        _PackSearch(step, pack, leaders, pulse, stages).run(selection.mask(pack))
    return leaders.ranking()


def batches(pack: Pack, images: Ints) -> Iterator[Ints]:
    """Split images into runs of about BATCH blobs."""
    size = max(BATCH * len(pack) // max(pack.tables["blob"].size, len(pack)), 1)
    return (images[start : start + size] for start in range(0, len(images), size))


class _PackSearch:
    def __init__(
        self, step: Step, pack: Pack, leaders: Leaders, pulse: Pulse, stages: Stages
    ) -> None:
        self._step, self._pack, self._leaders = step, pack, leaders
        self._pulse, self._stages = pulse, stages

    def run(self, allowed: Mask) -> None:
        leaders, count = self._leaders, int(np.count_nonzero(allowed))
        self._stages.end("selected", count)
        wanted = leaders.k or count
        if count <= _FEW or (count <= 2 * wanted and leaders.floor <= 0):
            self._score(allowed.nonzero()[0], allowed)
            return

        bounds = Bounds(self._step, self._pack, self._pulse)
        if not leaders.full and count > 2 * wanted:
            guessed = bounds.promising(wanted, allowed)
            self._stages.end("guessed", len(guessed))
            self._refine(bounds, guessed, allowed)
        reaching = bounds.reaching(leaders.floor - _MARGIN, allowed)
        self._stages.end("cells", len(reaching))
        self._refine(bounds, reaching, allowed)

    def _refine(self, bounds: Bounds, images: Ints, allowed: Mask) -> None:
        """Score images from the highest ceiling down, until none can join the leaders."""
        if len(images) <= _FEW:
            self._score(images, allowed)
            return
        leaders = self._leaders
        ceilings = np.concatenate([bounds.ceilings(x) for x in batches(self._pack, images)])
        allowed[images] = False
        size = max(2 * (leaders.k or len(images)), _FEW // 2)
        self._stages.end("bounds", np.count_nonzero(ceilings >= leaders.floor - _MARGIN))
        while len(kept := (ceilings >= leaders.floor - _MARGIN).nonzero()[0]):
            if len(kept) <= 2 * size:
                self._score(images[kept], allowed)
                return
            kept = kept[(-ceilings[kept]).argpartition(size)]
            self._score(images[kept[:size]], allowed)
            images, ceilings, size = images[kept[size:]], ceilings[kept[size:]], size * 3

    def _score(self, images: Ints, allowed: Mask) -> None:
        for batch in batches(self._pack, images):
            self._leaders.add(score(self._step, self._pack, batch, self._pulse))
        allowed[images] = False
        self._stages.end("scored", len(images))
