"""Exact scores: the definition of the language, on arrays."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from blobsql.arrays import Floats, Ints, Mask, offsets_of, reduce_runs, spread
from blobsql.engine.pack import Pack, Table
from blobsql.language.operators import complement, similarity
from blobsql.language.plan import Combination, Match, Negation, Pair, Step, Term
from blobsql.spaces import Column

Pulse: TypeAlias = Callable[[], None]  # called often during long work; it may raise to stop it

BATCH = 16_384  # rows scored at once, which bounds memory and the time between pulses
_BITS = 36


class Scored(NamedTuple):
    """Images with their scores. For each term, its score and the ids of its blobs, 0 for none."""

    ids: Ints
    scores: Floats
    term_scores: Floats  # (images, terms)
    blobs: Ints  # (images, terms, 2)

    def take(self, chosen: "Ints | Mask | slice") -> "Scored":
        return self._make(array[chosen] for array in self)


def fold(step: Step, score: Callable[[Term, bool], Floats], positive: bool = True) -> Floats:
    """Combine terms' scores as a plan says. `score` is told whether the term raises the total."""
    if isinstance(step, Negation):
        return complement(fold(step.operand, score, not positive), step.cutoff)
    if isinstance(step, Combination):
        operands = (step.operator.weigh(fold(x, score, positive), w) for x, w in step.operands)
        return reduce(step.operator.combine, operands)
    return score(step, positive)


def score(step: Step, pack: Pack, images: Ints, pulse: Pulse) -> Scored:
    """Score some images of a pack."""
    term_scores, blobs = [], []
    rows = {}

    def score_term(term: Term, _positive: bool) -> Floats:
        pulse()
        scope = term.scope if isinstance(term, Match) else "blob"
        table = pack.tables[scope]
        if scope not in rows:
            rows[scope] = table.rows(images)
        if isinstance(term, Match):
            scores, winners = _best_blobs(term, table, *rows[scope])
        else:
            scores, winners = _best_pairs(term, pack, images, *rows[scope])
        ids = np.zeros((len(images), 2), np.int64)
        if scope == "blob" and table.size:
            ids[:, : len(winners)] = (table.facts["id"].take(winners) * (winners >= 0)).T
        term_scores.append(scores)
        blobs.append(ids)
        return scores

    scores = settled(fold(step, score_term))
    return Scored(
        pack.ids.take(images),
        scores,
        settled(np.array(term_scores).T),
        np.array(blobs).swapaxes(0, 1),
    )


def settled(scores: Floats) -> Floats:
    """Drop the last bits, so that scores which differ only by rounding tie, and ids decide."""
    fractions, exponents = np.frexp(scores)
    rounded: Floats = np.ldexp(np.rint(fractions * 2.0**_BITS), exponents - _BITS)
    return rounded


def eligible(match: Match, facts: Column, rows: "Ints | slice") -> "Mask | None":
    """Return which rows (or cells) a match may choose from, or None if any."""
    allowed = facts["center"][rows] if match.center else None
    if match.min_area:
        large: Mask = facts["area"][rows] >= np.float64(match.min_area)
        return large if allowed is None else allowed & large
    return allowed


def where_eligible(
    match: Match, table: Table, rows: Ints, measure: Callable[[Ints], Floats]
) -> Floats:
    """Measure the rows that a match may choose from. The others are infinitely far."""
    allowed = eligible(match, table.facts, rows)
    if allowed is None:
        return measure(rows)
    found = np.full(len(rows), np.inf)
    found[allowed] = measure(rows[allowed])
    return found


def distances(match: Match, table: Table, rows: Ints) -> Floats:
    """Return the weighted distance from a match's example to some rows."""

    def measure(rows: Ints) -> Floats:
        total = np.zeros(len(rows))
        for part in match.parts:
            total += part.weight * part.measure(table.columns[part.feature], rows)
        return total

    return where_eligible(match, table, rows, measure)


def _least(values: Floats, runs: Ints) -> tuple[Floats, Ints]:
    """Return each run's least value and where it first stands: infinity and −1 if it has none."""
    least = reduce_runs(np.minimum, values, runs, np.inf)
    (places,) = (values == least.repeat(runs[1:] - runs[:-1])).nonzero()
    if not len(places):
        return least, np.full(len(least), -1)
    first = places.take(places.searchsorted(runs[:-1]), mode="clip")
    first[least == np.inf] = -1
    return least, first


def _pick(rows: Ints, places: Ints) -> Ints:
    return np.where(places < 0, -1, rows.take(places)) if len(rows) else places


def _best_blobs(match: Match, table: Table, rows: Ints, runs: Ints) -> tuple[Floats, Ints]:
    least, places = _least(distances(match, table, rows), runs)
    return similarity(least), _pick(rows, places)[None]


def _best_pairs(
    pair: Pair, pack: Pack, images: Ints, rows: Ints, runs: Ints
) -> tuple[Floats, Ints]:
    table = pack.tables["blob"]
    first, second = (similarity(distances(x, table, rows)) for x in (pair.first, pair.second))

    # Every blob j meets each other blob k of its image.
    counts = runs[1:] - runs[:-1]
    others = (counts - 1).repeat(counts)
    k, _ = spread(runs[:-1].repeat(counts), others)
    j = np.arange(len(rows)).repeat(others)
    k += k >= j
    sizes = counts * (counts - 1)
    pairs = _Pairs(pack, images.repeat(sizes), rows.take(j), rows.take(k))

    both = np.minimum(first.take(j), second.take(k))
    scores = np.minimum(both, np.maximum(pair.relation.array(pairs), 0))
    least, places = _least(np.where(both > 0, -scores, np.inf), offsets_of(sizes))
    return np.maximum(-least, 0), np.array([_pick(pairs.j, places), _pick(pairs.k, places)])


class _Pairs(NamedTuple):
    """Pairs of rows, as `relations.Pairs`."""

    pack: Pack
    images: Ints
    j: Ints
    k: Ints

    def offsets(self) -> tuple[Floats, Floats]:
        facts = self.pack.tables["blob"].facts
        dx, dy = (
            np.subtract(facts[axis].take(self.k), facts[axis].take(self.j), dtype=np.float64)
            for axis in "xy"
        )
        return dx * self.pack.widths.take(self.images), dy * self.pack.heights.take(self.images)

    def diagonals(self) -> Floats:
        lengths: Floats = np.hypot(self.pack.widths[self.images], self.pack.heights[self.images])
        return lengths

    def borders(self) -> tuple[Floats, Floats]:
        starts = self.pack.tables["blob"].starts
        first, square = starts[self.images], self.pack.border_starts[self.images]
        count, j, k = starts[self.images + 1] - first, self.j - first, self.k - first
        shares = self.pack.borders
        return shares[square + j * count + k] / 255, shares[square + k * count + j] / 255
