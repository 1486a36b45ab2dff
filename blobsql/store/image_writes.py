"""Write images' rows, with their blobs. The caller holds the locks (see `locks`)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from blobsql.model.meta_json import FILE_FIELDS, merged
from blobsql.model.recipe import Recipe
from blobsql.store import blobs, bulk
from blobsql.store.image_reads import BlobRow, checksum
from blobsql.store.session import Session, Writer
from blobsql.store.sources import SourceRow

if TYPE_CHECKING:
    from blobsql.model.blob import Blob

_OWNER = {"image_id": "int8", "shard": "int2"}
_GIVEN = {"label_given": "int4", "meta_given": "int4"}
_ROWS = 10_000  # in a statement that takes JSON


class Description(NamedTuple):
    """What is stored of a picture beside its image's row. `labels` is a PNG, `thumbnail` a JPEG.

    Regions from an annotation file come with that file's id and the text of their record.
    """

    labels: bytes
    thumbnail: bytes
    blobs: "tuple[Blob, ...]"
    whole: "Blob"
    version: int  # of the recipe that described it
    annotation_file: UUID | None = None
    record: str | None = None


class NewImage(NamedTuple):
    """The columns of `image` that a writer decides. The migrations describe them."""

    collection: str
    size: int
    hash: bytes
    regions: int
    key: str
    path: str | None
    meta: str
    file_meta: str
    width: int
    height: int
    shared: bool


_KINDS = ("text", "int8", "bytea", "int8", "text", "text", "jsonb", "jsonb", "int4", "int4", "bool")


def insert_images(session: Writer, images: Sequence[NewImage]) -> list[tuple[int, int]]:
    """Insert images, and return each one's id and shard.

    Their sources must be inserted next, and their descriptions last: once an image has its picture,
    a role that may only insert can add nothing more to it.
    """
    sql = """
        SELECT nextval('blobsql.image_id_seq') AS id, blobsql.shard_of(hash) AS shard
        FROM unnest($1::bytea[]) hash
    """
    found = session.execute(sql, [image.hash for image in images]) if images else ()
    owners = [(row["id"], row["shard"]) for row in found]
    columns = {"id": "int8", "shard": "int2"} | dict(zip(NewImage._fields, _KINDS, strict=True))
    bulk.insert(session, "image", columns, [x + y for x, y in zip(owners, images, strict=True)])
    return owners


def insert_descriptions(
    session: Writer, recipe: Recipe, images: Mapping[tuple[int, int], Description]
) -> None:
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
        _OWNER
        | {
            "labels": "bytea",
            "thumbnail": "bytea",
            "annotation_file": "uuid",
            "annotations": "text",
        },
        [(*owner, x.labels, x.thumbnail, x.annotation_file, x.record) for owner, x in parts],
    )


def redraw(session: Writer, recipe: Recipe, images: Mapping[int, tuple[int, Description]]) -> None:
    """Give stored images, by id, other regions and their hash.

    A new blob that has an `id` updates that row, and the image's other blobs are deleted. A label
    or metadata that a user has updated stays, unless the value that is supplied has changed too.
    """
    sql = "SELECT id, shard FROM blobsql.image WHERE id = ANY($1::bigint[])"
    shards = {row["id"]: row["shard"] for row in session.execute(sql, list(images))}
    kept, added = [], []
    for image, (_, described) in images.items():
        for blob in described.blobs:
            if blob.id is None:
                added.append((image, shards[image], *_blob_row(blob, recipe)))
            else:
                kept.append((blob.id, *_blob_row(blob, recipe)))

    sql = "SELECT id FROM blobsql.blob WHERE image_id = ANY($1::bigint[])"
    stored = {row["id"] for row in session.execute(sql, list(images))}
    session.execute_as_user(  # which may cascade into a user's tables, and fire their triggers
        "DELETE FROM blobsql.blob WHERE id OPERATOR(pg_catalog.=) ANY($1::bigint[])",
        sorted(stored - {row[0] for row in kept}),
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
    set_region_hashes(session, {image: regions for image, (regions, _) in images.items()})


def set_region_hashes(session: Session, hashes: Mapping[int, int]) -> None:
    """Set the hashes of images' supplied regions, by image id."""
    bulk.update(session, "image", {"id": "int8", "regions": "int8"}, list(hashes.items()))


