"""The web server's connection pool. A new backend is slow: it must import and map the index."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any

import psycopg
from fastapi import Depends, Request
from psycopg_pool import ConnectionPool

from blobsql.client.database import Database, connect
from blobsql.server import embedded

_MOST_CONNECTIONS = 4
TIMEOUT_SECONDS = 10


class _Connection(psycopg.Connection[Any]):
    @cached_property
    def database(self) -> Database:
        return connect(self)


class DatabasePool(ConnectionPool[_Connection]):
    """A pool that grows only while requests overlap, so that one user stays on a warm backend.

    With no `address` it is for the embedded server, which each new connection starts if need be.
    """

    def __init__(self, address: str | None) -> None:
        self.address = address
        super().__init__(
            address or embedded.url,
            connection_class=_Connection,
            kwargs={"autocommit": True, "client_encoding": "utf8"},
            min_size=1,
            max_size=_MOST_CONNECTIONS,
            timeout=TIMEOUT_SECONDS,
            # Retries back off exponentially. Give up early, so that the next request tries at once.
            reconnect_timeout=TIMEOUT_SECONDS,
            check=ConnectionPool.check_connection,
            open=False,
        )

    @contextmanager
    def borrow(self) -> Iterator[Database]:
        """Lend a `Database` for the length of a block."""
        with self.connection() as connection:
            yield connection.database


async def _pool_of(request: Request) -> DatabasePool:
    databases: DatabasePool = request.state.databases
    return databases


Pool = Annotated[DatabasePool, Depends(_pool_of)]
