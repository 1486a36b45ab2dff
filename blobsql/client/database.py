"""`connect`, and the `Database` that it returns."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    cast,
    overload,
)

import psycopg
from psycopg.conninfo import make_conninfo

from blobsql.client.collection import Collection
from blobsql.client.connection import ClientSession
from blobsql.client.results import Report
from blobsql.client.setup import Setup, distribute, init, keep_current
from blobsql.errors import SetupError
from blobsql.library import collection_lifecycle
from blobsql.store import catalog, following, inventory
from blobsql.store.session import Row

if TYPE_CHECKING:
    from blobsql.library.refresh import Refreshed

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _Delegated(Protocol[P, R]):
    @overload
    def __call__(self, *arguments: P.args, **options: P.kwargs) -> R: ...
    @overload
    def __call__(self, *arguments: Any, collection: str | None, **options: Any) -> R: ...


def _delegated(call: Callable[Concatenate[Collection, P], R]) -> _Delegated[P, R]:
    """Turn a method of `Collection` into one of `Database` that also takes `collection=`."""

    @wraps(call)
    def delegate(self: "Database", *given: Any, collection: str | None = None, **options: Any) -> R:
        return call(Collection(self.session, collection, confined=False), *given, **options)

    return cast(_Delegated[P, R], delegate)


class Database:
    """A connection to a database and all its collections. Use it in a `with` block, or close it.

    It has the methods of `Collection`, and each also takes `collection=` to name one.
    """

    search = _delegated(Collection.search)
    interpret = _delegated(Collection.interpret)
    query = _delegated(Collection.query)
    query_groups = _delegated(Collection.query_groups)
    profile = _delegated(Collection.profile)
    compile = _delegated(Collection.compile)
    explain = _delegated(Collection.explain)
    distance = _delegated(Collection.distance)
    similarity = _delegated(Collection.similarity)
    similar_blobs = _delegated(Collection.similar_blobs)
    similar_pairs = _delegated(Collection.similar_pairs)
    classify = _delegated(Collection.classify)
    shows = _delegated(Collection.shows)
    detect = _delegated(Collection.detect)
    tags = _delegated(Collection.tags)
    facets = _delegated(Collection.facets)
    set_labels = _delegated(Collection.set_labels)
    audit = _delegated(Collection.audit)
    embeddings = _delegated(Collection.embeddings)
    export = _delegated(Collection.export)
    save_example = _delegated(Collection.save_example)
    teach = _delegated(Collection.teach)
    share_example = _delegated(Collection.share_example)
    rename_example = _delegated(Collection.rename_example)
    ingest = _delegated(Collection.ingest)
    ingesting = _delegated(Collection.ingesting)
    segment = _delegated(Collection.segment)
    image_id = _delegated(Collection.image_id)
    image = _delegated(Collection.image)
    images = _delegated(Collection.images)
    where = _delegated(Collection.where)
    blob = _delegated(Collection.blob)
    collection_of = _delegated(Collection.collection_of)
    mask = _delegated(Collection.mask)
    attach = _delegated(Collection.attach)
    attach_csv = _delegated(Collection.attach_csv)
    remove = _delegated(Collection.remove)
    forget_example = _delegated(Collection.forget_example)
    judge = _delegated(Collection.judge)
    judgements = _delegated(Collection.judgements)

    def __init__(self, connection: psycopg.Connection[Any], owned: bool) -> None:
        self.session = ClientSession(connection)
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
        """Create or upgrade the schema, and return what could not be installed, and why.

        `reindex` also rebuilds the index from the stored blobs.
        """
        return init(self.session, reindex)

    def distribute(self, shards: int | None = None) -> int:
        """Spread the tables over a Citus cluster's workers, and return the number of shards."""
        return distribute(self.session, shards)

    def compact(self) -> None:
        """Merge the index's small packs, which speeds searches up after many single uploads."""
        from blobsql.store import index

        for row in self.collections():
            index.compact(self.session, row["name"])

    def refresh(
        self,
        collection: str | None = None,
        *,
        jobs: int | None = None,
        roots: Sequence["str | os.PathLike[str]"] = (),
    ) -> "list[Refreshed]":
        """Bring a collection, or all, to this release's version of its recipe. See `Collection`."""
        names = [row["name"] for row in self.collections()] if collection is None else [collection]
        return [self.collection(name).refresh(jobs=jobs, roots=roots) for name in names]

    def collection(self, name: str = catalog.DEFAULT) -> Collection:
        """Return a handle on a collection, which its first ingest creates."""
        return Collection(self.session, name)

    def create_collection(
        self, name: str, recipe: str | None = None, options: Mapping[str, Any] | None = None
    ) -> Collection:
        """Return a handle on a collection, creating it empty if it is new.

        Raise UsageError if it exists with another recipe or model.
        """
        collection_lifecycle.create(self.session, name, recipe, options or {})
        return self.collection(name)

    def collections(self) -> list[Row]:
        """List each collection's name, recipe, number of images, cutoff, weights and options."""
        catalog.check_version(self.session)
        return list(inventory.collections(self.session))

    def follow(
        self,
        table: str,
        key: str,
        picture: str,
        collection: str | None = None,
        recipe: str | None = None,
        meta: Sequence[str] = (),
    ) -> Collection:
        """Keep a collection equal to a table, and return a handle on it. A worker does the rest.

        `key`, `picture` and `meta` name columns. The picture is bytea, or a path or URL.
        """
        catalog.check_version(self.session)
        columns = [meta] if isinstance(meta, str) else meta
        name = following.follow(self.session, table, key, picture, collection, recipe, columns)
        return self.collection(name)

    def unfollow(self, collection: str) -> None:
        """Stop following a table. The collection stays as it is."""
        following.unfollow(self.session, collection)

    def work(
        self,
        once: bool = True,
        roots: Sequence["str | os.PathLike[str]"] = (),
        jobs: int | None = None,
    ) -> Report:
        """Be a worker, on a connection of its own, until no row is waiting or else for ever.

        Paths and URLs are read only under `roots`. With `jobs=0`, no other process is started.
        """
        from blobsql.client.worker_service import WorkerService

        info = self.connection.info
        target = make_conninfo(info.dsn, password=info.password or None)
        service = WorkerService(lambda: _open_connection(target), roots, jobs, once)
        with closing(service.run()) as outcomes:
            return Report.of((outcome for _, outcome in outcomes), keep_ids=False)


def address(given: str | None = None) -> str | None:
    """Return the connection string `given`, or BLOBSQL_DB, or None for the embedded server."""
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
    return Database(_open_connection(given), owned=True) if given else connect_embedded()


def connect_embedded() -> Database:
    """Connect to the embedded server, starting it and bringing it up to date as needed."""
    from blobsql.server import embedded

    database = Database(_open_connection(embedded.url()), owned=True)
    keep_current(database.session)
    return database


def _open_connection(conninfo: str) -> psycopg.Connection[Any]:
    try:
        return psycopg.connect(
            conninfo, autocommit=True, client_encoding="utf8", fallback_application_name="blobsql"
        )
    except psycopg.Error as error:
        raise SetupError("can't connect to the database", str(error).strip()) from None
