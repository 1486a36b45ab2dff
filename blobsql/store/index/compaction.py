"""Keep the packs up: pack pending images, merge small packs, and shed images that are gone.

An image is in one pack, not counting those that list it as `stale`. While it is also pending,
searches read its rows instead. So a writer never waits for another here: what it can't lock, it
leaves for later.
"""

from hashlib import sha256
from typing import NamedTuple

import numpy as np

from blobsql.engine.pack import VERSION, serialize
from blobsql.engine.pack_builder import Contents, build
from blobsql.model.arrays import Ints, in_parts
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents
from blobsql.store.index.contents import Sized, integers
from blobsql.store.index.tables import Tables
from blobsql.store.session import Row

# The bytes in a row, and so in each write to a pack's file. Linux can keep whole, aligned pieces of
# 2 MB as huge pages, which a new connection maps with a tenth of the faults.
_PART = 2**22
_SAMPLE = 64
_LIVE = 0.8  # a pack with a smaller share of its images left is rewritten

# Fewer images, of less size, stay pending: a pack for each upload would mostly be dead rows soon.
FEW, _LITTLE = 16, 2**17
_MANY_WRITES = 1024  # rows in the list, which each search reads

# A pack joins a merge if it is at most this many times the size of the smaller ones together.
# While an ingest runs, few merges matter most; once it is over, few packs do.
_BUSY, _SETTLED = 1 / 15, 8

# A call rewrites at most a few times what its caller has written, or else a SMALL amount. Once
# many packs of one size have gathered it may do more, so that searches stay quick on uploads alone.
_TIMES, SMALL, _GATHERED = 8, 2**21, 20


