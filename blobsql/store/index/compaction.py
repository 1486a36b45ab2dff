"""Maintain the packs: pack pending images, merge small packs, and purge deleted images.

An image is in one pack, not counting packs that list it as `stale`. While it is also pending,
searches read its rows instead. So maintenance can always be put off, and a writer never waits for
another here: it skips the packs and pending images that it can't lock.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from blobsql.engine.pack import VERSION, serialize
from blobsql.engine.pack_builder import Contents, build
from blobsql.engine.word_table import WordList
from blobsql.model.arrays import Ints, split_bytes
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents
from blobsql.store.index.contents import ImageSizes, decode_ids
from blobsql.store.index.packs import digest_of
from blobsql.store.index.tables import Tables
from blobsql.store.session import Row

# The size of a row of `pack_part`, and so of each write to a pack's cache file. Linux can keep
# aligned pieces of 2 MB as huge pages, which a new connection maps with a tenth of the faults.
_PART_BYTES = 2**22
_SAMPLE_SIZE = 64  # images of a pack that are looked up to estimate how many have been deleted


class Limits(NamedTuple):
    """When packs are written and merged. Sizes are in bytes, as `contents.measure` gives them."""

    # Pending images are packed once any of these is reached. A pack for each upload would soon be
    # merged away, and leave dead rows.
    min_images: int = 16
    min_bytes: int = 2**17
    max_pending_rows: int = 1024  # each search reads them all

    # A pack joins a merge if it is at most this many times the size of the smaller ones together.
    # During an ingest it matters most to merge seldom, and after it to have few packs.
    ratio_during_ingest: float = 1 / 15
    ratio_after_ingest: float = 8

    # A call rewrites at most `budget_factor` times what its caller wrote, or else `min_budget`.
    # Once many small packs have piled up, it may rewrite `backlog_factor` times `min_budget`, so
    # that searches stay fast in a collection that only gets single uploads.
    budget_factor: int = 8
    min_budget: int = 2**21
    backlog_factor: int = 20

    min_live_share: float = 0.8  # a pack with a smaller share of its images left is rewritten
    max_pack_bytes: int = contents.MAX_PACK_BYTES


class Compactor(NamedTuple):
    """Maintains one collection's packs. No row-level policy may apply to the session."""

    tables: Tables
    collection: Snapshot
    limits: Limits = Limits()
    words: Callable[[], WordList | None] = lambda: None  # for the word tables of large packs

    def update(self, written: int, last_batch: bool) -> None:
        """Do the maintenance that is due after a caller has written or removed so many images."""
        limits, pending_rows = self.limits, self._pending()
        pending = np.unique(pending_rows)
        is_due = len(pending) and (
            max(written, len(pending)) >= limits.min_images
            or len(pending_rows) >= limits.max_pending_rows
            or self._measure(pending).size >= limits.min_bytes
        )
        new = self._claim_pending() if is_due else pending[:0]
        if not (len(new) or last_batch):
            return
        packs, added = self._lock_packs(estimate_live=last_batch), self._measure(new)
        images = sum(pack["images"] for pack in packs) + len(added.ids)
        image_size = (sum(pack["size"] for pack in packs) + added.size) / max(images, 1)
        budget = max(limits.min_budget, limits.budget_factor * image_size * max(written, len(new)))
        ratio = limits.ratio_after_ingest if last_batch else limits.ratio_during_ingest
        backlog_budget = limits.backlog_factor * limits.min_budget
        merged = max(
            self._packs_to_merge(packs, added.size, ratio, budget),
            self._packs_to_merge(packs, added.size, limits.ratio_during_ingest, backlog_budget),
            key=len,
        )
        if len(new) or len(merged) > 1:
            self._rewrite(merged, new)
            packs = packs[len(merged) :]
        for pack in packs:
            cost = pack["size"] * pack["live"]
            if pack["live"] < limits.min_live_share and cost <= budget:
                self._rewrite([pack], new[:0])
                budget -= cost

    def rebuild(self) -> None:
        """Replace the packs with ones made from the rows. Writers wait meanwhile."""
        self.tables.execute("LOCK {pending}, {pack} IN EXCLUSIVE MODE")
        self._execute("DELETE FROM {pack} WHERE collection = $1::text")
        self._execute("DELETE FROM {pending} WHERE collection = $1::text")
        sql = "SELECT string_agg(int8send(id), '') AS ids FROM {image} WHERE collection = $1::text"
        self._rewrite([], decode_ids(self._execute(sql)[0]["ids"]))

    def _mark_pending(self, ids: Ints) -> None:
        """List these images as pending, skipping any that has been deleted."""
        sql = """
            INSERT INTO {pending} (image_id, shard, collection)
            SELECT id, shard, collection FROM (
                SELECT * FROM {image} WHERE id = ANY($2::bigint[]) OFFSET 0
            ) image WHERE collection = $1::text
        """
        for some in contents.chunks(ids):
            self._execute(sql, some)

    def _pending(self) -> Ints:
        """Return the image id of each row of `pending`. An image has a row for each write."""
        sql = """
            SELECT string_agg(int8send(image_id), '') AS ids FROM {pending}
            WHERE collection = $1::text
        """
        return decode_ids(self._execute(sql)[0]["ids"])

    def _claim_pending(self) -> Ints:
        """Take images off the pending list, mark their packed copies stale, and return them."""
        # Not a join: statistics often say that this table is empty, which makes one quadratic.
        sql = """
            WITH taken AS (
                DELETE FROM {pending} WHERE token = ANY(ARRAY(
                    SELECT token FROM {pending} WHERE collection = $1::text FOR UPDATE SKIP LOCKED
                )) RETURNING image_id
            ) SELECT string_agg(int8send(image_id), '') AS ids FROM taken
        """
        # If an image still has a pending row, another writer has locked it and may be packing it.
        taken = decode_ids(self._execute(sql)[0]["ids"])
        ids = np.setdiff1d(taken, self._pending())
        wanted = list(self._packs_holding(ids))
        sql = "SELECT id FROM {pack} WHERE id = ANY($1::bigint[]) FOR UPDATE SKIP LOCKED"
        locked = {row["id"] for row in self.tables.execute(sql, wanted)} if wanted else set()
        # Look again: until the packs were locked, another writer could move an image between them.
        for pack, held in self._packs_holding(ids).items() if wanted else ():
            if pack in locked:
                sql = "UPDATE {pack} SET stale = stale || $2::bigint[] WHERE id = $1::bigint"
                self.tables.execute(sql, pack, held.tolist())
            else:
                ids = np.setdiff1d(ids, held)
        self._mark_pending(np.setdiff1d(taken, ids))
        return ids

    def _packs_holding(self, ids: Ints) -> dict[int, Ints]:
        """Find which packs hold these images, and return the images by pack id."""
        sql = """
            SELECT id, (
                SELECT string_agg(int8send(x), '') FROM unnest(image_ids) x WHERE x >= $2::bigint
            ) AS ids, (SELECT string_agg(int8send(x), '') FROM unnest(stale) x) AS stale
            FROM {pack} WHERE collection = $1::text AND last_id >= $2::bigint
        """
        rows = self._execute(sql, int(ids[0])) if len(ids) else []
        held = {x["id"]: np.setdiff1d(decode_ids(x["ids"]), decode_ids(x["stale"])) for x in rows}
        return {pack: both for pack, x in held.items() if len(both := np.intersect1d(x, ids))}

    def _lock_packs(self, estimate_live: bool) -> list[Row]:
        """Lock and return the packs that no other writer has locked, smallest first.

        `live` is the share of a pack's images that are neither deleted nor stale, or 1 if that is
        not estimated.
        """
        sql = """
            SELECT id, images, size, CASE WHEN $2::boolean
                THEN (SELECT count(*) FROM {image} WHERE id = ANY(sample))
                    / cardinality(sample)::float8 * (1 - cardinality(stale) / images::float8)
                ELSE 1 END AS live
            FROM {pack} WHERE collection = $1::text ORDER BY size, id FOR UPDATE SKIP LOCKED
        """
        return self._execute(sql, estimate_live)

    def _packs_to_merge(
        self, packs: list[Row], new_bytes: int, ratio: float, budget: float
    ) -> list[Row]:
        """Choose how many of the smallest packs to merge with the new images, within `budget`."""
        count, total = 0, new_bytes
        for place, pack in enumerate(packs, 1):
            if total + pack["size"] > min(budget, self.limits.max_pack_bytes):
                break
            if pack["size"] <= ratio * total:
                count = place
            total += pack["size"]
        return packs[:count]

    def _rewrite(self, packs: list[Row], new: Ints) -> None:
        """Replace `packs` with packs of their remaining images and the `new` ones."""
        sql = """
            DELETE FROM {pack} WHERE id = $1::bigint RETURNING (
                SELECT string_agg(int8send(x), '')
                FROM (SELECT unnest(image_ids) EXCEPT SELECT unnest(stale)) held (x)
            ) AS ids
        """
        held = [decode_ids(self.tables.execute(sql, pack["id"])[0]["ids"]) for pack in packs]
        left_out = ids = np.unique(np.concatenate([new, *held]))
        for run in self._measure(ids).split(self.limits.max_pack_bytes):
            if found := contents.read(self.tables, self.collection.recipe, run):
                self._write(*found, run.size)
                left_out = np.setdiff1d(left_out, found[0].ids, assume_unique=True)
        self._mark_pending(left_out)  # those not deleted have malformed or incomplete rows

    def _write(self, found: Contents, checksums: Ints, size: int) -> None:
        """Build one pack, and insert its parts and its row."""
        (pack,) = self.tables.execute("SELECT nextval('blobsql.pack_id_seq') AS id")
        hashes, shard = [], self.tables.shard or 0
        records = build(
            found,
            self.collection.recipe,
            check_cancel=self.tables.session.check_cancel,
            words=self.words,
        )
        for number, part in enumerate(split_bytes(serialize(records, checksums), _PART_BYTES)):
            hashes.append(sha256(part).digest())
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
            *(pack["id"], shard, VERSION, digest_of(hashes), size, int(found.counts.sum())),
            *(found.ids.tolist(), _SAMPLE_SIZE),
        )

    def _measure(self, ids: Ints) -> ImageSizes:
        return contents.measure(self.tables, self.collection.recipe, ids)

    def _execute(self, sql: str, *parameters: object) -> list[Row]:
        """Run a statement whose $1 is the collection."""
        return list(self.tables.execute(sql, self.collection.name, *parameters))
