"""Procedures that run, profile, compile and explain a query."""

from collections.abc import Iterator, Sequence
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from blobsql.engine import explanation
from blobsql.engine.search import Selection, Stages
from blobsql.errors import UsageError
from blobsql.language.plan import Plan
from blobsql.model import result_pages
from blobsql.model.arrays import Array, Ints, is_in
from blobsql.model.result_pages import Page
from blobsql.procedures import arguments, grouped_search
from blobsql.procedures.query_preparation import prepare
from blobsql.store import blobs, index
from blobsql.store.index import contents
from blobsql.store.index.local import Ranking
from blobsql.store.session import Row, Session


def query(
    session: Session,
    text: str,
    k: int | None = arguments.UNSET,
    skip: int | None = 0,
    min_score: float | None = None,
    exclude: Sequence[int] | None = None,
    among: "Ints | None" = None,
    keys: Sequence[str] | None = None,
    after: str | None = None,
    stages: Stages | None = None,
    **options: Any,
) -> Iterator[Page]:
    """Return the images that best match a query, best first. `after` is a result's cursor."""
    k, min_score = arguments.k_and_min_score(k, min_score)
    skip = arguments.integer("skip", skip or 0)
    selection = Selection(exclude=arguments.ids("exclude", exclude) if exclude else None)
    last_rank = 0
    if after is not None:
        score, image_id, last_rank = result_pages.position(after)
        selection = selection._replace(after=(score, image_id))
    plan, collection = prepare(session, arguments.request(text, **options))
    selection = selection._replace(among=arguments.among(session, collection.name, among, keys))
    if stages:
        stages.end("plan", 0)
    wanted = None if k is None else skip + k
    found = index.of(session, collection).rank(plan, wanted, min_score, selection, stages)
    ranks = np.arange(last_rank + 1, last_rank + len(found.paths) + 1)[skip:]
    return _pages(plan, found.take(slice(skip, None)), ranks)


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
    groups: Sequence[str | None] | None,
    among: "Ints | None" = None,
    keys: Sequence[str] | None = None,
    k: int | None = 1,
    min_score: float | None = 0,
    **options: Any,
) -> Iterator[Page]:
    """Return the best `k` images of each group. `groups` gives the group of each id in `among`."""
    k, min_score = arguments.limit(k), arguments.fraction("min_score", min_score or 0)
    ids, groups = np.empty(0, np.int64) if among is None else among, groups or []
    if len(ids) != len(groups):
        raise UsageError(f"got {len(ids)} image ids and {len(groups)} groups")
    if not set(map(type, groups)) <= {str, NoneType}:
        raise UsageError("groups must be text")
    plan, collection = prepare(session, arguments.request(text, **options))
    names = sorted(set(groups), key=lambda name: (name is None, name))
    number_of = {name: number for number, name in enumerate(names)}
    numbers = np.fromiter(map(number_of.get, groups), np.int64, len(groups))
    if (allowed := arguments.among(session, collection.name, None, keys)) is not None:
        kept = is_in(ids, allowed)
        ids, numbers = ids[kept], numbers[kept]
    searcher = index.of(session, collection)
    found, group_of, ranks = grouped_search.best_of_groups(
        lambda some, count: searcher.rank(plan, count, min_score, Selection(some)), ids, numbers, k
    )
    return _pages(plan, found, ranks, category=np.array(names, object)[group_of])


def compile(session: Session, text: str, **options: Any) -> list[str]:
    """Return one row: the query as a SELECT statement."""
    from blobsql.language.compiler import compile_plan

    plan, collection = prepare(session, arguments.request(text, **options))
    return [compile_plan(plan, collection.name, session.check_cancel)]


def explain(session: Session, text: str, image_id: int, **options: Any) -> Iterator[Row]:
    """Return how one image got its score: a row for each feature of each blob that a term used."""
    plan, collection = prepare(session, arguments.request(text, **options))
    image_id = arguments.integer("image_id", image_id)
    if not blobs.image_descriptors(session, [image_id], collection.name):
        raise UsageError(f'unknown image i{image_id} in collection "{collection.name}"')
    found = contents.packs_of_image(session, collection.recipe, image_id)
    return chain(*(explanation.explain(plan, pack, session.check_cancel) for pack in found))


def _pages(plan: Plan, found: Ranking, ranks: Ints, **more: Array) -> Iterator[Page]:
    """Encode results as pages. `more` gives any further columns."""
    return result_pages.write(
        lambda some: explanation.findings(plan, found.scored.take(some)),
        rank=ranks,
        image_id=found.image_ids,
        path=found.paths,
        score=found.scored.scores,
        key=found.keys,
        meta=found.metas,
        **more,
    )
