"""Procedures about blobs' labels."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import or_
from typing import Any

from blobsql.errors import UsageError
from blobsql.language.plan import matches, terms
from blobsql.server.procedures import arguments
from blobsql.store.examples import Request, prepare
from blobsql.store.index import ranking
from blobsql.store.session import Row, Session


def classify(
    session: Session, labels: object, min_score: float | None, weights: object, **options: Any
) -> Iterator[Row]:
    examples = [
        (label, example)
        for label, given in (labels.items() if isinstance(labels, Mapping) else ())
        for example in (given if isinstance(given, list) else [given])
    ]
    if not examples or not all(type(example) in (int, str) for _, example in examples):
        raise UsageError(
            "labels must give blob ids or saved examples for each label",
            hint='For example: {"tiger": [12, 40], "grass": [":grass"]}',
        )
    query = reduce(or_, (arguments.like(example, weights) for _, example in examples))
    step, collection = prepare(session, Request(str(query), **options))
    if any(x.scope != "blob" for term in terms(step) for x in matches(term)):
        raise UsageError("the examples must be blobs, not whole images")
    floor = arguments.fraction(
        "min_score", collection.recipe.cutoff if min_score is None else min_score
    )
    scored, rows = ranking.rank(session, step, collection, None, floor, by_blob=True)
    nearest = scored.term_scores.argmax(axis=1).tolist()
    return (
        {"blob_id": x["id"], "image_id": x["image_id"], "label": examples[n][0], "score": score}
        for x, n, score in zip(rows, nearest, scored.scores.tolist(), strict=True)
    )
