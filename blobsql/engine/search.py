"""The exact top k: score some images to set a floor, rule out what can't reach it, score the rest.

Cells can point to images that are likely to score well, so a search by cells starts with those.
Coarse copies can't, so a search of embeddings takes the images in order, in ever longer stretches.
"""

from collections.abc import Sequence
from threading import Lock
from time import perf_counter
from typing import NamedTuple

import numpy as np

from blobsql.engine import cores
from blobsql.engine.batch import Pulse, split
from blobsql.engine.bounds import Bounds, Clause, cost
from blobsql.engine.finders import embedded
from blobsql.engine.pack import Pack
from blobsql.engine.scoring import Scored, score
from blobsql.language.plan import Match, Step, matches
from blobsql.model.arrays import Ints, Mask

_FEW = 72  # so few images are scored sooner than they are bounded
_GUESSES_ALONE, _GUESSES = 2, 36  # images guessed at first for each one wanted
_GROWTH = 6  # of each further guess
_WORTH = 70  # slots that the full search must cost, for each image of a further guess
_FIRST_STRETCH, _STRETCH = 3, 2  # images for each one wanted, and then for each one seen
_CROWDED = 4  # times the first stretch
_LONGEST_STRETCH = 2**22  # rows times matches, which bounds memory
_LONG = 2**20  # a search of so many embeddings times matches is worth a second core
_MARGIN = 1e-9  # allows for `settled`, and for undoing weights


class Selection(NamedTuple):
    """The images to search: those `among` some ids, or all if None, less any to `exclude`.

    `after` is the score and id of a result: only what ranks behind it is wanted.
    """

    among: "Ints | None" = None
    exclude: "Ints | None" = None
    after: tuple[float, int] | None = None

    def mask(self, pack: Pack) -> Mask:
        allowed = np.ones(len(pack), bool) if self.among is None else np.isin(pack.ids, self.among)
        allowed.put(pack.hidden, False)
        return allowed if self.exclude is None else allowed & ~np.isin(pack.ids, self.exclude)


class Stages:
    """How many images each stage kept, and the seconds it took, over all packs."""

    def __init__(self) -> None:
        self.totals: dict[str, tuple[int, float]] = {}
        self._since, self._lock = perf_counter(), Lock()

    def end(self, stage: str, images: int) -> None:
        """Count the time since the last call, and `images`, to a stage."""
        with self._lock:
            now = perf_counter()
            self.add(stage, images, now - self._since)
            self._since = now

    def add(self, stage: str, images: int, seconds: float) -> None:
        count, taken = self.totals.get(stage, (0, 0))
        self.totals[stage] = (count + images, taken + seconds)


class Leaders:
    """The best k images so far. `floor` is the score that another needs to join them."""

    def __init__(
        self, k: int | None, floor: float, step: Step, after: tuple[float, int] | None = None
    ) -> None:
        self.k, self.floor, self._after = k, floor, after
        self._parts, self._ranked, self._waiting = [Scored.empty(step)], 0, 0
        self.seen, self._lock = 0, Lock()  # `seen` counts the images that the floor was set by

    @property
    def full(self) -> bool:
        return self._ranked == self.k

    def add(self, scored: Scored) -> None:
        wanted = scored.scores >= self.floor
        if self._after:
            score, last = self._after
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
    leaders = Leaders(k, min_score, step, selection.after)
    embeddings = [x for x in matches(step) if embedded(x)]

    def search_pack(pack: Pack, pulse: Pulse) -> None:
        _PackSearch(step, pack, selection.mask(pack), leaders, pulse, stages).run(len(embeddings))

    # The largest pack sets the highest floor for the others.
    packs = sorted(packs, key=len, reverse=True) if k != 0 else []
    rest = sum(pack.tables[x.scope].size for pack in packs[1:] for x in embeddings)
    if rest >= _LONG and cores.one_is_free():
        cores.share(packs, search_pack, pulse)
    else:
        for pack in packs:
            search_pack(pack, pulse)
    return leaders.ranking()


