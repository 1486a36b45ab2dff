"""Bound the scores of a pack's images for a plan with embeddings, from what is known of its terms.

AND, OR and blend never lower a score when an operand's score rises, and NOT always does. So a
plan's upper bound combines upper bounds of its plain terms with lower bounds of the negated ones.
A count, a relation or a `same` is bounded by its operands, and by any scores that it had before.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from blobsql.engine import fast_scan, levels
from blobsql.engine.known_bounds import BestCosines, Cache, KnownBounds
from blobsql.engine.levels import SCORE_SCALE, Scale
from blobsql.engine.pack import Pack
from blobsql.engine.scoring import Scored, members, term_thresholds
from blobsql.engine.tuning import Context
from blobsql.language import plan_json
from blobsql.language.operators import complement
from blobsql.language.plan import (
    Combination,
    ConditionTerm,
    CountTerm,
    Formula,
    LabelTerm,
    Match,
    Negation,
    Part,
    Plan,
    RelationTerm,
    SameTerm,
    Term,
    combine_scores,
    matches,
    terms,
)
from blobsql.language.relations import SCORE_STEPS
from blobsql.model.arrays import Floats, Ints, Mask


class _Need(NamedTuple):
    """For a plan to reach a threshold, it helps if a match scores at least (or at most) `score`.

    If `required`, the plan can't reach the threshold otherwise.
    """

    match: Match
    score: float
    at_least: bool
    required: bool


class PlanBounds:
    """The part of a plan's bounds that is the same for every pack of a search."""

    def __init__(self, plan: Plan, ranks_blobs: bool, cache: Cache | None) -> None:
        self.plan, self.ranks_blobs, self.cache = plan, ranks_blobs, cache
        self.parts = {x: part for x in matches(plan) if (part := x.embedding)}
        self.has_cells = any(x.has_cells for x in matches(plan))
        self.keys: dict[Term, bytes] = {
            x: json.dumps(plan_json.encode(x)).encode()
            for x in terms(plan)
            if isinstance(x, CountTerm | RelationTerm | SameTerm) and cache and not ranks_blobs
        }
        # The share of images that were left after each match was last tightened.
        self.shares_left: dict[Match, float] = {}
        self._needs_at: dict[float, list[_Need]] = {}
        self._scales: dict[tuple[Match, float], Scale] = {}

    def scale(self, match: Match, origin: float) -> Scale:
        """Return the scores that the levels of a match's embedding stand for."""
        if (match, origin) not in self._scales:
            part = self.parts[match]
            weight = 2 * part.weight * float(part.point @ part.point)
            self._scales[match, origin] = levels.cosine_scale(match.curve, weight, origin)
        return self._scales[match, origin]

    def needs(self, threshold: float) -> list[_Need]:
        """Return what a threshold needs of each match, starting with the best ones to tighten.

        A whole image has one embedding and its blobs have many, so a `scene` comes first.
        """
        if threshold not in self._needs_at:
            self._needs_at[threshold] = list(self._needs(self.plan, threshold, True, True, False))
        return sorted(
            self._needs_at[threshold],
            key=lambda x: (
                x.match.scope == "blob",
                not x.at_least,
                not x.required,
                self.shares_left.get(x.match, 0),
            ),
        )

    def _needs(
        self,
        formula: Formula[Term | int],
        score: float,
        at_least: bool,
        required: bool,
        of_blob: bool,
        counted: Term | None = None,
    ) -> Iterator[_Need]:
        """Yield what it takes for a formula to score at least (or else at most) `score`.

        It is the score `of_blob`, or else of an image. Almost every image has a blob that scores
        low, so nothing follows from that. In a count's formula, numbers stand for `counted` things.
        """
        match formula:
            case Negation(operand, cutoff):
                opposite = float(complement(np.array([min(max(score, 0), 1)]), cutoff)[0])
                yield from self._needs(operand, opposite, not at_least, required, of_blob, counted)
            case Combination(operator, operands):
                required = required and operator.conjunctive == at_least
                for operand, weight in operands:
                    if weight:
                        each = operator.unweigh(score, weight)
                        yield from self._needs(operand, each, at_least, required, of_blob, counted)
            case Match() if formula in self.parts and (at_least or not of_blob):
                if at_least or _only_embedding(formula):
                    yield _Need(formula, score, at_least, required)
            case SameTerm() if at_least or self.ranks_blobs:
                of_blob = not self.ranks_blobs
                yield from self._needs(formula.formula, score, at_least, required, of_blob)
            case RelationTerm(first=first, second=second) if at_least:
                for side in (first,) if self.ranks_blobs else (first, second):
                    yield from self._needs(side, score, True, required, of_blob)
            case CountTerm(operand=things):
                yield from self._needs(formula.formula, score, at_least, required, False, things)
            case int(n) if counted and (n > 0 if at_least else n == 1):
                yield from self._needs(counted, score, at_least, required, False)


