"""The procedure that finds every blob that a query matched, for an export."""

from collections.abc import Sequence
from typing import Any

from blobsql.engine.search import Selection
from blobsql.engine.things import Thing, sought_terms
from blobsql.language.plan import blob_roles
from blobsql.language.term_names import plain_name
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
    """Return one row: the `names` of what a query looks for, sorted, and the `images` it finds.

    Those are the best that score above 0, each as its id and the blobs that match the terms.
    """
    threshold = None if min_score is None else arguments.fraction("min_score", min_score)
    plan, collection = prepare(session, arguments.request(text, **options))
    among = arguments.among(session, collection.name, among, keys)
    searcher = index.of(session, collection)
    scored = searcher.rank(plan, arguments.limit(k), threshold or 0, Selection(among)).scored
    ids = scored.ids[scored.scores > 0]
    things = things_by_image(session, collection, plan, ids, threshold)
    roles = (role for term in sought_terms(plan) for role in blob_roles(term.expression))
    images = [(image, list(map(_match, things[image]))) for image in ids.tolist()]
    return [{"names": sorted({plain_name(role.text) for role in roles}), "images": images}]


def _match(thing: Thing) -> Row:
    return {name: getattr(thing, name) for name in ("blob_id", "term", "label", "score")}
