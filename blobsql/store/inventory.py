"""List, look up and delete images and collections. A `collection` of None means all of them."""

from collections.abc import Iterable, Sequence
from operator import index
from typing import NamedTuple

from psycopg import errors

from blobsql.errors import Error, UsageError
from blobsql.language.tree import ImageId
from blobsql.store import annotations, blobs, citus, following, sources
from blobsql.store.session import Row, Session, Writer
from blobsql.text import quoted

_IN_COLLECTION = "collection = coalesce($1::text, collection)"
_EQUALS = "OPERATOR(pg_catalog.=)"  # for statements that run under the user's search_path


class Listed(NamedTuple):
    """An image as a listing shows it."""

    id: int
    collection: str
    path: str | None
    key: str | None = None


def collections(session: Session) -> Sequence[Row]:
    """Return the rows of the view `collections`, by name."""
    return session.execute("SELECT * FROM blobsql.collections ORDER BY name")


def image_id(session: Writer, collection: str | None, name: str) -> int:
    """Return the id of the image whose key is `name`, or whose path ends with it."""
    try:
        with session.transaction():
            sql = "SELECT blobsql.image_id($1::text, $2::text) AS id"
            found: int = session.execute(sql, name, collection)[0]["id"]
    except errors.InvalidParameterValue as error:
        report = error.diag
        raise UsageError(
            str(report.message_primary), report.message_detail, report.message_hint
        ) from None
    return found


def where(session: Writer, collection: str | None, condition: str) -> list[int]:
    """Return the ids of the images that meet a user's SQL condition on the view `images`."""
    sql = f"""
        SELECT ARRAY(
            SELECT id FROM blobsql.images WHERE collection {_EQUALS} coalesce($1, collection) AND (
                {condition}
            )
        ) AS ids
    """
    ids: list[int] = session.execute_as_user(sql, collection)[0]["ids"]
    return ids


def searchable_sources(session: Session, collection: str) -> Sequence[Row]:
    """Return the sources of images that are not retired, sorted by key, with their hashes."""
    sql = """
        SELECT image_id, source.key, source.path, encode(image.hash, 'hex') AS hash
        FROM blobsql.source
        JOIN blobsql.image ON (image.id, image.shard) = (image_id, source.shard)
        WHERE source.collection = $1::text AND NOT retired ORDER BY source.key
    """
    return session.execute(sql, collection)


def unambiguous_ids(
    session: Session, collection: str | None, given: Sequence[int | ImageId]
) -> list[int]:
    """Return image ids as integers. Refuse a bare number that is also another image's key."""
    bare = [index(x) for x in given if not isinstance(x, ImageId)]
    for source in sources.with_keys(session, collection, map(str, bare)):
        if (key := source.key) != str(source.image_id):
            raise UsageError(
                f"{key} could be an id, but is also the key of image i{source.image_id}",
                hint=f'Write blobsql.image({key}) for the id, or "{key}" for the key.',
            )
    return [x.id if isinstance(x, ImageId) else index(x) for x in given]


def page(
    session: Session,
    collection: str | None,
    after: int,
    limit: int | None,
    among: Iterable[int] | None = None,
) -> list[Listed]:
    """Return up to `limit` images whose ids are above `after`, in order of id."""
    ids = () if among is None else (blobs.ids_in_range(map(index, among)),)
    sql = f"""
        SELECT id, collection, path, key FROM blobsql.images
        WHERE {_IN_COLLECTION} AND id > $2::bigint {"AND id = ANY($4::bigint[])" if ids else ""}
        ORDER BY id LIMIT $3::bigint
    """
    return [Listed(**row) for row in session.execute(sql, collection, after, limit, *ids)]


def retired(session: Session, collection: str | None) -> list[int]:
    """Return the ids of the retired images, except those of followed rows that await a worker."""
    sql = f"""
        SELECT id FROM blobsql.image WHERE {_IN_COLLECTION} AND retired
            AND (former IS NOT NULL OR collection <> ALL($2::text[]))
    """
    followed = following.followed_collections(session)
    return [row["id"] for row in session.execute(sql, collection, followed)]


def earlier_versions(session: Session, sources: Sequence[int]) -> list[int]:
    """Return the ids of the retired images that are earlier versions of these sources."""
    sql = "SELECT id FROM blobsql.image WHERE retired AND former = ANY($1::bigint[])"
    return [row["id"] for row in session.execute(sql, list(sources))]


def existing(session: Session, collection: str | None, ids: Sequence[int]) -> list[Listed]:
    """Return the images with these ids, retired ones included. Unknown ids are skipped."""
    sql = f"""
        SELECT id, collection, path, key FROM blobsql.image
        WHERE ({_IN_COLLECTION}) IS TRUE AND id = ANY($2::bigint[]) ORDER BY id
    """
    return [Listed(**row) for row in session.execute(sql, collection, blobs.ids_in_range(ids))]


def require(session: Session, collection: str | None, ids: Sequence[int]) -> list[Listed]:
    """Return the images with these ids, retired ones included. An unknown id is a UsageError."""
    found = existing(session, collection, ids)
    if unknown := set(ids).difference(image.id for image in found):
        raise UsageError(f"unknown image i{min(unknown)}")
    return found


def delete(session: Writer, images: Sequence[int]) -> set[int]:
    """Delete images, and return the ids of those deleted: a policy may protect others."""
    sql = f"DELETE FROM blobsql.image WHERE id {_EQUALS} ANY($1::bigint[]) RETURNING id"
    if not images:
        return set()
    deleted = {row["id"] for row in _delete(session, sql, list(images))}
    annotations.delete_unused_files(session)
    return deleted


def drop(session: Writer, name: str) -> None:
    """Delete a collection with its examples and images.

    Under a per-image policy the collection itself stays, since other tenants may have images in it.
    """
    # First, so that the images' rows are not copied into examples that are about to go.
    session.execute("DELETE FROM blobsql.examples WHERE collection = $1::text", name)
    if not citus.is_distributed(session):  # in order of id, as `locks.lock_images` takes them
        sql = "SELECT FROM blobsql.image WHERE collection = $1::text ORDER BY id FOR UPDATE"
        session.execute(f"SELECT count(*) FROM ({sql}) locked", name)
    _delete(session, f"DELETE FROM blobsql.image WHERE collection {_EQUALS} $1", name)
    if session.execute("SELECT true FROM blobsql.image WHERE collection = $1::text LIMIT 1", name):
        raise UsageError(
            f"nothing was removed, since a row-level policy protects images of {quoted(name)}"
        )
    _delete(session, f"DELETE FROM blobsql.collection WHERE name {_EQUALS} $1", name)
    annotations.delete_unused_files(session)


def _delete(session: Writer, sql: str, parameter: object) -> Sequence[Row]:
    try:  # The deletion may cascade into a user's tables, and fire their triggers.
        return session.execute_as_user(sql, parameter)
    except errors.ForeignKeyViolation as error:
        if error.diag.constraint_name == "image_collection_fkey":
            raise errors.SerializationFailure(
                "the collection has an image that is newer than this transaction's snapshot"
            ) from None
        raise Error(
            f'nothing was removed, since table "{error.diag.table_name}" refers to these images',
            error.diag.message_detail,
            "Delete those rows first, or give that foreign key ON DELETE CASCADE.",
        ) from None
