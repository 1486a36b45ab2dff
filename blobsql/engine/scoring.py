"""Exact scores: the definition of the language, on arrays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import Batch, Pulse, Reading, greatest, pick, split
from blobsql.engine.relations_and_counts import Sides, Things
from blobsql.language.operators import AND
from blobsql.language.plan import (
    Combination,
    CountTerm,
    Expression,
    LabelTerm,
    Match,
    Negation,
    Plan,
    RelationTerm,
    SameTerm,
    Term,
    blob_roles,
    combine_scores,
    terms,
)
from blobsql.model.arrays import Floats, Ints, Mask

_BITS = 36


class Scored(NamedTuple):
    """Images with their scores, each term's score, and the ids of the blobs used, 0 for none."""

    ids: Ints
    scores: Floats
    term_scores: Floats  # (images, terms)
    blobs: Ints  # (images, roles): those of each term in turn

    @classmethod
    def empty(cls, step: Plan) -> "Scored":
        widths = [len(blob_roles(term)) for term in terms(step)]
        blobs = np.empty((0, sum(widths)), np.int64)
        return cls(np.empty(0, np.int64), np.empty(0), np.empty((0, len(widths))), blobs)

    def take(self, chosen: "Ints | Mask | slice") -> "Scored":
        ids, scores, term_scores, blobs = self
        return Scored(ids[chosen], scores[chosen], term_scores[chosen], blobs[chosen])


def score(step: Plan, batch: Batch, pulse: Pulse, floor: float = 0) -> Scored:
    """Score a batch of images. Those that don't pass `floor` may be given less than they score."""
    scorer, floors = Scorer(batch, pulse), dict(_floors(step, floor))
    columns: list[Floats] = []
    places: list[Ints] = []

    def score_term(term: Term, _rising: bool) -> Floats:
        scores, used = scorer.term(term, floors.get(term, 0))
        columns.append(scores)
        places.append(used)
        return scores

    total = combine_scores(step, score_term)
    scores = settled(np.array([total, *columns])).T
    blobs = pick(batch.pack.blobs.ids.take(batch.rows()[0]), np.concatenate(places).T, absent=0)
    return Scored(batch.pack.ids.take(batch.images), scores[:, 0], scores[:, 1:], blobs)


def _floors(step: Plan, floor: float) -> Iterator[tuple[Term, float]]:
    """Yield the terms that must pass some score for a plan to pass `floor`, with that score."""
    match step:
        case Combination(operator, operands):
            for operand, weight in operands if operator is AND else ():
                yield from _floors(operand, AND.unweigh(floor, weight)) if weight else ()
        case Negation():
            pass
        case term:
            yield term, max(floor, 0)


def settled(scores: Floats) -> Floats:
    """Drop the last bits, so that scores which differ only by rounding tie, and ids decide."""
    fractions, exponents = np.frexp(scores)
    rounded: Floats = np.ldexp(np.rint(fractions * 2.0**_BITS), exponents - _BITS)
    return rounded


def labelled(label: LabelTerm, batch: Batch) -> Floats:
    """Return 1 for each blob of a batch that has a label, and 0 for the others."""
    ids = batch.pack.blobs.ids.take(batch.rows()[0])
    return (label.blobs.searchsorted(ids, "right") - label.blobs.searchsorted(ids)).astype(float)


