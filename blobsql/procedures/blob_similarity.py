"""Procedures that compare two blobs, rank blobs, and find near-duplicate pairs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from blobsql.engine.search import Selection
from blobsql.errors import UsageError, suggestion
from blobsql.language import tree
from blobsql.language.plan import Match
from blobsql.language.planner import MAX_WEIGHT
from blobsql.model import result_pages
from blobsql.model.arrays import Ints
from blobsql.model.distances import WeightedFeature
from blobsql.procedures import arguments
from blobsql.procedures.query_preparation import Request, prepare
from blobsql.store import blobs, catalog, index, selection
from blobsql.store.session import Row, Session
from blobsql.text import quoted
from blobsql.vision import features


def distance(session: Session, **options: Any) -> list[float]:
    """Return one row: the weighted distance between blobs `a` and `b`."""
    return [_compare(session, **options)[1]]


def similarity(session: Session, **options: Any) -> list[float]:
    """Return one row: the score, from 0 to 1, that `like(a)` gives blob `b`."""
    match, distance = _compare(session, **options)
    return [float(match.curve.scores(np.array([distance]))[0])]


def _compare(
    session: Session, a: int, b: int, weights: object, **options: Any
) -> tuple[Match, float]:
    """Return the plan of `like(a)`, and the distance from blob `a` to blob `b` under it."""
    request = Request(arguments.like(arguments.integer("a", a), weights), **options)
    match, collection = prepare(session, request)
    assert isinstance(match, Match)
    other = blobs.require(
        session, arguments.integer("b", b), collection.name if request.confined else None
    )
    if other["collection"] != collection.name:
        signature = catalog.find(session, other["collection"]).recipe.signature
        if signature != collection.recipe.signature:
            raise UsageError(f"blobs b{a} and b{b} are of different recipes")
    parts = (
        part.weight * part.space.lengths(part.space.point(other[part.feature]) - part.point)
        for part in match.parts
    )
    return match, float(sum(parts))


def similar_blobs(
    session: Session,
    blob: object,
    k: int | None = arguments.UNSET,
    min_score: float | None = None,
    weights: object = None,
    among: "Ints | None" = None,
    keys: Sequence[str] | None = None,
    **options: Any,
) -> Iterator[result_pages.Page]:
    """Return the blobs that best match `blob`, best first.

    `blob` is a stored blob's id, which is left out of the results; a blob as JSON; or query text.
    """
    k, min_score = arguments.k_and_min_score(k, min_score)
    if isinstance(blob, str) and blob.isdecimal():  # some drivers send an id as text
        blob = getattr(tree.reference(blob, tree.BlobId), "id", None)
    query: str | tree.Query
    if isinstance(blob, str):
        if weights:
            raise UsageError("an expression takes no weights", hint="Write like(b12, color=1).")
        query = blob
    elif isinstance(blob, Mapping):
        query, options["bindings"] = arguments.like(":blob", weights), {"blob": blob}
    else:
        query = arguments.like(arguments.integer("blob", blob), weights)
    plan, collection = prepare(session, arguments.request(query, **options), by_blob=True)
    allowed = selection.blobs_of(session, arguments.among(session, collection.name, among, keys))
    others = Selection(allowed, np.array([blob]) if isinstance(blob, int) else None)
    found = index.of(session, collection).rank(plan, k, min_score, others, by_blob=True)
    return result_pages.write(
        rank=np.arange(1, len(found.paths) + 1),
        blob_id=found.scored.ids,
        image_id=found.image_ids,
        path=found.paths,
        score=found.scored.scores,
    )


def similar_pairs(
    session: Session,
    min_score: float,
    collection: str | None,
    weights: Mapping[str, float] | None,
    min_area: float | None,
    among: "Ints | None" = None,
    keys: Sequence[str] | None = None,
) -> Iterator[Row]:
    """Return the pairs of blobs whose similarity is at least `min_score`."""
    from blobsql.engine import similar_pairs

    min_score = arguments.fraction("min_score", min_score)
    min_area = arguments.fraction("min_area", min_area or 0)
    found = catalog.find(session, collection or catalog.DEFAULT)
    chosen = dict(found.recipe.weights)
    for setting in arguments.like(0, weights).settings:
        if setting.name not in chosen:
            raise UsageError(
                f"unknown feature {quoted(setting.name)}{suggestion(setting.name, chosen)}"
            )
        if not 0 <= float(setting.value) <= MAX_WEIGHT:
            raise UsageError(f"{quoted(setting)} is out of range; use 0 to {MAX_WEIGHT}")
        chosen[setting.name] = float(setting.value)
    parts = [WeightedFeature(x, w, features.find(x).space) for x, w in chosen.items() if w]
    among = arguments.among(session, found.name, among, keys)
    packs, selected = index.of(session, found).visible_packs(Selection(among))
    ids, scores = similar_pairs.find(
        parts, packs, min_score, min_area, selected, session.check_cancel
    )
    names = ("blob_id", "image_id", "other_blob_id", "other_image_id")
    return (
        dict(zip(names, row.tolist(), strict=True), score=float(score))
        for row, score in zip(ids, scores, strict=True)
    )
