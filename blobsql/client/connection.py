"""The store's session on a psycopg connection, which may be an application's own."""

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

# What the store's statements run under, as in the server: no other schema can offer a function or
# an operator, and a table that has just been filled is not scanned for want of statistics.
_SETTINGS = {"search_path": "pg_catalog, pg_temp", "enable_seqscan": "off", "jit": "off"}
_PIN = "SELECT " + ", ".join(
    f"pg_catalog.current_setting('{x}') AS {x}, pg_catalog.set_config('{x}', '{value}', true)"
    for x, value in _SETTINGS.items()
)
_RESTORE = "SELECT " + ", ".join(
    f"set_config('{x}', ${n}, true)" for n, x in enumerate(_SETTINGS, 1)
)
_ENCODING = "SELECT pg_catalog.set_config('client_encoding', $1, true)"

# The two entry points set all that by themselves, which saves a query three round trips.
_CALL = "SELECT blobsql.call($1, $2, $3) AS line"
_CHANGE = "SELECT blobsql.change($1, $2) AS line"
_CACHE_SECONDS = 14 * 86400  # for which the cache of a database that is not searched is kept


@contextmanager
def atomic(connection: psycopg.Connection[Any]) -> Iterator[None]:
    """Make a block atomic, without ever committing an application's transaction."""
    if not connection.autocommit and _status(connection) != TransactionStatus.INTRANS:
        connection.execute("SELECT", prepare=False)  # begins it, or says that it has failed
    with connection.transaction():
        yield


def _status(connection: psycopg.Connection[Any]) -> TransactionStatus:
    with _awaited(connection):
        return connection.info.transaction_status


def _awaited(connection: psycopg.Connection[Any]) -> AbstractContextManager[object]:
    """In pipeline mode, wait for the server's replies before and after a block."""
    return connection.pipeline() if connection.info.pipeline_status else nullcontext()


class ClientSession:
    """A `Writer` that leaves nothing behind in the connection, so that it works behind a pooler."""

    in_server = False

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self._turn, self._pinned = RLock(), False
        self._theirs: tuple[str, ...] = ()  # the settings that the pinned ones replace

    def execute(self, sql: str, *parameters: object) -> list[Row]:
        with self._turn:
            if self._pinned:
                return self._execute(sql, *parameters)
            with self.transaction():
                return self._execute(sql, *parameters)

    def execute_as_user(self, sql: str, *parameters: object) -> list[Row]:
        with self.transaction():
            self._execute(_RESTORE, *self._theirs)
            rows = self._execute(sql, *parameters)
            self._execute(_PIN)
            return rows

    def _execute(self, sql: str, *parameters: object) -> list[Row]:
        with psycopg.RawCursor(self.connection, row_factory=dict_row) as cursor:
            with _awaited(self.connection):
                cursor.execute(sql, parameters, prepare=False, binary=True)  # type: ignore[arg-type, unused-ignore]
            return cursor.fetchall() if cursor.description else []

    def run_script(self, script: str) -> None:
        with psycopg.RawCursor(self.connection) as cursor:
            cursor.execute(script, prepare=False)  # type: ignore[arg-type, unused-ignore]

    @property
    def can_copy(self) -> bool:
        return not self.connection.info.pipeline_status

    def copy(self, table: str, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
        names = ", ".join(f'"{name}"' for name in columns)
        statement = f"COPY {table} ({names}) FROM STDIN (FORMAT binary)".encode()
        with psycopg.Cursor(self.connection) as cursor, cursor.copy(statement) as copy:
            copy.set_types(list(columns.values()))
            for row in rows:
                copy.write_row(row)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._turn:
            ours = self.connection.autocommit and _status(self.connection) == TransactionStatus.IDLE
            with atomic(self.connection), nullcontext() if self._pinned else self._pin(not ours):
                yield

    @contextmanager
    def _pin(self, restore: bool) -> Iterator[None]:
        """Apply the store's settings. They end with the transaction, unless that goes on."""
        if encoding := self._other_encoding:
            self._execute(_ENCODING, "UTF8")
        (theirs,) = self._execute(_PIN)
        self._theirs, self._pinned = tuple(theirs[name] for name in _SETTINGS), True
        try:
            # An error undoes its savepoint's settings before its message is decoded.
            with self.connection.transaction() if encoding else nullcontext():
                yield
        finally:
            self._pinned = False
        if restore:
            self._execute(_RESTORE, *self._theirs)
            if encoding:
                self._execute(_ENCODING, encoding)

    @property
    def _other_encoding(self) -> str | None:
        """The connection's encoding, if it is one that can't carry every name."""
        encoding = self.connection.info.parameter_status("client_encoding")
        return None if encoding == "UTF8" else encoding

    def as_owner(self, work: Callable[[], T], writing: bool = False) -> T:
        return work()

    def pulse(self) -> None:
        """Nothing to do: Ctrl-C stops Python by itself."""

    def cache_folder(self) -> Path:
        return self._cache_folder

    def lock(self, path: Path) -> AbstractContextManager[object]:
        from filelock import FileLock

        return FileLock(path)

    @cached_property
    def has_extension(self) -> bool:
        """Whether the server runs the procedures. Asking checks the schema's version."""
        with self.transaction():
            catalog.check_version(self)
            return bool(self.execute("SELECT true WHERE to_regproc('blobsql.call') IS NOT NULL"))

    def call(self, procedure: str, among: bytes | None = None, /, **arguments: Any) -> list[Any]:
        """Run a procedure: in the server if it has the extension, and else here."""
        from blobsql import procedures

        try:
            text = json.dumps(arguments, default=plain)
        except (TypeError, ValueError, RecursionError) as error:
            raise errors.UsageError("an argument can't be sent as JSON", str(error)) from None
        if not self.has_extension:
            from blobsql.procedures.arguments import decoded

            with self.transaction():
                return list(procedures.run(self, procedure, decoded(text), among))
        writing = procedure in procedures.WRITING
        with self._turn, self.transaction() if writing or self._other_encoding else nullcontext():
            given = (_CHANGE, procedure, text) if writing else (_CALL, procedure, text, among)
            rows = self._execute(*given)
            if rows and rows[0]["line"].startswith("!"):
                self._fail(rows[0]["line"][1:])
        if procedure in procedures.PAGED:
            return [row["line"] for row in rows]
        return [result for row in rows for result in json.loads(row["line"])]

    def _fail(self, line: str) -> None:
        """Raise the error that a procedure gave."""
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
