"""Keep the index up to date: pack new images, merge small packs, and shed deleted images."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

import numpy as np

from blobsql.engine.building import build
from blobsql.engine.pack import serialize
from blobsql.store import catalog
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents
from blobsql.store.session import Row, Session

MOST_BLOBS = 2**20  # in a merged pack, which bounds the memory and time that a merge takes
_PART = 2**22  # bytes in a row
_SAMPLE = 64
_LIVE = 0.8  # a pack with a smaller share of its images left is rewritten

# A pack joins a merge if it is at most this many times the size of the smaller ones together.
# While an ingest runs, few merges matter most; once it is over, few packs do.
_BUSY, _SETTLED = 1 / 15, 8


def update(session: Session, name: str, new: Sequence[int], settle: bool) -> None:
    """Index `new` images in the caller's transaction. To `settle` is to expect no more soon."""
    collection = catalog.find(session, name)
    if collection.distributed:
        from blobsql.store.index import shards

        shards.index(session, collection, new, settle)
    else:
        extend(session, collection, new, settle)


def rebuild(session: Session, name: str) -> None:
    """Replace a collection's packs with ones made from its rows."""
    collection = catalog.find(session, name)
    session.execute("LOCK blobsql.image, blobsql.pack IN SHARE ROW EXCLUSIVE MODE")
    if collection.distributed:
        from blobsql.store.index import shards

        shards.index(session, collection, None)
    else:
        repack(session, collection)


def extend(session: Session, collection: Snapshot, new: Sequence[int], settle: bool) -> None:
    """Do an `update` on one server, or on one shard."""
    # A session under a policy would merge only the images that it sees, and lose the others.
    packs = [] if collection.restricted else _lock_packs(session, collection.name, settle)
    (blobs,) = session.execute(
        "SELECT count(*) FROM blobsql.blob WHERE image_id = ANY($1::bigint[])", list(new)
    )
    size = max(blobs["count"], len(new))
    merged = _to_merge(packs, size, _SETTLED if settle else _BUSY)
    if new or len(merged) > 1:
        _replace(session, collection, merged, new)
        packs = packs[len(merged) :]
    for pack in packs:
        if pack["live"] < _LIVE:
            _replace(session, collection, [pack], [])


def repack(session: Session, collection: Snapshot) -> None:
    """Do a `rebuild` on one server, or on one shard."""
    name = collection.name
    session.execute("DELETE FROM blobsql.pack WHERE collection = $1::text", name)
    ids = np.sort(contents.all_images(session, name, retired=True))
    (blobs,) = session.execute(
        "SELECT count(*) FROM blobsql.descriptors WHERE collection = $1::text", name
    )
    for some in np.array_split(ids, max(blobs["count"], len(ids)) // MOST_BLOBS + 1):
        _replace(session, collection, [], some.tolist())


def _lock_packs(session: Session, name: str, settle: bool) -> list[Row]:
    """Lock the packs that no other writer holds, smallest first. Only settling estimates `live`."""
    return list(
        session.execute(
            """
            SELECT id, greatest(blobs, images) AS size, CASE WHEN $2::boolean
                THEN (SELECT count(*) FROM blobsql.image WHERE id = ANY(sample))
                    / cardinality(sample)::float8
                ELSE 1 END AS live
            FROM blobsql.pack WHERE collection = $1::text ORDER BY size, id FOR UPDATE SKIP LOCKED
            """,
            name,
            settle,
        )
    )


def _to_merge(packs: list[Row], total: int, ratio: float) -> list[Row]:
    count = 0
    for place, pack in enumerate(packs, 1):
        if total + pack["size"] > MOST_BLOBS:
            break
        if pack["size"] <= ratio * total:
            count = place
        total += pack["size"]
    return packs[:count]


def _replace(session: Session, collection: Snapshot, packs: list[Row], new: Sequence[int]) -> None:
    """Write one pack of `new` images and of what is left in `packs`, and delete those."""
    ids = list(new)
    for pack in packs:
        (deleted,) = session.execute(
            "DELETE FROM blobsql.pack WHERE id = $1::bigint RETURNING image_ids", pack["id"]
        )
        ids += deleted["image_ids"]
    found = contents.read(session, collection.recipe, np.array(ids, np.int64))
    if not found:
        return

    (pack,) = session.execute("SELECT nextval('blobsql.pack_id_seq') AS id")
    digest = sha256()
    for number, part in enumerate(_parts(serialize(build(found, collection.recipe)), session)):
        digest.update(part)
        session.execute(
            """
            INSERT INTO blobsql.pack_part (pack_id, number, data, shard)
            VALUES ($1::bigint, $2::integer, $3::bytea, $4::smallint)
            """,
            pack["id"],
            number,
            part,
            collection.shard,
        )
    session.execute(
        """
        INSERT INTO blobsql.pack (id, images, blobs, collection, digest, shard, sample, image_ids)
        VALUES ($1::bigint, $2::integer, $3::integer, $4::text, $5::bytea, $8::smallint,
            ARRAY(SELECT unnest($6::bigint[]) ORDER BY random() LIMIT $7::integer), $6::bigint[])
        """,
        pack["id"],
        len(found.ids),
        int(found.counts.sum()),
        collection.name,
        digest.digest(),
        found.ids.tolist(),
        _SAMPLE,
        collection.shard,
    )


def _parts(pieces: Iterable[memoryview], session: Session) -> Iterator[bytes]:
    waiting = bytearray()
    for piece in pieces:
        session.pulse()
        for start in range(0, len(piece), _PART):
            waiting += piece[start : start + _PART]
            if len(waiting) >= _PART:
                yield bytes(waiting)
                waiting.clear()
    yield bytes(waiting)
