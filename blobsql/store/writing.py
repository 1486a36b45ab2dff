"""Read and write images' rows, with their blobs. The caller holds the locks of `turns`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from blobsql.model.meta_json import FILE_NAMES, joined
from blobsql.model.recipe import Recipe
from blobsql.store import blobs
from blobsql.store.keys import Held, literal
from blobsql.store.session import Session, Writer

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


def keeps_apart(session: Session) -> bool:
    """Return whether a row-level policy can tell two images of one collection apart."""
    return bool(session.execute("SELECT true WHERE blobsql.keeps_apart()"))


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
    lists = map(list, (hashes, FILE_NAMES, metas, sources, times))
    return [row["id"] for row in session.execute(sql, collection, *lists)]


def rows(session: Session, ids: Iterable[int]) -> dict[int, ImageRow]:
    sql = """
        SELECT id, hash, regions, key, path, (meta - $2::text[])::text AS meta,
            meta ->> 'taken' AS taken, shared, retired, former, modified
        FROM blobsql.image WHERE id = ANY($1::bigint[]) ORDER BY id
    """
    found = session.execute(sql, wanted, list(FILE_NAMES)) if (wanted := list(ids)) else ()
    return {row["id"]: ImageRow(**row) for row in found}


def shows(session: Session, image: int, thumbnail: bytes) -> bool:
    """Return whether an image has exactly this thumbnail."""
    sql = "SELECT true FROM blobsql.picture WHERE image_id = $1::bigint AND thumbnail = $2::bytea"
    return bool(session.execute(sql, image, thumbnail))


def begin(session: Writer, images: Sequence[NewImage]) -> list[tuple[int, int]]:
    """Insert images, and return each one's id and shard. Their sources come next, then `finish`."""
    sql = """
        SELECT nextval('blobsql.image_id_seq') AS id, blobsql.shard_of(hash) AS shard
        FROM unnest($1::bytea[]) hash
    """
    found = session.execute(sql, [image.hash for image in images]) if images else ()
    owners = [(row["id"], row["shard"]) for row in found]
    columns = {"id": "int8", "shard": "int2"} | dict(zip(NewImage._fields, _KINDS, strict=True))
    _insert(session, "image", columns, [x + y for x, y in zip(owners, images, strict=True)])
    return owners


