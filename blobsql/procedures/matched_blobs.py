"""The procedure that finds every blob that a query matched, for an export."""

from collections.abc import Sequence
from typing import Any

from blobsql.engine.search import Selection
from blobsql.model.arrays import Ints
from blobsql.procedures import arguments
from blobsql.procedures.detection import things_by_image
from blobsql.procedures.query_preparation import prepare
from blobsql.store import index
from blobsql.store.session import Row, Session


def matched_blobs(
    session: Session,
    text: str,
    k: int | None,
    min_score: float | None,
    among: "Ints | None" = None,
    keys: Sequence[str] | None = None,
    **options: Any,
) -> list[Row]:
    """Return the best images that score above 0, each with the `blobs` that match its terms."""
    threshold = None if min_score is None else arguments.fraction("min_score", min_score)
    plan, collection = prepare(session, arguments.request(text, **options))
    among = arguments.among(session, collection.name, among, keys)
    searcher = index.of(session, collection)
    scored = searcher.rank(plan, arguments.limit(k), threshold or 0, Selection(among)).scored
    ids = scored.ids[scored.scores > 0]
    things = things_by_image(session, collection, plan, ids, threshold)
    return [
        {
            "image_id": image,
            "blobs": [
                {"blob_id": x.blob_id, "term": x.term, "label": x.label, "score": x.score}
                for x in things[image]
            ],
        }
        for image in ids.tolist()
    ]
