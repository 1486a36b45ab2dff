"""Store a batch of images, with their sources and their index, in one transaction."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from blobsql.model.recipe import Recipe
from blobsql.store import blobs, citus, keys
from blobsql.store.session import Writer

if TYPE_CHECKING:
    from blobsql.model.blob import Blob

_OWNER = {"image_id": "int8", "shard": "int2"}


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
    """An image's identity, and its description unless it is stored already."""

    size: int
    digest: bytes
    described: Described | None = None
    later_pages: int = 0


class Arrival(NamedTuple):
    """A source, and the content that was found there."""

    key: str
    path: str | None
    stamp: int
    modified: int | None
    meta: str
    content: Content


def index(session: Writer, collection: str, new: list[int], settle: bool) -> None:
    """Update the index, in the server if it can, where a policy doesn't stand in the way."""
    if session.has_extension and not citus.is_distributed(session):
        sql = "SELECT blobsql.index_images($1::text, $2::bigint[], $3::boolean)"
        session.execute(sql, collection, new, settle)
    else:
        from blobsql.store.index import indexing

        indexing.update(session, collection, new, settle)


def insert(
    session: Writer, collection: str, recipe: Recipe, arrivals: Sequence[Arrival], salt: str
) -> dict[bytes, int]:
    """Insert images that no other writer has meanwhile, and return their ids by hash."""
    described = {x.content.digest: x.content.described for x in arrivals if x.content.described}
    rows = [
        {
            "size": x.content.size,
            "hash": x.content.digest.hex(),
            "key": x.key,
            "path": x.path,
            "width": found.width,
            "height": found.height,
            "meta": json.loads(found.meta) | json.loads(x.meta),
        }
        for x, found in zip(arrivals, described.values(), strict=True)
    ]
    # Ids follow the order of the input, and locks that of the hashes, as other writers' do.
    inserted = session.execute(
        """
        WITH new AS MATERIALIZED (
            SELECT nextval('blobsql.image_id_seq') AS id, *
            FROM json_to_recordset($2::text::json)
                AS (size bigint, hash text, key text, path text, width int, height int, meta jsonb)
        )
        INSERT INTO blobsql.image
            (id, collection, size, hash, shard, key, path, width, height, meta, tenancy)
        SELECT id, $1::text, size, decode(hash, 'hex'), blobsql.shard_of(decode(hash, 'hex')),
            key, path, width, height, meta,
            CASE WHEN row_security_active('blobsql.image'::regclass)
                THEN hashtextextended(concat(current_user, hash, path, meta, $3::text), 0)
                ELSE 0 END
        FROM new ORDER BY hash
        ON CONFLICT DO NOTHING
        RETURNING id, shard, hash
        """,
        collection,
        keys.as_json(rows),
        salt,
    )
    images = sorted(((row["id"], row["shard"]), described[row["hash"]]) for row in inserted)
    _copy(
        session,
        "blob",
        _OWNER | blobs.columns(recipe),
        ((*owner, *blobs.to_row(blob, recipe)) for owner, x in images for blob in x.blobs),
    )
    _copy(
        session,
        "scene",
        _OWNER | dict.fromkeys(recipe.image_weights, "bytea"),
        ((*owner, *map(x.whole.descriptors.get, recipe.image_weights)) for owner, x in images),
    )
    _copy(
        session,
        "picture",
        _OWNER | {"labels": "bytea", "thumbnail": "bytea"},
        ((*owner, x.labels, x.thumbnail) for owner, x in images),
    )
    return {row["hash"]: row["id"] for row in inserted}


def _copy(
    session: Writer, table: str, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]
) -> None:
    """Insert rows. A jsonb column's values are text."""
    if not session.execute("SELECT true WHERE row_security_active($1::text)", f"blobsql.{table}"):
        # In binary, jsonb is its text after the number of its format.
        documents = [place for place, kind in enumerate(columns.values()) if kind == "jsonb"]
        kinds = {name: "text" if kind == "jsonb" else kind for name, kind in columns.items()}
        session.copy(f"blobsql.{table}", kinds, (_versioned(row, documents) for row in rows))
    # COPY is refused under a policy, and every role but the owner is under those of these tables.
    elif arrays := [*map(list, zip(*rows, strict=True))]:
        names = ", ".join(f'"{name}"' for name in columns)
        given = ", ".join(f"${n}::{kind}[]" for n, kind in enumerate(columns.values(), 1))
        sql = f"INSERT INTO blobsql.{table} ({names}) SELECT * FROM unnest({given})"
        session.execute(sql, *arrays)


def _versioned(row: Sequence[Any], documents: Sequence[int]) -> list[Any]:
    values = list(row)
    for place in documents:
        values[place] = values[place] and "\1" + values[place]
    return values