def finish(session: Writer, recipe: Recipe, images: Mapping[tuple[int, int], Described]) -> None:
    """Insert the blobs, whole-image descriptors and pictures of images, by id and shard."""
    parts = images.items()
    _insert(
        session,
        "blob",
        _OWNER | _blob_columns(recipe),
        [owner + _blob_row(blob, recipe) for owner, x in parts for blob in x.blobs],
    )
    _insert(
        session,
        "scene",
        _OWNER | dict.fromkeys(recipe.image_weights, "bytea"),
        [(*owner, *map(x.whole.descriptors.get, recipe.image_weights)) for owner, x in parts],
    )
    _insert(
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
    _update(session, "blob", {"id": "int8"} | _blob_columns(recipe), kept, unless_updated)
    _insert(session, "blob", _OWNER | _blob_columns(recipe), added)
    parts = [(image, described) for image, (_, described) in images.items()]
    if names := recipe.image_weights:
        rows = [(image, *map(x.whole.descriptors.get, names)) for image, x in parts]
        _update(session, "scene", {"image_id": "int8"} | dict.fromkeys(names, "bytea"), rows)
    maps = [(image, x.labels) for image, x in parts]
    _update(session, "picture", {"image_id": "int8", "labels": "bytea"}, maps)
    hashes = [(image, regions) for image, (regions, _) in images.items()]
    _update(session, "image", {"id": "int8", "regions": "int8"}, hashes)


def part(session: Session, sources: Sequence[Held]) -> list[int]:
    """Give sources images of their own, and return the ids of the images that this adds."""
    sql = "SELECT blobsql.part_sources($1::bigint[], $2::bigint[]) AS ids"
    images, ids = list({x.image_id for x in sources}), [x.id for x in sources]
    return list(session.execute(sql, images, ids)[0]["ids"]) if sources else []


def refresh(
    session: Session, left: Iterable[Held], joined_by: Mapping[int, str | None] | None = None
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
    merged: dict[int, list[str]] = {}
    for image, meta in additions:
        merged.setdefault(image, []).append(meta)
    kept = ", ".join(f"'{name}', image.meta -> '{name}'" for name in FILE_NAMES)
    base = f"jsonb_strip_nulls(jsonb_build_object({kept}))" if anew else "image.meta"
    pairs = [(image, joined(*metas)) for image, metas in merged.items()]
    for start in range(0, len(pairs), _ROWS):
        columns, some = {"id": "int8", "meta": "jsonb"}, pairs[start : start + _ROWS]
        _update(session, "image", columns, some, {"meta": f"{base} || new.meta"})


def _blob_columns(recipe: Recipe) -> dict[str, str]:
    return blobs.columns(recipe) | _GIVEN


def _blob_row(blob: "Blob", recipe: Recipe) -> tuple[Any, ...]:
    return (*blobs.to_row(blob, recipe), _checksum(blob.label), _checksum(blob.meta))


def _checksum(text: str | None) -> int | None:
    return None if text is None else crc32(text.encode()) - 2**31


def _about(box: Sequence[float]) -> tuple[int, ...]:
    """Return a box in steps so coarse, and so odd, that single precision changes none."""
    return tuple(round(side * 997.3) for side in box)


def _insert(
    session: Writer, table: str, columns: Mapping[str, str], values: Sequence[Sequence[Any]]
) -> None:
    """Insert rows, whose `columns` are given with their types. A jsonb value is its text."""
    target = f"blobsql.{table}"
    if not values:
        return
    # COPY is refused under a policy, and every role but the owner is under those of most tables.
    guarded = "SELECT true WHERE row_security_active($1::text)"
    if len(values) > 1 and session.can_copy and not session.execute(guarded, target):
        documents = [place for place, kind in enumerate(columns.values()) if kind == "jsonb"]
        kinds = {name: "text" if kind == "jsonb" else kind for name, kind in columns.items()}
        session.copy(target, kinds, (_versioned(row, documents) for row in values))
    else:
        sql = f"INSERT INTO {target} ({_names(columns)}) SELECT * FROM {_unnested(columns)}"
        session.execute(sql, *_arrays(columns, values))


def _update(
    session: Session,
    table: str,
    columns: Mapping[str, str],
    values: Sequence[Sequence[Any]],
    formulas: Mapping[str, str] | None = None,
) -> None:
    """Set the rows that the first column names to the other values, or to `formulas` of them."""
    first, *others = columns
    settings = {name: f'new."{name}"' for name in others} | dict(formulas or {})
    sql = f"""
        UPDATE blobsql.{table} SET {", ".join(f'"{name}" = {x}' for name, x in settings.items())}
        FROM {_unnested(columns)} new ({_names(columns)})
        WHERE {table}.{first} = new.{first} AND {table}.{first} = ANY($1::bigint[])
    """
    if values:
        session.execute(sql, *_arrays(columns, values))


def _names(columns: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def _unnested(columns: Mapping[str, str]) -> str:
    return f"unnest({', '.join(f'${n}::{kind}[]' for n, kind in enumerate(columns.values(), 1))})"


def _arrays(columns: Mapping[str, str], values: Sequence[Sequence[Any]]) -> Iterator[object]:
    """Yield each column as a parameter. psycopg takes ten times as long to write most of them."""
    for kind, column in zip(columns.values(), zip(*values, strict=True), strict=True):
        if kind == "bytea":
            yield "{" + ",".join("NULL" if x is None else r"\\x" + x.hex() for x in column) + "}"
        else:
            yield list(column) if kind in ("text", "jsonb") else literal(column)


def _versioned(row: Sequence[Any], documents: Sequence[int]) -> list[Any]:
    """Return a row for binary COPY, in which jsonb is its text after the number of its format."""
    values = list(row)
    for place in documents:
        values[place] = values[place] and "\1" + values[place]
    return values
