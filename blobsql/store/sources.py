"""Read and write the table of sources: the keys and paths under which images were found.

A `collection` of None stands for all. `(collection = ...) IS TRUE` keeps the planner to the index
of the other condition, which it can't know to be the narrower while a table is being filled.
"""

import json
import struct
from collections.abc import Iterable, Mapping, Sequence
from os import sep
from typing import NamedTuple

from blobsql.model.meta_json import merged
from blobsql.store.bulk import literal
from blobsql.store.session import Session

_WITHIN = "(source.collection = coalesce($1::text, source.collection)) IS TRUE"
_PAIRS = "string_agg(int8send(stamp) || int8send(image_id), '') AS pairs"


class SourceRow(NamedTuple):
    """A stored source. The migrations describe its columns; `meta` and `attached` are JSON."""

    id: int
    image_id: int
    collection: str
    key: str
    path: str | None
    stamp: int
    modified: int | None
    origin: str | None
    anchor: str | None
    meta: str
    attached: str
    hash: bytes | None = None
    size: int | None = None

    @property
    def is_file(self) -> bool:
        """Whether its key is its path, rather than a key that the user chose."""
        return self.key == self.path


_COLUMNS = ", ".join(
    f"source.{x}" + "::text" * (x in ("meta", "attached")) for x in SourceRow._fields
)


def by_stamp(
    session: Session, collection: str, stamps: Sequence[int]
) -> dict[str | None, dict[int, int]]:
    """Return, by origin, the image of each stamp that is stored. A rescan spends its time here."""
    sql = f"""
        SELECT origin, {_PAIRS} FROM blobsql.source
        WHERE stamp = ANY($2::text::bigint[]) AND {_WITHIN} GROUP BY origin
    """
    rows = session.execute(sql, collection, literal(stamps))
    return {row["origin"]: dict(struct.iter_unpack(">qq", row["pairs"])) for row in rows}


def by_origin(
    session: Session, collection: str, origin: str, prefix: str | None = None
) -> dict[int, int]:
    """Return, by stamp, the images of an origin's sources, and of the files under a `prefix`."""
    after = prefix and prefix[:-1] + chr(ord(prefix[-1]) + 1)
    sql = f"""
        SELECT {_PAIRS} FROM blobsql.source WHERE collection = $1::text
            AND (origin = $2::text OR key = path AND key > $3::text AND key < $4::text)
    """
    (row,) = session.execute(sql, collection, origin, prefix, after)
    return dict(struct.iter_unpack(">qq", row["pairs"] or b""))


def count_by_select(session: Session, collection: str) -> dict[str, int]:
    """Return the number of sources that each SELECT gave, by its origin."""
    sql = """
        SELECT origin, count(*) AS sources FROM blobsql.source
        WHERE collection = $1::text AND starts_with(origin, 'select:') GROUP BY origin
    """
    return {row["origin"]: row["sources"] for row in session.execute(sql, collection)}


def with_keys(session: Session, collection: str | None, keys: Iterable[str]) -> list[SourceRow]:
    return _read(session, "key = ANY($2::text[])", collection, list(keys))


def with_stamps(session: Session, collection: str | None, stamps: Iterable[int]) -> list[SourceRow]:
    return _read(session, "stamp = ANY($2::bigint[])", collection, list(stamps))


def with_paths(session: Session, collection: str | None) -> list[SourceRow]:
    return _read(session, "collection = coalesce($1, collection) AND path IS NOT NULL", collection)


def of_images(session: Session, images: Iterable[int]) -> list[SourceRow]:
    return _read(session, "image_id = ANY($2::bigint[])", None, list(images))


def named(session: Session, collection: str | None, names: Iterable[str]) -> list[SourceRow]:
    """Return the sources whose key, or the last part of whose path, is one of some names."""
    condition = "(key = ANY($2::text[]) OR name = ANY($2::text[]))"
    return _read(session, condition, collection, list(names))


def named_loosely(
    session: Session, collection: str | None, names: Iterable[str]
) -> list[SourceRow]:
    """Like `named`, but ignoring case and how accents are encoded. This scans the collection."""
    last = "regexp_replace(blobsql.fold({}), '.*/', '')".format
    typed = f"SELECT {last('typed')} FROM unnest($2::text[]) typed"
    condition = f"""collection = coalesce($1, collection)
        AND ({last("key")} IN ({typed}) OR key <> path AND {last("name")} IN ({typed}))"""
    return _read(session, condition, collection, list(names))


