"""Explain scores: each term's score, the blobs that gave it, and their distances."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from blobsql.engine import scoring
from blobsql.engine.batch import Batch
from blobsql.engine.pack import Pack
from blobsql.engine.tuning import CancelCheck, Context
from blobsql.language.operators import BLEND, complement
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
    blob_roles,
    combine_scores,
    terms,
)
from blobsql.language.tree import literal
from blobsql.model.arrays import Floats
from blobsql.model.result_pages import TermLayout, TermResults

# A term's own scores, then the name and resulting scores of each NOT, WEIGHT or blend on to it.
ScoreSteps: TypeAlias = list[tuple[str, Floats]]

_NO_FEATURE: dict[str, Any] = {"feature": None, "distance": None, "weight": None}


def findings(plan: Plan, scored: scoring.Scored) -> TermResults:
    """Return each term's scores and blobs, from which the `matches` of results are made."""
    layouts, columns = [], []
    for term, term_steps in zip(
        terms(plan), _score_steps(plan, iter(scored.term_scores.T)), strict=True
    ):
        count, (names, scores) = len(blob_roles(term)), zip(*term_steps, strict=True)
        listed = count > 1 or isinstance(term, CountTerm)
        layouts.append(
            TermLayout(term.text, count, isinstance(term, RelationTerm), listed, [*names[1:]])
        )
        columns += [scores[0], *map(scoring.round_scores, scores[1:])]
    return TermResults(layouts, np.array(columns).T, scored.blobs, scored.boxes)


def explain(plan: Plan, pack: Pack, check_cancel: CancelCheck) -> Iterator[dict[str, Any]]:
    """Score a pack of one image, and yield a row for each feature of each blob that a term used."""
    batch = Batch(pack, np.array([0]))
    scored = scoring.score(plan, batch, Context(check_cancel))
    return _rows(plan, scored, pack, scoring.Scorer(batch, Context(lambda: None)))


def _rows(
    plan: Plan, scored: scoring.Scored, pack: Pack, scorer: scoring.Scorer
) -> Iterator[dict[str, Any]]:
    """Yield the rows of `explain` for one scored image."""
    scores, blobs = scored.term_scores[0].tolist(), iter(scored.blobs[0].tolist())
    _, deciding = _deciding_term(plan, iter(enumerate(scores)))
    all_steps = _score_steps(plan, iter(scored.term_scores.T))
    for index, (term, term_steps) in enumerate(zip(terms(plan), all_steps, strict=True)):
        steps = [
            {"step": name, "score": float(scoring.round_scores(x)[0])} for name, x in term_steps[1:]
        ]
        overall = {
            "score": scores[index],
            "decided": index == deciding,
            "image_score": float(scored.scores[0]),
            "steps": steps,
            "contribution": steps[-1]["score"] if steps else scores[index],
        }
        used = list(zip(blob_roles(term), islice(blobs, len(blob_roles(term))), strict=True))
        for role, blob in [(role, blob) for role, blob in used if blob] or used[:1]:
            if isinstance(role, ConditionTerm):
                rows = [_NO_FEATURE | {"example": role.text, "example_score": scores[index]}]
            else:
                rows = [row for x in _examples(role) for row in _features(x, blob, pack, scorer)]
            for row in rows:
                yield {"term": term.text, "blob_id": blob or None} | row | overall


def _score_steps(plan: Plan, scores: Iterator[Floats]) -> list[ScoreSteps]:
    """Return each term's scores before and after each NOT, WEIGHT and blend that applies to it.

    An image's score equals the last of these for one of its terms.
    """
    match plan:
        case Negation(operand, cutoff):
            return [
                [*x, ("NOT", complement(x[-1][1], cutoff))] for x in _score_steps(operand, scores)
            ]
        case Combination(operator, operands) if operator is BLEND:
            inputs = list(islice(scores, len(terms(plan))))
            columns = iter(inputs)
            blended = combine_scores(plan, lambda *_: next(columns))
            columns = iter(inputs)
            return [
                [*x, ("blend", blended)]
                for operand, _ in operands
                for x in _score_steps(operand, columns)
            ]
        case Combination(operator, operands):
            return [
                x if w == 1 else [*x, (f"WEIGHT {literal(w)}", operator.weigh(x[-1][1], w))]
                for operand, w in operands
                for x in _score_steps(operand, scores)
            ]
        case _:
            return [[("", next(scores))]]


def _examples(expression: Expression) -> list[Match | LabelTerm]:
    """Return the matches and labels that apply to an expression's own blob, not to partners."""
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
    """Return a row for each feature of an example, with its distance to a blob or the image."""
    scope = example.scope if isinstance(example, Match) else "blob"
    row = np.flatnonzero(pack.blobs.ids == blob) if scope == "blob" else np.array([0])
    score = float(scoring.round_scores(scorer.blob_scores(example)[row])[0]) if len(row) else None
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


def _deciding_term(plan: Plan, scores: Iterator[tuple[int, float]]) -> tuple[Floats, int]:
    """Return a plan's score, and the index of the term that decided it, or most lowered it."""
    match plan:
        case Negation(operand, cutoff):
            score, index = _deciding_term(operand, scores)
            return complement(score, cutoff), index
        case Combination(operator, operands):
            each = [(*_deciding_term(operand, scores), weight) for operand, weight in operands]
            weighed = np.array([operator.weigh(score, weight) for score, _, weight in each])
            deciding = weighed.argmin() if operator.conjunctive else weighed.argmax()
            return operator.combine.reduce(weighed), each[int(deciding)][1]
        case _:
            index, value = next(scores)
            return np.array([value]), index
