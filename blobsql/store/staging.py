"""The table `staged`, where a refresh keeps new descriptors until it puts them all in place."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from psycopg.errors import ForeignKeyViolation

from blobsql.model.blob import descriptors_from_text, descriptors_to_text
from blobsql.model.recipe import Recipe, Scope
from blobsql.store import bulk
from blobsql.store.index.contents import decode_ids
from blobsql.store.session import Session, Writer

WHOLE = 0  # in place of a blob's id: the whole image
Descriptors: TypeAlias = Mapping[int, Mapping[str, bytes]]  # an image's, by blob id and feature

_OF_IMAGE = "(staged.image_id, staged.shard) = (image.id, image.shard)"
_IN_COLLECTION = f"{_OF_IMAGE} AND collection = $1::text"


class ImageState(NamedTuple):
    """What tells whether an image's regions have changed: the hash of any supplied, and the ids."""

    image_id: int
    shard: int
    regions: int
    blob_ids: list[int]


class Staged(NamedTuple):
    """An image's new descriptors, and the state of the image that they were made for."""

    state: ImageState
    from_original: bool
    descriptors: Descriptors


def is_allowed(session: Session) -> bool:
    """Return whether this role may refresh: it has the owner's rights, and no policy hides rows."""
    sql = """
        SELECT true WHERE has_table_privilege('blobsql.staged', 'INSERT')
            AND NOT row_security_active('blobsql.image')
    """
    return bool(session.execute(sql))


def _image_ids(session: Session, collection: str, condition: str) -> list[int]:
    """Return the sorted ids of a collection's images, retired too, that meet an SQL condition."""
    sql = f"""
        SELECT string_agg(int8send(id), '') AS ids FROM blobsql.image
        LEFT JOIN blobsql.staged ON {_OF_IMAGE} WHERE collection = $1::text AND {condition}
    """
    return sorted(decode_ids(session.execute(sql, collection)[0]["ids"]).tolist())


def unstaged(session: Session, collection: str) -> list[int]:
    """Return the images that have no row here."""
    return _image_ids(session, collection, "image_id IS NULL")


def without_original(session: Session, collection: str) -> list[int]:
    """Return the images whose originals could not be read, by this refresh or an earlier one."""
    return _image_ids(session, collection, "NOT from_original")


def ready(session: Session, collection: str) -> list[int]:
    """Return the images whose new descriptors are waiting to be put in place."""
    return _image_ids(session, collection, "descriptors IS NOT NULL")


def shared(session: Session, collection: str) -> list[int]:
    """Return the images that have several sources."""
    return _image_ids(session, collection, "shared")


def states(session: Session, images: Sequence[int]) -> dict[int, ImageState]:
    """Return the states of those of some images that exist, by id."""
    sql = """
        SELECT image.id AS image_id, image.shard, regions,
            array_remove(array_agg(blob.id), NULL) AS blob_ids
        FROM blobsql.image
        LEFT JOIN blobsql.blob ON (blob.image_id, blob.shard) = (image.id, image.shard)
        WHERE image.id = ANY($1::bigint[]) GROUP BY 1, 2, 3
    """
    return {row["image_id"]: ImageState(**row) for row in session.execute(sql, list(images))}


def discard_stale(session: Session, collection: str, version: int) -> None:
    """Delete the rows that are for another version, or whose images' regions have changed."""
    session.execute(
        f"""
        DELETE FROM blobsql.staged USING blobsql.image WHERE {_IN_COLLECTION} AND (
            version <> $2::integer OR staged.regions <> image.regions OR EXISTS (
                SELECT FROM blobsql.blob
                WHERE (blob.image_id, blob.shard) = (image.id, image.shard)
                    AND blob.id <> ALL(blob_ids)
            )
        )
        """,
        collection,
        version,
    )


def put(session: Writer, version: int, staged: Staged) -> None:
    """Insert or replace an image's row, unless the image has been removed."""
    sql = """
        INSERT INTO blobsql.staged
            (image_id, shard, regions, blob_ids, from_original, descriptors, version)
        VALUES ($1::bigint, $2::smallint, $3::bigint, $4::bigint[], $5::boolean, $6::text::json,
            $7::integer)
        ON CONFLICT (image_id, shard) DO UPDATE
        SET regions = excluded.regions, blob_ids = excluded.blob_ids, version = excluded.version,
            from_original = excluded.from_original, descriptors = excluded.descriptors
    """
    texts = {blob: descriptors_to_text(x) for blob, x in staged.descriptors.items()}
    with suppress(ForeignKeyViolation), session.transaction():
        session.execute(sql, *staged.state, staged.from_original, json.dumps(texts), version)


def current(session: Session, recipe: Recipe, image: int) -> Descriptors:
    """Return the descriptors that are in an image's rows now."""
    sql = "SELECT * FROM blobsql.blob WHERE image_id = $1::bigint"
    found = {row["id"]: {x: row[x] for x in recipe.weights} for row in session.execute(sql, image)}
    for row in session.execute("SELECT * FROM blobsql.scene WHERE image_id = $1::bigint", image):
        found[WHOLE] = {x: row[x] for x in recipe.image_weights}
    return found


def read(session: Session, images: Sequence[int]) -> dict[int, Descriptors]:
    """Return the waiting descriptors of those of some images that have any, by image id."""
    sql = """
        SELECT image_id, descriptors FROM blobsql.staged
        WHERE image_id = ANY($1::bigint[]) AND descriptors IS NOT NULL
    """
    return {
        row["image_id"]: {int(n): descriptors_from_text(x) for n, x in row["descriptors"].items()}
        for row in session.execute(sql, list(images))
    }


def apply(session: Session, images: Sequence[int]) -> None:
    """Write some images' waiting descriptors to their rows in `blob` and `scene`."""
    updates: dict[tuple[Scope, tuple[str, ...]], list[tuple[int | bytes, ...]]] = {}
    for image, descriptors in read(session, images).items():
        for blob, values in descriptors.items():
            scope: Scope = "image" if blob == WHOLE else "blob"
            updates.setdefault((scope, (*values,)), []).append((blob or image, *values.values()))
    for (scope, names), rows in updates.items():
        table, key = ("blob", "id") if scope == "blob" else ("scene", "image_id")
        bulk.update(session, table, {key: "int8"} | dict.fromkeys(names, "bytea"), rows)


def clear(session: Session, collection: str) -> None:
    """Delete a collection's descriptors here, and keep the list of images without an original."""
    session.execute(
        f"DELETE FROM blobsql.staged USING blobsql.image WHERE {_IN_COLLECTION} AND from_original",
        collection,
    )
    session.execute(
        f"UPDATE blobsql.staged SET descriptors = NULL FROM blobsql.image WHERE {_IN_COLLECTION}",
        collection,
    )
