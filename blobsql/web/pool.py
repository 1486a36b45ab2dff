"""Connections that outlive requests, since a new backend must import and map the index again."""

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
_PATIENCE = 10  # seconds


class _Connection(psycopg.Connection[Any]):
    @cached_property
    def database(self) -> Database:
        return connect(self)


class Databases(ConnectionPool[_Connection]):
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
            timeout=_PATIENCE,
            # Its tries come ever further apart, so it gives up soon, and a request starts afresh.
            reconnect_timeout=_PATIENCE,
            check=ConnectionPool.check_connection,
            open=False,
        )

    @contextmanager
    def borrow(self) -> Iterator[Database]:
        with self.connection() as connection:
            yield connection.database


async def _of(request: Request) -> Databases:
    databases: Databases = request.state.databases
    return databases


Pool = Annotated[Databases, Depends(_of)]
