"""Compute exact scores for a batch of images. This is the query language's meaning, on arrays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import Batch, RowReader, batches
from blobsql.engine.pack import Pack
from blobsql.engine.relations_and_counts import RankedBlobs, RelationScorer
from blobsql.engine.tuning import Context
from blobsql.language.plan import (
    Combination,
    ConditionTerm,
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
from blobsql.model.arrays import Floats, Ints, Mask, is_in, max_of_runs, take_or

_SCORE_BITS = 36


class Scored(NamedTuple):
    """Images with their scores, each term's score, and the blobs that gave those scores."""

    ids: Ints
    scores: Floats
    term_scores: Floats  # (images, terms)
    blobs: Ints  # (images, roles): blob ids for each term's `blob_roles` in turn, 0 for none
    boxes: Floats  # (images, roles, 4): those blobs' boxes, in float32. Arbitrary for no blob

    @classmethod
    def empty(cls, plan: Plan) -> "Scored":
        """Return no images, in arrays of the widths that a plan needs."""
        widths = [len(blob_roles(term)) for term in terms(plan)]
        blobs = np.empty((0, sum(widths)), np.int64)
        boxes = np.empty((*blobs.shape, 4), np.float32)
        return cls(np.empty(0, np.int64), np.empty(0), np.empty((0, len(widths))), blobs, boxes)

    def take(self, chosen: "Ints | Mask | slice") -> "Scored":
        """Return some of the images."""
        return Scored._make(column[chosen] for column in self)


def score(plan: Plan, batch: Batch, context: Context, threshold: float = 0) -> Scored:
    """Score a batch of images. A score that is no more than `threshold` may come out too low."""
    scorer, thresholds = Scorer(batch, context), dict(term_thresholds(plan, threshold))
    columns: list[Floats] = []
    positions: list[Ints] = []

    def score_term(term: Term, _positive: bool) -> Floats:
        scores, used = scorer.image_scores(term, thresholds.get(term, 0))
        columns.append(scores)
        positions.append(used)
        return scores

    total = combine_scores(plan, score_term)
    scores = round_scores(np.array([total, *columns])).T
    blobs, rows = batch.pack.blobs, take_or(batch.rows()[0], np.concatenate(positions).T)
    boxes = blobs.box.take(rows, axis=0) if len(blobs.ids) else np.zeros((*rows.shape, 4), "f4")
    image_ids, blob_ids = batch.pack.ids.take(batch.images), take_or(blobs.ids, rows, default=0)
    return Scored(image_ids, scores[:, 0], scores[:, 1:], blob_ids, boxes)


def term_thresholds(plan: Plan, threshold: float) -> Iterator[tuple[Term, float]]:
    """Yield each term that must exceed some score for a plan to exceed `threshold`, with it."""
    match plan:
        case Combination(operator, operands):
            for operand, weight in operands:
                if operator.conjunctive and weight:
                    yield from term_thresholds(operand, operator.unweigh(threshold, weight))
        case Negation():
            pass
        case term:
            yield term, max(threshold, 0)


def round_scores(scores: Floats) -> Floats:
    """Round to 36 significant bits, so that scores which differ only by rounding errors tie."""
    fractions, exponents = np.frexp(scores)
    rounded: Floats = np.ldexp(np.rint(fractions * 2.0**_SCORE_BITS), exponents - _SCORE_BITS)
    return rounded


def label_scores(label: LabelTerm, batch: Batch) -> Floats:
    """Return 1 for each blob of a batch that has a label, and 0 for the others."""
    return _membership(batch.pack.blobs.ids.take(batch.rows()[0]), label.blobs)


def condition_scores(condition: ConditionTerm, batch: Batch) -> Floats:
    """Return 1 for each image of a batch that meets a `taken` or `named`, and 0 for the others."""
    return _membership(batch.pack.ids.take(batch.images), condition.images)


def members(term: LabelTerm | ConditionTerm, pack: Pack) -> Mask:
    """Return which of a pack's images have a blob with a label, or meet a `taken` or `named`."""
    if isinstance(term, LabelTerm) and pack.ranks_blobs:
        return is_in(pack.ids, term.blobs)
    return is_in(pack.ids, term.images)


def _membership(ids: Ints, members: Ints) -> Floats:
    return (members.searchsorted(ids, "right") - members.searchsorted(ids)).astype(float)


