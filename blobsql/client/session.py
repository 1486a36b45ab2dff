"""The store's session on a psycopg connection, which may be an application's own."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import psycopg
from psycopg.rows import dict_row

from blobsql import errors
from blobsql.store import catalog
from blobsql.store.session import Row


class ClientSession:
    """A `Writer` that leaves nothing behind in the connection, so that it works behind a pooler."""

    in_server = False

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection

    def execute(self, sql: str, *parameters: object) -> list[Row]:
        with psycopg.RawCursor(self.connection, row_factory=dict_row) as cursor:
            cursor.execute(sql, parameters, prepare=False, binary=True)  # type: ignore[arg-type, unused-ignore]
            return cursor.fetchall() if cursor.description else []

    def run_script(self, script: str) -> None:
        with psycopg.RawCursor(self.connection) as cursor:
            cursor.execute(script.encode(), prepare=False)

    def copy(self, table: str, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
        names = ", ".join(f'"{name}"' for name in columns)
        statement = f"COPY {table} ({names}) FROM STDIN (FORMAT binary)".encode()
        with psycopg.Cursor(self.connection) as cursor, cursor.copy(statement) as copy:
            copy.set_types(list(columns.values()))
            for row in rows:
                copy.write_row(row)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if not self.connection.autocommit:
            self.execute("SELECT 1")  # begins the application's transaction, if it hasn't yet
        with self.connection.transaction():
            yield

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
        catalog.check_version(self)
        return bool(self.execute("SELECT true WHERE to_regproc('blobsql.call') IS NOT NULL"))

    def call(self, procedure: str, among: bytes | None = None, /, **arguments: Any) -> list[Any]:
        """Run a procedure: in the server if it has the extension, and else here."""
        text = json.dumps(arguments, default=_plain)
        if not self.has_extension:
            from blobsql import procedures

            return list(procedures.run(self, procedure, json.loads(text), among))
        if procedure == "save_example":
            rows = self.execute(
                "SELECT blobsql.change($1::text, $2::text) AS line", procedure, text
            )
        else:
            sql = "SELECT blobsql.call($1::text, $2::text, $3::bytea) AS line"
            rows = self.execute(sql, procedure, text, among)
        if rows and rows[0]["line"].startswith("!"):
            raise _error(**json.loads(rows[0]["line"][1:]))
        decoded: list[Any] = json.loads(f"[{','.join(row['line'] for row in rows)}]")
        return decoded

    @cached_property
    def _cache_folder(self) -> Path:
        from platformdirs import user_cache_path

        info = self.connection.info
        name = sha256(f"{info.host}:{info.port}/{info.dbname}".encode()).hexdigest()[:16]
        return user_cache_path("blobsql") / "packs" / name


def _plain(value: Any) -> Any:
    """Let numpy's numbers and arrays, and sets, stand for plain ones."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, set | frozenset | range):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise errors.UsageError(f"a {type(value).__name__} can't be an argument")


def _error(
    sqlstate: str,
    message: str,
    detail: str | None,
    hint: str | None,
    kind: str | None = None,
    span: Sequence[int] = (),
) -> Exception:
    if kind is None:
        return psycopg.errors.lookup(sqlstate)(message)
    error: errors.Error = getattr(errors, kind)(message, detail, hint)
    if isinstance(error, errors.QueryError):
        error.span = (span[0], span[1])
    return error
