"""Turn a threshold on a plan's score into conditions that cells and proxies can check.

For example, `a AND NOT b` scores at least t only if some blob is within a certain distance of `a`,
and no blob is within a certain distance of `b`. The conditions are necessary but not sufficient:
an image that meets them is a candidate, and must still be scored. Embeddings give none.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blobsql.engine.candidates import Radii
from blobsql.engine.pack import Pack
from blobsql.engine.scanner import RangeQuery, Scanner
from blobsql.engine.scoring import members
from blobsql.language.operators import BLEND, complement
from blobsql.language.plan import (
    Combination,
    ConditionTerm,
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
    terms,
)
from blobsql.model.arrays import Mask


class IndexCondition(NamedTuple):
    """A check on images, and the estimated cost of running it on a whole pack.

    `check` is a range query, or a function from a mask of images to those that may pass.
    """

    check: RangeQuery | Callable[[Mask], Mask]
    cost: float


# An image meets a clause if it meets any of its conditions. It must meet every clause of a list.
Clause: TypeAlias = list[IndexCondition]
_Simple: TypeAlias = Match | LabelTerm | ConditionTerm  # a term that holds no other


def clause_cost(clause: Clause) -> float:
    """Estimate the cost of applying a clause to a whole pack."""
    return sum(condition.cost for condition in clause)


class Filters:
    """Derives a plan's conditions, and applies them to one pack."""

    def __init__(self, plan: Plan, pack: Pack, scanner: Scanner) -> None:
        self._plan, self._pack, self._scanner = plan, pack, scanner
        self._member_masks: dict[LabelTerm | ConditionTerm, Mask] = {}
        self._clauses_at: dict[float, list[Clause]] = {}

    def clauses(self, threshold: float) -> list[Clause]:
        """Return clauses that every image which scores at least `threshold` meets."""
        if threshold not in self._clauses_at:
            self._clauses_at[threshold] = _clauses(self._plan, threshold, True, self._of_term)
        return self._clauses_at[threshold]

    def apply(self, clause: Clause, allowed: Mask) -> Mask:
        """Return the allowed images that may meet a clause."""
        queries = [x.check for x in clause if isinstance(x.check, RangeQuery)]
        failing = allowed ^ self._scanner.satisfying_any(queries, allowed)
        for condition in clause:
            if not isinstance(condition.check, RangeQuery):
                failing ^= condition.check(failing)
        return allowed ^ failing

    def seeds(self, count: int, allowed: Mask) -> Mask:
        """Choose about `count` allowed images: those nearest the examples, or else an even sample.

        The plan must have no embeddings.
        """
        seeds = np.zeros(len(allowed), bool)
        for term in self._positive_terms:
            each = count // len(self._positive_terms) + 1
            if isinstance(term, Match):
                seeds |= self._scanner.nearest(term, each, allowed)
            else:
                seeds[(self._members(term) & allowed).nonzero()[0][:each]] = True
        if not self._positive_terms:
            (images,) = allowed.nonzero()
            seeds[images[:: len(images) // count + 1]] = True
        return seeds

    def _of_term(self, term: Term, score: float, at_least: bool) -> list[Clause]:
        """Return clauses for a term to score at least (or else at most) `score`."""
        if isinstance(term, ConditionTerm):
            members = self._members(term)
            return [[IndexCondition((members if at_least else ~members).__and__, 0)]]
        if not isinstance(term, CountTerm):
            return self._some_reach(term, score) if at_least else self._none_exceeds(term, score)

        def of_nth(n: int, score: float, at_least: bool) -> list[Clause]:
            if at_least:
                return self._some_reach(term.operand, score, n) if n else []
            return self._none_exceeds(term.operand, score) if n == 1 else []

        return _clauses(term.formula, score, at_least, of_nth)

    def _some_reach(self, expression: Expression, score: float, count: int = 1) -> list[Clause]:
        """Return clauses for `count` blobs of an image to score at least `score`."""
        clauses = []
        if radii := _radii(expression, score):
            clauses.append([IndexCondition(RangeQuery(radii, count), self._scanner.cost(radii))])
        return clauses + self._further_clauses(radii, expression, score, True)

    def _further_clauses(
        self, covered: Radii, expression: Expression, score: float, at_least: bool
    ) -> list[Clause]:
        """Return clauses for some blob to score at least (or else at most) `score`.

        They leave out the matches in `covered`, which already have a range query.
        """
        if not at_least:  # almost every image has some blob that scores low
            return self._none_exceeds(expression, score) if self._pack.ranks_blobs else []
        match expression:
            case Match():
                needed = expression not in covered and _radii(expression, score)
                return self._some_reach(expression, score) if needed else []
            case LabelTerm():
                return [[IndexCondition(self._members(expression).__and__, 0)]]
            case SameTerm():
                of_operand = partial(self._further_clauses, covered)
                return _clauses(expression.formula, score, True, of_operand)
            case RelationTerm(first=first, second=second):
                clauses = self._further_clauses(covered, first, score, True)
                if self._pack.ranks_blobs:  # the partner then counts as another image
                    return clauses
                return clauses + self._some_reach(second, score, 2 if expression.same_kind else 1)

    def _none_exceeds(self, expression: Expression, score: float) -> list[Clause]:
        """Return clauses for no blob of an image to score more than `score`."""
        match expression:
            case Match() if radii := _radii(expression, score):
                too_near = partial(self._scanner.surely_within, expression, radii[expression])
                cost = self._pack.tables[expression.scope].size
                return [[IndexCondition(lambda images: images ^ too_near(images), cost)]]
            case LabelTerm():
                return [[IndexCondition((~self._members(expression)).__and__, 0)]]
            case Match() | SameTerm() | RelationTerm():
                return []

    def _members(self, term: LabelTerm | ConditionTerm) -> Mask:
        """Return which images have a blob with a label, or meet a `taken` or `named`."""
        if term not in self._member_masks:
            self._member_masks[term] = members(term, self._pack)
        return self._member_masks[term]

    @cached_property
    def _positive_terms(self) -> list[_Simple]:
        """The different matches, labels and conditions that raise an image's score."""
        return list(dict.fromkeys(self._positive_in(self._plan, True)))

    def _positive_in(self, formula: Formula[Term | int], positive: bool) -> list[_Simple]:
        match formula:
            case int() | Match(constant=True):
                return []
            case Match() | LabelTerm() | ConditionTerm():
                return [formula] if positive else []
            case Negation(operand):
                return self._positive_in(operand, not positive)
            case Combination(_, operands):
                return [x for operand, _ in operands for x in self._positive_in(operand, positive)]
            case SameTerm():
                return self._positive_in(formula.formula, positive)
            case RelationTerm(first=first, second=second):
                partners = [] if self._pack.ranks_blobs else self._positive_in(second, positive)
                return self._positive_in(first, positive) + partners
            case CountTerm():
                wants_few = isinstance(formula.formula, Negation) or not terms(formula.formula)[0]
                return self._positive_in(formula.operand, positive != wants_few)


def _clauses(
    formula: Formula[Any],
    score: float,
    at_least: bool,
    of_term: Callable[[Any, float, bool], list[Clause]],
) -> list[Clause]:
    """Return clauses for a formula to score at least (or else at most) `score`.

    `of_term` does the same for each of its terms.
    """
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
            if operator.conjunctive == at_least:  # every operand must comply
                return [clause for clauses in each for clause in clauses]
            if operator is BLEND:  # it can be lower than all of its weighted operands
                return []
            # One operand is enough, so the cheapest clauses of all operands merge into one.
            if not all(each):
                return []
            return [[condition for x in each for condition in min(x, key=clause_cost)]]
        case term:
            return of_term(term, score, at_least)


def _radii(formula: Formula[Expression], score: float) -> dict[Match, float]:
    """Return, by match, the distance that a blob must be within to score at least `score`."""
    match formula:
        case Match():
            radius = formula.curve.distance_at(score)
            return {formula: radius} if radius < np.inf and formula.has_cells else {}
        case SameTerm():
            return _radii(formula.formula, score)
        case RelationTerm():
            return _radii(formula.first, score)
        case Combination(operator, operands) if operator.conjunctive:
            each = (_radii(x, operator.unweigh(score, w)) for x, w in operands if w)
            return {match: radius for radii in each for match, radius in radii.items()}
        case LabelTerm() | Negation() | Combination():
            return {}
