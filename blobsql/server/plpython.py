"""The entry points that sql/extension/ calls. Only the server can import this module."""

import fcntl
import gc
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import plpy  # type: ignore[import-not-found]

from blobsql.model.gc_pause import gc_paused

with gc_paused():  # which makes these imports a tenth faster
    import numpy as np

    from blobsql import procedures
    from blobsql.errors import Error, QueryError, UsageError
    from blobsql.model.arrays import Floats
    from blobsql.model.recipe import Scope
    from blobsql.procedures.arguments import decoded
    from blobsql.store import catalog, index
    from blobsql.store.session import Row, T
    from blobsql.vision import features

    gc.freeze()

if TYPE_CHECKING:
    from blobsql.procedures.row_scores import StatementCache

_CANCEL_CHECK_SECONDS = 0.005
_ROWS_PER_LINE = 128  # PostgreSQL applies the function's SET clauses again for each line
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_owner_callbacks: list[Callable[[], None]] = []  # only `as_owner` adds one; SQL can't
_unreported: list[str] = []  # an error of `known_score`, for the `shows` that SQL calls next
_REPORTED = (Error, OSError, plpy.SPIError)  # errors that SQL raises without a traceback

# Freeing one large block raises glibc's mmap threshold, so that it keeps smaller blocks for reuse.
# Otherwise each query's arrays go back to the system, and a third of its time goes on page faults.
np.empty(2**23, np.uint8)


class ServerSession:
    """A `Session` inside a backend."""

    in_server = True

    def __init__(self) -> None:
        self._checked = time.monotonic()

    def execute(self, sql: str, *parameters: object) -> Sequence[Row]:
        rows: Sequence[Row] = _plan(sql).execute(parameters)
        return rows

    def as_owner(self, work: Callable[[], T], writing: bool = False) -> T:
        results: list[T] = []
        errors: list[Exception] = []

        def callback() -> None:
            try:
                results.append(work())
            except (Error, OSError) as error:  # or the caller would get a traceback
                errors.append(error)

        _owner_callbacks.append(callback)
        try:
            self.execute(f"SELECT blobsql.{'write' if writing else 'read'}_as_owner()")
        finally:
            _owner_callbacks.clear()
        if errors:
            raise errors[0]
        return results[0]

    def check_cancel(self) -> None:
        # PostgreSQL notices a cancel only while it runs a statement.
        if (now := time.monotonic()) > self._checked + _CANCEL_CHECK_SECONDS:
            self._checked = now
            self.execute("SELECT 1")

    def cache_folder(self) -> Path:
        return _cache_folder()

    @contextmanager
    def lock(self, path: Path) -> Iterator[None]:
        with path.open("w") as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    self.execute("SELECT pg_sleep(0.01)")
            yield


def call(procedure: str, arguments: str, among: bytes | None) -> Iterable[str]:
    """Return a procedure's pages, or its rows as JSON arrays, or "!" and its error as JSON."""
    session = ServerSession()
    try:
        catalog.check_version(session)
        rows = iter(procedures.run(session, procedure, decoded(arguments), among))
        if procedure in procedures.PAGED:
            return rows
        return map(_encode, iter(lambda: list(islice(rows, _ROWS_PER_LINE)), []))
    except _REPORTED as error:
        return [_error_line(error)]


def shows(
    collection: str | None, key: str | None, text: str | None, bindings: str | None, confined: bool
) -> str | None:
    """Return one row's score as text, or "!" and an error as JSON."""
    if _unreported:
        return _unreported.pop()
    if collection is None or key is None or text is None:
        return None
    try:
        score = _row_scores().shows(ServerSession(), collection, key, text, bindings, confined)
    except _REPORTED as error:
        return _error_line(error)
    return None if score is None else repr(score)


def known_score(
    collection: str | None, key: str | None, text: str | None, bindings: str | None, confined: bool
) -> float | None:
    """Return the score that `shows` would, if this statement has found it already."""
    try:
        stamp = _plan("SELECT blobsql.statement_stamp() AS stamp").execute()[0]["stamp"]
    except plpy.SPIError as error:  # such as a cancel
        _unreported.append(_error_line(error))
        return None
    return _row_scores().known(stamp, key, (collection, text, bindings, confined))


@cache
def _row_scores() -> "StatementCache":
    from blobsql.procedures.row_scores import StatementCache

    return StatementCache()


def run_owner_callback() -> None:
    """Run the callback that `as_owner` has stored, if there is one."""
    if _owner_callbacks:
        _owner_callbacks.pop()()


def index_images(collection: str, written: int, last_batch: bool) -> None:
    """Do `index.update` inside the server."""
    session = ServerSession()
    with suppress(UsageError):  # a collection that is hidden, or was just dropped, needs nothing
        index.of(session, catalog.find(session, collection)).update(written, last_batch)


def distance(feature: str, scope: Scope, a: bytes, b: bytes) -> float | str:
    """Return the distance between two descriptors of a feature."""
    space = features.find(feature, scope).space
    try:
        return float(space.lengths(_example(feature, scope, a) - space.point(b)))
    except ValueError:
        # PostgreSQL fails to read this as a float8, and quotes it in an error with no traceback.
        return f"malformed {feature} descriptor"


@lru_cache(maxsize=256)
def _example(feature: str, scope: Scope, descriptor: bytes) -> Floats:
    return features.find(feature, scope).space.point(descriptor)


def _error_line(error: Any) -> str:
    """Return "!" and one of the `_REPORTED` errors as JSON, for SQL or the client to raise."""
    if isinstance(error, Error):
        report = _report(error.sqlstate, error.message, error.detail, error.hint)
        public = (x for x in type(error).__mro__ if x.__module__ == Error.__module__)
        report |= {"kind": next(public).__name__}
        if isinstance(error, QueryError):
            report |= {"span": error.span}
    elif isinstance(error, OSError):
        report = _report("58030", f"the index cache failed: {error.strerror}", None, None)
    else:  # A cancel lands here too. The caller raises it again, under its own SQLSTATE.
        code, detail, hint = error.spidata[:3]  # `sqlstate` is missing for unusual codes
        sqlstate = bytes(ord("0") + (code >> 6 * n & 63) for n in range(5)).decode()
        report = _report(sqlstate, str(error), detail, hint)
    return "!" + _encode(report)


def _report(sqlstate: str, message: str, detail: str | None, hint: str | None) -> dict[str, Any]:
    return {"sqlstate": sqlstate, "message": message, "detail": detail, "hint": hint}


@cache
def _plan(sql: str) -> Any:
    types = dict(re.findall(r"\$(\d+)::(\w+(?:\[\])?)", sql))
    return plpy.prepare(sql, [types[str(n + 1)] for n in range(len(types))])


@cache
def _cache_folder() -> Path:
    # A restart clears what is named pgsql_tmp*, and backups leave it out.
    (row,) = plpy.execute("SELECT oid FROM pg_database WHERE datname = current_database()")
    return Path("base/pgsql_tmp", f"pgsql_tmp_blobsql_{row['oid']}")
