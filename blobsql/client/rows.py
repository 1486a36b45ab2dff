"""Pictures from the rows of a SELECT."""

from collections.abc import Iterator, Sequence
from typing import Any
from uuid import uuid4

import psycopg
from psycopg.rows import tuple_row

from blobsql.client.connection import atomic
from blobsql.errors import UsageError
from blobsql.library.sources import Source

_NAMES = ("photo", "picture", "image", "path", "file")
_BYTEA = psycopg.postgres.types["bytea"].oid
_ROWS_AT_ONCE = {True: 16, False: 2000}  # with pictures in them, and with paths


def from_sql(connection: psycopg.Connection[Any], select: str) -> Iterator[Source]:
    """Stream a Source from each row of your own SELECT.

    The column `key` is its key. The picture is the first bytea column, or else the path in the
    column named photo, picture, image, path or file, or else in the first other one. The rest
    become metadata. The rows are read in one transaction, so give this a connection of its own
    if the ingest should commit as it goes.
    """
    name = f"blobsql_{uuid4().hex}"
    with (
        atomic(connection),
        psycopg.RawServerCursor(connection, name, row_factory=tuple_row) as cursor,
    ):
        cursor.execute(select)  # type: ignore[arg-type, unused-ignore]
        columns = cursor.description or []
        picture = _picture_column(columns)
        cursor.itersize = _ROWS_AT_ONCE[picture.type_code == _BYTEA]
        for row in cursor:
            meta = {column.name: value for column, value in zip(columns, row, strict=True)}
            if meta.get("key", "") is None:
                meta["key"] = ""  # which fails the row, where None would pass for no key
            data, key = meta.pop(picture.name), meta.pop("key", None)
            yield Source(data, key, {x: v for x, v in meta.items() if not isinstance(v, bytes)})


def _picture_column(columns: Sequence[psycopg.Column]) -> psycopg.Column:
    others = [column for column in columns if column.name != "key"]
    if not others or len({column.name for column in columns}) < len(columns):
        raise UsageError(
            "the SELECT must give a picture, and name each column differently",
            hint="For example: SELECT sku AS key, photo, category FROM products",
        )
    return min(others, key=lambda column: (column.type_code != _BYTEA, column.name not in _NAMES))
