"""Open the packs that a search reads: the stored ones, and one built from the pending images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from blobsql.engine.pack import CHECKSUMS_AT, Pack
from blobsql.errors import Error
from blobsql.model.arrays import Ints
from blobsql.store import mapped_files
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents
from blobsql.store.index.tables import Tables
from blobsql.store.session import Row

# The packs and the pending images are listed in one statement, and so in one snapshot. Otherwise
# an image that a writer is packing could be in neither list.
_PACKS_AND_PENDING = """
    SELECT true AS stored, digest AS name,
        (SELECT string_agg(int8send(id), '') FROM unnest(stale) id) AS ids
    FROM {pack} WHERE collection = $1::text
    UNION ALL
    SELECT false, sha256(string_agg(uuid_send(token), '')), string_agg(int8send(image_id), '')
    FROM {pending} WHERE collection = $1::text
        AND EXISTS (SELECT FROM {image} WHERE id = image_id OFFSET 0)
"""
_FROM_PARTS = """
    FROM {pack_part} WHERE pack_id = (SELECT min(id) FROM {pack} WHERE digest = $1::bytea)
"""
_MAX_OPEN_PACKS = 200  # of other collections; each mapped file holds a file descriptor


class _OpenPack(NamedTuple):
    inode: int | None
    pack: Pack  # without its stale images


class _CacheEntry(NamedTuple):
    """A collection's open packs, which a process keeps from one search to the next."""

    stored: dict[tuple[bytes, bytes | None], _OpenPack]  # by digest and stale ids
    tokens: bytes | None  # a hash that any write to a pending image changes
    pending: list[Pack]


_cache: dict[tuple[Path, str], _CacheEntry] = {}  # least recently used first


def open_packs(tables: Tables, collection: Snapshot) -> list[Pack]:
    """Return packs that hold each of a collection's images once. They may hold deleted ones too.

    No row-level policy may apply to the session.
    """
    cache_key = tables.cache_folder(), collection.name
    cached = _cache.get(cache_key) or _CacheEntry({}, None, [])
    listed = tables.execute(_PACKS_AND_PENDING, collection.name)[:]
    try:
        stored = {key: _open(tables, *key, cached.stored.get(key)) for key in _pack_keys(listed)}
    except Error:
        # A client's statements each have their own snapshot, so a merge can come between them.
        if _pack_keys(tables.execute(_PACKS_AND_PENDING, collection.name)) == _pack_keys(listed):
            raise
        return open_packs(tables, collection)

    (pending_row,) = (row for row in listed if not row["stored"])
    packs, pending = [x.pack for x in stored.values()], []
    if pending_row["ids"]:
        ids, pending = np.unique(contents.decode_ids(pending_row["ids"])), cached.pending
        packs = [_without(pack, ids) for pack in packs]
        if pending_row["name"] != cached.tokens:
            pending = contents.packs_from_rows(tables, collection.recipe, ids)

    _cache.pop(cache_key, None)
    while sum(len(x.stored) + 1 for x in [*_cache.values()]) > _MAX_OPEN_PACKS:
        _cache.pop(next(iter(_cache), cache_key), None)
    _cache[cache_key] = _CacheEntry(stored, pending_row["name"], pending)
    return packs + pending


def digest_of(part_hashes: Iterable[bytes]) -> bytes:
    """Return a pack's digest, from the SHA-256 of each part. The server can compute those too."""
    return sha256(b"".join(part_hashes)).digest()


@dataclass
class StoredPack:
    """A pack's rows, as a `mapped_files.StoredFile`."""

    tables: Tables
    digest: bytes

    def part_sizes(self) -> list[int]:
        sql = f"SELECT octet_length(data) AS size {_FROM_PARTS} ORDER BY number"
        return [row["size"] for row in self.tables.execute(sql, self.digest)]

    def read_part(self, number: int) -> bytes:
        sql = f"SELECT data {_FROM_PARTS} AND number = $2::integer"
        return b"".join(row["data"] for row in self.tables.execute(sql, self.digest, number))

    def verify(self, parts: Iterable[bytes]) -> None:
        if digest_of(sha256(part).digest() for part in parts) != self.digest:
            raise Error(
                f"pack {self.digest.hex()[:12]} of the index is missing or damaged",
                hint='Rebuild the index with "blobsql init --reindex".',
            )

    def checksums(self, images: int) -> Ints:
        """Return the checksums of the rows that the pack's images were read from."""
        end, data = CHECKSUMS_AT + 8 * images, b""
        for number in range(len(self.part_sizes())):
            data += self.read_part(number) if len(data) < end else b""
        return contents.decode_ids(data.ljust(end)[CHECKSUMS_AT:end])

    def is_intact(self) -> bool:
        """Return whether the pack's rows have its digest, without fetching them."""
        sql = f"SELECT number, sha256(data) AS hash {_FROM_PARTS}"
        parts = sorted(
            (row["number"], row["hash"]) for row in self.tables.execute(sql, self.digest)
        )
        return digest_of(x for _, x in parts) == self.digest


def _pack_keys(listed: Sequence[Row]) -> list[tuple[bytes, bytes | None]]:
    return [(row["name"], row["ids"]) for row in listed if row["stored"]]


def _open(
    tables: Tables, digest: bytes, stale: bytes | None, cached: _OpenPack | None
) -> _OpenPack:
    """Memory-map a pack's cache file, first copying it from the database if it is missing."""
    folder = tables.cache_folder()
    if cached and cached.inode and cached.inode == mapped_files.inode(folder, digest):
        return cached
    stored = cache(lambda: {row["digest"] for row in tables.execute("SELECT digest FROM {pack}")})
    buffer = mapped_files.mapped(
        tables.session, folder, StoredPack(tables, digest), lambda x: x in stored()
    )
    return _OpenPack(
        mapped_files.inode(folder, digest),
        _without(Pack(buffer, digest), contents.decode_ids(stale)),
    )


def _without(pack: Pack, ids: Ints) -> Pack:
    return pack.without(ids) if len(ids) and ids.min() <= pack.ids[-1] else pack
