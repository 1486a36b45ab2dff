"""The stored index, with one interface for a single server and for a Citus cluster."""

from typing import TypeAlias

from blobsql.engine.pack import VERSION
from blobsql.store import catalog
from blobsql.store.catalog import Snapshot
from blobsql.store.index.local import LocalIndex
from blobsql.store.index.sharded import ShardedIndex
from blobsql.store.index.tables import Tables
from blobsql.store.session import Session, Writer

Index: TypeAlias = LocalIndex | ShardedIndex


def of(session: Session, collection: Snapshot) -> Index:
    """Return a collection's index."""
    if collection.distributed:
        return ShardedIndex(session, collection)
    return LocalIndex(Tables(session), collection)


def update(session: Writer, name: str, written: int, last_batch: bool) -> None:
    """Pack a collection's pending images and merge its packs, in the caller's transaction.

    `written` is how many images the caller has written or removed, earlier batches included. The
    work done here is in proportion to it. After the `last_batch`, packs are merged more eagerly.
    """
    if session.has_extension:  # which runs as the index's owner, so it works under a policy too
        sql = "SELECT blobsql.index_images($1::text, $2::bigint, $3::boolean)"
        session.execute(sql, name, written, last_batch)
    else:
        of(session, catalog.find(session, name)).update(written, last_batch)


def compact(session: Writer, name: str) -> None:
    """Pack every pending image, and merge packs until their number stops changing."""
    sql = "SELECT count(*) FROM blobsql.pack WHERE collection = $1::text"
    counts = [-1]
    while counts[-1] not in counts[:-1]:
        with session.transaction():
            update(session, name, written=2**40, last_batch=True)  # so that no budget limits it
            counts.append(session.execute(sql, name)[0]["count"])


def outdated_collections(session: Session) -> list[str]:
    """Return the collections that have a pack in a version that this program can't read."""
    sql = "SELECT DISTINCT collection FROM blobsql.pack WHERE version <> $1::smallint ORDER BY 1"
    return [row["collection"] for row in session.execute(sql, VERSION)]


def rebuild(session: Session, name: str) -> None:
    """Replace a collection's packs with ones made from its rows."""
    of(session, catalog.find(session, name)).rebuild()
