"""Open what a search reads: a collection's stored packs, and its pending images."""

from collections.abc import Iterator, Sequence
from functools import cache as once
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from blobsql.engine.pack import Pack
from blobsql.errors import Error
from blobsql.model.arrays import Ints
from blobsql.store import mapped_files
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents
from blobsql.store.index.tables import Tables
from blobsql.store.session import Row

# One statement, so that an image is in one list or the other while a writer moves it.
_LISTS = """
    SELECT true AS stored, digest AS name,
        (SELECT string_agg(int8send(id), '') FROM unnest(stale) id) AS ids
    FROM {pack} WHERE collection = $1::text
    UNION ALL
    SELECT false, sha256(string_agg(uuid_send(token), '')), string_agg(int8send(image_id), '')
    FROM {pending} WHERE collection = $1::text
        AND EXISTS (SELECT FROM {image} WHERE id = image_id OFFSET 0)
"""
_MOST_OPEN = 200  # packs kept of other collections, since each mapping holds a file descriptor


class _Open(NamedTuple):
    inode: int | None
    pack: Pack  # without its stale images


class _Kept(NamedTuple):
    """What a process keeps of a collection from one search to the next."""

    stored: dict[tuple[bytes, bytes | None], _Open]  # by digest and stale ids
    tokens: bytes | None  # a hash that any write to a pending image changes
    pending: list[Pack]


_kept: dict[tuple[Path, str], _Kept] = {}  # least recently used first


def opened(tables: Tables, collection: Snapshot) -> list[Pack]:
    """Return packs that hold each image of a collection once, and maybe some that are gone.

    The session must be one that no policy restricts.
    """
    place = tables.cache_folder(), collection.name
    before = _kept.get(place) or _Kept({}, None, [])
    listed = tables.execute(_LISTS, collection.name)[:]
    try:
        stored = {key: _open(tables, *key, before.stored.get(key)) for key in _keys(listed)}
    except Error:
        # A client's statements each have their own snapshot, so a merge can come between them.
        if _keys(tables.execute(_LISTS, collection.name)) == _keys(listed):
            raise
        return opened(tables, collection)

    (waiting,) = (row for row in listed if not row["stored"])
    packs, pending = [x.pack for x in stored.values()], []
    if waiting["ids"]:
        ids, pending = np.unique(contents.integers(waiting["ids"])), before.pending
        packs = [_without(pack, ids) for pack in packs]
        if waiting["name"] != before.tokens:
            pending = contents.unstored(tables, collection.recipe, ids)

    _kept.pop(place, None)
    while sum(len(x.stored) + 1 for x in [*_kept.values()]) > _MOST_OPEN:
        _kept.pop(next(iter(_kept), place), None)
    _kept[place] = _Kept(stored, waiting["name"], pending)
    return packs + pending


def parts(tables: Tables, digest: bytes) -> Iterator[bytes]:
    """Yield a pack's bytes, and then raise an error if they don't have its hash."""
    sql = """
        SELECT data FROM {pack_part}
        WHERE pack_id = (SELECT min(id) FROM {pack} WHERE digest = $1::bytea)
            AND number = $2::integer
    """
    read = sha256()
    for number in count():
        if not (rows := tables.execute(sql, digest, number)):
            break
        read.update(rows[0]["data"])
        yield rows[0]["data"]
    if read.digest() != digest:
        raise Error(
            f"pack {digest.hex()[:12]} of the index is missing or damaged",
            hint='Rebuild the index with "blobsql init --reindex".',
        )


def _keys(listed: Sequence[Row]) -> list[tuple[bytes, bytes | None]]:
    return [(row["name"], row["ids"]) for row in listed if row["stored"]]


def _open(tables: Tables, digest: bytes, stale: bytes | None, before: _Open | None) -> _Open:
    """Map a pack's file, copying it from its rows if need be."""
    folder = tables.cache_folder()
    if before and before.inode and before.inode == mapped_files.inode(folder, digest):
        return before
    stored = once(lambda: {row["digest"] for row in tables.execute("SELECT digest FROM {pack}")})
    buffer = mapped_files.mapped(
        tables.session, folder, digest, lambda: parts(tables, digest), lambda x: x in stored()
    )
    return _Open(
        mapped_files.inode(folder, digest), _without(Pack(buffer), contents.integers(stale))
    )


def _without(pack: Pack, ids: Ints) -> Pack:
    return pack.without(ids) if len(ids) and ids.min() <= pack.ids[-1] else pack
