"""Exact scores: the definition of the language, on arrays."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import Batch, Pulse
from blobsql.language.operators import complement, similarity
from blobsql.language.plan import Combination, Match, Negation, Pair, Step, Term, terms
from blobsql.model.arrays import Floats, Ints, Mask, reduce_runs

_BITS = 36


class Scored(NamedTuple):
    """Images with their scores. For each term, its score and the ids of its blobs, 0 for none."""

    ids: Ints
    scores: Floats
    term_scores: Floats  # (images, terms)
    blobs: Ints  # (images, terms, 2)

    @classmethod
    def empty(cls, step: Step) -> "Scored":
        shape = (0, len(terms(step)))
        return cls(np.empty(0, np.int64), np.empty(0), np.empty(shape), np.empty((*shape, 2), int))

    def take(self, chosen: "Ints | Mask | slice") -> "Scored":
        ids, scores, term_scores, blobs = self
        return Scored(ids[chosen], scores[chosen], term_scores[chosen], blobs[chosen])


def fold(step: Step, score: Callable[[Term, bool], Floats], positive: bool = True) -> Floats:
    """Combine terms' scores as a plan says. `score` is told whether the term raises the total."""
    if isinstance(step, Negation):
        return complement(fold(step.operand, score, not positive), step.cutoff)
    if isinstance(step, Combination):
        operands = (step.operator.weigh(fold(x, score, positive), w) for x, w in step.operands)
        return reduce(step.operator.combine, operands)
    return score(step, positive)


def score(step: Step, batch: Batch, pulse: Pulse) -> Scored:
    """Score a batch of images."""
    places = {term: place for place, term in enumerate(terms(step))}
    scores: Floats = np.empty((len(batch.images), len(places) + 1))  # each term's, then the total
    rows = np.full((len(batch.images), len(places), 2), -1)

    def score_term(term: Term, _positive: bool) -> Floats:
        pulse()
        best = _best_blobs(term, batch) if isinstance(term, Match) else _best_pairs(term, batch)
        scores[:, places[term]] = best[0]
        for side, winners in enumerate(best[1:]):
            rows[:, places[term], side] = winners
        return best[0]

    scores[:, -1] = fold(step, score_term)
    scores = settled(scores)
    blobs = np.maximum(_pick(batch.pack.blobs.ids, rows), 0)
    return Scored(batch.pack.ids.take(batch.images), scores[:, -1], scores[:, :-1], blobs)


def settled(scores: Floats) -> Floats:
    """Drop the last bits, so that scores which differ only by rounding tie, and ids decide."""
    fractions, exponents = np.frexp(scores)
    rounded: Floats = np.ldexp(np.rint(fractions * 2.0**_BITS), exponents - _BITS)
    return rounded


def _distances(match: Match, batch: Batch) -> Floats:
    columns = batch.pack.tables[match.scope].columns
    return batch.distances(
        match,
        lambda part, rows: part.space.gather(columns[part.feature], rows),
        lambda part, gathered: part.weight * part.measure(gathered),
    )


def _best_blobs(match: Match, batch: Batch) -> tuple[Floats] | tuple[Floats, Ints]:
    rows, runs = batch.rows(match.scope)
    least, places = _least(_distances(match, batch), runs)
    return (
        (similarity(least), _pick(rows, places)) if match.scope == "blob" else (similarity(least),)
    )


def _best_pairs(pair: Pair, batch: Batch) -> tuple[Floats, Ints, Ints]:
    first, second = (similarity(_distances(x, batch)) for x in (pair.first, pair.second))
    scores, runs, pairs = batch.pairs(pair, first, second, 0)
    least, places = _least(-scores, runs)
    return np.where(places < 0, 0, -least), _pick(pairs.j, places), _pick(pairs.k, places)


def _least(values: Floats, runs: Ints) -> tuple[Floats, Ints]:
    """Return each run's least value and where it first stands: infinity and −1 if it has none."""
    least = reduce_runs(np.minimum, values, runs, np.inf)
    (places,) = (values == least.repeat(runs[1:] - runs[:-1])).nonzero()
    return least, _pick(places, np.where(least < np.inf, places.searchsorted(runs[:-1]), -1))


def _pick(values: Ints, places: Ints) -> Ints:
    """Return the values at some places, and −1 for the place −1."""
    return np.where(places < 0, -1, values.take(places)) if len(values) else places
