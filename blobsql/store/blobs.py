"""Read stored blobs and saved examples. Where a `collection` is given, no other is looked in."""

import json
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from blobsql.errors import UsageError
from blobsql.language.tree import folded
from blobsql.model.blob import Blob
from blobsql.model.recipe import Recipe, Scope
from blobsql.store import catalog
from blobsql.store.session import Row, Session
from blobsql.text import quoted
from blobsql.vision import features
from blobsql.vision.pixels.names import NAMES

NAME_STEPS = 250  # a colour name's share is stored in one byte
LARGEST_ID = 2**63 - 1
_BOX = ("x_min", "y_min", "x_max", "y_max")
# The columns that hold a field of Blob as it is.
_COPIED = (
    {"number": "int2", "center": "bool", "supplied": "bool", "borders": "bytea", "mask": "bytea"}
    | {"label": "text", "key": "text", "meta": "jsonb"}
    | dict.fromkeys(["area", "x", "y", "contrast", "anisotropy"], "float4")
)
_copied = attrgetter(*_COPIED)
_WITHIN = "collection = coalesce($2::text, collection)"


def possible(ids: Iterable[int]) -> list[int]:
    """Drop ids that no bigint holds: they are as unknown as any other."""
    return [x for x in ids if 0 <= x <= LARGEST_ID]


def by_id(session: Session, ids: Iterable[int], collection: str | None) -> dict[int, Row]:
    """Return rows of the view `descriptors`, by blob id."""
    sql = f"SELECT * FROM blobsql.descriptors WHERE id = ANY($1::bigint[]) AND {_WITHIN}"
    return _keyed(session, sql, "id", ids, collection)


def centers(session: Session, images: Iterable[int], collection: str | None) -> dict[int, Row]:
    """Return the centre blobs of images, by image id."""
    sql = f"""
        SELECT * FROM blobsql.descriptors
        WHERE image_id = ANY($1::bigint[]) AND center AND {_WITHIN}
    """
    return _keyed(session, sql, "image_id", images, collection)


def wholes(session: Session, images: Iterable[int], collection: str | None) -> dict[int, Row]:
    """Return rows of the view `image_descriptors`, by image id."""
    sql = (
        f"SELECT * FROM blobsql.image_descriptors WHERE image_id = ANY($1::bigint[]) AND {_WITHIN}"
    )
    return _keyed(session, sql, "image_id", images, collection)


def _keyed(
    session: Session, sql: str, key: str, ids: Iterable[int], collection: str | None
) -> dict[int, Row]:
    ids = possible(ids)
    return {row[key]: row for row in session.execute(sql, ids, collection)} if ids else {}


def one(session: Session, blob: int, collection: str | None) -> Row:
    if (row := by_id(session, [blob], collection).get(blob)) is None:
        raise UsageError(f"unknown blob b{blob}")
    return row


def columns(recipe: Recipe) -> dict[str, str]:
    """Return the columns of `blob` that `to_row` fills, with their types."""
    derived = dict.fromkeys(_BOX, "float4") | {"names": "bytea"}
    return _COPIED | derived | dict.fromkeys(recipe.weights, "bytea")


def to_row(blob: Blob, recipe: Recipe) -> tuple[Any, ...]:
    """Return a blob's values for `columns`. Its `meta` is JSON already."""
    names = bytearray(len(NAMES))
    for name, share in blob.colors.items():
        names[NAMES.index(name)] = round(share * NAME_STEPS)
    return (*_copied(blob), *blob.box, bytes(names), *map(blob.descriptors.get, recipe.weights))


def to_blob(row: Row, recipe: Recipe) -> Blob:
    """Make a Blob from a row of `descriptors`."""
    shares = sorted(zip(NAMES, row["names"], strict=True), key=lambda pair: -pair[1])
    given = {name: row[name] for name in _COPIED}
    if isinstance(given.get("meta"), dict):  # psycopg parses jsonb, and PL/Python doesn't
        given["meta"] = json.dumps(given["meta"], ensure_ascii=False)
    return Blob(
        recipe.signature,
        {name: row[name] for name in recipe.weights},
        box=tuple(row[name] for name in _BOX),
        colors={name: share / NAME_STEPS for name, share in shares if share},
        id=row["id"],
        **given,
    )


def saved(session: Session, names: Sequence[str], collection: str | None) -> Sequence[Row]:
    """Return the collection, name and blob (as JSON) of the saved examples with these names."""
    sql = f"""
        SELECT collection, name, blob::text FROM blobsql.examples
        WHERE name = ANY($1::text[]) AND {_WITHIN}
    """
    return session.execute(sql, list(names), collection) if names else []


def save(session: Session, name: str, blob: int | Blob, collection: str | None) -> str:
    """Save a stored blob in its own collection, or any other blob in `collection`, as `:name`."""
    name = folded(name.removeprefix(":"))
    if not name.isidentifier() or len(name) > 100:
        raise UsageError(f"{quoted(name)} can't name an example", hint="Use letters, digits and _.")
    image_id = None
    if isinstance(blob, int):
        row = one(session, blob, collection)
        collection, image_id = row["collection"], row["image_id"]
        blob = to_blob(row, catalog.find(session, row["collection"]).recipe)
    target = catalog.find(session, collection or catalog.DEFAULT)
    if blob.recipe != target.recipe.signature:
        raise UsageError(
            f"the blob is of recipe {quoted(blob.recipe)}, not {quoted(target.recipe.signature)}"
        )
    try:
        scope: Scope = "blob" if blob.number else "image"
        for feature in target.recipe.weights_of(scope):
            features.find(feature, scope).space.point(blob.descriptors[feature])
    except (KeyError, ValueError):
        raise UsageError(f'malformed blob: its "{feature}" is missing or damaged') from None
    parameters = (target.name, name, image_id, json.dumps(blob.to_dict() | {"id": None}))
    if not session.execute(
        """
        UPDATE blobsql.examples SET image_id = $3::bigint, blob = $4::text::jsonb
        WHERE collection = $1::text AND name = $2::text RETURNING name
        """,
        *parameters,
    ):
        session.execute(
            "INSERT INTO blobsql.examples VALUES ($1::text, $2::text, $3::bigint, $4::text::jsonb)",
            *parameters,
        )
    return f":{name}"
