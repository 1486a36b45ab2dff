"""Pictures from the rows of a SELECT."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any
from uuid import uuid4

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow, tuple_row

from blobsql.client.connection import atomic
from blobsql.errors import UsageError
from blobsql.library.inputs import Feed, Origin, Source, Stamped, Stored, Unread, stamp_of

_NAMES = ("photo", "picture", "image", "path", "file")
_BYTEA = psycopg.postgres.types["bytea"].oid
_ROWS_AT_ONCE = {True: 16, False: 5000}  # with pictures in them, and without


def from_sql(connection: psycopg.Connection[Any], select: str) -> "Rows":
    """Stream a Source from each row of your own SELECT.

    The column `key` is its key. The picture is the first bytea column, or else the path in the
    column named photo, picture, image, path or file, or else in the first other one. The rest
    become metadata. An ingest skips a row whose `key` and `version` it has stored, unread.

    The rows are read in one transaction, so give this a connection of its own if the ingest should
    commit as it goes.
    """
    return Rows(connection, select)


class Rows(Feed, Iterator[Source]):
    """The sources of a SELECT, to ingest or to iterate once."""

    def __init__(self, connection: psycopg.Connection[Any], select: str) -> None:
        self._connection, self._select = connection, select.rstrip().rstrip(";")
        self._origin = Origin.of_select(connection.info.dbname, self._select)
        self._sources = self._read(self._select)
        self._started = False

    def __next__(self) -> Source:
        self._started = True
        return next(self._sources)

    def close(self) -> None:
        self._sources.close()

    def entries(self, stored: Stored) -> Generator[Origin | Source | Unread]:
        if self._started:  # The rest is not all that the SELECT gives, so it can't prune.
            yield from self._sources
            return
        yield self._origin
        with atomic(self._connection):
            with closing(_Cursor(self._connection, self._select)) as cursor:
                names = {column.name for column in cursor.columns}
            if not ({"key", "version"} <= names and (images := stored(self._origin.name))):
                yield from self._read(self._select)
            elif changed := (yield from self._unchanged(images)):
                sql = f"""
                    SELECT * FROM ({self._select}\n) given
                    WHERE key::text = ANY($1::text[]) OR key IS NULL
                """
                yield from self._read(sql, changed)

    def _unchanged(self, images: Mapping[int, int]) -> Generator[Unread, None, list[str | None]]:
        """Yield the rows whose version is stored, and return the others' keys."""
        changed, origin = [], self._origin.name
        sql = f"SELECT key, version, key::text FROM ({self._select}\n) given"
        with closing(_Cursor(self._connection, sql)) as cursor:
            for key, version, text in cursor.rows(_ROWS_AT_ONCE[False]):
                if image := images.get(stamp := self._stamp(key, version)):
                    yield Unread(str(key), stamp, origin, image)
                else:
                    changed.append(text)
        return changed

    def _read(self, sql: str, *parameters: object) -> Generator[Source]:
        connection = self._connection
        with atomic(connection), closing(_Cursor(connection, sql, *parameters)) as cursor:
            picture = _picture_column(cursor.columns)
            names = [column.name for column in cursor.columns]
            for row in cursor.rows(_ROWS_AT_ONCE[picture.type_code == _BYTEA]):
                values = dict(zip(names, row, strict=True))
                if values.get("key", "") is None:
                    values["key"] = ""  # which fails the row, where None would pass for no key
                data, key = values.pop(picture.name), values.pop("key", None)
                meta = {name: x for name, x in values.items() if not isinstance(x, bytes)}
                if key is None or (version := values.get("version")) is None:
                    yield Source(data, key, meta)
                else:
                    yield Stamped(data, key, meta, stamp=self._stamp(key, version))

    def _stamp(self, key: object, version: object) -> int:
        return stamp_of(f"{self._origin.name}\0{key}\0{version}\0{version is None}")


class _Cursor:
    """A cursor in the server. psycopg's own would not work on a connection in pipeline mode."""

    def __init__(self, connection: psycopg.Connection[Any], sql: str, *parameters: object) -> None:
        self._connection, self._name = connection, f"blobsql_{uuid4().hex}"
        self._cursor = psycopg.RawCursor(connection, row_factory=tuple_row)
        declaration = f"DECLARE {self._name} NO SCROLL CURSOR FOR {sql}"
        # `binary` only makes it refuse a second statement.
        self._cursor.execute(declaration, parameters, prepare=False, binary=True)  # type: ignore[arg-type, unused-ignore]
        self._fetch(0)
        self.columns = self._cursor.description or []

    def rows(self, at_once: int) -> Iterator[TupleRow]:
        undecoded = self._connection.info.encoding == "ascii"  # where psycopg gives text as bytes
        while rows := self._fetch(at_once):
            yield from map(self._decoded, rows) if undecoded else rows

    def close(self) -> None:
        with self._cursor:
            if self._connection.info.transaction_status == TransactionStatus.INTRANS:
                self._cursor.execute(f"CLOSE {self._name}".encode(), prepare=False)

    def _fetch(self, count: int) -> list[TupleRow]:
        statement = f"FETCH {count:d} FROM {self._name}".encode()
        return self._cursor.execute(statement, prepare=False).fetchall()

    def _decoded(self, row: TupleRow) -> TupleRow:
        return tuple(
            os.fsdecode(x) if isinstance(x, bytes) and column.type_code != _BYTEA else x
            for column, x in zip(self.columns, row, strict=True)
        )


def _picture_column(columns: Sequence[psycopg.Column]) -> psycopg.Column:
    others = [column for column in columns if column.name not in ("key", "version")]
    if not others or len({column.name for column in columns}) < len(columns):
        raise UsageError(
            "the SELECT must give a picture, and name each column differently",
            hint="For example: SELECT sku AS key, photo, category FROM products",
        )
    return min(others, key=lambda column: (column.type_code != _BYTEA, column.name not in _NAMES))