class _PackSearch:
    """The search of one pack. `_open` marks the images that it has yet to look at."""

    def __init__(
        self, step: Step, pack: Pack, allowed: Mask, leaders: Leaders, pulse: Pulse, stages: Stages
    ) -> None:
        self._step, self._pack, self._open = step, pack, allowed
        self._leaders, self._pulse, self._stages = leaders, pulse, stages

    def run(self, embeddings: int) -> None:
        leaders, count = self._leaders, _count(self._open)
        self._stages.end("selected", count)
        wanted = leaders.k or count
        if count <= _FEW or not self._pack.indexed or (count <= 2 * wanted and leaders.floor <= 0):
            self._score(self._open.nonzero()[0])
            leaders.seen += count
        elif embeddings:
            self._in_stretches(Bounds(self._step, self._pack, self._pulse), embeddings)
        else:
            self._by_guessing(Bounds(self._step, self._pack, self._pulse), count)

    def _in_stretches(self, bounds: Bounds, embeddings: int) -> None:
        leaders, (waiting,) = self._leaders, self._open.nonzero()
        rows = max(self._pack.tables["blob"].size / len(self._pack), 1)  # in an image
        longest = int(_LONGEST_STRETCH / rows / embeddings) + 1
        first = _FIRST_STRETCH * (leaders.k or longest)

        def passing(images: Ints) -> Ints:
            chosen = np.zeros(len(self._open), bool)
            chosen[images] = True
            return _passing(bounds, bounds.clauses(self._floor), chosen, _FEW * 4 / rows)

        while len(waiting):
            size = max(first, leaders.seen * _STRETCH)
            size = min(size if size * 1.5 < len(waiting) else len(waiting), longest)
            images, waiting, some = passing(waiting[:size]), waiting[size:], first
            leaders.seen += size
            self._stages.end("cells", len(images))
            # A stretch may be far better than all before it. Then a few of it raise the floor.
            while len(images) > _CROWDED * some:
                floor = self._floor
                self._score(images[:some])
                images = passing(images[some:]) if self._floor > floor else images[some:]
                some *= _CROWDED
            self._score(images)

    def _by_guessing(self, bounds: Bounds, count: int) -> None:
        leaders = self._leaders
        wanted = leaders.k or count
        alone = isinstance(self._step, Match)
        guesses = wanted * (_GUESSES_ALONE if alone else _GUESSES)
        clauses = bounds.clauses(self._floor)
        # A higher floor makes the full search cheaper, so guess while that costs far less.
        while guesses * 2 < count and (
            not leaders.full or min(map(cost, clauses), default=np.inf) > guesses * _WORTH
        ):
            if bounds.wanted:
                guessed = bounds.promising(guesses, self._open)
            else:
                guessed = self._open & (np.arange(len(self._open)) % (count // guesses) == 0)
            self._stages.end("guessed", _count(guessed))
            self._examine(bounds, clauses, guessed)
            clauses, guesses = bounds.clauses(self._floor), guesses * _GROWTH
        self._examine(bounds, clauses, self._open.copy())

    @property
    def _floor(self) -> float:
        return self._leaders.floor - _MARGIN

    def _examine(self, bounds: Bounds, clauses: list[Clause], chosen: Mask) -> None:
        """Let those of some images that belong among the leaders join them."""
        self._open &= ~chosen
        images = _passing(bounds, clauses, chosen, _FEW)
        self._stages.end("cells", len(images))
        if len(images) <= _FEW:
            self._score(images)
            return

        # Score from the highest ceiling down, until none can reach the floor.
        batches = split(self._pack, images, self._step)
        ceilings = np.concatenate([bounds.ceilings(batch, self._floor) for batch in batches])
        self._stages.end("bounds", _count(ceilings >= self._floor))
        size = (self._leaders.k or len(images)) * 3 // 2 + 1
        while len(kept := (ceilings >= self._floor).nonzero()[0]) > 2 * size:
            kept = kept[(-ceilings[kept]).argpartition(size)]
            self._score(images[kept[:size]])
            images, ceilings, size = images[kept[size:]], ceilings[kept[size:]], size * 3
        self._score(images[kept])

    def _score(self, images: Ints) -> None:
        for batch in split(self._pack, images, self._step):
            self._leaders.add(score(self._step, batch, self._pulse, self._floor))
        self._stages.end("scored", len(images))


def _passing(bounds: Bounds, clauses: list[Clause], chosen: Mask, few: float) -> Ints:
    """Narrow some images by one clause after another, until few are left."""
    for clause in clauses:
        if _count(chosen) <= few:
            break
        chosen = bounds.passing(clause, chosen)
    return chosen.nonzero()[0]


def _count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))
