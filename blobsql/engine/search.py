"""The exact top k: score some images to set a floor, rule out what can't reach it, score the rest.

Cells can point to images that are likely to score well, so a search by cells starts with those.
Coarse copies can't, so a search of embeddings takes the images in order, in ever longer stretches.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from math import ceil
from threading import Lock
from time import perf_counter
from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import Pulse, split, split_rows
from blobsql.engine.bounds import Bounds, Clause, cost
from blobsql.engine.candidates import embedded
from blobsql.engine.pack import Pack
from blobsql.engine.scoring import Scored, score
from blobsql.engine.single_term import deciding_rows
from blobsql.engine.threads import Cores, Job
from blobsql.engine.top_k import Leaders
from blobsql.language.plan import Match, Plan, matches
from blobsql.model.arrays import Ints, Mask, listed

_FEW = 72  # so few images are scored sooner than they are bounded
_GUESSES_ALONE, _GUESSES = 2, 36  # images guessed at first for each one wanted
_GROWTH = 6  # of each further guess
_WORTH = 70  # slots that the full search must cost, for each image of a further guess
_SCORED_FOR_EACH = 2  # images that a stretch is sized to leave for scoring, for each one wanted
_CROWDED = 4  # times that many
# These count embeddings times matches:
_SCORED = 2**11  # scoring less than this costs less than the rest of a stretch does
_LONGEST = 2**22  # bounds memory
# A second core joins when so many embeddings are done, and so many left. In shorter stretches two
# threads mostly wait for each other.
_SETTLED, _LONG = 2**15, 2**20
_MARGIN = 1e-9  # allows for `settled`, and for undoing weights


class Selection(NamedTuple):
    """The images to search: those `among` some ids, or all if None, less any to `exclude`.

    `after` is the score and id of a result: only what ranks behind it is wanted.
    """

    among: "Ints | None" = None
    exclude: "Ints | None" = None
    after: tuple[float, int] | None = None

    def mask(self, pack: Pack) -> Mask:
        allowed = np.ones(len(pack), bool) if self.among is None else listed(pack.ids, self.among)
        allowed.put(pack.hidden, False)
        return allowed if self.exclude is None else allowed & ~listed(pack.ids, self.exclude)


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


def search(
    step: Plan,
    packs: Sequence[Pack],
    k: int | None,
    min_score: float,
    selection: Selection,
    pulse: Pulse,
    stages: Stages,
) -> Scored:
    """Return the best `k` (all if None) of the selected images that score at least `min_score`."""
    leaders = Leaders(k, min_score, step, selection.after)
    # The largest pack sets the highest floor for the others.
    packs = sorted(packs, key=len, reverse=True) if k != 0 else []
    if embeddings := [x for x in matches(step) if embedded(x)]:
        cores = Cores(pulse)
        searches = (_PackSearch(step, x, selection, leaders, cores.pulse, stages) for x in packs)
        stretches = _Stretches(deque(searches), embeddings, k)
        cores.run(stretches, stretches.worth_sharing)
    else:
        for pack in packs:
            _PackSearch(step, pack, selection, leaders, pulse, stages).by_guessing()
    return leaders.ranking()


class _PackSearch:
    """The search of one pack. `open` marks the images that it has yet to look at."""

    def __init__(
        self,
        step: Plan,
        pack: Pack,
        selection: Selection,
        leaders: Leaders,
        pulse: Pulse,
        stages: Stages,
    ) -> None:
        self._step, self.pack, self.open = step, pack, selection.mask(pack)
        self._leaders, self._pulse, self._stages = leaders, pulse, stages
        self.count = _count(self.open)
        stages.end("selected", self.count)

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self._step, self.pack, self._pulse)

    @property
    def _floor(self) -> float:
        return self._leaders.floor - _MARGIN

    def _worth_bounding(self, count: int, few: float) -> bool:
        leaders = self._leaders
        most_wanted = count <= 2 * (leaders.k or count) and leaders.floor <= 0
        return count > few and self.pack.indexed and not most_wanted

    def by_guessing(self) -> None:
        leaders, count = self._leaders, self.count
        if not self._worth_bounding(count, _FEW):
            self._score(self.open.nonzero()[0])
            return
        if self._by_rows():
            return
        bounds, alone = self._bounds, isinstance(self._step, Match)
        guesses = (leaders.k or count) * (_GUESSES_ALONE if alone else _GUESSES)
        clauses = bounds.clauses(self._floor)
        # A higher floor makes the full search cheaper, so guess while that costs far less.
        while guesses * 2 < count and (
            not leaders.full or min(map(cost, clauses), default=np.inf) > guesses * _WORTH
        ):
            if bounds.wanted:
                guessed = bounds.promising(guesses, self.open)
            else:
                guessed = self.open & (np.arange(len(self.open)) % (count // guesses) == 0)
            self._stages.end("guessed", _count(guessed))
            self._examine(clauses, guessed)
            clauses, guesses = bounds.clauses(self._floor), guesses * _GROWTH
        self._examine(clauses, self.open.copy())

    def _by_rows(self) -> bool:
        """Search for a lone match by its nearest rows alone, and return whether that was done."""
        match, pack, leaders = self._step, self.pack, self._leaders
        if not isinstance(match, Match) or match.constant or leaders.after:
            return False
        rows = deciding_rows(match, pack, self.open, leaders.k, self._floor, self._pulse)
        if rows is None:
            return False
        for batch in split_rows(pack, match, rows):
            self._stages.end("cells", len(batch.images))
            leaders.add(score(match, batch, self._pulse))
            self._stages.end("scored", len(batch.images))
        return True

    def _examine(self, clauses: list[Clause], chosen: Mask) -> None:
        """Let those of some images that belong among the leaders join them."""
        self.open &= ~chosen
        images = self._passing(clauses, chosen, _FEW, _Strictness())
        if len(images) <= _FEW:
            self._score(images)
            return

        # Score from the highest ceiling down, until none can reach the floor.
        batches = split(self.pack, images, self._step)
        ceilings = np.concatenate([self._bounds.ceilings(x, self._floor) for x in batches])
        self._stages.end("bounds", _count(ceilings >= self._floor))
        size = (self._leaders.k or len(images)) * 3 // 2 + 1
        while len(kept := (ceilings >= self._floor).nonzero()[0]) > 2 * size:
            kept = kept[(-ceilings[kept]).argpartition(size)]
            self._score(images[kept[:size]])
            images, ceilings, size = images[kept[size:]], ceilings[kept[size:]], size * 3
        self._score(images[kept])

    def stretch(self, images: Ints, some: int, strictness: "_Strictness") -> None:
        """Let those of some images that belong among the leaders join them, without ceilings."""
        few = _FEW * 4 * len(self.pack) / max(self.pack.tables["blob"].size, len(self.pack))

        def passing(images: Ints) -> Ints:
            chosen = np.zeros(len(self.open), bool)
            chosen[images] = True
            return self._passing(self._bounds.clauses(self._floor), chosen, few, strictness)

        if self._worth_bounding(len(images), few):
            images = passing(images)
            # A stretch may be far better than all before it. Then `some` of it raise the floor.
            while len(images) > _CROWDED * some:
                floor = self._floor
                self._score(images[:some])
                images = passing(images[some:]) if self._floor > floor else images[some:]
                some *= _CROWDED
        self._score(images)

    def _passing(
        self, clauses: list[Clause], chosen: Mask, few: float, strictness: "_Strictness"
    ) -> Ints:
        """Narrow some images by one clause after another, until few are left."""
        count = _count(chosen)
        for place in strictness.order(clauses):
            if count <= few:
                break
            chosen = self._bounds.passing(clauses[place], chosen)
            strictness.note(place, count, count := _count(chosen))
        self._stages.end("cells", count)
        return chosen.nonzero()[0]

    def _score(self, images: Ints) -> None:
        for batch in split(self.pack, images, self._step):
            self._leaders.add(score(self._step, batch, self._pulse, self._floor))
        self._stages.end("scored", len(images))


class _Strictness:
    """The share of images that each of a plan's clauses has ruled out, by its place among them."""

    def __init__(self) -> None:
        self._shares: dict[int, float] = {}

    def order(self, clauses: list[Clause]) -> list[int]:
        """Return some clauses' places, from the one that rules out an image most cheaply."""
        return sorted(range(len(clauses)), key=lambda n: cost(clauses[n]) / self._shares.get(n, 1))

    def note(self, place: int, before: int, after: int) -> None:
        self._shares[place] = (before - after + 1) / (before + 2)


