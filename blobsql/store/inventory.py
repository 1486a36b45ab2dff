"""List, name and remove images and collections. A `collection` of None stands for all."""

from collections.abc import Iterable, Sequence
from operator import index
from typing import NamedTuple

from psycopg import errors

from blobsql.errors import Error, UsageError
from blobsql.language.tree import ImageId
from blobsql.store import blobs, sources
from blobsql.store.session import Row, Session, Writer
from blobsql.text import quoted

_WITHIN = "collection = coalesce($1::text, collection)"
_IS = "OPERATOR(pg_catalog.=)"  # for statements that run under the user's search_path


class Listed(NamedTuple):
    id: int
    collection: str
    path: str | None
    key: str | None = None


def collections(session: Session) -> Sequence[Row]:
    return session.execute("SELECT * FROM blobsql.collections ORDER BY name")


def image_id(session: Writer, collection: str | None, name: str) -> int:
    """Return the image with this key, or whose path ends so."""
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
    """Return the images that meet a condition, in SQL, on the view `images`."""
    sql = f"""
        SELECT ARRAY(
            SELECT id FROM blobsql.images WHERE collection {_IS} coalesce($1, collection) AND (
                {condition}
            )
        ) AS ids
    """
    ids: list[int] = session.execute_as_user(sql, collection)[0]["ids"]
    return ids


def searchable_sources(session: Session, collection: str) -> Sequence[Row]:
    """Return the sources, by key, of the images that queries search, each with its image's hash."""
    sql = """
        SELECT image_id, source.key, source.path, encode(hash, 'hex') AS hash
        FROM blobsql.source
        JOIN blobsql.image ON (image.id, image.shard) = (image_id, source.shard)
        WHERE source.collection = $1::text AND NOT retired ORDER BY source.key
    """
    return session.execute(sql, collection)


def unambiguous_ids(
    session: Session, collection: str | None, given: Sequence[int | ImageId]
) -> list[int]:
    """Return ids, refusing a bare number that is also another image's key, as a SKU may be."""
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
    """Return images by rising id."""
    ids = () if among is None else (blobs.ids_in_range(map(index, among)),)
    sql = f"""
        SELECT id, collection, path, key FROM blobsql.images
        WHERE {_WITHIN} AND id > $2::bigint {"AND id = ANY($4::bigint[])" if ids else ""}
        ORDER BY id LIMIT $3::bigint
    """
    return [Listed(**row) for row in session.execute(sql, collection, after, limit, *ids)]


def retired(session: Session, collection: str | None) -> list[int]:
    sql = f"SELECT id FROM blobsql.image WHERE {_WITHIN} AND retired"
    return [row["id"] for row in session.execute(sql, collection)]


def earlier_versions(session: Session, sources: Sequence[int]) -> list[int]:
    """Return the retired images that some sources, given by id, once had."""
    sql = "SELECT id FROM blobsql.image WHERE retired AND former = ANY($1::bigint[])"
    return [row["id"] for row in session.execute(sql, list(sources))]


def existing(session: Session, collection: str | None, ids: Sequence[int]) -> list[Listed]:
    """Return those of some images that are there, retired ones too."""
    sql = f"""
        SELECT id, collection, path, key FROM blobsql.image
        WHERE ({_WITHIN}) IS TRUE AND id = ANY($2::bigint[]) ORDER BY id
    """
    return [Listed(**row) for row in session.execute(sql, collection, blobs.ids_in_range(ids))]


def require(session: Session, collection: str | None, ids: Sequence[int]) -> list[Listed]:
    """Return some images, retired ones too. Raise UsageError for one that is unknown."""
    found = existing(session, collection, ids)
    if unknown := set(ids).difference(image.id for image in found):
        raise UsageError(f"unknown image i{min(unknown)}")
    return found


def delete(session: Writer, images: Sequence[int]) -> set[int]:
    """Delete images, and return those that the policies let go."""
    sql = f"DELETE FROM blobsql.image WHERE id {_IS} ANY($1::bigint[]) RETURNING id"
    return {row["id"] for row in _delete(session, sql, list(images))} if images else set()


def drop(session: Writer, name: str) -> None:
    """Delete a collection's examples and images, and itself unless others may have images in it."""
    # First, since a policy shows an example only while it shows the example's image.
    session.execute("DELETE FROM blobsql.examples WHERE collection = $1::text", name)
    _delete(session, f"DELETE FROM blobsql.image WHERE collection {_IS} $1", name)
    if session.execute("SELECT true FROM blobsql.image WHERE collection = $1::text LIMIT 1", name):
        raise UsageError(
            f"nothing was removed, since a row-level policy protects images of {quoted(name)}"
        )
    _delete(session, f"DELETE FROM blobsql.collection WHERE name {_IS} $1", name)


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