class ImageBounds:
    """Upper bounds of the scores of one pack's images, which can be tightened where needed.

    Its methods take and return images in rising order.
    """

    def __init__(self, shared: PlanBounds, pack: Pack, context: Context) -> None:
        self.shared, self._pack, self._context = shared, pack, context
        self._by_embedding: dict[tuple[str, str, bytes], BestCosines] = {}
        self._cosines = {x: self._best_cosines(x, part) for x, part in shared.parts.items()}
        self._scales = {x: shared.scale(x, known.origin) for x, known in self._cosines.items()}
        self._scores = {x: KnownBounds(pack, key, shared.cache) for x, key in shared.keys.items()}
        self._members: dict[Term, Mask] = {}
        self._scanned: list[BestCosines] = []  # those that hold `row_bounds`, oldest first

    def possible(self, allowed: Mask, threshold: float) -> Ints:
        """Return the allowed images that pass a quick test of the matches that a plan requires."""
        for need in self.shared.needs(threshold):
            if need.required and need.at_least and (level := self._level(need)):
                allowed = allowed & (self._cosines[need.match].upper >= level)
        return allowed.nonzero()[0]

    def upper(self, images: Ints) -> Floats:
        """Return an upper bound of each image's score, before that is rounded."""
        return combine_scores(self.shared.plan, partial(self._of_term, images))

    def prepare(self, images: Ints) -> None:
        """If nothing is known of any match, find out enough to guess which images are best."""
        needs = [x for x in self.shared.needs(0) if x.at_least]
        if needs and all(self._cosines[x.match].is_new for x in needs):
            first = self._cosines[needs[0].match]
            if first.worth_a_scan(len(images)):
                self._scan(first, needs)
            elif needs[0].match.scope == "image":
                first.tighten_above(images, 0)

    def tighten(self, images: Ints, threshold: float, few: float) -> Ints:
        """Return the images that may reach a threshold, tightening matches until `few` are left."""
        needs = self.shared.needs(threshold)
        for place, need in enumerate(needs):
            cosines, level = self._cosines[need.match], self._level(need)
            if len(images) <= few:
                break
            if cosines.is_word:
                continue
            if not need.at_least:
                if not len(wanted := cosines.undecided(images, level)):
                    continue
                cosines.tighten_below(wanted, level)
            elif len(wanted := cosines.above(images, level)):
                if cosines.worth_a_scan(len(wanted)):
                    self._scan(cosines, needs[place:])
                    wanted = cosines.above(self._reaching(images, threshold), level)
                cosines.tighten_above(wanted, level)
            else:
                continue
            before, images = len(images), self._reaching(images, threshold)
            self.shared.shares_left[need.match] = len(images) / before
        return images

    def scoring_threshold(self, threshold: float) -> float:
        """Return the threshold to score images at: a lower one, if their scores are to be kept.

        With a third of the odds, those scores can rule the images out in later searches.
        """
        return threshold / (threshold + 3 * (1 - threshold)) if self._scores else threshold

    def record(self, images: Ints, scored: Scored, threshold: float) -> None:
        """Note the scores of counts, relations and `same`, as scoring at a threshold gave them."""
        if self._scores:
            plan = self.shared.plan
            thresholds = dict(term_thresholds(plan, threshold))
            for term, scores in zip(terms(plan), scored.term_scores.T, strict=True):
                if term in self._scores:
                    highest = np.maximum(scores, thresholds.get(term, 0))
                    lower, upper = levels.of_scores(scores), levels.of_scores(highest)
                    if (upper < self._scores[term].upper.take(images)).any():
                        self._scores[term].narrow(images, lower, upper)

    def save(self) -> None:
        """Put what this search has learned in the cache."""
        for known in (*self._by_embedding.values(), *self._scores.values()):
            known.save()

    def _best_cosines(self, match: Match, part: Part) -> BestCosines:
        """Return the bounds for a match's embedding. Matches with the same one share them."""
        if (key := (match.scope, part.feature, part.descriptor)) not in self._by_embedding:
            self._by_embedding[key] = BestCosines(
                self._pack, match.scope, part, self.shared.cache, self._context
            )
        return self._by_embedding[key]

    def _level(self, need: _Need) -> int:
        """Return the lowest (or else the highest) level at which a match may meet a need."""
        scale = self._scales[need.match]
        if need.at_least:
            return min(int(scale.highest.searchsorted(need.score)), levels.TOP)
        return max(int(scale.lowest.searchsorted(need.score, "right")) - 1, 0)

    def _reaching(self, images: Ints, threshold: float) -> Ints:
        return images[self.upper(images) >= threshold]

    def _scan(self, first: BestCosines, needs: list[_Need]) -> None:
        """Scan for one embedding and, at little more cost, for the next few of its column."""
        others = (self._cosines[x.match] for x in needs if x.at_least)
        group = [x for x in others if x.column is first.column and not (x.is_word or x.row_bounds)]
        group = list(dict.fromkeys([first, *group]))[: fast_scan.MAX_QUERIES]
        room = self._context.tuning.max_row_bounds // len(first.column.codes) - len(group)
        while len(self._scanned) > max(room, 0):
            self._scanned.pop(0).row_bounds = None
        BestCosines.scan(group)
        self._scanned += group

    def _of_term(self, images: Ints, term: Term, upper: bool) -> Floats:
        """Return an upper (or else a lower) bound of each image's score for a term."""
        bound = self._from_operands(images, term, upper)
        if not (known := self._scores.get(term)):
            return bound
        if upper:
            return np.minimum(bound, SCORE_SCALE.highest.take(known.upper.take(images)))
        return np.maximum(bound, SCORE_SCALE.lowest.take(known.lower.take(images)))

    def _from_operands(self, images: Ints, term: Term, upper: bool) -> Floats:
        ranks_blobs = self._pack.ranks_blobs
        match term:
            # A match's other features only add to its distance, and its limits only drop blobs.
            case Match() if term in self._cosines and upper:
                return self._scales[term].highest.take(self._cosines[term].upper.take(images))
            case Match() if term in self._cosines and _only_embedding(term):
                return self._scales[term].lowest.take(self._cosines[term].lower.take(images))
            case LabelTerm() | ConditionTerm():
                if term not in self._members:
                    self._members[term] = members(term, self._pack)
                return self._members[term].take(images).astype(float)
            case SameTerm() if upper or ranks_blobs:
                return combine_scores(term.formula, partial(self._of_blob, images), upper)
            case RelationTerm() if upper:
                first = self._of_term(images, term.first, True)
                if ranks_blobs:  # the partner then counts as another image
                    return first
                return np.minimum(first, self._of_term(images, term.second, True))
            case CountTerm():
                return combine_scores(term.formula, partial(self._of_nth, images, term), upper)
            case Match() | SameTerm() | RelationTerm():
                return np.full(len(images), float(upper))

    def _of_blob(self, images: Ints, term: Term, upper: bool) -> Floats:
        """Bound the score of every one of each image's blobs."""
        if upper or self._pack.ranks_blobs:
            return self._of_term(images, term, upper)
        return np.zeros(len(images))

    def _of_nth(self, images: Ints, count: CountTerm, n: int, upper: bool) -> Floats:
        """Bound the score of each image's n-th best thing."""
        if n == 0 or not (upper or n == 1):
            return np.full(len(images), float(n == 0))
        best = self._of_term(images, count.operand, upper)
        # Things are ranked by rounded scores, so the first may be a step under the best blob.
        return best if upper else np.maximum(best - 1 / SCORE_STEPS, 0)


def _only_embedding(match: Match) -> bool:
    """Return whether a match's score depends on nothing but its embedding's cosine."""
    return len(match.parts) == 1 and not match.filtered
