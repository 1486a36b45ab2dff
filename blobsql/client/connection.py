"""`ClientSession`: the store's interface to the database, over a psycopg connection."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from threading import RLock
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row

from blobsql import errors
from blobsql.store import catalog
from blobsql.store.session import Row, T
from blobsql.text import plain

# The settings for the store's statements, as in the server. No other schema can supply a function
# or an operator, and a new table that has no statistics yet is still read by its indexes.
_SETTINGS = {"search_path": "pg_catalog, pg_temp", "enable_seqscan": "off", "jit": "off"}
_APPLY_SETTINGS = "SELECT " + ", ".join(
    f"pg_catalog.current_setting('{x}') AS {x}, pg_catalog.set_config('{x}', '{value}', true)"
    for x, value in _SETTINGS.items()
)
_RESTORE_SETTINGS = "SELECT " + ", ".join(
    f"set_config('{x}', ${n}, true)" for n, x in enumerate(_SETTINGS, 1)
)
_SET_ENCODING = "SELECT pg_catalog.set_config('client_encoding', $1, true)"

# These two functions apply the settings themselves, which saves a query three round trips.
_CALL = "SELECT blobsql.call($1, $2, $3) AS line"
_CHANGE = "SELECT blobsql.change($1, $2) AS line"
_CACHE_SECONDS = 14 * 86400  # an unused database's cache is deleted after this long


@contextmanager
def atomic(connection: psycopg.Connection[Any]) -> Iterator[None]:
    """Run a block in a transaction or a savepoint, never committing an application's own."""
    if not connection.autocommit and _transaction_status(connection) != TransactionStatus.INTRANS:
        connection.execute("SELECT", prepare=False)  # begins one, or raises if it is aborted
    with connection.transaction():
        yield


def _transaction_status(connection: psycopg.Connection[Any]) -> TransactionStatus:
    with _synced(connection):
        return connection.info.transaction_status


def _synced(connection: psycopg.Connection[Any]) -> AbstractContextManager[object]:
    """In pipeline mode, wait for the server's replies before and after a block."""
    return connection.pipeline() if connection.info.pipeline_status else nullcontext()


