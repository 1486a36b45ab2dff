"""Procedures that take query text."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from blobsql.engine import explanation
from blobsql.engine.scoring import Scored
from blobsql.engine.search import Selection, Stages
from blobsql.errors import UsageError
from blobsql.language.plan import Step
from blobsql.model.arrays import Ints
from blobsql.server.procedures import arguments
from blobsql.store import blobs, index
from blobsql.store.examples import prepare
from blobsql.store.index import contents
from blobsql.store.session import Row, Session

_CHUNK = 1024


def query(
    session: Session,
    text: str,
    k: int | None = 20,
    skip: int | None = 0,
    min_score: float | None = 0,
    exclude: Sequence[int] | None = None,
    among: "Ints | None" = None,
    stages: Stages | None = None,
    **options: Any,
) -> Iterator[Row]:
    k, skip = arguments.limit(k), arguments.whole("skip", skip or 0)
    min_score = arguments.fraction("min_score", min_score or 0)
    step, collection = prepare(session, arguments.request(text, **options))
    selection = Selection(among, arguments.ids("exclude", exclude) if exclude else None)
    if stages:
        stages.end("plan", 0)
    wanted = None if k is None else skip + k
    found = index.of(session, collection).rank(step, wanted, min_score, selection, stages)
    ranks = range(skip + 1, len(found.paths) + 1)
    return _results(step, found.scored.take(slice(skip, None)), ranks, found.paths[skip:])


def profile(session: Session, **options: Any) -> list[Row]:
    """Run a query, and return how many images each stage kept and its time."""
    stages = Stages()
    query(session, stages=stages, **options)
    order = ("plan", "index", "selected", "guessed", "cells", "bounds", "scored", "visible")
    totals = ((stage, *stages.totals[stage]) for stage in order if stage in stages.totals)
    return [
        {"stage": stage, "images": None if stage in order[:2] else count, "ms": seconds * 1000}
        for stage, count, seconds in totals
    ]


def query_groups(
    session: Session,
    text: str,
    image_ids: Sequence[int | None] | None,
    groups: Sequence[str | None] | None,
    k: int | None = 1,
    min_score: float | None = 0,
    **options: Any,
) -> Iterator[Row]:
    k, min_score = arguments.limit(k), arguments.fraction("min_score", min_score or 0)
    image_ids, groups = image_ids or [], groups or []
    if len(image_ids) != len(groups):
        raise UsageError(f"got {len(image_ids)} image ids and {len(groups)} groups")
    if not all(isinstance(name, str | None) for name in groups):
        raise UsageError("groups must be text")
    step, collection = prepare(session, arguments.request(text, **options))
    names = sorted(set(groups), key=lambda name: (name is None, name))
    numbers = {name: number for number, name in enumerate(names)}
    ids = arguments.ids("image_ids", image_ids)
    found = index.of(session, collection).rank(step, None, min_score, Selection(ids))
    scored = found.scored

    # Each member is a group and a place in the overall ranking, so sorting them ranks each group.
    ranked = np.isin(ids, scored.ids)
    by_id = scored.ids.argsort()
    places = by_id[scored.ids.searchsorted(ids[ranked], sorter=by_id)]
    group = np.array([numbers[name] for name in groups], np.int64)[ranked]
    group, places = np.divmod(np.unique(group << 32 | places), 1 << 32)
    ranks = np.arange(len(group)) - group.searchsorted(group) + 1
    kept = ranks <= (len(ranks) if k is None else k)

    best = found.take(places[kept])
    results = _results(step, best.scored, ranks[kept].tolist(), best.paths)
    return ({"category": names[n]} | row for n, row in zip(group[kept], results, strict=True))


def compile(session: Session, text: str, **options: Any) -> list[str]:
    from blobsql.language.compiler import compile_plan

    step, collection = prepare(session, arguments.request(text, **options))
    return [compile_plan(step, collection.name)]


def explain(session: Session, text: str, image_id: int, **options: Any) -> list[Row]:
    step, collection = prepare(session, arguments.request(text, **options))
    if not blobs.wholes(session, [arguments.whole("image_id", image_id)], collection.name):
        raise UsageError(f'unknown image i{image_id} in collection "{collection.name}"')
    found = contents.transient(session, collection.recipe, np.array([image_id]))
    return [row for pack in found for row in explanation.explain(step, pack, session.pulse)]


def _results(
    step: Step, scored: Scored, ranks: Sequence[int], paths: Sequence[str | None]
) -> Iterator[Row]:
    for start in range(0, len(paths), _CHUNK):
        some = slice(start, start + _CHUNK)
        part = scored.take(some)
        for rank, path, image, score, matches in zip(
            ranks[some],
            paths[some],
            part.ids.tolist(),
            part.scores.tolist(),
            explanation.matches(step, part),
            strict=True,
        ):
            yield {
                "rank": rank,
                "image_id": image,
                "path": path,
                "score": score,
                "matches": matches,
            }
