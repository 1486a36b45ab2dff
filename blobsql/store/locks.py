"""The locks that make concurrent writers give the same result as if they ran one after another.

Every lock lasts until its transaction ends. To avoid deadlocks, they are taken in this order:

1. the collection: shared by all writers, and exclusive for a drop;
2. each key and content hash that the writer may add, since those have no row to lock yet;
3. each image whose row, sources or blobs it may change, in order of id.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar
from zlib import crc32

from blobsql.store.session import Session, Writer

T = TypeVar("T")

_ATTEMPTS = 5
_COLLECTIONS = 0x626C6F62  # "blob", the first half of an advisory lock's key


def lock_collection(session: Session, collection: str, exclusive: bool = False) -> None:
    """Lock a collection against being dropped or, if `exclusive`, against all other writers."""
    function = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
    session.execute(f"SELECT {function}($1::integer, hashtext($2::text))", _COLLECTIONS, collection)


def lock_names(session: Session, collection: str, names: Iterable[str | bytes]) -> None:
    """Lock some names in a collection, such as keys and hashes, against other writers."""
    start = crc32(collection.encode())
    slots = {crc32(x.encode() if isinstance(x, str) else x, start) & 0x7FFFFFFF for x in names}
    session.execute("SELECT blobsql.lock_slots($1::integer[])", list(slots))


def lock_images(session: Session, images: Iterable[int]) -> set[int]:
    """Lock images in order of id. Return those that exist and that this role may change."""
    (row,) = session.execute("SELECT blobsql.lock_images($1::bigint[]) AS ids", list(images))
    return set(row["ids"])


def read_locked(
    session: Session, read: Callable[[], tuple[T, Iterable[int]]]
) -> tuple[T, set[int]]:
    """Read some rows, with a lock on every image that they belong to.

    `read` returns its result and the ids of the images that the result depends on. Those are then
    locked and `read` is called again, until it names no new image. Return its last result, and the
    images that were locked: row-level policies leave out those that this role may not change.
    """
    tried: set[int] = set()
    locked: set[int] = set()
    while True:
        found, images = read()
        if not (new := set(images) - tried):
            return found, locked
        locked |= lock_images(session, new)
        tried |= new


def in_transaction(session: Writer, work: Callable[[], T]) -> T:
    """Call `work` in a transaction, and retry it after a deadlock or a serialization failure."""
    from psycopg.errors import DeadlockDetected, SerializationFailure  # the server has no psycopg

    for _ in range(_ATTEMPTS - 1):
        try:
            with session.transaction():
                return work()
        except (DeadlockDetected, SerializationFailure):
            continue
    with session.transaction():
        return work()