def likely_files(
    session: Session,
    collection: str,
    hashes: Iterable[bytes],
    checksums: Iterable[bytes],
    paths: Mapping[str, int | None],
    most: int,
) -> list[SourceRow]:
    """Return the stored files that have some content hashes, or some thumbnail checksums.

    Of each, return at `most` so many. Prefer files that have a name or a modification time of
    `paths`, which maps a path to its time.
    """
    names, times = list(set(map(name_of, paths))), list(set(paths.values()))
    hashes = list(hashes)
    found: dict[int, SourceRow] = {}
    for table, column, values in (
        ("image", "hash", hashes),
        ("source", "hash", hashes),
        ("picture", "checksum", list(checksums)),
    ):
        image_id = "image.id" if table == "image" else "picture.image_id"
        join = f"""
            JOIN blobsql.{table} ON ({image_id}, {table}.shard) = (source.image_id, source.shard)
        """
        sql = f"""
            SELECT {_COLUMNS} FROM (
                SELECT source.*, row_number() OVER (
                    PARTITION BY source.shard, {table}.{column}
                    ORDER BY name = ANY($3::text[]) DESC, source.modified = ANY($4::bigint[]) DESC
                ) AS place
                FROM blobsql.source {join if table != "source" else ""}
                WHERE {table}.{column} = ANY($2::bytea[]) AND source.key = source.path AND {_WITHIN}
            ) source WHERE place <= $5::integer
        """
        rows = session.execute(sql, collection, values, names, times, most) if values else ()
        found |= {row["id"]: SourceRow(**row) for row in rows}
    return sorted(found.values())


def name_of(path: str) -> str:
    """Return the last part of a path, by which it is indexed."""
    return path.replace(sep, "/").rpartition("/")[2]


def put(session: Session, sources: Sequence[SourceRow]) -> None:
    """Insert sources. One whose `id` is 0 is given a new one."""
    if sources:
        session.execute(
            """
            WITH new AS MATERIALIZED (
                SELECT *, coalesce(nullif(id, 0), nextval('blobsql.source_id_seq')) AS number
                FROM json_to_recordset($1::text::json) AS (
                    id bigint, image_id bigint, key text, path text, name text, stamp bigint,
                    modified bigint, origin text, anchor text, meta text, attached text,
                    hash text, size bigint
                )
            )
            INSERT INTO blobsql.source (id, image_id, shard, collection, key, path, name, stamp,
                modified, origin, anchor, meta, attached, hash, size)
            SELECT number, image_id, shard, collection, new.key, new.path, name, stamp,
                new.modified, origin, anchor, new.meta::jsonb, attached::jsonb,
                decode(new.hash, 'hex'), new.size
            FROM new JOIN blobsql.image ON image.id = image_id
            WHERE image.id = ANY($2::bigint[])
            """,
            _json(
                [
                    x._asdict()
                    | {"name": name_of(x.path or x.key), "hash": x.hash and x.hash.hex()}
                    for x in sources
                ]
            ),
            list({x.image_id for x in sources}),
        )


def delete(session: Session, sources: Sequence[SourceRow]) -> set[int]:
    """Delete sources, and return the ids of those that row-level policies allowed to go."""
    sql = """
        DELETE FROM blobsql.source WHERE image_id = ANY($1::bigint[])
            AND (id = ANY($2::bigint[])) IS TRUE
        RETURNING id
    """
    images, ids = list({x.image_id for x in sources}), [x.id for x in sources]
    return {row["id"] for row in session.execute(sql, images, ids)} if sources else set()


def set_origins(
    session: Session, collection: str, places: Mapping[int, tuple[str | None, str | None]]
) -> None:
    """Update the origin and the anchor of some sources, which are given by stamp."""
    sql = f"""
        UPDATE blobsql.source SET (origin, anchor) = (
            $3::text::jsonb -> stamp::text ->> 0, $3::text::jsonb -> stamp::text ->> 1
        ) WHERE stamp = ANY($2::text::bigint[]) AND {_WITHIN}
    """
    session.execute(sql, collection, literal(list(places)), _json(places))


def record_attached(session: Session, additions: Sequence[tuple[SourceRow, str]]) -> None:
    """Record the JSON objects that were attached to images by the names of these sources."""
    noted: dict[int, str] = {}
    for source, meta in additions:
        noted[source.id] = merged(noted.get(source.id, "{}"), meta)
    sql = """
        UPDATE blobsql.source SET attached = attached || ($2::text::jsonb -> id::text)
        WHERE image_id = ANY($1::bigint[]) AND $2::text::jsonb ? id::text
    """
    if noted:
        session.execute(sql, list({x.image_id for x, _ in additions}), _by_id(noted))


def record_shared_meta(session: Session, metas: Mapping[int, str]) -> None:
    """Record, by image id, metadata that belongs to every source of that image."""
    sql = """
        UPDATE blobsql.source SET attached = attached || ($2::text::jsonb -> image_id::text)
        WHERE image_id = ANY($1::bigint[])
            AND NOT (meta || attached) @> ($2::text::jsonb -> image_id::text)
    """
    if metas:
        session.execute(sql, list(metas), _by_id(metas))


def _by_id(objects: Mapping[int, str]) -> str:
    return "{" + ", ".join(f'"{number}": {text}' for number, text in objects.items()) + "}"


def _read(
    session: Session, condition: str, collection: str | None, *sought: object
) -> list[SourceRow]:
    sql = f"SELECT {_COLUMNS} FROM blobsql.source WHERE {_WITHIN} AND {condition}"
    rows = session.execute(sql, collection, *sought) if all(sought) else ()
    return sorted(SourceRow(**row) for row in rows)


def _json(value: object) -> str:
    """Return JSON without \\u escapes, which a database in SQL_ASCII refuses."""
    return json.dumps(value, ensure_ascii=False)
