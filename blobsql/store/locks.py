"""How writers take turns, so that concurrent calls end as some order of them would.

Every lock lasts until its transaction ends. They are taken in this order:

1. the collection, which all writers share and a drop has alone;
2. each key and content that the writer may add, since those have no row to lock yet;
3. each image whose row, sources or blobs it may change.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar
from zlib import crc32

from blobsql.store.session import Session, Writer

T = TypeVar("T")

_ATTEMPTS = 5
_COLLECTIONS = 0x626C6F62  # "blob", the first half of an advisory lock's key


def enter(session: Session, collection: str, alone: bool = False) -> None:
    """Lock a collection against being dropped or, if `alone`, against all other writers."""
    function = "pg_advisory_xact_lock" if alone else "pg_advisory_xact_lock_shared"
    session.execute(f"SELECT {function}($1::integer, hashtext($2::text))", _COLLECTIONS, collection)


def take(session: Session, collection: str, names: Iterable[str | bytes]) -> None:
    """Lock some names in a collection, such as keys and hashes, against other writers."""
    start = crc32(collection.encode())
    slots = {crc32(x.encode() if isinstance(x, str) else x, start) & 0x7FFFFFFF for x in names}
    session.execute("SELECT blobsql.take_turns($1::integer[])", list(slots))


def settled(session: Session, read: Callable[[], tuple[T, Iterable[int]]]) -> tuple[T, set[int]]:
    """Call `read`, which also names the images that it relies on, until all of them are locked.

    Return its result, and those of the images that the policies let this role change.
    """
    tried: set[int] = set()
    locked: set[int] = set()
    while True:
        found, images = read()
        if not (new := set(images) - tried):
            return found, locked
        # Unlike SELECT FOR UPDATE, this works across a cluster's shards, and makes a writer with
        # an older snapshot fail rather than miss what this one does to the image's sources.
        sql = "UPDATE blobsql.image SET retired = retired WHERE id = ANY($1::bigint[]) RETURNING id"
        locked.update(row["id"] for row in session.execute(sql, sorted(new)))
        tried |= new


def atomically(session: Writer, work: Callable[[], T]) -> T:
    """Do some work in a transaction, and again if it had to give way to another writer."""
    from psycopg.errors import DeadlockDetected, SerializationFailure  # the server has no psycopg

    for _ in range(_ATTEMPTS - 1):
        try:
            with session.transaction():
                return work()
        except (DeadlockDetected, SerializationFailure):
            continue
    with session.transaction():
        return work()
