"""`from_sql`: the rows of a user's SELECT, read as pictures to ingest."""

import os
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any
from uuid import uuid4

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow, tuple_row

from blobsql.client import select_settings
from blobsql.client.connection import atomic
from blobsql.errors import UsageError
from blobsql.library.inputs import Origin, Source, Stamped, StoredStamps, Unread, stamp_of
from blobsql.library.prune import Select
from blobsql.library.select_origin import select_origin

_PICTURE_COLUMN_NAMES = ("photo", "picture", "image", "path", "file")
_BYTEA = psycopg.postgres.types["bytea"].oid
_PICTURE_ROWS_PER_FETCH = 16
_PATH_ROWS_PER_FETCH = 5000

_SERVER_ID = "SELECT system_identifier FROM pg_catalog.pg_control_system()"
# The roles, the search path, and a SELECT of the whole of column $2 of table $1. That is NULL for a
# view or under a policy, where a key that can't be seen may still be there.
_CONTEXT = """
    SELECT ARRAY[current_user, session_user]::text, current_schemas(false)::text, (
        SELECT format('SELECT %I FROM %I.%I', attname, nspname, relname)
        FROM pg_catalog.pg_class
        JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
        JOIN pg_catalog.pg_attribute ON attrelid = pg_class.oid AND attnum = $2::integer
        WHERE pg_class.oid = $1::text::oid AND relkind IN ('r', 'p') AND relpersistence <> 't'
            AND NOT row_security_active(pg_class.oid)
    )
"""


def from_sql(connection: psycopg.Connection[Any], select: str) -> "Rows":
    """Stream a Source from each row of your own SELECT.

    The column `key` is its key. The picture is the first bytea column, or else the path in the
    column named photo, picture, image, path or file, or else in the first other one. The rest
    become metadata. An ingest skips a row whose `key` and `version` it has stored, unread.

    The rows are read in one transaction, so give this a connection of its own if the ingest should
    commit as it goes.
    """
    return Rows(connection, select)


