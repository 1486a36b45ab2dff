"""What the index can say cheaply: which images may reach a score, and the most each can score.

AND, OR and a weight never lower a score when an operand's rises, and NOT always does. So a ceiling
comes from upper bounds of the terms that raise the total and lower bounds of the others, and a
floor on the total is a floor, or under NOT a ceiling, on its terms.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blobsql.engine.batch import Batch, Pulse
from blobsql.engine.pack import Pack
from blobsql.engine.relations_and_counts import Sides, Things
from blobsql.engine.scanner import Limits, Need, Scanner
from blobsql.engine.scoring import labelled
from blobsql.language.operators import AND, complement
from blobsql.language.plan import (
    Combination,
    CountTerm,
    Expression,
    Formula,
    LabelTerm,
    Match,
    Negation,
    Plan,
    RelationTerm,
    SameTerm,
    Term,
    combine_scores,
    matches,
    terms,
)
from blobsql.model.arrays import Floats, Ints, Mask, listed, reduce_runs


class Test(NamedTuple):
    """A need for the scanner, or a function for those of some images that may pass.

    It reads about `cost` rows.
    """

    passing: Need | Callable[[Mask], Mask]
    cost: float


Clause: TypeAlias = list[Test]  # an image must pass at least one


class Bounds:
    """A plan against one pack's index."""

    def __init__(self, step: Plan, pack: Pack, pulse: Pulse) -> None:
        self._step, self._pack, self._pulse = step, pack, pulse
        self._scanner = Scanner(pack, [x for x in matches(step) if not x.constant], pulse)
        self._by_blob = pack is not pack.source  # then a relation's partner is in another "image"
        self._holders: dict[LabelTerm, Mask] = {}
        self.wanted = list(dict.fromkeys(self._wanted(step, True)))

    def promising(self, count: int, allowed: Mask) -> Mask:
        """Guess `count` images that score well."""
        each = count // len(self.wanted) + 1
        guessed = np.zeros(len(allowed), bool)
        for wanted in self.wanted:
            if isinstance(wanted, Match):
                guessed |= self._scanner.nearest(wanted, each, allowed)
            else:
                guessed[(self._holding(wanted) & allowed).nonzero()[0][:each]] = True
        return guessed

    def clauses(self, floor: float) -> list[Clause]:
        """Return conditions that every image scoring `floor` meets."""
        return _clauses(self._step, floor, True, self._of_term)

    def passing(self, clause: Clause, allowed: Mask) -> Mask:
        """Return the allowed images that may meet a clause."""
        needs = [x.passing for x in clause if isinstance(x.passing, Need)]
        failing = allowed ^ self._scanner.meeting(needs, allowed)  # in one scan for them all
        for test in clause:
            if not isinstance(test.passing, Need):
                failing ^= test.passing(failing)
        return allowed ^ failing

    def ceilings(self, batch: Batch, floor: float) -> Floats:
        """Return a score that each image can't pass. Those under `floor` may be loose."""
        return combine_scores(
            self._step, partial(self._bound_term, batch, max(floor, 0) * (1 - 1e-6))
        )

    def _bound_term(self, batch: Batch, least: float, term: Term, upper: bool) -> Floats:
        """Bound each image's score. An upper bound under `least` may be raised to it."""
        match term:
            case Match():
                rows, runs = batch.rows(term.scope)
                distances = self._distances(term, rows, upper)
                return term.curve.scores(reduce_runs(np.minimum, distances, runs, np.inf))
            case RelationTerm() if upper and not self._by_blob:
                scores = np.maximum(self._sides(batch, least, term).by_image(least)[0], least)
            case LabelTerm() | SameTerm() | RelationTerm():
                scores = self._bound_blobs(batch, least, term, upper)
            case CountTerm():
                bound = partial(self._bound_nth, batch, least, term)
                return combine_scores(term.formula, bound, upper)
        return reduce_runs(np.maximum, scores, batch.rows()[1], 0)

    def _bound_nth(
        self, batch: Batch, least: float, tally: CountTerm, n: int, upper: bool
    ) -> Floats:
        # Joining only takes blobs away, so it keeps an upper bound, and a lower one of the best.
        if tally.suppress_duplicates and n > 1 and not upper:
            return np.zeros(len(batch.images))
        scores = self._bound_blobs(batch, least, tally.operand, upper)
        least *= upper
        things = Things(batch, scores * (scores > least), False, self._pulse)
        return np.maximum(things.nth(things.best(n), n), least)

    def _bound_blobs(self, batch: Batch, least: float, of: Expression, upper: bool) -> Floats:
        match of:
            case Match():
                return of.curve.scores(self._distances(of, batch.rows()[0], upper))
            case LabelTerm():
                return labelled(of, batch)
            case SameTerm():
                return combine_scores(of.formula, partial(self._bound_blobs, batch, least), upper)
            case RelationTerm() if not upper:
                return np.zeros(len(batch.owners))
            case RelationTerm() if self._by_blob:
                return self._bound_blobs(batch, least, of.first, True)
            case RelationTerm():
                return np.maximum(self._sides(batch, least, of).by_blob(least)[0], least)

    def _distances(self, match: Match, rows: Ints, lower: bool) -> Floats:
        return np.zeros(len(rows)) if match.constant else self._scanner.bounds(match, rows, lower)

    def _sides(self, batch: Batch, least: float, pair: RelationTerm) -> Sides:
        # Bounds can't tell which of two joined blobs scores higher. But a mutual relation never
        # takes both, and nor does the rule that each be the better, given one array for both sides.
        first = self._bound_blobs(batch, least, pair.first, True)
        second = first if pair.same_kind else self._bound_blobs(batch, least, pair.second, True)
        return Sides(
            batch,
            pair.relation,
            first,
            second,
            pair.suppress_duplicates and pair.same_kind,
            self._pulse,
        )

    def _of_term(self, term: Term, score: float, at_least: bool) -> list[Clause]:
        if not isinstance(term, CountTerm):
            return self._having(term, score) if at_least else self._lacking(term, score)

        def of_nth(n: int, score: float, at_least: bool) -> list[Clause]:
            if at_least:
                return self._having(term.operand, score, n) if n else []
            return self._lacking(term.operand, score) if n == 1 else []

        return _clauses(term.formula, score, at_least, of_nth)

    def _having(self, of: Expression, score: float, count: int = 1) -> list[Clause]:
        """Return conditions for `count` blobs of an image to score at least `score`."""
        limits = _limits(of, score)
        clauses = [[Test(Need(limits, count), self._scanner.cost(limits))]] if limits else []
        return clauses + self._besides(limits, of, score, True)

    def _besides(self, known: Limits, of: Expression, score: float, at_least: bool) -> list[Clause]:
        """Return conditions for one blob to reach a score, other than the `known` limits on it."""
        if not at_least:  # some blob scores low in almost every image
            return self._lacking(of, score) if self._by_blob else []
        match of:
            case Match():
                return [] if of in known or not _limits(of, score) else self._having(of, score)
            case LabelTerm():
                return [[Test(self._holding(of).__and__, 0)]]
            case SameTerm():
                return _clauses(of.formula, score, True, partial(self._besides, known))
            case RelationTerm(first=first, second=second):
                partners = [] if self._by_blob else self._having(second, score, 1 + of.same_kind)
                return self._besides(known, first, score, True) + partners

    def _lacking(self, of: Expression, score: float) -> list[Clause]:
        """Return conditions for no blob of an image to score more than `score`."""
        match of:
            case Match() if limits := _limits(of, score):
                surely = partial(self._scanner.surely_within, of, limits[of])
                return [[Test(lambda x: x ^ surely(x), self._pack.tables[of.scope].size)]]
            case LabelTerm():
                return [[Test((~self._holding(of)).__and__, 0)]]
            case Match() | SameTerm() | RelationTerm():
                return []

    def _holding(self, label: LabelTerm) -> Mask:
        """Return which images have a blob with a label."""
        if label not in self._holders:
            ids = label.blobs if self._by_blob else label.images
            self._holders[label] = listed(self._pack.ids, ids)
        return self._holders[label]

    def _wanted(self, formula: Formula[Term | int], rising: bool) -> list[Match | LabelTerm]:
        """Return the matches and labels that raise a plan's score."""
        match formula:
            case int() | Match(constant=True):
                return []
            case Match() | LabelTerm():
                return [formula] if rising else []
            case Negation(operand):
                return self._wanted(operand, not rising)
            case Combination(_, operands):
                return [x for operand, _ in operands for x in self._wanted(operand, rising)]
            case SameTerm():
                return self._wanted(formula.formula, rising)
            case RelationTerm(first=first, second=second):
                partners = [] if self._by_blob else self._wanted(second, rising)
                return self._wanted(first, rising) + partners
            case CountTerm():
                fewer = isinstance(formula.formula, Negation) or not terms(formula.formula)[0]
                return self._wanted(formula.operand, rising != fewer)


