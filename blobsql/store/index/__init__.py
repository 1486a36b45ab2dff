"""The index as it is stored: one interface, for one server and for a Citus cluster."""

from collections.abc import Sequence
from typing import TypeAlias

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


def update(session: Writer, name: str, ids: Sequence[int], settle: bool) -> None:
    """Index images in the caller's transaction. To `settle` is to expect no more soon."""
    if session.has_extension:  # where a policy doesn't stand in the way
        sql = "SELECT blobsql.index_images($1::text, $2::bigint[], $3::boolean)"
        session.execute(sql, name, list(ids), settle)
    else:
        of(session, catalog.find(session, name)).update(ids, settle)


def rebuild(session: Session, name: str) -> None:
    """Replace a collection's packs with ones made from its rows."""
    session.execute("LOCK blobsql.image, blobsql.pack IN SHARE ROW EXCLUSIVE MODE")
    of(session, catalog.find(session, name)).rebuild()
