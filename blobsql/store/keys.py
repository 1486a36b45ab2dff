"""Look up what is stored already, and tie sources to their images."""

import json
import struct
from collections.abc import Sequence

from blobsql.store.session import Row, Session

# What decoding reads from a file. The rest of an image's metadata is its user's.
_FILE_META = ["taken", "camera", "gps"]
_META_ROWS = 10_000  # in a statement
# Unlike SELECT FOR UPDATE, this also works across a cluster's shards.
_LOCK = "UPDATE blobsql.image SET retired = retired WHERE id = ANY($1::bigint[])"


def as_json(value: object) -> str:
    """Return JSON without \\u escapes, which a database in SQL_ASCII refuses."""
    return json.dumps(value, ensure_ascii=False)


def by_stamp(session: Session, collection: str, stamps: Sequence[int]) -> dict[int, int]:
    """Return the image id of each stamp that is stored. A rescan spends its time here."""
    (row,) = session.execute(
        """
        SELECT string_agg(int8send(stamp) || int8send(image_id), '') AS pairs
        FROM (
            SELECT stamp, image_id, collection FROM blobsql.source
            WHERE stamp = ANY($2::text::bigint[]) OFFSET 0  -- which keeps to the stamps' index
        ) source
        WHERE collection = $1::text
        """,
        collection,
        "{" + json.dumps(stamps)[1:-1] + "}",
    )
    return dict(struct.iter_unpack(">qq", row["pairs"] or b""))


def sizes(session: Session, collection: str, candidates: Sequence[int]) -> set[int]:
    """Return those of some sizes, in bytes, that a stored image has."""
    sql = "SELECT DISTINCT size FROM blobsql.image WHERE collection = $1 AND size = ANY($2::int8[])"
    return {row["size"] for row in session.execute(sql, collection, list(set(candidates)))}


def by_content(
    session: Session, collection: str, contents: Sequence[tuple[int, bytes]]
) -> dict[bytes, int]:
    """Return, by hash, the ids of the images that have these sizes and hashes."""
    sql = """
        SELECT hash, id FROM unnest($2::bigint[], $3::bytea[]) wanted (size, hash)
        JOIN blobsql.image USING (size, hash)
        WHERE collection = $1::text AND size = ANY($2::bigint[]) ORDER BY tenancy DESC
    """
    columns = map(list, zip(*contents, strict=True))
    rows = session.execute(sql, collection, *columns) if contents else ()
    return {row["hash"]: row["id"] for row in rows}


def files(
    session: Session, images: list[int], names: list[str], times: list[int | None]
) -> Sequence[Row]:
    """Return images' files, those with these names and times first."""
    sql = """
        SELECT image_id, key, modified FROM blobsql.source
        WHERE image_id = ANY($1::bigint[]) AND key = path
        ORDER BY name = ANY($2::text[]) DESC, modified = ANY($3::bigint[]) DESC
    """
    return session.execute(sql, images, names, times)


def take(session: Session, collection: str, names: list[str]) -> Sequence[Row]:
    """Delete the sources with these keys, and return them."""
    sql = "DELETE FROM blobsql.source WHERE collection = $1 AND key = ANY($2::text[]) RETURNING *"
    return session.execute(sql, collection, names)


def put(session: Session, rows: Sequence[Row]) -> None:
    session.execute(
        """
        INSERT INTO blobsql.source
            (image_id, stamp, tenancy, modified, shard, collection, key, path, name, meta)
        SELECT id, stamp, tenancy, modified, shard, collection, new.key, new.path, name, new.meta
        FROM json_to_recordset($1::text::json) new (
            image_id bigint, stamp bigint, modified bigint,
            key text, path text, name text, meta jsonb
        ) JOIN blobsql.image ON id = image_id
        ORDER BY new.key
        ON CONFLICT (collection, key, tenancy, shard) DO UPDATE SET
            (image_id, stamp, modified, path, name, meta) = (excluded.image_id, excluded.stamp,
                excluded.modified, excluded.path, excluded.name, excluded.meta)
        """,
        as_json(rows),
    )


def forget(session: Session, sources: Sequence[Row]) -> None:
    """Drop sources, each given by its `collection` and `key`."""
    if not sources:
        return
    gone = session.execute(
        """
        WITH gone AS MATERIALIZED (
            SELECT * FROM json_to_recordset($1::text::json) AS (collection text, key text)
        )
        DELETE FROM blobsql.source USING gone
        WHERE (source.collection, source.key) = (gone.collection, gone.key COLLATE "C")
        RETURNING image_id
        """,
        as_json(sources),
    )
    refresh(session, {row["image_id"] for row in gone}, {})


def refresh(session: Session, images: set[int], moved_to: dict[int, str | None]) -> None:
    """Give images the path of one of their sources, and retire those that have none."""
    # Wait for other writers of these images first, so that the next statement sees their sources.
    session.execute(_LOCK, sorted(images))
    session.execute(
        """
        UPDATE blobsql.image SET (path, retired) = (fresh.path, fresh.retired)
        FROM (
            SELECT id, image.shard, source.key IS NULL AS retired,
                CASE WHEN source.key IS NULL THEN image.path
                    ELSE coalesce(moved_to, source.path) END AS path
            FROM unnest($1::bigint[], $2::text[]) touched (id, moved_to)
            JOIN blobsql.image USING (id)
            LEFT JOIN LATERAL (
                SELECT key, path FROM blobsql.source
                WHERE image_id = image.id AND shard = image.shard
                ORDER BY source.path = image.path DESC NULLS LAST, path, key LIMIT 1
            ) source ON true
        ) fresh
        WHERE image.id = fresh.id AND image.shard = fresh.shard
            AND (image.path, image.retired) IS DISTINCT FROM (fresh.path, fresh.retired)
        """,
        sorted(images),
        [moved_to.get(image) for image in sorted(images)],
    )


def inherit(session: Session, successors: dict[int, int], files: list[int]) -> None:
    """Pass a user's metadata on to what a file, or an image's last key, holds after an edit."""
    if successors:
        session.execute(
            """
            WITH old AS MATERIALIZED (  -- on a cluster, the two are in different shards
                SELECT new_id, meta FROM unnest($1::bigint[], $2::bigint[]) edit (old_id, new_id)
                JOIN blobsql.image ON id = old_id AND (retired OR id = ANY($4::bigint[]))
            )
            UPDATE blobsql.image new SET meta = (old.meta - $3::text[]) || new.meta
            FROM old WHERE new.id = new_id
            """,
            list(successors),
            list(successors.values()),
            _FILE_META,
            files,
        )


def add_meta(session: Session, additions: Sequence[tuple[int, str]]) -> None:
    """Merge JSON objects into images' metadata. Of two values for one name, the later stays."""
    merged: dict[int, Row] = {}
    for image, meta in additions:
        merged.setdefault(image, {}).update(json.loads(meta))
    images = list(merged)
    for start in range(0, len(images), _META_ROWS):
        session.execute(
            """
            UPDATE blobsql.image SET meta = meta || value FROM jsonb_each($1::text::jsonb) new
            WHERE id = new.key::bigint AND meta || value <> meta
            """,
            as_json({image: merged[image] for image in images[start : start + _META_ROWS]}),
        )
