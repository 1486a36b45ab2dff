"""The index as it is stored: one interface, for one server and for a Citus cluster."""

from collections.abc import Sequence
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
    if collection.distributed:
        return ShardedIndex(session, collection)
    return LocalIndex(Tables(session), collection)


def update(session: Writer, name: str, ids: Sequence[int], settle: bool, count: int = 0) -> None:
    """Take up new and changed images, in the caller's transaction.

    To `settle` is to expect no more soon. `count` is how many images the caller has written or
    removed in all, earlier batches included: the work done here is in proportion to it.
    """
    count = max(count, len(ids))
    if session.has_extension:  # where a policy doesn't stand in the way
        sql = "SELECT blobsql.index_images($1::text, $2::bigint[], $3::boolean, $4::bigint)"
        session.execute(sql, name, list(ids), settle, count)
    else:
        of(session, catalog.find(session, name)).update(ids, settle, count)


def compact(session: Writer, name: str) -> None:
    """Do all the upkeep that makes searches quicker, however long it takes."""
    sql = "SELECT count(*) FROM blobsql.pack WHERE collection = $1::text"
    counts = [-1]
    while counts[-1] not in counts[:-1]:
        with session.transaction():
            update(session, name, [], settle=True, count=2**40)
            counts.append(session.execute(sql, name)[0]["count"])


def outdated_collections(session: Session) -> list[str]:
    """Return the collections that have a pack of another version than this program reads."""
    sql = "SELECT DISTINCT collection FROM blobsql.pack WHERE version <> $1::smallint ORDER BY 1"
    return [row["collection"] for row in session.execute(sql, VERSION)]


def rebuild(session: Session, name: str) -> None:
    """Replace a collection's packs with ones made from its rows."""
    of(session, catalog.find(session, name)).rebuild()
