"""A database, and handles on its collections."""

import os
from typing import Any, Self

import psycopg

from blobsql.client.judging import Judging
from blobsql.client.managing import Managing
from blobsql.client.searching import Searching
from blobsql.client.session import ClientSession
from blobsql.client.setup import Setup, distribute, init, keep_current
from blobsql.errors import SetupError
from blobsql.store import catalog, library
from blobsql.store.session import Row


class Collection(Searching, Managing, Judging):
    """One collection. Examples, results and writes stay inside it: another's id is just unknown."""

    def __init__(self, session: ClientSession, name: str) -> None:
        super().__init__(session, catalog.check_name(name))
        self.name = name

    def drop(self) -> None:
        """Remove the collection, with its images and saved examples."""
        library.drop(self.session, self._target(None))


class Database(Searching, Managing, Judging):
    """All collections. Use it in a `with` block, or `close` it."""

    def __init__(self, connection: psycopg.Connection[Any], owned: bool) -> None:
        super().__init__(ClientSession(connection), None)
        self.connection, self._owned = connection, owned

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection, unless it is the application's own."""
        if self._owned:
            self.connection.close()

    def init(self, reindex: bool = False) -> Setup:
        """Set the database up, or upgrade it, and say what had to be left out."""
        return init(self.session, reindex)

    def distribute(self, shards: int | None = None) -> int:
        """Spread the tables over a Citus cluster's workers, and return the number of shards."""
        return distribute(self.session, shards)

    def collection(self, name: str = catalog.DEFAULT) -> Collection:
        """Return a handle on a collection, which its first ingest creates."""
        return Collection(self.session, name)

    def collections(self) -> list[Row]:
        """List each collection's name, recipe, number of images, cutoff, weights and options."""
        self._named(None)
        return list(library.collections(self.session))


def address(given: str | None = None) -> str | None:
    """Return the connection string to use, or None for the embedded server."""
    return given or os.environ.get("BLOBSQL_DB") or None


def connect(target: str | psycopg.Connection[Any] | None = None) -> Database:
    """Connect by a libpq string, by `BLOBSQL_DB`, or else to the embedded server.

    An application's own connection is used as it is, and never committed or closed.
    """
    if isinstance(target, psycopg.Connection):
        return Database(target, owned=False)
    if not isinstance(target, str | None):
        raise TypeError("connect() takes a connection string or a synchronous psycopg connection")
    given = address(target)
    return Database(_open(given), owned=True) if given else connect_embedded()


def connect_embedded() -> Database:
    """Connect to the embedded server, starting it and bringing it up to date as needed."""
    from blobsql.server import embedded

    database = Database(_open(embedded.url()), owned=True)
    keep_current(database.session)
    return database


def _open(conninfo: str) -> psycopg.Connection[Any]:
    try:
        return psycopg.connect(
            conninfo, autocommit=True, client_encoding="utf8", fallback_application_name="blobsql"
        )
    except psycopg.Error as error:
        raise SetupError("can't connect to the database", str(error).strip()) from None