def cost(clause: Clause) -> float:
    """Return how many rows it takes to try a clause on every image."""
    return sum(test.cost for test in clause)


def _clauses(
    formula: Formula[Any],
    score: float,
    at_least: bool,
    of_term: Callable[[Any, float, bool], list[Clause]],
) -> list[Clause]:
    """Return conditions for a formula to score at least, or at most, `score`."""
    if score <= 0 if at_least else score >= 1:
        return []
    match formula:
        case Negation(operand, cutoff):
            opposite = complement(np.clip(np.array([score]), 0, 1), cutoff)[0]
            return _clauses(operand, float(opposite), not at_least, of_term)
        case Combination(operator, operands):
            each = [
                _clauses(operand, operator.unweigh(score, weight), at_least, of_term)
                for operand, weight in operands
                if weight
            ]
            if (operator is AND) == at_least:  # all operands must, or else any one
                return [clause for clauses in each for clause in clauses]
            return [[test for x in each for test in min(x, key=cost)]] if all(each) else []
        case term:
            return of_term(term, score, at_least)


def _limits(formula: Formula[Expression], score: float) -> dict[Match, float]:
    """Return distances that a blob is all within, if it scores at least `score`."""
    match formula:
        case Match():
            limit = formula.curve.distance_at(score)
            return {formula: limit} if limit < np.inf and not formula.constant else {}
        case SameTerm():
            return _limits(formula.formula, score)
        case RelationTerm():
            return _limits(formula.first, score)
        case Combination(operator, operands) if operator is AND:
            each = (_limits(x, AND.unweigh(score, weight)) for x, weight in operands if weight)
            return {match: limit for limits in each for match, limit in limits.items()}
        case LabelTerm() | Negation() | Combination():
            return {}
