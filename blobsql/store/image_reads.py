"""What a writer must know of the stored images, to tell which of them a source already has."""

from collections.abc import Iterable
from typing import NamedTuple

from blobsql.model.meta_json import FILE_FIELDS
from blobsql.store.session import Session


class ImageRow(NamedTuple):
    """A stored image. `meta` is the JSON of its user's metadata, without the file's own."""

    id: int
    hash: bytes
    regions: int
    key: str | None
    path: str | None
    meta: str
    taken: str | None
    shared: bool
    retired: bool
    former: int | None
    modified: int | None


def has_per_image_policy(session: Session) -> bool:
    """Return whether a row-level policy can tell two images of one collection apart."""
    return bool(session.execute("SELECT true WHERE blobsql.has_per_image_policy()"))


def sizes(session: Session, collection: str, candidates: Iterable[int]) -> set[int]:
    """Return those of some sizes, in bytes, that a stored image has."""
    sql = """
        SELECT DISTINCT size FROM blobsql.image
        WHERE size = ANY($2::bigint[]) AND (collection = $1::text) IS TRUE
    """
    return {row["size"] for row in session.execute(sql, collection, list(candidates))}


def contents(session: Session, collection: str, hashes: Iterable[bytes]) -> dict[bytes, list[int]]:
    """Return, for each of some hashes that is stored, the `regions` of its images."""
    sql = """
        SELECT hash, array_agg(DISTINCT regions) AS regions FROM blobsql.image
        WHERE hash = ANY($2::bytea[]) AND (collection = $1::text) IS TRUE GROUP BY shard, hash
    """
    return {row["hash"]: row["regions"] for row in session.execute(sql, collection, list(hashes))}


def alike(
    session: Session,
    collection: str,
    hashes: Iterable[bytes],
    metas: Iterable[str],
    sources: Iterable[int],
    times: Iterable[int | None],
) -> list[int]:
    """Return the images of some contents that a source might be given.

    They are the first with each of some users' `metas`, and the retired ones that are versions of
    some `sources` or of no known one, or whose files had some modification `times`.
    """
    sql = """
        SELECT min(id) AS id FROM blobsql.image
        WHERE hash = ANY($2::bytea[]) AND (collection = $1::text) IS TRUE AND CASE WHEN retired
            THEN former IS NULL OR former = ANY($5::bigint[]) OR modified = ANY($6::bigint[])
            ELSE meta - $3::text[] = ANY($4::jsonb[]) END
        GROUP BY shard, hash, regions, meta - $3::text[], CASE WHEN retired THEN id END
    """
    lists = map(list, (hashes, FILE_FIELDS, metas, sources, times))
    return [row["id"] for row in session.execute(sql, collection, *lists)]


def rows(session: Session, ids: Iterable[int]) -> dict[int, ImageRow]:
    sql = """
        SELECT id, hash, regions, key, path, (meta - $2::text[])::text AS meta,
            meta ->> 'taken' AS taken, shared, retired, former, modified
        FROM blobsql.image WHERE id = ANY($1::bigint[]) ORDER BY id
    """
    found = session.execute(sql, wanted, list(FILE_FIELDS)) if (wanted := list(ids)) else ()
    return {row["id"]: ImageRow(**row) for row in found}


def shows(session: Session, image: int, thumbnail: bytes) -> bool:
    """Return whether an image has exactly this thumbnail."""
    sql = "SELECT true FROM blobsql.picture WHERE image_id = $1::bigint AND thumbnail = $2::bytea"
    return bool(session.execute(sql, image, thumbnail))