class _Stretches:
    """The jobs of a search of embeddings. Each is sized when it is taken, by what has been done."""

    def __init__(
        self, searches: deque[_PackSearch], embeddings: list[Match], k: int | None
    ) -> None:
        self._searches, self._k, self._strictness = searches, k, _Strictness()
        self._done, self._left = 0, sum(x.count for x in searches)
        work = sum(x.pack.tables[match.scope].size for x in searches for match in embeddings)
        self._each = max(work / max(sum(len(x.pack) for x in searches), 1), 1)  # an image's work
        self._rows = self._each / len(embeddings)
        self._scored = max(_SCORED_FOR_EACH * (k or self._left), int(_SCORED / self._each))

    def worth_sharing(self) -> bool:
        """Return whether the floor has settled, and enough is left for two."""
        settled = self._done * self._rows >= _SETTLED or not self._k
        return settled and self._left * self._rows >= _LONG

    def __iter__(self) -> Iterator[Job]:
        while self._searches:
            search = self._searches.popleft()
            (waiting,) = search.open.nonzero()
            while len(waiting):
                size = self._size()
                size = size if size * 1.5 < len(waiting) else len(waiting)
                images, waiting, self._left = waiting[:size], waiting[size:], self._left - size
                yield partial(self._search, search, images)

    def _size(self) -> int:
        """Return how many images to take. Of as many again as are done, about k beat the floor."""
        size = max(self._scored, self._done * _SCORED_FOR_EACH)
        return min(size, ceil(_LONGEST / self._each))

    def _search(self, search: _PackSearch, images: Ints) -> None:
        search.stretch(images, self._scored, self._strictness)
        self._done += len(images)


def _count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))
