"""Open the packs of a collection."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from blobsql.engine.pack import Pack
from blobsql.errors import Error
from blobsql.store import catalog
from blobsql.store.catalog import Snapshot
from blobsql.store.index import cache, contents
from blobsql.store.session import Session

_ATTEMPTS = 100
_last_listed: dict[tuple[str, str], list[bytes]] = {}
loaded: dict[bytes, Pack] = {}  # how `blobsql.load_pack`, which returns nothing, hands one over


def of(session: Session, collection: Snapshot) -> list[Pack]:
    """Return packs that hold every image of the collection that the caller may see."""
    if collection.distributed:
        raise Error(
            "this function is not available on a Citus cluster",
            "It needs the whole index in one place.",
        )
    if collection.restricted and not session.in_server:
        # Nothing here may read the index, so one is made from the rows that the policy shows.
        ids = contents.all_images(session, collection.name)
        return contents.transient(session, collection.recipe, ids)

    folder = session.cache_folder()
    before = _last_listed.get((str(folder), collection.name), [])
    _last_listed[str(folder), collection.name] = collection.digests
    cache.release(set(before).difference(collection.digests))
    try:
        return [cache.find(folder, x) or _fetch(session, x) for x in collection.digests]
    except Error:
        # A client's statements each have their own snapshot, so a merge can come between them.
        again = catalog.find(session, collection.name)
        if set(again.digests) == set(collection.digests):
            raise
        return of(session, again)


def _fetch(session: Session, digest: bytes) -> Pack:
    if not session.in_server:
        return load(session, digest)
    session.execute("SELECT blobsql.load_pack($1::bytea)", digest)
    return loaded.pop(digest)


def load(session: Session, digest: bytes) -> Pack:
    """Copy a pack from its rows to the cache. The session must be free to read packs."""
    folder = session.cache_folder()
    for _ in range(_ATTEMPTS):
        # The folder may be deleted at any time, even between these steps.
        with suppress(FileNotFoundError, FileExistsError):
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            with session.lock(folder / "lock"):
                if pack := cache.find(folder, digest):
                    return pack
                stored = session.execute("SELECT digest FROM blobsql.pack")
                cache.sweep(folder, (row["digest"] for row in stored))
                return cache.store(folder, digest, _parts(session, digest))
    raise Error(f"can't keep the index cache in {folder}", hint="See that it can be a folder.")


def _parts(session: Session, digest: bytes) -> Iterator[bytes]:
    for number in count():
        rows = session.execute(
            """
            SELECT data FROM blobsql.pack_part
            WHERE pack_id = (SELECT min(id) FROM blobsql.pack WHERE digest = $1::bytea)
                AND number = $2::integer
            """,
            digest,
            number,
        )
        if not rows:
            return
        yield rows[0]["data"]
