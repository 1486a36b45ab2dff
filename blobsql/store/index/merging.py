"""Keep the index up to date: pack new images, merge small packs, and shed deleted images."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

import numpy as np

from blobsql.engine.building import build
from blobsql.engine.pack import serialize
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents
from blobsql.store.index.tables import Tables
from blobsql.store.session import Row, Session

MOST_BLOBS = 2**20  # in a merged pack, which bounds the memory and time that a merge takes
_PART = 2**22  # bytes in a row
_SAMPLE = 64
_LIVE = 0.8  # a pack with a smaller share of its images left is rewritten

# A pack joins a merge if it is at most this many times the size of the smaller ones together.
# While an ingest runs, few merges matter most; once it is over, few packs do.
_BUSY, _SETTLED = 1 / 15, 8


def extend(tables: Tables, collection: Snapshot, new: Sequence[int], settle: bool) -> None:
    """Index `new` images. To `settle` is to expect no more soon."""
    # A session under a policy would merge only the images that it sees, and lose the others.
    packs = [] if collection.restricted else _lock_packs(tables, collection.name, settle)
    (blobs,) = tables.execute(
        "SELECT count(*) FROM {blob} WHERE image_id = ANY($1::bigint[])", list(new)
    )
    size = max(blobs["count"], len(new))
    merged = _to_merge(packs, size, _SETTLED if settle else _BUSY)
    if new or len(merged) > 1:
        _replace(tables, collection, merged, new)
        packs = packs[len(merged) :]
    for pack in packs:
        if pack["live"] < _LIVE:
            _replace(tables, collection, [pack], [])


def repack(tables: Tables, collection: Snapshot) -> None:
    """Replace a collection's packs with ones made from its rows."""
    name = collection.name
    tables.execute("DELETE FROM {pack} WHERE collection = $1::text", name)
    ids = np.sort(contents.all_images(tables, name, retired=True))
    (blobs,) = tables.execute(
        "SELECT count(*) FROM {blob} WHERE image_id = ANY($1::bigint[])", ids.tolist()
    )
    for some in np.array_split(ids, max(blobs["count"], len(ids)) // MOST_BLOBS + 1):
        _replace(tables, collection, [], some.tolist())


def _lock_packs(tables: Tables, name: str, settle: bool) -> list[Row]:
    """Lock the packs that no other writer holds, smallest first. Only settling estimates `live`."""
    return list(
        tables.execute(
            """
            SELECT id, greatest(blobs, images) AS size, CASE WHEN $2::boolean
                THEN (SELECT count(*) FROM {image} WHERE id = ANY(sample))
                    / cardinality(sample)::float8
                ELSE 1 END AS live
            FROM {pack} WHERE collection = $1::text ORDER BY size, id FOR UPDATE SKIP LOCKED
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


def _replace(tables: Tables, collection: Snapshot, packs: list[Row], new: Sequence[int]) -> None:
    """Write one pack of `new` images and of what is left in `packs`, and delete those."""
    ids = list(new)
    for pack in packs:
        (deleted,) = tables.execute(
            "DELETE FROM {pack} WHERE id = $1::bigint RETURNING image_ids", pack["id"]
        )
        ids += deleted["image_ids"]
    found = contents.read(tables, collection.recipe, np.array(ids, np.int64))
    if not found:
        return

    (pack,) = tables.execute("SELECT nextval('blobsql.pack_id_seq') AS id")
    digest = sha256()
    for number, part in enumerate(_parts(serialize(build(found, collection.recipe)), tables.session)):
        digest.update(part)
        tables.execute(
            """
            INSERT INTO {pack_part} (pack_id, number, data, shard)
            VALUES ($1::bigint, $2::integer, $3::bytea, $4::smallint)
            """,
            pack["id"],
            number,
            part,
            tables.shard or 0,
        )
    tables.execute(
        """
        INSERT INTO {pack} (id, images, blobs, collection, digest, shard, sample, image_ids)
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
        tables.shard or 0,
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