def set_annotations(session: Session, rows: Sequence[BlobRow]) -> None:
    """Update blobs' labels and metadata, with the checksums of those that were supplied."""
    columns = {"id": "int8", "label": "text", "meta": "jsonb"} | _GIVEN
    bulk.update(session, "blob", columns, [[getattr(x, name) for name in columns] for x in rows])


def split(session: Session, sources: Sequence[SourceRow]) -> list[int]:
    """Give sources their own copies of the images that they share. Return the copies' ids."""
    sql = "SELECT blobsql.split_sources($1::bigint[], $2::bigint[]) AS ids"
    images, ids = list({x.image_id for x in sources}), [x.id for x in sources]
    return list(session.execute(sql, images, ids)[0]["ids"]) if sources else []


def sync_with_sources(
    session: Session, left: Iterable[SourceRow], gained: Mapping[int, str | None] | None = None
) -> None:
    """Update the images that some sources have `left`, and those that have `gained` one.

    An image shows the key and path of one of its sources: the key in `gained`, if that isn't None.
    An image with no source is retired, as an earlier version of the last source that left it.
    """
    shown, last = gained or {}, {source.image_id: source for source in left}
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
    # Undoing the edit will bring back the bytes that the source had last.
    contents = [(image, x.hash, x.size) for image, x in last.items() if x.hash]
    if_retired = {x: f"CASE WHEN retired THEN new.{x} ELSE image.{x} END" for x in ("hash", "size")}
    columns = {"id": "int8", "hash": "bytea", "size": "int8"}
    bulk.update(session, "image", columns, contents, if_retired)


def transfer_versions(session: Session, heirs: Mapping[int, int]) -> None:
    """Give the retired images of some sources to other sources. `heirs` maps id to id."""
    sql = """
        UPDATE blobsql.image SET former = heir
        FROM unnest($1::bigint[], $2::bigint[]) heirs (source, heir)
        WHERE retired AND former = source AND former = ANY($1::bigint[])
    """
    if heirs:
        session.execute(sql, list(heirs), list(heirs.values()))


def set_file_meta(session: Session, images: Mapping[int, tuple[str, str]]) -> None:
    """Replace, by image id, the file fields of `meta`, and the column `file_meta`."""
    user_part = "image.meta" + "".join(f" - '{name}'" for name in FILE_FIELDS)
    columns = {"id": "int8", "meta": "jsonb", "file_meta": "jsonb"}
    rows = [(image, *metas) for image, metas in images.items()]
    bulk.update(session, "image", columns, rows, {"meta": f"({user_part}) || new.meta"})


def add_meta(
    session: Session, additions: Sequence[tuple[int, str]], replace_user_fields: bool = False
) -> None:
    """Merge JSON objects into images' metadata. Of two values for one field, the later stays."""
    by_image: dict[int, list[str]] = {}
    for image, meta in additions:
        by_image.setdefault(image, []).append(meta)
    kept = " || ".join(  # Citus refuses jsonb_build_object() here
        f"jsonb_set('{{}}', '{{{name}}}', coalesce(image.meta -> '{name}', 'null'))"
        for name in FILE_FIELDS
    )
    base = f"jsonb_strip_nulls({kept})" if replace_user_fields else "image.meta"
    pairs = [(image, merged(*metas)) for image, metas in by_image.items()]
    for start in range(0, len(pairs), _ROWS):
        columns, some = {"id": "int8", "meta": "jsonb"}, pairs[start : start + _ROWS]
        bulk.update(session, "image", columns, some, {"meta": f"{base} || new.meta"})


def _blob_columns(recipe: Recipe) -> dict[str, str]:
    return blobs.columns(recipe) | _GIVEN


def _blob_row(blob: "Blob", recipe: Recipe) -> tuple[Any, ...]:
    return (*blobs.to_row(blob, recipe), checksum(blob.label), checksum(blob.meta))
