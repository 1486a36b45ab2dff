"""What the index can say cheaply: which images may reach a score, and the most each can score."""

from typing import NamedTuple, TypeAlias

import numpy as np

from blobsql.engine.batch import Batch, Pulse
from blobsql.engine.pack import Pack
from blobsql.engine.scanner import Scanner
from blobsql.engine.scoring import fold
from blobsql.language.operators import AND, complement, distance_at, similarity
from blobsql.language.plan import Match, Negation, Pair, Step, Term, matches, terms
from blobsql.model.arrays import Floats, Mask, reduce_runs


class Test(NamedTuple):
    """That an image has a row within `limit` of an example or, if not `near`, that it has none."""

    match: Match
    limit: float
    near: bool
    cost: float


Clause: TypeAlias = list[Test]  # an image must pass at least one


class Bounds:
    """A plan against one pack's index."""

    def __init__(self, step: Step, pack: Pack, pulse: Pulse) -> None:
        self._step, self._pack = step, pack
        self._scanner = Scanner(pack, [x for term in terms(step) for x in matches(term)], pulse)
        self.wanted = _wanted(step)

    def promising(self, count: int, allowed: Mask) -> Mask:
        """Guess `count` images that score well."""
        each = count // len(self.wanted) + 1
        guessed = np.zeros(len(allowed), bool)
        for match in self.wanted:
            guessed |= self._scanner.nearest(match, each, allowed)
        return guessed

    def clauses(self, floor: float) -> list[Clause]:
        """Return conditions that every image scoring `floor` meets, the cheapest first."""
        return sorted(self._clauses(self._step, floor, True), key=cost)

    def passing(self, clause: Clause, allowed: Mask) -> Mask:
        """Return the allowed images that may meet a clause."""
        failing = allowed.copy()
        for match, limit, near, _ in clause:
            if near:
                failing ^= self._scanner.maybe_within({match: limit}, failing)
            else:
                failing = self._scanner.surely_within(match, limit, failing)
        return allowed ^ failing

    def ceilings(self, batch: Batch, floor: float) -> Floats:
        """Return a score that each image can't pass. Those under `floor` may be loose."""

        def bound_term(term: Term, positive: bool) -> Floats:
            if isinstance(term, Match):
                bounds = self._scanner.bounds(term, batch.rows(term.scope)[0], positive)
                return similarity(
                    reduce_runs(np.minimum, bounds, batch.rows(term.scope)[1], np.inf)
                )
            if not positive:
                return np.zeros(len(batch.images))
            first, second = (
                similarity(self._scanner.bounds(x, batch.rows("blob")[0], True))
                for x in matches(term)
            )
            least = max(floor, 0) * (1 - 1e-6)
            scores, runs, _ = batch.pairs(term, first, second, least)
            return np.maximum(reduce_runs(np.maximum, scores, runs, 0), least)

        return fold(self._step, bound_term)

    def _clauses(self, step: Step, score: float, at_least: bool) -> list[Clause]:
        """Return conditions for `step` to score at least, or at most, `score`."""
        if score <= 0 if at_least else score >= 1:
            return []
        if isinstance(step, Negation):
            opposite = complement(np.clip(np.array([score]), 0, 1), step.cutoff)[0]
            return self._clauses(step.operand, float(opposite), not at_least)
        if isinstance(step, Match):
            limit = distance_at(score)
            if limit == np.inf:
                return []
            size = self._pack.tables[step.scope].size
            return [
                [
                    Test(
                        step,
                        limit,
                        at_least,
                        self._scanner.cost({step: limit}) if at_least else size,
                    )
                ]
            ]
        if isinstance(step, Pair):
            operands = matches(step) if at_least else ()
            return [clause for x in operands for clause in self._clauses(x, score, True)]

        each = [
            self._clauses(operand, step.operator.unweigh(score, weight), at_least)
            for operand, weight in step.operands
            if weight
        ]
        if (step.operator is AND) == at_least:  # all operands must, or else any one
            return [clause for clauses in each for clause in clauses]
        return [[test for x in each for test in min(x, key=cost)]] if all(each) else []


def cost(clause: Clause) -> float:
    """Return how many slots it takes to try a clause on every image."""
    return sum(test.cost for test in clause)


def _wanted(step: Step, positive: bool = True) -> list[Match]:
    """Return the matches that raise a plan's score."""
    if isinstance(step, Negation):
        return _wanted(step.operand, not positive)
    if isinstance(step, Match | Pair):
        return list(matches(step)) if positive else []
    return [match for operand, _ in step.operands for match in _wanted(operand, positive)]
