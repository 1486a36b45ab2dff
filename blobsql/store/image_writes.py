"""Write images' rows, with their blobs. The caller holds the locks of `turns`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from blobsql.model.meta_json import FILE_FIELDS, merged
from blobsql.model.recipe import Recipe
from blobsql.store import blobs, bulk
from blobsql.store.session import Session, Writer
from blobsql.store.sources import SourceRow

if TYPE_CHECKING:
    from blobsql.model.blob import Blob

_OWNER = {"image_id": "int8", "shard": "int2"}
_GIVEN = {"label_given": "int4", "meta_given": "int4"}
_ROWS = 10_000  # in a statement that takes JSON


class Described(NamedTuple):
    """All that is stored of a picture. `meta` is JSON, `labels` a PNG and `thumbnail` a JPEG."""

    width: int
    height: int
    meta: str
    labels: bytes
    thumbnail: bytes
    blobs: "tuple[Blob, ...]"
    whole: "Blob"


class Content(NamedTuple):
    """A picture's identity, and its description unless an image that is stored may serve."""

    size: int
    digest: bytes
    described: Described | None = None
    later_pages: int = 0


class Arrival(NamedTuple):
    """A source as it is to be stored, but for its ids, and what was found there.

    `regions` is the hash of those that it supplies, or 0.
    """

    source: SourceRow
    content: Content
    regions: int


class NewImage(NamedTuple):
    """The columns of `image` that a writer decides. The migrations describe them."""

    collection: str
    size: int
    hash: bytes
    regions: int
    key: str
    path: str | None
    meta: str
    width: int
    height: int
    shared: bool = False


_KINDS = ("text", "int8", "bytea", "int8", "text", "text", "jsonb", "int4", "int4", "bool")


def begin(session: Writer, images: Sequence[NewImage]) -> list[tuple[int, int]]:
    """Insert images, and return each one's id and shard. Their sources come next, then `finish`."""
    sql = """
        SELECT nextval('blobsql.image_id_seq') AS id, blobsql.shard_of(hash) AS shard
        FROM unnest($1::bytea[]) hash
    """
    found = session.execute(sql, [image.hash for image in images]) if images else ()
    owners = [(row["id"], row["shard"]) for row in found]
    columns = {"id": "int8", "shard": "int2"} | dict(zip(NewImage._fields, _KINDS, strict=True))
    bulk.insert(session, "image", columns, [x + y for x, y in zip(owners, images, strict=True)])
    return owners


def finish(session: Writer, recipe: Recipe, images: Mapping[tuple[int, int], Described]) -> None:
    """Insert the blobs, whole-image descriptors and pictures of images, by id and shard."""
    parts = images.items()
    bulk.insert(
        session,
        "blob",
        _OWNER | _blob_columns(recipe),
        [owner + _blob_row(blob, recipe) for owner, x in parts for blob in x.blobs],
    )
    bulk.insert(
        session,
        "scene",
        _OWNER | dict.fromkeys(recipe.image_weights, "bytea"),
        [(*owner, *map(x.whole.descriptors.get, recipe.image_weights)) for owner, x in parts],
    )
    bulk.insert(
        session,
        "picture",
        _OWNER | {"labels": "bytea", "thumbnail": "bytea"},
        [(*owner, x.labels, x.thumbnail) for owner, x in parts],
    )


def redraw(session: Writer, recipe: Recipe, images: Mapping[int, tuple[int, Described]]) -> None:
    """Give stored images, by id, other regions and their hash.

    A blob keeps its id if a new one has its key or, where it had none, its box. It also keeps a
    label or metadata that an UPDATE gave it, unless what is supplied for that has changed too.
    """
    stored: dict[tuple[int, object], list[int]] = {}
    sql = """
        SELECT id, image_id, key, ARRAY[x_min, y_min, x_max, y_max] AS box FROM blobsql.blob
        WHERE image_id = ANY($1::bigint[]) ORDER BY id DESC
    """
    for row in session.execute(sql, list(images)):
        stored.setdefault((row["image_id"], row["key"] or _about(row["box"])), []).append(row["id"])
    sql = "SELECT id, shard FROM blobsql.image WHERE id = ANY($1::bigint[])"
    shards = {row["id"]: row["shard"] for row in session.execute(sql, list(images))}
    kept, added = [], []
    for image, (_, described) in images.items():
        for blob in described.blobs:
            if ids := stored.get((image, blob.key)) or stored.get((image, _about(blob.box))):
                kept.append((ids.pop(), *_blob_row(blob, recipe)))
            else:
                added.append((image, shards[image], *_blob_row(blob, recipe)))

    session.execute_as_user(  # which may cascade into a user's tables, and fire their triggers
        "DELETE FROM blobsql.blob WHERE id OPERATOR(pg_catalog.=) ANY($1::bigint[])",
        [blob for ids in stored.values() for blob in ids],
    )
    unless_updated = {
        name: f"CASE WHEN new.{name}_given IS NOT DISTINCT FROM blob.{name}_given"
        f" THEN blob.{name} ELSE new.{name} END"
        for name in ("label", "meta")
    }
    bulk.update(session, "blob", {"id": "int8"} | _blob_columns(recipe), kept, unless_updated)
    bulk.insert(session, "blob", _OWNER | _blob_columns(recipe), added)
    parts = [(image, described) for image, (_, described) in images.items()]
    if names := recipe.image_weights:
        rows = [(image, *map(x.whole.descriptors.get, names)) for image, x in parts]
        bulk.update(session, "scene", {"image_id": "int8"} | dict.fromkeys(names, "bytea"), rows)
    maps = [(image, x.labels) for image, x in parts]
    bulk.update(session, "picture", {"image_id": "int8", "labels": "bytea"}, maps)
    hashes = [(image, regions) for image, (regions, _) in images.items()]
    bulk.update(session, "image", {"id": "int8", "regions": "int8"}, hashes)


