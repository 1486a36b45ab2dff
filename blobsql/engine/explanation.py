"""Why images scored as they did."""

from collections.abc import Iterator
from functools import partial
from itertools import islice, repeat
from typing import Any, TypeAlias

import numpy as np

from blobsql.engine import scoring
from blobsql.engine.batch import Batch, Pulse, split
from blobsql.engine.pack import Pack
from blobsql.engine.relations_and_counts import Things
from blobsql.language.operators import complement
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
from blobsql.language.tree import literal
from blobsql.model.arrays import Floats
from blobsql.model.result_pages import Findings, Heading

Trail: TypeAlias = list[tuple[str, Floats]]  # a term's scores, then each step with those after it

_NO_FEATURE: dict[str, Any] = {"feature": None, "distance": None, "weight": None}


def findings(step: Plan, scored: scoring.Scored) -> Findings:
    """Return all that results say of each term."""
    headings, columns = [], []
    for term, trail in zip(terms(step), _trails(step, iter(scored.term_scores.T)), strict=True):
        count, (names, scores) = len(blob_roles(term)), zip(*trail, strict=True)
        listed = count > 1 or isinstance(term, CountTerm)
        headings.append(
            Heading(term.text, count, isinstance(term, RelationTerm), listed, [*names[1:]])
        )
        columns += [scores[0], *map(scoring.settled, scores[1:])]
    return Findings(headings, np.array(columns).T, scored.blobs)


def explain(step: Plan, pack: Pack, pulse: Pulse) -> Iterator[dict[str, Any]]:
    """Score a pack of one image, and give a row for each feature of each blob that a term used."""
    batch = Batch(pack, np.array([0]))
    return _rows(step, scoring.score(step, batch, pulse), pack, scoring.Scorer(batch, lambda: None))


def matching_blobs(
    step: Plan, pack: Pack, floor: float | None, joins: bool, pulse: Pulse
) -> Iterator[tuple[int, int, str, float]]:
    """Yield image id, blob id, term and score for all the things that the terms ask for.

    They are those that reach `floor` or, without one, the score that the term took. Each comes with
    its partners. `joins` is whether the recipe's blobs can be one thing.
    """
    for batch in split(pack, np.arange(len(pack)), step):
        scorer, (rows, _) = scoring.Scorer(batch, pulse), batch.rows()
        for term, expression, n in _asked_for(step):
            scores = scoring.settled(scorer.blobs(expression))
            things = Things(batch, scores, joins, pulse)
            least = things.nth(things.best(n), n)[batch.owners] if floor is None else floor
            (places,) = things.standing(scores >= least).nonzero()
            places = places[np.argsort(-scores[places], kind="stable")]
            used = np.array([places, *scorer.partners(expression, places)])
            each, first = np.unique(used, return_index=True)
            each, first = each[each >= 0], first[each >= 0]
            yield from zip(
                pack.ids[batch.images[batch.owners[each]]].tolist(),
                pack.blobs.ids[rows[each]].tolist(),
                repeat(term.text),
                np.broadcast_to(scores[places], used.shape).flat[first].tolist(),
            )


def _rows(
    step: Plan, scored: scoring.Scored, pack: Pack, scorer: scoring.Scorer
) -> Iterator[dict[str, Any]]:
    scores, blobs = scored.term_scores[0].tolist(), iter(scored.blobs[0].tolist())
    _, decider = _decider(step, iter(enumerate(scores)))
    trails = _trails(step, iter(scored.term_scores.T))
    for place, (term, trail) in enumerate(zip(terms(step), trails, strict=True)):
        steps = [{"step": name, "score": float(scoring.settled(x)[0])} for name, x in trail[1:]]
        overall = {
            "score": scores[place],
            "decided": place == decider,
            "image_score": float(scored.scores[0]),
            "steps": steps,
            "contribution": steps[-1]["score"] if steps else scores[place],
        }
        used = list(zip(blob_roles(term), islice(blobs, len(blob_roles(term))), strict=True))
        for role, blob in [(role, blob) for role, blob in used if blob] or used[:1]:
            for example in _examples(role):
                for row in _features(example, blob, pack, scorer):
                    yield {"term": term.text, "blob_id": blob or None} | row | overall


def _trails(step: Plan, scores: Iterator[Floats]) -> list[Trail]:
    """Take each term's scores through the NOTs and weights round it.

    An image's score is that of one of its terms after the last step.
    """
    match step:
        case Negation(operand, cutoff):
            return [[*x, ("NOT", complement(x[-1][1], cutoff))] for x in _trails(operand, scores)]
        case Combination(operator, operands):
            return [
                x if w == 1 else [*x, (f"WEIGHT {literal(w)}", operator.weigh(x[-1][1], w))]
                for operand, w in operands
                for x in _trails(operand, scores)
            ]
        case _:
            return [[("", next(scores))]]


def _asked_for(step: Plan) -> list[tuple[Term, Expression, int]]:
    """Return each term whose blobs raise a plan's score, its expression, and how many it wants."""
    asked: dict[Term, tuple[Term, Expression, int]] = {}

    def note(term: Term, n: int, rising: bool) -> Floats:
        if rising and n and not (isinstance(term, Match) and term.scope == "image"):
            asked[term] = (term, term.operand if isinstance(term, CountTerm) else term, n)
        return np.zeros(1)

    def visit(term: Term, rising: bool) -> Floats:
        return combine_scores(
            term.formula if isinstance(term, CountTerm) else 1, partial(note, term), rising
        )

    combine_scores(step, visit)
    return list(asked.values())


def _examples(expression: Expression) -> list[Match | LabelTerm]:
    """Return what an expression compares its own blob with."""
    match expression:
        case Match() | LabelTerm():
            return [expression]
        case SameTerm():
            return [x for inner in terms(expression.formula) for x in _examples(inner)]
        case RelationTerm():
            return _examples(expression.first)


def _features(
    example: Match | LabelTerm, blob: int, pack: Pack, scorer: scoring.Scorer
) -> list[dict[str, Any]]:
    scope = example.scope if isinstance(example, Match) else "blob"
    row = np.flatnonzero(pack.blobs.ids == blob) if scope == "blob" else np.array([0])
    score = float(scoring.settled(scorer.blobs(example)[row])[0]) if len(row) else None
    columns = pack.tables[scope].columns
    parts = [
        {
            "feature": part.feature,
            "distance": float(part.measure(part.space.gather(columns[part.feature], row))[0]),
            "weight": part.weight,
        }
        for part in (example.parts if isinstance(example, Match) and len(row) else ())
    ]
    about = {"example": example.text, "example_score": score}
    return [part | about for part in parts or [_NO_FEATURE]]


def _decider(step: Plan, scores: Iterator[tuple[int, float]]) -> tuple[Floats, int]:
    """Return a plan's score and the place of the term that it took it from."""
    match step:
        case Negation(operand, cutoff):
            score, place = _decider(operand, scores)
            return complement(score, cutoff), place
        case Combination(operator, operands):
            each = [(*_decider(operand, scores), weight) for operand, weight in operands]
            weighed = np.array([operator.weigh(score, weight) for score, _, weight in each])
            score = operator.combine.reduce(weighed)
            return score, each[int((weighed == score).argmax())][1]
        case _:
            place, value = next(scores)
            return np.array([value]), place