class Keeper(NamedTuple):
    """The upkeep of a collection's packs, in a session that no policy restricts."""

    tables: Tables
    collection: Snapshot

    def update(self, count: int, settle: bool) -> None:
        """Do the upkeep that is due after a caller has written, or removed, `count` images."""
        writes = self._pending()
        pending = np.unique(writes)
        is_due = len(pending) and (
            max(count, len(pending)) >= FEW
            or len(writes) >= _MANY_WRITES
            or self._sized(pending).size >= _LITTLE
        )
        new = self._claim() if is_due else pending[:0]
        if not (len(new) or settle):
            return
        packs, fresh = self._lock_packs(settle), self._sized(new)
        held = sum(pack["images"] for pack in packs) + len(fresh.ids)
        mean = (sum(pack["size"] for pack in packs) + fresh.size) / max(held, 1)
        budget = max(SMALL, _TIMES * mean * max(count, len(new)))
        merged = max(
            _to_merge(packs, fresh.size, _SETTLED if settle else _BUSY, budget),
            _to_merge(packs, fresh.size, _BUSY, _GATHERED * SMALL),
            key=len,
        )
        if len(new) or len(merged) > 1:
            self._rewrite(merged, new)
            packs = packs[len(merged) :]
        for pack in packs:
            if pack["live"] < _LIVE and (cost := pack["size"] * pack["live"]) <= budget:
                self._rewrite([pack], new[:0])
                budget -= cost

    def rebuild(self) -> None:
        """Replace the packs with ones made from the rows. Writers wait meanwhile."""
        self.tables.execute("LOCK {pending}, {pack} IN EXCLUSIVE MODE")
        self._execute("DELETE FROM {pack} WHERE collection = $1::text")
        self._execute("DELETE FROM {pending} WHERE collection = $1::text")
        sql = "SELECT string_agg(int8send(id), '') AS ids FROM {image} WHERE collection = $1::text"
        self._rewrite([], integers(self._execute(sql)[0]["ids"]))

    def postpone(self, ids: Ints) -> None:
        """List as pending those of some images that exist."""
        sql = """
            INSERT INTO {pending} (image_id, shard, collection)
            SELECT id, shard, collection FROM (
                SELECT * FROM {image} WHERE id = ANY($2::bigint[]) OFFSET 0
            ) image WHERE collection = $1::text
        """
        for some in contents.chunks(ids):
            self._execute(sql, some)

    def _pending(self) -> Ints:
        sql = """
            SELECT string_agg(int8send(image_id), '') AS ids FROM {pending}
            WHERE collection = $1::text
        """
        return integers(self._execute(sql)[0]["ids"])

    def _claim(self) -> Ints:
        """Take pending images off the list, and out of the packs that hold older copies of them."""
        sql = """
            WITH taken AS (
                DELETE FROM {pending} WHERE collection = $1::text AND token IN (
                    SELECT token FROM {pending} WHERE collection = $1::text FOR UPDATE SKIP LOCKED
                ) RETURNING image_id
            ) SELECT string_agg(int8send(image_id), '') AS ids FROM taken
        """
        # An image that is still listed after that may be going into another writer's pack.
        taken = integers(self._execute(sql)[0]["ids"])
        ids = np.setdiff1d(taken, self._pending())
        wanted = list(self._holders(ids))
        sql = "SELECT id FROM {pack} WHERE id = ANY($1::bigint[]) FOR UPDATE SKIP LOCKED"
        locked = {row["id"] for row in self.tables.execute(sql, wanted)} if wanted else set()
        # Listed again, since until they were locked another writer could move an image.
        for pack, held in self._holders(ids).items() if wanted else ():
            if pack in locked:
                sql = "UPDATE {pack} SET stale = stale || $2::bigint[] WHERE id = $1::bigint"
                self.tables.execute(sql, pack, held.tolist())
            else:
                ids = np.setdiff1d(ids, held)
        self.postpone(np.setdiff1d(taken, ids))
        return ids

    def _holders(self, ids: Ints) -> dict[int, Ints]:
        """Return those of some images that each pack holds."""
        sql = """
            SELECT id, (
                SELECT string_agg(int8send(x), '') FROM unnest(image_ids) x WHERE x >= $2::bigint
            ) AS ids, (SELECT string_agg(int8send(x), '') FROM unnest(stale) x) AS stale
            FROM {pack} WHERE collection = $1::text AND last_id >= $2::bigint
        """
        rows = self._execute(sql, int(ids[0])) if len(ids) else []
        held = {x["id"]: np.setdiff1d(integers(x["ids"]), integers(x["stale"])) for x in rows}
        return {pack: both for pack, x in held.items() if len(both := np.intersect1d(x, ids))}

    def _lock_packs(self, settle: bool) -> list[Row]:
        """Lock the packs that no other writer holds, smallest first. Settling estimates `live`."""
        sql = """
            SELECT id, images, size, CASE WHEN $2::boolean
                THEN (SELECT count(*) FROM {image} WHERE id = ANY(sample))
                    / cardinality(sample)::float8 * (1 - cardinality(stale) / images::float8)
                ELSE 1 END AS live
            FROM {pack} WHERE collection = $1::text ORDER BY size, id FOR UPDATE SKIP LOCKED
        """
        return self._execute(sql, settle)

    def _rewrite(self, packs: list[Row], new: Ints) -> None:
        """Write packs of `new` images and of what is left in `packs`, and delete those."""
        sql = """
            DELETE FROM {pack} WHERE id = $1::bigint RETURNING (
                SELECT string_agg(int8send(x), '')
                FROM (SELECT unnest(image_ids) EXCEPT SELECT unnest(stale)) held (x)
            ) AS ids
        """
        held = [integers(self.tables.execute(sql, pack["id"])[0]["ids"]) for pack in packs]
        left_out = ids = np.unique(np.concatenate([new, *held]))
        for run in self._sized(ids).split(contents.LARGEST):
            if found := contents.read(self.tables, self.collection.recipe, run):
                self._write(found, run.size)
                left_out = np.setdiff1d(left_out, found.ids, assume_unique=True)
        self.postpone(left_out)  # most are gone; the others' rows are malformed or not all there

    def _write(self, found: Contents, size: int) -> None:
        (pack,) = self.tables.execute("SELECT nextval('blobsql.pack_id_seq') AS id")
        digest, shard = sha256(), self.tables.shard or 0
        records = build(found, self.collection.recipe, pulse=self.tables.session.pulse)
        for number, part in enumerate(in_parts(serialize(records), _PART)):
            digest.update(part)
            sql = """
                INSERT INTO {pack_part} (pack_id, number, data, shard)
                VALUES ($1::bigint, $2::integer, $3::bytea, $4::smallint)
            """
            self.tables.execute(sql, pack["id"], number, part, shard)
        self._execute(
            """
            INSERT INTO {pack} (
                collection, id, shard, version, digest, size,
                blobs, images, last_id, image_ids, sample
            )
            SELECT $1::text, $2::bigint, $3::smallint, $4::smallint, $5::bytea, $6::bigint,
                $7::integer, cardinality(ids), ids[cardinality(ids)], ids,
                ARRAY(SELECT id FROM unnest(ids) id ORDER BY random() LIMIT $9::integer)
            FROM (SELECT $8::bigint[] AS ids) given
            """,
            *(pack["id"], shard, VERSION, digest.digest(), size, int(found.counts.sum())),
            *(found.ids.tolist(), _SAMPLE),
        )

    def _sized(self, ids: Ints) -> Sized:
        return contents.sized(self.tables, self.collection.recipe, ids)

    def _execute(self, sql: str, *parameters: object) -> list[Row]:
        """Run a statement whose $1 is the collection."""
        return list(self.tables.execute(sql, self.collection.name, *parameters))


def _to_merge(packs: list[Row], total: int, ratio: float, budget: float) -> list[Row]:
    count = 0
    for place, pack in enumerate(packs, 1):
        if total + pack["size"] > min(budget, contents.LARGEST):
            break
        if pack["size"] <= ratio * total:
            count = place
        total += pack["size"]
    return packs[:count]