class Scorer:
    """A plan's terms against one batch."""

    def __init__(self, batch: Batch, pulse: Pulse) -> None:
        self._batch, self._pulse = batch, pulse
        self._readings: dict[str, Reading] = {}
        self._scores: dict[Expression, Floats] = {}
        self._partners: dict[RelationTerm, Ints] = {}

    def term(self, term: Term, least: float) -> tuple[Floats, Ints]:
        """Return each image's score, and (roles, images) places of the blobs used, −1 for none.

        A score up to `least` may come out lower.
        """
        batch = self._batch
        match term:
            case Match():  # the curve is applied last, and only to the nearest
                runs = batch.rows(term.scope)[1]
                nearness, places = greatest(-self._distances(term), runs, -np.inf)
                used = places if term.scope == "blob" else np.full_like(places, -1)
                return term.curve.scores(-nearness), used[None]
            case RelationTerm() if term not in self._scores and batch.pack is batch.pack.source:
                scores, partners = self._sides(term).by_image(least)
                scores, places = greatest(scores, batch.rows()[1])
                return scores, np.array([places, *self._paired(term, places, partners)])
            case LabelTerm() | SameTerm() | RelationTerm():
                scores, places = greatest(self.blobs(term), batch.rows()[1])
                return scores, np.array([places, *self.partners(term, places)])
            case CountTerm():
                return self._tally(term, least)

    def blobs(self, expression: Expression) -> Floats:
        """Return each blob's score."""
        if expression not in self._scores:
            self._scores[expression] = self._score_blobs(expression)
        return self._scores[expression]

    def _score_blobs(self, expression: Expression) -> Floats:
        match expression:
            case Match():
                return expression.curve.scores(self._distances(expression))
            case LabelTerm():
                return labelled(expression, self._batch)
            case SameTerm():
                return combine_scores(expression.formula, lambda inner, _: self.blobs(inner))
            case RelationTerm() if self._batch.pack is not self._batch.pack.source:
                return self._among_neighbours(expression)
            case RelationTerm():
                scores, self._partners[expression] = self._sides(expression).by_blob()
                return scores

    def _distances(self, match: Match) -> Floats:
        self._pulse()
        if (scope := match.scope) not in self._readings:
            self._readings[scope] = Reading(self._batch.pack, self._batch.rows(scope)[0])
        return self._readings[scope].distances(match)

    def _sides(self, pair: RelationTerm) -> Sides:
        first, second = self.blobs(pair.first), self.blobs(pair.second)
        things = (
            Things(self._batch, first, True, self._pulse)
            if pair.suppress_duplicates and pair.same_kind
            else None
        )
        return Sides(
            self._batch, pair.relation, first, second, pair.suppress_duplicates, self._pulse, things
        )

    def _among_neighbours(self, pair: RelationTerm) -> Floats:
        """Score a relation where blobs stand for images, by scoring their real images."""
        source, (rows, _) = self._batch.pack.source, self._batch.rows()
        scores = np.zeros(len(rows))
        for batch in split(source, np.unique(source.tables["blob"].owners(rows)), pair):
            _, here, there = np.intersect1d(rows, batch.rows()[0], True, return_indices=True)
            scores[here] = Scorer(batch, self._pulse).blobs(pair).take(there)
        return scores

    def _tally(self, tally: CountTerm, least: float) -> tuple[Floats, Ints]:
        scores = self.blobs(tally.operand)
        if isinstance(tally.formula, int):  # a count that only asks for enough
            scores = scores * (scores > least)
        things = Things(self._batch, scores, tally.suppress_duplicates, self._pulse)
        places = things.best(tally.most)
        each = np.array([places.T, *self.partners(tally.operand, places.T)])
        used = np.full((len(blob_roles(tally)), len(places)), -1)
        used[: each.shape[0] * each.shape[1]] = each.swapaxes(0, 1).reshape(-1, len(places))
        return combine_scores(tally.formula, lambda n, _: things.nth(places, n)), used

    def partners(self, expression: Expression, places: Ints) -> list[Ints]:
        """Return the places of the other blobs that it used, as `blob_roles` lists them."""
        match expression:
            case Match() | LabelTerm():
                return []
            case SameTerm():
                inner = terms(expression.formula)
                return [x for term in inner for x in self.partners(term, places)]
            case RelationTerm():
                partners = self._partners.get(expression, np.empty(0, np.intp))
                return self._paired(expression, places, partners)

    def _paired(self, pair: RelationTerm, places: Ints, partners: Ints) -> list[Ints]:
        others = pick(partners, places)
        beyond = self.partners(pair.second, others)
        return [others, *beyond, *self.partners(pair.first, places)]
