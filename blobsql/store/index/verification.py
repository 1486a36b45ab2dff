"""Compare a collection's packs with its rows, for `blobsql doctor`. This reads all of both."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from blobsql.engine.pack import Pack
from blobsql.errors import Error
from blobsql.model.arrays import Array, Ints
from blobsql.model.recipe import SCOPES, Recipe
from blobsql.store.catalog import Snapshot
from blobsql.store.index import compaction, contents, packs
from blobsql.store.index.contents import decode_ids
from blobsql.store.index.tables import Tables
from blobsql.store.session import Session
from blobsql.vision import features

_CHUNK = 256  # images compared at once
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

    sql = "SELECT id, shard, digest, size FROM {pack} WHERE collection = $1::text"
    stored, damaged, different = tables.execute(sql, name), False, []
    for row in stored:
        try:
            pack = Pack(packs.StoredPack(tables, row["digest"]).read())
        except Error:  # unless it has just been merged into another
            damaged |= len(_live_images(tables, row["id"])) > 0
        else:
            suspects = [
                *_different(session, collection.recipe, pack, _live_images(tables, row["id"]))
            ]
            different += (
                np.intersect1d(suspects, _live_images(tables, row["id"])).astype(int).tolist()
            )

    sql = """
        SELECT string_agg(int8send(id), '') AS ids FROM {image} image
        JOIN {pending} pending USING (shard, collection)
        WHERE id = image_id AND collection = $1::text
    """
    pending = np.unique(decode_ids(tables.execute(sql, name)[0]["ids"]))
    malformed = set(pending.tolist())
    for pack in _from_rows(session, collection.recipe, pending):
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


def _from_rows(session: Session, recipe: Recipe, ids: Ints) -> Iterator[Pack]:
    for some in np.array_split(ids, len(ids) // _CHUNK + 1):
        yield from contents.temporary_packs(session, recipe, some)


def _different(session: Session, recipe: Recipe, stored: Pack, ids: Ints) -> Iterator[int]:
    """Yield the images whose copy in a stored pack is not what their rows would give now."""
    unread = set(ids.tolist())
    for fresh in _from_rows(session, recipe, ids):
        unread.difference_update(fresh.ids.tolist())
        if not _same(recipe, stored, fresh, fresh.ids):
            yield from (x for x in fresh.ids if not _same(recipe, stored, fresh, np.array([x])))
    yield from unread


def _same(recipe: Recipe, first: Pack, second: Pack, ids: Ints) -> bool:
    pairs = zip(_arrays(recipe, first, ids), _arrays(recipe, second, ids), strict=True)
    return all(np.array_equal(a, b) for a, b in pairs)


def _arrays(recipe: Recipe, pack: Pack, ids: Ints) -> Iterator[Array]:
    """Yield every array that a pack stores for these images."""
    images = pack.ids.searchsorted(ids)
    yield from (pack.widths[images], pack.heights[images])
    for scope in SCOPES:
        table = pack.tables[scope]
        rows, starts = table.rows(images)
        yield starts
        if scope == "blob":
            yield from (fact[rows] for fact in pack.blobs)
        for name, column in table.columns.items():
            yield features.find(name, scope).space.of(recipe.model).points(column, rows)
