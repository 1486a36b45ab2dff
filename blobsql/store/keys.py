"""Look up what is stored already, and tie sources to their images."""

import json
import os
import struct
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from blobsql import paths
from blobsql.store import citus
from blobsql.store.session import Row, Session

if TYPE_CHECKING:
    from blobsql.store.writing import Arrival

# What decoding reads from a file. The rest of an image's metadata is its user's.
_FILE_META = ["taken", "camera", "gps"]
_SPARE_CANDIDATES = 64  # old paths to look at, beyond one for each file that may have moved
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
    sql = """
        SELECT wanted FROM unnest($2::bigint[]) wanted
        WHERE EXISTS (
            SELECT FROM blobsql.image WHERE collection = $1::text AND size = wanted OFFSET 0
        )
    """
    rows = session.execute(citus.twin(session, "sizes", sql), collection, list(set(candidates)))
    return {row["wanted"] for row in rows}


def by_content(
    session: Session, collection: str, contents: Sequence[tuple[int, bytes]]
) -> dict[bytes, int]:
    """Return, by hash, the ids of the images that have these sizes and hashes."""
    if not contents:
        return {}
    sql = """
        SELECT wanted.hash, id FROM unnest($2::bigint[], $3::bytea[]) wanted (size, hash), LATERAL (
            SELECT id FROM blobsql.image
            WHERE collection = $1::text AND size = wanted.size AND hash = wanted.hash
            ORDER BY tenancy LIMIT 1
        ) image
    """
    columns = map(list, zip(*contents, strict=True))
    rows = session.execute(citus.twin(session, "by_content", sql), collection, *columns)
    return {row["hash"]: row["id"] for row in rows}


def link(
    session: Session, collection: str, arrivals: "Sequence[tuple[Arrival, int]]", added: set[int]
) -> set[str]:
    """Point each arrival's key at its image, and return the keys of files that have moved."""
    by_key = {arrival.key: (arrival, image) for arrival, image in arrivals}
    replaced = session.execute(
        """
        DELETE FROM blobsql.source WHERE collection = $1::text AND key = ANY($2::text[])
        RETURNING key, path, image_id
        """,
        collection,
        list(by_key),
    )
    before = {row["key"]: row for row in replaced}
    known = [(arrival, image) for arrival, image in by_key.values() if image not in added]
    moved = _moves(session, collection, known, before)
    rows = [
        {
            "image_id": image,
            "stamp": arrival.stamp,
            "modified": arrival.modified,
            "key": key,
            "path": arrival.path,
            "name": _name(arrival),
            "meta": json.loads(arrival.meta),
        }
        for key, (arrival, image) in by_key.items()
    ]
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

    successors = {row["image_id"]: by_key[key][1] for key, row in before.items()}
    touched = {image for _, image in known} | set(successors)
    touched |= added - {image for _, image in by_key.values()}
    if touched:
        _refresh(session, touched, {by_key[key][1]: by_key[key][0].path for key in moved})
        files = [row["image_id"] for key, row in before.items() if key == row["path"]]
        _inherit(session, {old: new for old, new in successors.items() if new in added}, files)
        add_meta(session, [(image, x.meta) for x, image in known if x.meta != "{}"])
    return moved


def forget_absent(session: Session, collection: str | None) -> None:
    """Drop the paths of files that are gone, so that their images show a copy that is there."""
    rows = session.execute(
        """
        SELECT collection, key FROM blobsql.source
        WHERE collection = coalesce($1::text, collection) AND key = path
        """,
        collection,
    )
    forget(session, [row for row in rows if paths.is_absent(row["key"])])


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
    _refresh(session, {row["image_id"] for row in gone}, {})


def _name(arrival: "Arrival") -> str:
    return (arrival.path or arrival.key).replace(os.sep, "/").rpartition("/")[2]


def _moves(
    session: Session,
    collection: str,
    known: "Sequence[tuple[Arrival, int]]",
    before: dict[str, Row],
) -> set[str]:
    """Find files whose content was stored under a path that is now gone, and drop that path."""
    files = [(arrival, image) for arrival, image in known if arrival.path]
    moved = {
        arrival.key
        for arrival, image in files
        if (old := before.get(arrival.key))
        and (old["image_id"], old["path"]) != (image, arrival.path)
    }
    newcomers = [(arrival, image) for arrival, image in files if arrival.key not in before]
    if not newcomers:
        return moved
    # An image may have thousands of copies, so only its likeliest old paths are looked for.
    counts = Counter(image for _, image in newcomers)
    gone: dict[int, list[Row]] = {}
    sql = """
        SELECT old.* FROM unnest($1::bigint[], $2::integer[]) newcomers (id, count), LATERAL (
            SELECT image_id, key, modified FROM blobsql.source WHERE image_id = id AND key = path
            ORDER BY name = ANY($3::text[]) DESC, modified = ANY($4::bigint[]) DESC LIMIT count
        ) old
    """
    for row in session.execute(
        citus.twin(session, "old_paths", sql),
        list(counts),
        [count + _SPARE_CANDIDATES for count in counts.values()],
        list({_name(arrival) for arrival, _ in newcomers}),
        list({arrival.modified for arrival, _ in newcomers}),
    ):
        if paths.is_absent(row["key"]):
            gone.setdefault(row["image_id"], []).append(row)

    dropped = []
    for arrival, image in newcomers:
        if gone.get(image):
            old = min(gone[image], key=lambda row: row["modified"] != arrival.modified)
            gone[image].remove(old)
            moved.add(arrival.key)
            # With another time, and its folder gone too, this may be a copy of an unplugged disk.
            if old["modified"] == arrival.modified or not paths.is_absent(
                os.path.dirname(old["key"])
            ):
                dropped.append(old["key"])
    session.execute(
        "DELETE FROM blobsql.source WHERE collection = $1::text AND key = ANY($2::text[])",
        collection,
        dropped,
    )
    return moved


def _refresh(session: Session, images: set[int], moved_to: dict[int, str | None]) -> None:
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


def _inherit(session: Session, successors: dict[int, int], files: list[int]) -> None:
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