class Rows(Select, Iterator[Source]):
    """The rows of a SELECT as sources. They can be ingested, or iterated once."""

    def __init__(self, connection: psycopg.Connection[Any], select: str) -> None:
        self._connection, self._select = connection, select.rstrip().rstrip(";")
        self._rows = self._read(self._select)
        self._started = False
        self._select_all_keys: str | None = None  # SQL, if keys are a column of a plain table
        self.keys_read = set()

    def __next__(self) -> Source:
        self._started = True
        return next(self._rows)[0]

    def close(self) -> None:
        """Stop reading, and end the read transaction."""
        self._rows.close()

    def entries(self, stored: StoredStamps) -> Generator[Origin | Source | Unread]:
        """Yield the origin, then each row: as Unread if its version is stored, else as a Source."""
        if self._started:  # The rest is not all that the SELECT gives, so it can't prune.
            with closing(self):
                yield from self
            return
        with atomic(self._connection):
            with closing(_Cursor(self._connection, self._select)) as cursor:
                names, key_column = {x.name for x in cursor.columns}, cursor.table_column("key")
            self.has_keys = "key" in names
            self._identify(*key_column)
            yield Origin(self.origin.name)
            if not ({"key", "version"} <= names and (images := stored(self.origin.name))):
                yield from self._read_stamped(self._select)
            elif changed := (yield from self._unchanged(images)):
                sql = f"""
                    SELECT * FROM ({self._select}\n) given
                    WHERE key::text = ANY($1::text[]) OR key IS NULL
                """
                yield from self._read_stamped(sql, changed)

    def deleted_keys(self, keys: Collection[str]) -> set[str]:
        if self._select_all_keys is None:
            return set()
        deleted, connection = set(keys), self._connection
        with atomic(connection), closing(_Cursor(connection, self._select_all_keys)) as cursor:
            deleted.difference_update(str(key) for (key,) in cursor.rows(_PATH_ROWS_PER_FETCH))
        return deleted

    def _identify(self, key_table: int, key_column: int) -> None:
        """Ask the server where the rows come from, and set `origin`."""
        connection = self._connection
        roles, schemas, all_keys = _only_row(connection, _CONTEXT, str(key_table), key_column)
        try:
            with atomic(connection):
                (server,) = _only_row(connection, _SERVER_ID)
        except psycopg.errors.InsufficientPrivilege:  # a host may revoke the function
            server = None
        # A server that was cloned from another has its id, so the address counts too.
        address = [connection.info.get_parameters().get(name) for name in ("host", "port")]
        settings = select_settings.read_by(self._select, partial(_only_row, connection))
        self.reads_unknown_settings = not settings.complete
        scope = [server or address, roles, settings.values, all_keys or schemas]
        self.origin = select_origin(self._select, connection.info.dbname, scope, [schemas, address])
        self._select_all_keys = all_keys

    def _unchanged(self, images: Mapping[int, int]) -> Generator[Unread, None, list[str | None]]:
        """Yield the rows whose stamps are in `images`, and return the keys of the other rows."""
        changed, origin = [], self.origin.name
        sql = f"SELECT key, version, key::text FROM ({self._select}\n) given"
        with closing(_Cursor(self._connection, sql)) as cursor:
            for key, version, text in cursor.rows(_PATH_ROWS_PER_FETCH):
                if image := images.get(stamp := self._stamp(key, version)):
                    yield Unread(str(key), stamp, origin, image)
                else:
                    changed.append(text)
        return changed

    def _read_stamped(self, sql: str, *parameters: object) -> Generator[Source]:
        """Yield each row as a source, stamped by its version if it has one, and note its key."""
        with closing(self._read(sql, *parameters)) as rows:
            for row, version in rows:
                if row.key is not None and row.data is not None:
                    self.keys_read.add(str(row.key))
                if row.key is None or version is None:
                    yield row
                else:
                    yield Stamped(row.data, row.key, row.meta, stamp=self._stamp(row.key, version))

    def _read(self, sql: str, *parameters: object) -> Generator[tuple[Source, object]]:
        """Yield each row as a source, with its version or None."""
        connection = self._connection
        with atomic(connection), closing(_Cursor(connection, sql, *parameters)) as cursor:
            picture = _picture_column(cursor.columns)
            names = [column.name for column in cursor.columns]
            is_bytea = picture.type_code == _BYTEA
            for row in cursor.rows(_PICTURE_ROWS_PER_FETCH if is_bytea else _PATH_ROWS_PER_FETCH):
                values = dict(zip(names, row, strict=True))
                if values.get("key", "") is None:
                    values["key"] = ""  # which fails the row, where None would pass for no key
                data, key = values.pop(picture.name), values.pop("key", None)
                meta = {name: x for name, x in values.items() if not isinstance(x, bytes)}
                yield Source(data, key, meta), values.get("version")

    def _stamp(self, key: object, version: object) -> int:
        return stamp_of(f"{self.origin.name}\0{key}\0{version}\0{version is None}")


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

    def table_column(self, name: str) -> tuple[int, int]:
        """Return the table's oid and the column's number that a result column is, or (0, 0)."""
        result = self._cursor.pgresult
        for index, column in enumerate(self.columns):
            if result and column.name == name:
                return result.ftable(index), result.ftablecol(index)
        return 0, 0

    def rows(self, batch_size: int) -> Iterator[TupleRow]:
        undecoded = self._connection.info.encoding == "ascii"  # where psycopg gives text as bytes
        while rows := self._fetch(batch_size):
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


def _only_row(connection: psycopg.Connection[Any], sql: str, *parameters: object) -> TupleRow:
    with closing(_Cursor(connection, sql, *parameters)) as cursor:
        return next(cursor.rows(1))


def _picture_column(columns: Sequence[psycopg.Column]) -> psycopg.Column:
    others = [column for column in columns if column.name not in ("key", "version")]
    if not others or len({column.name for column in columns}) < len(columns):
        raise UsageError(
            "the SELECT must give a picture, and name each column differently",
            hint="For example: SELECT sku AS key, photo, category FROM products",
        )
    return min(others, key=lambda x: (x.type_code != _BYTEA, x.name not in _PICTURE_COLUMN_NAMES))
