"""Upper bounds of images' scores, computed from proxies without reading any descriptor.

AND, OR and blend never lower a score when an operand's score rises, and NOT always does. So a
plan's upper bound combines upper bounds of its plain terms with lower bounds of the negated ones.
"""

from functools import partial

import numpy as np

from blobsql.engine.batch import Batch
from blobsql.engine.relations_and_counts import RankedBlobs, RelationScorer
from blobsql.engine.scanner import Scanner
from blobsql.engine.scoring import condition_scores, label_scores
from blobsql.engine.tuning import Context
from blobsql.language.plan import (
    ConditionTerm,
    CountTerm,
    Expression,
    LabelTerm,
    Match,
    Plan,
    RelationTerm,
    SameTerm,
    Term,
    combine_scores,
)
from blobsql.model.arrays import Floats, Ints, reduce_runs


class ProxyBounds:
    """Bounds scores in one pack. An upper bound that is under `threshold` may be loose.

    The private methods return an upper bound if `upper` is true, and otherwise a lower bound.
    """

    def __init__(self, scanner: Scanner, threshold: float, context: Context) -> None:
        self._scanner, self._context = scanner, context
        self._negligible = max(threshold, 0) * (1 - 1e-6)  # scores up to this need no telling apart

    def upper(self, plan: Plan, batch: Batch) -> Floats:
        """Return an upper bound of each image's score."""
        return combine_scores(plan, partial(self._of_images, batch))

    def _of_images(self, batch: Batch, term: Term, upper: bool) -> Floats:
        """Bound each image's score for a term."""
        match term:
            case Match():
                rows, offsets = batch.rows(term.scope)
                distances = self._distances(term, rows, lower=upper)
                return term.curve.scores(reduce_runs(np.minimum, distances, offsets, np.inf))
            case RelationTerm() if upper and not batch.pack.ranks_blobs:
                scores, _ = self._relation(batch, term).best_blobs(self._negligible)
                scores = np.maximum(scores, self._negligible)
            case LabelTerm() | SameTerm() | RelationTerm():
                scores = self._of_blobs(batch, term, upper)
            case ConditionTerm():
                return condition_scores(term, batch)
            case CountTerm():
                return combine_scores(term.formula, partial(self._of_nth, batch, term), upper)
        return reduce_runs(np.maximum, scores, batch.rows()[1], 0)

    def _of_nth(self, batch: Batch, count: CountTerm, n: int, upper: bool) -> Floats:
        """Bound the score of each image's n-th best thing."""
        # Suppression only removes blobs, and never the best one. So ignoring it gives a valid upper
        # bound for any n, and a valid lower bound for n = 1.
        if count.suppress_duplicates and n > 1 and not upper:
            return np.zeros(len(batch.images))
        scores = self._of_blobs(batch, count.operand, upper)
        negligible = self._negligible if upper else 0
        ranked = RankedBlobs(batch, scores * (scores > negligible), False, self._context)
        return np.maximum(ranked.nth_score(ranked.best(n), n), negligible)

    def _of_blobs(self, batch: Batch, expression: Expression, upper: bool) -> Floats:
        """Bound each blob's score for an expression."""
        match expression:
            case Match():
                distances = self._distances(expression, batch.rows()[0], lower=upper)
                return expression.curve.scores(distances)
            case LabelTerm():
                return label_scores(expression, batch)
            case SameTerm():
                return combine_scores(expression.formula, partial(self._of_blobs, batch), upper)
            case RelationTerm() if not upper:
                return np.zeros(len(batch.owners))
            case RelationTerm() if batch.pack.ranks_blobs:  # the partner is not in the batch
                return self._of_blobs(batch, expression.first, True)
            case RelationTerm():
                scores, _ = self._relation(batch, expression).all_blobs(self._negligible)
                return np.maximum(scores, self._negligible)

    def _distances(self, match: Match, rows: Ints, lower: bool) -> Floats:
        if match.constant:
            return np.zeros(len(rows))
        return self._scanner.distance_bounds(match, rows, lower)

    def _relation(self, batch: Batch, term: RelationTerm) -> RelationScorer:
        """Return a scorer of a relation over its operands' upper bounds."""
        first = self._of_blobs(batch, term.first, True)
        second = first if term.same_kind else self._of_blobs(batch, term.second, True)
        # Bounds can't tell which of two duplicates scores higher, so in general such a pair must be
        # allowed. But things of one kind are never related to their own duplicates. With one array
        # for both operands, the scorer's rule for duplicates rejects exactly those pairs.
        suppress = term.suppress_duplicates and term.same_kind
        return RelationScorer(batch, term.relation, first, second, suppress, self._context)
