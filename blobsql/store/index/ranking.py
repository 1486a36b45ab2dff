"""Rank what the caller may see. Packs also hold deleted, retired and hidden images."""

from typing import NamedTuple

import numpy as np

from blobsql.engine.scoring import Scored
from blobsql.engine.search import Selection, Stages, search
from blobsql.language.plan import Step
from blobsql.model.arrays import Ints
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents, packs
from blobsql.store.session import Row, Session

_SPARE = 2  # asked for beyond k at first, so that a few deletions cost no second search
_WIDER = 8
_TRIES = 3  # after which it is cheaper to list all that is visible
_CHUNK = 8192

_IMAGES = "SELECT id, path, collection FROM blobsql.images WHERE id = ANY($1::bigint[])"
_BLOBS = """
    SELECT blob.id, image_id, path, collection FROM blobsql.blob
    JOIN blobsql.image ON (image.id, image.shard) = (blob.image_id, blob.shard)
    WHERE blob.id = ANY($1::bigint[]) AND NOT retired
"""


class Ranking(NamedTuple):
    """The best images or blobs, and the row of each: its `path`, and a blob's `image_id`."""

    scored: Scored
    rows: list[Row]


def rank(
    session: Session,
    step: Step,
    collection: Snapshot,
    k: int | None,
    min_score: float = 0,
    selection: Selection = Selection(),  # noqa: B008 (immutable)
    stages: Stages | None = None,
    by_blob: bool = False,
) -> Ranking:
    """Return the top `k` images, or blobs, widening the search until `k` are visible."""
    stages = stages or Stages()
    if collection.distributed:
        from blobsql.store.index import shards

        return shards.rank(session, step, collection, k, min_score, selection, stages, by_blob)
    held = packs.of(session, collection)
    searched = [pack.by_blob() for pack in held if pack.tables["blob"].size] if by_blob else held
    stages.end("index", sum(map(len, searched)))

    wanted, tries = None if k is None else k + _SPARE + k // 8, 0
    while True:
        scored = search(step, searched, wanted, min_score, selection, session.pulse, stages)
        places, shown = _shown(
            session, scored.ids, lookup(session, collection, scored.ids, by_blob)
        )
        stages.end("visible", len(shown))
        if k is None or wanted is None or len(shown) >= k or len(scored.ids) < wanted:
            return Ranking(scored.take(np.array(places[:k], np.intp)), shown[:k])
        wanted, tries = wanted * _WIDER, tries + 1
        if tries == _TRIES and not by_blob:
            wanted, selection = k + _SPARE, visible(session, collection, selection)


def _shown(session: Session, ids: Ints, rows: dict[int, Row]) -> tuple[list[int], list[Row]]:
    """Return the places of the ids that have a row, and those rows."""
    places, shown = [], []
    for place, wanted in enumerate(ids.tolist()):
        if not place % _CHUNK:
            session.pulse()
        # Popping also keeps an image from showing twice, should two packs hold it.
        if row := rows.pop(wanted, None):
            places.append(place)
            shown.append(row)
    return places, shown


def visible(session: Session, collection: Snapshot, selection: Selection) -> Selection:
    """Narrow a selection to the images that the caller may see."""
    ids = contents.all_images(session, collection.name)
    among = ids if selection.among is None else ids[np.isin(ids, selection.among)]
    return selection._replace(among=among)


def lookup(
    session: Session, collection: Snapshot, ids: Ints, by_blob: bool = False
) -> dict[int, Row]:
    """Return the rows of those of some images, or blobs, that the caller may see."""
    sql = _BLOBS if by_blob else _IMAGES
    return {
        row["id"]: row
        for start in range(0, len(ids), _CHUNK)
        for row in session.execute(sql, ids[start : start + _CHUNK].tolist())
        if row["collection"] == collection.name
    }
