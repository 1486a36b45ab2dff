"""Look up the images that a search is limited to, by their ids and by their sources' keys."""

from collections.abc import Sequence

import numpy as np

from blobsql.model.arrays import Ints
from blobsql.store.index.contents import decode_ids
from blobsql.store.session import Session

_WITH_KEY = """
    SELECT image.id FROM blobsql.source
    JOIN blobsql.image ON (image.id, image.shard) = (image_id, source.shard)
    WHERE source.collection = $1::text AND source.key = $2::text AND NOT retired
"""


def with_keys(session: Session, collection: str, keys: Sequence[str]) -> Ints:
    """Return the ids of the images that have these keys. Some may be retired, or repeated."""
    sql = """
        SELECT string_agg(int8send(image_id), '') AS ids FROM blobsql.source
        WHERE collection = $1::text AND key = ANY($2::text[])
    """
    return decode_ids(session.execute(sql, collection, keys)[0]["ids"])


def blobs_of(session: Session, image_ids: "Ints | None") -> "Ints | None":
    """Return the ids of some images' blobs. None stands for all, both ways."""
    if image_ids is None:
        return None
    sql = """
        SELECT string_agg(int8send(id), '') AS ids FROM blobsql.blob
        WHERE image_id = ANY($1::bigint[])
    """
    return decode_ids(session.execute(sql, image_ids.tolist())[0]["ids"])


def visible(session: Session, collection: str, ids: "Ints | None") -> Ints:
    """Return, in order, those of `ids` (or of all images) that a search would cover."""
    sql = """
        SELECT string_agg(int8send(id), '') AS ids FROM blobsql.images WHERE collection = $1::text
    """
    if ids is None:
        rows = session.execute(sql, collection)
    else:
        rows = session.execute(f"{sql} AND id = ANY($2::bigint[])", collection, ids.tolist())
    return np.sort(decode_ids(rows[0]["ids"]))


def images_with_key(session: Session, collection: str, key: str) -> list[int]:
    """Return the ids of the images that have a key, and that a search would cover."""
    return [row["id"] for row in session.execute(_WITH_KEY, collection, key)]


def has_more_than(session: Session, collection: str, count: int) -> bool:
    """Return whether a search would cover more than `count` images, without counting the rest."""
    sql = "SELECT true FROM blobsql.images WHERE collection = $1::text OFFSET $2::bigint LIMIT 1"
    return bool(session.execute(sql, collection, count))
