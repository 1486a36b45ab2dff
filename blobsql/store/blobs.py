"""Read stored blobs, convert them to and from rows, and set their labels.

A function that takes a `collection` looks only in that one, or in all if it is None.
"""

from collections.abc import Iterable, Mapping
from operator import attrgetter, index
from typing import Any

from blobsql.errors import UsageError
from blobsql.model.blob import BOX_COLUMNS, Blob
from blobsql.model.distances import Shares
from blobsql.model.recipe import Recipe
from blobsql.model.region import checked_name
from blobsql.store import locks
from blobsql.store.session import Row, Session, Writer
from blobsql.vision.pixels.color_names import NAMES

LARGEST_ID = 2**63 - 1
_LABEL_BATCH = 4096  # blobs in one statement
# The columns that hold a field of Blob unchanged, with their types.
_PLAIN_COLUMNS = (
    {"number": "int2", "center": "bool", "supplied": "bool", "borders": "bytea", "mask": "bytea"}
    | {"label": "text", "key": "text", "meta": "jsonb"}
    | dict.fromkeys(["area", "x", "y", "contrast", "anisotropy"], "float4")
)
_plain_values = attrgetter(*_PLAIN_COLUMNS)
# The second `meta` overrides the first in the row, so that it arrives as text and not parsed.
DESCRIPTORS = "SELECT *, meta::text AS meta FROM blobsql.descriptors"
# The subquery hides the name from the planner. It would take a collection that is newer than its
# statistics to have one image, and read all of that collection's images again for each blob.
OF_COLLECTION = "collection = (SELECT $1::text)"
_IN_COLLECTION = "collection = coalesce($2::text, collection)"


def ids_in_range(ids: Iterable[int]) -> list[int]:
    """Leave out ids that don't fit a bigint, so that they count as unknown instead of failing."""
    return [x for x in ids if 0 <= x <= LARGEST_ID]


def by_id(session: Session, ids: Iterable[int], collection: str | None) -> dict[int, Row]:
    """Return rows of the view `descriptors`, by blob id."""
    sql = f"{DESCRIPTORS} WHERE id = ANY($1::bigint[]) AND {_IN_COLLECTION}"
    return _rows_by(session, sql, "id", ids, collection)


def centers(session: Session, images: Iterable[int], collection: str | None) -> dict[int, Row]:
    """Return the centre blobs of images, by image id."""
    sql = f"""
        {DESCRIPTORS}
        WHERE image_id = ANY($1::bigint[]) AND center AND {_IN_COLLECTION}
    """
    return _rows_by(session, sql, "image_id", images, collection)


def image_descriptors(
    session: Session, images: Iterable[int], collection: str | None
) -> dict[int, Row]:
    """Return rows of the view `image_descriptors`, by image id."""
    sql = f"""
        SELECT * FROM blobsql.image_descriptors
        WHERE image_id = ANY($1::bigint[]) AND {_IN_COLLECTION}
    """
    return _rows_by(session, sql, "image_id", images, collection)


def keys_and_paths(session: Session, ids: Iterable[int]) -> dict[int, Row]:
    """Return the `key` of each blob and the `path` of its image, by blob id."""
    sql = f"""
        SELECT blob.id, blob.key, path FROM blobsql.blob
        JOIN blobsql.image ON (image.id, image.shard) = (blob.image_id, blob.shard)
        WHERE blob.id = ANY($1::bigint[]) AND {_IN_COLLECTION}
    """
    return _rows_by(session, sql, "id", ids, None)


def _rows_by(
    session: Session, sql: str, key: str, ids: Iterable[int], collection: str | None
) -> dict[int, Row]:
    ids = ids_in_range(ids)
    return {row[key]: row for row in session.execute(sql, ids, collection)} if ids else {}


def require(session: Session, blob: int, collection: str | None) -> Row:
    """Return a blob's row of the view `descriptors`, or raise UsageError if it is unknown."""
    if (row := by_id(session, [blob], collection).get(blob)) is None:
        raise UsageError(f"unknown blob b{blob}")
    return row


def columns(recipe: Recipe) -> dict[str, str]:
    """Return the columns of `blob` that `to_row` fills, with their types."""
    derived = dict.fromkeys(BOX_COLUMNS, "float4") | {"names": "bytea"}
    return _PLAIN_COLUMNS | derived | dict.fromkeys(recipe.weights, "bytea")


def to_row(blob: Blob, recipe: Recipe) -> tuple[Any, ...]:
    """Return a blob's values for `columns`. Its `meta` is JSON already."""
    if not (names := blob.descriptors.get("names")):  # the feature of that name shares the column
        names = bytes([round(blob.colors.get(name, 0) * Shares.WHOLE) for name in NAMES])
    others = [blob.descriptors[name] for name in recipe.weights if name != "names"]
    return (*_plain_values(blob), *blob.box, names, *others)


def to_blob(row: Row, recipe: Recipe) -> Blob:
    """Make a Blob from a row of `descriptors`."""
    shares = sorted(zip(NAMES, row["names"], strict=True), key=lambda pair: -pair[1])
    return Blob(
        recipe.signature,
        {name: row[name] for name in recipe.weights},
        box=tuple(row[name] for name in BOX_COLUMNS),
        colors={name: share / Shares.WHOLE for name, share in shares if share},
        id=row["id"],
        **{name: row[name] for name in _PLAIN_COLUMNS},
    )


def set_labels(
    session: Writer, labels: Mapping[int, str | None], collection: str | None, replace: bool = True
) -> None:
    """Set blobs' labels in one transaction.

    With `replace`, an unknown blob is an error and nothing is changed. Without it, blobs that are
    unknown or already have a label are skipped.
    """
    given = {index(blob): checked_name(label, "label") for blob, label in labels.items()}
    ids = sorted(ids_in_range(given))
    batches = [ids[start : start + _LABEL_BATCH] for start in range(0, len(ids), _LABEL_BATCH)]
    images_sql = f"""
        SELECT DISTINCT image_id FROM blobsql.blob
        JOIN blobsql.image ON (image.id, image.shard) = (blob.image_id, blob.shard)
        WHERE blob.id = ANY($1::bigint[]) AND {_IN_COLLECTION}
    """
    update_sql = f"""
        UPDATE blobsql.blob SET label = new.label
        FROM blobsql.image, unnest($1::text[], $3::bigint[]) new (label, id)
        WHERE (image.id, image.shard) = (blob.image_id, blob.shard) AND {_IN_COLLECTION}
            AND blob.id = new.id AND blob.id = ANY($3::bigint[])
            AND ($4::boolean OR blob.label IS NULL)
        RETURNING blob.id
    """

    def write() -> None:
        images = _rows_by(session, images_sql, "image_id", ids, collection)
        locks.lock_images(session, images)
        unchanged = set(given)
        for batch in batches:
            texts = [given[blob] for blob in batch]
            rows = session.execute_as_user(update_sql, texts, collection, batch, replace)
            unchanged.difference_update(row["id"] for row in rows)
        if replace and unchanged:
            raise UsageError(f"unknown blob b{min(unchanged)}, or one that you may not change")

    locks.in_transaction(session, write)
