"""The procedure that gives a box for each thing that matches a query."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from blobsql.engine import things
from blobsql.engine.search import Selection
from blobsql.engine.things import Thing
from blobsql.errors import UsageError
from blobsql.language import planner
from blobsql.language.plan import Plan
from blobsql.model.arrays import Ints
from blobsql.model.blob import BOX_COLUMNS
from blobsql.procedures import arguments
from blobsql.procedures.query_preparation import prepare
from blobsql.store import index
from blobsql.store.catalog import Snapshot
from blobsql.store.session import Row, Session


def detect(
    session: Session,
    text: str,
    min_score: float = 0.5,
    k: int | None = None,
    among: "Ints | None" = None,
    keys: Sequence[str] | None = None,
    **options: Any,
) -> Iterator[Row]:
    """Return a row for each thing that reaches `min_score`, in the best `k` images that do.

    The rows are in the order of the images' ranks, and best first within an image.
    """
    k, min_score = arguments.limit(k), arguments.fraction("min_score", min_score)
    plan, collection = prepare(session, arguments.request(text, **options))
    if not things.sought_terms(plan):
        raise UsageError(
            "the query asks for no thing, so there is nothing to detect",
            hint="Name what to find, outside any NOT. A whole image has no box.",
        )
    among = arguments.among(session, collection.name, among, keys)
    found = index.of(session, collection).rank(plan, k, min_score, Selection(among))
    by_image = things_by_image(session, collection, plan, found.image_ids, min_score)
    return (
        {"image_id": image_id, "key": key, "path": path}
        | {"blob_id": thing.blob_id, "label": thing.label, "score": thing.score}
        | dict(zip(BOX_COLUMNS, thing.box, strict=True))
        for image_id, key, path in zip(
            found.image_ids.tolist(), found.keys, found.paths, strict=True
        )
        for thing in by_image[image_id]
    )


def things_by_image(
    session: Session, collection: Snapshot, plan: Plan, image_ids: Ints, min_score: float | None
) -> defaultdict[int, list[Thing]]:
    """Return each image's matching things, best first. The caller must be able to see the images.

    `engine.things.find` says what matches.
    """
    suppress, found = planner.suppresses_duplicates(collection.recipe), list[Thing]()
    for pack, images in index.of(session, collection).packs_of(image_ids):
        found += things.find(plan, pack, images, min_score, suppress, session.check_cancel)
    by_image = defaultdict(list)
    for thing in sorted(found, key=lambda thing: (-thing.score, thing.blob_id)):
        by_image[thing.image_id].append(thing)
    return by_image
