"""Procedures about blobs rather than images."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from blobsql.engine.search import Selection
from blobsql.errors import UsageError, suggestion
from blobsql.language import operators
from blobsql.language.plan import Match
from blobsql.language.planner import HEAVIEST
from blobsql.model.arrays import Ints
from blobsql.server.procedures import arguments
from blobsql.store import blobs, catalog
from blobsql.store.examples import Request, prepare
from blobsql.store.index import packs, ranking
from blobsql.store.session import Row, Session
from blobsql.text import quoted
from blobsql.vision import features


def distance(session: Session, a: int, b: int, weights: object, **options: Any) -> list[float]:
    request = Request(arguments.like(arguments.whole("a", a), weights), **options)
    match, collection = prepare(session, request)
    assert isinstance(match, Match)
    other = blobs.one(
        session, arguments.whole("b", b), collection.name if request.confined else None
    )
    if other["collection"] != collection.name:
        signature = catalog.find(session, other["collection"]).recipe.signature
        if signature != collection.recipe.signature:
            raise UsageError(f"blobs b{a} and b{b} are of different recipes")
    parts = (
        part.weight * part.space.lengths(part.space.point(other[part.feature]) - part.point)
        for part in match.parts
    )
    return [float(sum(parts))]


def similarity(session: Session, **options: Any) -> list[float]:
    scores: list[float] = operators.similarity(np.array(distance(session, **options))).tolist()
    return scores


def similar_blobs(
    session: Session, blob: object, k: int | None, min_score: float, weights: object, **options: Any
) -> Iterator[Row]:
    k, min_score = arguments.limit(k), arguments.fraction("min_score", min_score or 0)
    example = arguments.whole("blob", blob) if isinstance(blob, int | None) else ":blob"
    request = Request(arguments.like(example, weights), {"blob": blob}, **options)
    match, collection = prepare(session, request)
    if not isinstance(match, Match) or match.scope != "blob":
        raise UsageError("the example must be a blob, not a whole image")
    others = Selection(exclude=None if match.stored is None else np.array([match.stored]))
    scored, rows = ranking.rank(session, match, collection, k, min_score, others, by_blob=True)
    return (
        {
            "rank": n,
            "blob_id": x["id"],
            "image_id": x["image_id"],
            "path": x["path"],
            "score": score,
        }
        for n, (x, score) in enumerate(zip(rows, scored.scores.tolist(), strict=True), 1)
    )


def similar_pairs(
    session: Session,
    min_score: float,
    collection: str | None,
    weights: Mapping[str, float] | None,
    min_area: float | None,
    among: "Ints | None" = None,
) -> Iterator[Row]:
    from blobsql.engine import pairs

    min_score = arguments.fraction("min_score", min_score)
    min_area = arguments.fraction("min_area", min_area or 0)
    found = catalog.find(session, collection or catalog.DEFAULT)
    chosen = dict(found.recipe.weights)
    for setting in arguments.like(0, weights).settings:
        if setting.name not in chosen:
            raise UsageError(
                f"unknown feature {quoted(setting.name)}{suggestion(setting.name, chosen)}"
            )
        if not 0 <= float(setting.value) <= HEAVIEST:
            raise UsageError(f"{quoted(setting)} is out of range; use 0 to {HEAVIEST}")
        chosen[setting.name] = float(setting.value)
    parts = [pairs.Weighted(x, w, features.find(x).space) for x, w in chosen.items() if w]
    selection = ranking.visible(session, found, Selection(among))
    held = packs.of(session, found)
    ids, scores = pairs.find(parts, held, min_score, min_area, selection, session.pulse)
    names = ("blob_id", "image_id", "other_blob_id", "other_image_id")
    return (
        dict(zip(names, row.tolist(), strict=True), score=float(score))
        for row, score in zip(ids, scores, strict=True)
    )
