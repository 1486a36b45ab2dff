"""The procedure that finds every blob that a query matched, for an export."""

from collections import defaultdict
from typing import Any

import numpy as np

from blobsql.engine import explanation
from blobsql.engine.search import Selection
from blobsql.language import planner
from blobsql.model.arrays import Ints
from blobsql.procedures import arguments
from blobsql.procedures.query_preparation import prepare
from blobsql.store import index
from blobsql.store.index import contents
from blobsql.store.session import Row, Session

_BATCH = 512  # images


def matched_blobs(
    session: Session,
    text: str,
    k: int | None,
    min_score: float | None,
    among: "Ints | None" = None,
    **options: Any,
) -> list[Row]:
    """Return the best images that score above 0, each with the `blobs` that match its terms."""
    threshold = None if min_score is None else arguments.fraction("min_score", min_score)
    plan, collection = prepare(session, arguments.request(text, **options))
    searcher = index.of(session, collection)
    scored = searcher.rank(plan, arguments.limit(k), threshold or 0, Selection(among)).scored
    ids = scored.ids[scored.scores > 0]
    blobs, suppress_duplicates = defaultdict(list), planner.suppresses_duplicates(collection.recipe)
    for start in range(0, len(ids), _BATCH):
        batch = np.sort(ids[start : start + _BATCH])
        for pack in contents.temporary_packs(session, collection.recipe, batch):
            matching = explanation.matching_blobs(
                plan, pack, threshold, suppress_duplicates, session.check_cancel
            )
            for image, blob, term, score in matching:
                blobs[image].append({"blob_id": blob, "term": term, "score": score})
    return [{"image_id": image, "blobs": blobs[image]} for image in ids.tolist()]
