"""Why one image scored as it did."""

from typing import Any

import numpy as np

from blobsql.engine import scoring
from blobsql.engine.batch import Batch
from blobsql.engine.pack import Pack
from blobsql.language.plan import Combination, Negation, Step, Term, matches, terms
from blobsql.model.arrays import Floats


def explain(step: Step, pack: Pack) -> list[dict[str, Any]]:
    """Return a row for each feature of each blob that a term chose, in a pack of one image."""
    scored = scoring.score(step, Batch(pack, np.array([0])), lambda: None)
    scores = dict(zip(terms(step), scored.term_scores.T, strict=True))
    decider = _decider(step, scores)
    rows = []
    for (term, score), blobs in zip(scores.items(), scored.blobs[0].tolist(), strict=True):
        for match, blob in zip(matches(term), blobs, strict=False):
            table = pack.tables[match.scope]
            row = np.flatnonzero(pack.blobs.ids == blob) if match.scope == "blob" else np.array([0])
            parts: list[dict[str, Any]] = [
                {
                    "feature": part.feature,
                    "distance": float(
                        part.measure(part.space.gather(table.columns[part.feature], row))[0]
                    ),
                    "weight": part.weight,
                }
                for part in (match.parts if len(row) else ())
            ]
            rows += [
                {"term": term.text, "blob_id": blob or None}
                | part
                | {
                    "score": float(score[0]),
                    "decided": term is decider,
                    "image_score": float(scored.scores[0]),
                }
                for part in parts or [{"feature": None, "distance": None, "weight": None}]
            ]
    return rows


def _decider(step: Step, scores: dict[Term, Floats]) -> Term:
    """Follow the operand that each AND or OR took its score from, down to a term."""
    if isinstance(step, Negation):
        return _decider(step.operand, scores)
    if not isinstance(step, Combination):
        return step
    weighed = [
        step.operator.weigh(scoring.fold(operand, lambda term, _: scores[term]), weight)[0]
        for operand, weight in step.operands
    ]
    operand, _ = step.operands[weighed.index(step.operator.combine.reduce(weighed))]
    return _decider(operand, scores)