class Scorer:
    """Scores terms and blob expressions on one batch, computing each expression only once."""

    def __init__(self, batch: Batch, context: Context) -> None:
        self._batch, self._context = batch, context
        self._readers: dict[str, RowReader] = {}
        self._blob_scores: dict[Expression, Floats] = {}
        self._partners: dict[RelationTerm, Ints] = {}

    def image_scores(self, term: Term, threshold: float = 0) -> tuple[Floats, Ints]:
        """Return each image's score for a term, and the positions of the blobs that gave it.

        The positions are (roles, images), with −1 for none. A score that is no more than
        `threshold` may come out too low.
        """
        batch = self._batch
        match term:
            case Match():  # only each image's nearest row needs to go through the curve
                offsets = batch.rows(term.scope)[1]
                nearness, best = max_of_runs(-self._distances(term), offsets, -np.inf)
                used = best if term.scope == "blob" else np.full_like(best, -1)
                return term.curve.scores(-nearness), used[None]
            case RelationTerm() if term not in self._blob_scores and not batch.pack.ranks_blobs:
                scores, partners = self._relation(term).best_blobs(threshold)
                scores, best = max_of_runs(scores, batch.rows()[1])
                return scores, np.array([best, *self._relation_partners(term, best, partners)])
            case LabelTerm() | SameTerm() | RelationTerm():
                scores, best = max_of_runs(self.blob_scores(term), batch.rows()[1])
                return scores, np.array([best, *self.partners(term, best)])
            case CountTerm():
                return self._count(term, threshold)
            case ConditionTerm():
                return condition_scores(term, batch), np.full((1, len(batch.images)), -1)

    def blob_scores(self, expression: Expression) -> Floats:
        """Return each blob's score for an expression."""
        if expression not in self._blob_scores:
            self._blob_scores[expression] = self._compute_blob_scores(expression)
        return self._blob_scores[expression]

    def partners(self, expression: Expression, positions: Ints) -> list[Ints]:
        """Return the blobs that an expression's relations paired with those at `positions`.

        There is an array of positions for each of the expression's `blob_roles` after the first.
        """
        match expression:
            case Match() | LabelTerm():
                return []
            case SameTerm():
                inner = terms(expression.formula)
                return [x for term in inner for x in self.partners(term, positions)]
            case RelationTerm():
                partners = self._partners.get(expression, np.empty(0, np.intp))
                return self._relation_partners(expression, positions, partners)

    def _relation_partners(self, term: RelationTerm, positions: Ints, partners: Ints) -> list[Ints]:
        """Do as `partners` does for a relation, given the partner of every blob."""
        seconds = take_or(partners, positions)
        nested = [*self.partners(term.second, seconds), *self.partners(term.first, positions)]
        return [seconds, *nested]

    def _compute_blob_scores(self, expression: Expression) -> Floats:
        match expression:
            case Match():
                return expression.curve.scores(self._distances(expression))
            case LabelTerm():
                return label_scores(expression, self._batch)
            case SameTerm():
                return combine_scores(expression.formula, lambda inner, _: self.blob_scores(inner))
            case RelationTerm() if self._batch.pack.ranks_blobs:
                return self._relation_in_real_images(expression)
            case RelationTerm():
                scores, self._partners[expression] = self._relation(expression).all_blobs()
                return scores

    def _distances(self, match: Match) -> Floats:
        self._context.check_cancel()
        if (scope := match.scope) not in self._readers:
            self._readers[scope] = RowReader(self._batch.pack, self._batch.rows(scope)[0])
        return self._readers[scope].distances(match)

    def _relation(self, term: RelationTerm) -> RelationScorer:
        batch, context, suppress = self._batch, self._context, term.suppress_duplicates
        first, second = self.blob_scores(term.first), self.blob_scores(term.second)
        ranked = RankedBlobs(batch, first, True, context) if suppress and term.same_kind else None
        return RelationScorer(batch, term.relation, first, second, suppress, context, ranked)

    def _relation_in_real_images(self, term: RelationTerm) -> Floats:
        """Score a relation in a pack that ranks blobs, by scoring the images that they are in."""
        source, (rows, _) = self._batch.pack.source, self._batch.rows()
        scores = np.zeros(len(rows))
        for batch in batches(source, np.unique(source.tables["blob"].owners(rows)), term):
            _, here, there = np.intersect1d(rows, batch.rows()[0], True, return_indices=True)
            scores[here] = Scorer(batch, self._context).blob_scores(term).take(there)
        return scores

    def _count(self, term: CountTerm, threshold: float) -> tuple[Floats, Ints]:
        """Do as `image_scores` does for a count."""
        scores = self.blob_scores(term.operand)
        if isinstance(term.formula, int):  # for "at least n", blobs that score low can't matter
            scores = scores * (scores > threshold)
        ranked = RankedBlobs(self._batch, scores, term.suppress_duplicates, self._context)
        best = ranked.best(term.most)
        each = np.array([best.T, *self.partners(term.operand, best.T)])
        used = np.full((len(blob_roles(term)), len(best)), -1)
        used[: each.shape[0] * each.shape[1]] = each.swapaxes(0, 1).reshape(-1, len(best))
        return combine_scores(term.formula, lambda n, _: ranked.nth_score(best, n)), used