def split(session: Session, sources: Sequence[SourceRow]) -> list[int]:
    """Give sources images of their own, and return the ids of the images that this adds."""
    sql = "SELECT blobsql.split_sources($1::bigint[], $2::bigint[]) AS ids"
    images, ids = list({x.image_id for x in sources}), [x.id for x in sources]
    return list(session.execute(sql, images, ids)[0]["ids"]) if sources else []


def sync_with_sources(
    session: Session, left: Iterable[SourceRow], joined_by: Mapping[int, str | None] | None = None
) -> None:
    """Bring images up to date with their sources, after some have `left` and others have come.

    An image shows the key and path of one source: the one in `joined_by`, if it names one there.
    An image with no source is retired, as a version of the last one that left.
    """
    shown, last = joined_by or {}, {source.image_id: source for source in left}
    if images := sorted(last.keys() | shown.keys()):
        session.execute(
            """
            UPDATE blobsql.image SET (key, path, shared, retired, former, modified) = (
                fresh.key, fresh.path, fresh.shared, fresh.retired, fresh.former, fresh.modified)
            FROM (
                SELECT id, image.shard, coalesce(source.key, image.key) AS key,
                    CASE WHEN source.key IS NULL THEN image.path ELSE source.path END AS path,
                    coalesce(count, 0) > 1 AS shared, source.key IS NULL AS retired,
                    CASE WHEN source.key IS NULL THEN last_id END AS former,
                    CASE WHEN source.key IS NULL THEN last_modified END AS modified
                FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[])
                    touched (id, shown, last_id, last_modified)
                JOIN blobsql.image USING (id)
                LEFT JOIN LATERAL (
                    SELECT key, path, count(*) OVER (PARTITION BY shard) FROM blobsql.source
                    WHERE image_id = image.id AND shard = image.shard
                    ORDER BY key = shown DESC, source.path = image.path DESC NULLS LAST, path, id
                    LIMIT 1
                ) source ON true
                WHERE image.id = ANY($1::bigint[])
            ) fresh
            WHERE (image.id, image.shard) = (fresh.id, fresh.shard) AND image.id = ANY($1::bigint[])
            """,
            images,
            [shown.get(image) for image in images],
            [last[image].id if image in last else None for image in images],
            [last[image].modified if image in last else None for image in images],
        )


def pass_versions(session: Session, heirs: Mapping[int, int]) -> None:
    """Make the earlier versions of some sources those of others, all by id."""
    sql = """
        UPDATE blobsql.image SET former = heir
        FROM unnest($1::bigint[], $2::bigint[]) heirs (source, heir)
        WHERE retired AND former = source AND former = ANY($1::bigint[])
    """
    if heirs:
        session.execute(sql, list(heirs), list(heirs.values()))


def add_meta(session: Session, additions: Sequence[tuple[int, str]], anew: bool = False) -> None:
    """Merge JSON objects into images' metadata, or if `anew` into only their files' own.

    Of two values for one name, the later stays.
    """
    by_image: dict[int, list[str]] = {}
    for image, meta in additions:
        by_image.setdefault(image, []).append(meta)
    kept = " || ".join(  # Citus refuses jsonb_build_object() here
        f"jsonb_set('{{}}', '{{{name}}}', coalesce(image.meta -> '{name}', 'null'))"
        for name in FILE_FIELDS
    )
    base = f"jsonb_strip_nulls({kept})" if anew else "image.meta"
    pairs = [(image, merged(*metas)) for image, metas in by_image.items()]
    for start in range(0, len(pairs), _ROWS):
        columns, some = {"id": "int8", "meta": "jsonb"}, pairs[start : start + _ROWS]
        bulk.update(session, "image", columns, some, {"meta": f"{base} || new.meta"})


def _blob_columns(recipe: Recipe) -> dict[str, str]:
    return blobs.columns(recipe) | _GIVEN


def _blob_row(blob: "Blob", recipe: Recipe) -> tuple[Any, ...]:
    return (*blobs.to_row(blob, recipe), _checksum(blob.label), _checksum(blob.meta))


def _checksum(text: str | None) -> int | None:
    return None if text is None else crc32(text.encode()) - 2**31


def _about(box: Sequence[float]) -> tuple[int, ...]:
    """Round a box, so that it equals its float32 copy. No common fraction lies between steps."""
    return tuple(round(side * 997.3) for side in box)
