"""The earlier form of `index.of(...).rank`, for callers that have yet to move."""

from typing import Any, NamedTuple

import numpy as np

from blobsql.engine.scoring import Scored
from blobsql.engine.search import Selection
from blobsql.store import index
from blobsql.store.session import Row


class _Old(NamedTuple):
    scored: Scored
    rows: list[Row]


def rank(session: Any, step: Any, collection: Any, *given: Any, **named: Any) -> Any:
    found = index.of(session, collection).rank(step, *given, **named)
    rows = zip(found.scored.ids.tolist(), found.paths, found.image_ids, strict=True)
    return _Old(
        found.scored, [{"id": x, "path": path, "image_id": image} for x, path, image in rows]
    )


def visible(session: Any, collection: Any, selection: Selection) -> Selection:
    ids = [row["id"] for row in session.execute("SELECT id FROM blobsql.images")]
    return selection._replace(
        among=np.intersect1d(ids, ids if selection.among is None else selection.among)
    )


def lookup(session: Any, collection: Any, ids: Any) -> dict[int, Row]:
    sql = "SELECT id, path FROM blobsql.images WHERE id = ANY($1::bigint[])"
    return {row["id"]: row for row in session.execute(sql, ids.tolist())}
