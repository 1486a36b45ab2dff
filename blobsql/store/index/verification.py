"""Compare a collection's packs with its rows, for `blobsql doctor`. The server hashes both."""

from typing import NamedTuple

import numpy as np

from blobsql.engine.pack import VERSION
from blobsql.model.arrays import Ints
from blobsql.model.recipe import Recipe
from blobsql.store.catalog import Snapshot
from blobsql.store.index import compaction, contents, packs
from blobsql.store.index.contents import decode_ids
from blobsql.store.index.tables import Tables
from blobsql.store.session import Row, Session

_SPARE_PACKS = 8  # a shard may have this many more than its size needs before it is a backlog


class IndexProblems(NamedTuple):
    """What is wrong with a collection's index. Every field is empty or false if nothing is."""

    absent: list[int]  # images that are neither in a pack nor pending
    damaged: bool  # whether a pack's bytes don't match their hash
    different: list[int]  # images whose rows differ from their copy in a pack
    malformed: list[int]  # pending images that no pack can hold
    backlog: bool  # whether compacting would help


def verify(session: Session, collection: Snapshot) -> IndexProblems:
    """Check that the index holds every image, and holds it as its rows have it."""
    tables, name = Tables(session), collection.name
    sql = """
        SELECT id FROM {image} WHERE collection = $1::text AND NOT retired
        EXCEPT SELECT image_id FROM {pending} WHERE collection = $1::text
        EXCEPT (
            SELECT unnest(image_ids) FROM {pack} WHERE collection = $1::text
            EXCEPT ALL SELECT unnest(stale) FROM {pack} WHERE collection = $1::text
        )
    """
    absent = sorted(row["id"] for row in tables.execute(sql, name))

    sql = "SELECT id, shard, digest, size, version FROM {pack} WHERE collection = $1::text"
    stored, damaged, different = tables.execute(sql, name), False, []
    for row in stored:
        # Neither is a fault if a writer has replaced the pack, or those images, meanwhile.
        if row["version"] != VERSION or not packs.StoredPack(tables, row["digest"]).is_intact():
            damaged |= len(_live_images(tables, row["id"])) > 0
        elif len(changed := _changed_images(tables, collection.recipe, row)):
            different += np.intersect1d(changed, _live_images(tables, row["id"])).tolist()

    sql = """
        SELECT string_agg(int8send(id), '') AS ids FROM {image} image
        JOIN {pending} pending USING (shard, collection)
        WHERE id = image_id AND collection = $1::text
    """
    pending = np.unique(decode_ids(tables.execute(sql, name)[0]["ids"]))
    malformed = set(pending.tolist())
    for pack, _ in contents.batches_from_rows(tables, collection.recipe, pending):
        malformed.difference_update(pack.ids.tolist())

    shards = len({row["shard"] for row in stored}) or 1
    needed = 2 * sum(row["size"] for row in stored) // contents.MAX_PACK_BYTES
    backlog = (
        len(stored) > needed + _SPARE_PACKS * shards
        or len(pending) - len(malformed) > 2 * compaction.Limits().min_images * shards
    )
    return IndexProblems(absent, damaged, sorted(different), sorted(malformed), backlog)


def _live_images(tables: Tables, pack: int) -> Ints:
    """Return the images that searches read from a pack: not stale, pending or deleted ones."""
    sql = """
        SELECT string_agg(int8send(id), '') AS ids FROM (
            SELECT unnest(image_ids) AS id, collection FROM {pack} WHERE id = $1::bigint
            EXCEPT SELECT unnest(stale), collection FROM {pack} WHERE id = $1::bigint
            EXCEPT SELECT image_id, collection FROM {pending}
        ) held JOIN {image} image USING (id, collection)
    """
    return np.sort(decode_ids(tables.execute(sql, pack)[0]["ids"]))


def _changed_images(tables: Tables, recipe: Recipe, row: Row) -> Ints:
    """Return a pack's images whose rows are no longer those that it was built from."""
    sql = """
        SELECT (SELECT string_agg(int8send(x), '') FROM unnest(image_ids) x) AS ids
        FROM {pack} WHERE id = $1::bigint
    """
    ids = decode_ids(b"".join(x["ids"] for x in tables.execute(sql, row["id"])))
    packed = packs.StoredPack(tables, row["digest"]).checksums(len(ids))
    changed: Ints = ids[packed != contents.checksums(tables, recipe, ids)]
    return changed