class ClientSession:
    """A `Writer` on a connection, which may be an application's own.

    It leaves no settings or prepared statements in the connection, so it works behind a pooler.
    """

    in_server = False

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self._lock, self._settings_applied = RLock(), False
        self._user_settings: tuple[str, ...] = ()  # the values that _SETTINGS replace

    def execute(self, sql: str, *parameters: object) -> list[Row]:
        """Run a statement under the store's settings, and return its rows."""
        with self._lock:
            if self._settings_applied:
                return self._execute(sql, *parameters)
            with self.transaction():
                return self._execute(sql, *parameters)

    def execute_as_user(self, sql: str, *parameters: object) -> list[Row]:
        """Run a statement under the connection's own settings, such as its search path."""
        with self.transaction():
            self._execute(_RESTORE_SETTINGS, *self._user_settings)
            rows = self._execute(sql, *parameters)
            self._execute(_APPLY_SETTINGS)
            return rows

    def _execute(self, sql: str, *parameters: object) -> list[Row]:
        with psycopg.RawCursor(self.connection, row_factory=dict_row) as cursor:
            with _synced(self.connection):
                cursor.execute(sql, parameters, prepare=False, binary=True)  # type: ignore[arg-type, unused-ignore]
            return cursor.fetchall() if cursor.description else []

    def run_script(self, script: str) -> None:
        """Run SQL that may hold several statements."""
        with psycopg.RawCursor(self.connection) as cursor:
            cursor.execute(script, prepare=False)  # type: ignore[arg-type, unused-ignore]

    @property
    def can_copy(self) -> bool:
        return not self.connection.info.pipeline_status

    def copy(self, table: str, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
        """Insert rows by binary COPY. `columns` maps names to PostgreSQL types."""
        names = ", ".join(f'"{name}"' for name in columns)
        statement = f"COPY {table} ({names}) FROM STDIN (FORMAT binary)".encode()
        with psycopg.Cursor(self.connection) as cursor, cursor.copy(statement) as copy:
            copy.set_types(list(columns.values()))
            for row in rows:
                copy.write_row(row)

    @contextmanager
    def transaction(self, snapshot: bool = False) -> Iterator[None]:
        """Run a block atomically under the store's settings. Blocks can be nested.

        With `snapshot`, its statements all see the same data, as those of a STABLE function do.
        That can't be had inside an application's own transaction.
        """
        with self._lock:
            owns_transaction = (
                self.connection.autocommit
                and _transaction_status(self.connection) == TransactionStatus.IDLE
            )
            with atomic(self.connection):
                if snapshot and owns_transaction:
                    self._execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                restore = not owns_transaction
                with nullcontext() if self._settings_applied else self._store_settings(restore):
                    yield

    @contextmanager
    def _store_settings(self, restore: bool) -> Iterator[None]:
        """Apply `_SETTINGS` for a block. `restore` is for a transaction that goes on after it."""
        if encoding := self._other_encoding:
            self._execute(_SET_ENCODING, "UTF8")
        (previous,) = self._execute(_APPLY_SETTINGS)
        self._user_settings = tuple(previous[name] for name in _SETTINGS)
        self._settings_applied = True
        try:
            # With this savepoint, an error's message is decoded before the encoding is reset.
            with self.connection.transaction() if encoding else nullcontext():
                yield
        finally:
            self._settings_applied = False
        if restore:
            self._execute(_RESTORE_SETTINGS, *self._user_settings)
            if encoding:
                self._execute(_SET_ENCODING, encoding)

    @property
    def _other_encoding(self) -> str | None:
        """The connection's client encoding, or None if it is UTF-8."""
        encoding = self.connection.info.parameter_status("client_encoding")
        return None if encoding == "UTF8" else encoding

    def as_owner(self, work: Callable[[], T], writing: bool = False) -> T:
        """Run `work` with this connection's own rights. Only the server can take the owner's."""
        return work()

    def check_cancel(self) -> None:
        """Nothing to do: Ctrl-C stops Python by itself."""

    def cache_folder(self) -> Path:
        return self._cache_folder

    def lock(self, path: Path) -> AbstractContextManager[object]:
        from filelock import FileLock

        return FileLock(path)

    @cached_property
    def has_extension(self) -> bool:
        """Whether the server has the PL/Python functions. Raises if the schema is not current."""
        with self.transaction():
            catalog.check_version(self)
            return bool(self.execute("SELECT true WHERE to_regproc('blobsql.call') IS NOT NULL"))

    def call(self, procedure: str, among: bytes | None = None, /, **arguments: Any) -> list[Any]:
        """Run a procedure and return its rows: in the server if it has PL/Python, and else here.

        `among` is the ids of the images to search, as `procedures.send_ids` encodes them.
        """
        from blobsql import procedures

        try:
            text = json.dumps(arguments, default=plain)
        except (TypeError, ValueError, RecursionError) as error:
            raise errors.UsageError("an argument can't be sent as JSON", str(error)) from None
        if not self.has_extension:
            from blobsql.procedures.arguments import decoded

            with self.transaction(snapshot=procedure not in procedures.WRITING):
                return list(procedures.run(self, procedure, decoded(text), among))
        writing = procedure in procedures.WRITING
        with self._lock, self.transaction() if writing or self._other_encoding else nullcontext():
            given = (_CHANGE, procedure, text) if writing else (_CALL, procedure, text, among)
            rows = self._execute(*given)
            if rows and rows[0]["line"].startswith("!"):
                self._raise_error(rows[0]["line"][1:])
        if procedure in procedures.PAGED:
            return [row["line"] for row in rows]
        return [result for row in rows for result in json.loads(row["line"])]

    def _raise_error(self, line: str) -> None:
        """Raise the error that a procedure in the server returned as JSON."""
        report = json.loads(line)
        if "kind" not in report:  # PostgreSQL's own, which it raises again with its SQLSTATE
            self.execute("SELECT blobsql.fail($1::text::jsonb)", line)
        error = getattr(errors, report["kind"])(report["message"], report["detail"], report["hint"])
        if "span" in report:
            error.span = tuple(report["span"])
        raise error

    @cached_property
    def _cache_folder(self) -> Path:
        from platformdirs import user_cache_path

        info = self.connection.info
        name = sha256(f"{info.host}:{info.port}/{info.dbname}".encode()).hexdigest()[:16]
        folder = user_cache_path("blobsql") / "packs" / name
        with suppress(OSError):
            os.utime(folder)
        for other in folder.parent.glob("*"):  # nothing else tells that a database is gone
            with suppress(OSError):
                if other.stat().st_mtime < time.time() - _CACHE_SECONDS:
                    shutil.rmtree(other)
        return folder
