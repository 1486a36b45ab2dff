"""Open the packs of a collection."""

from collections.abc import Iterator
from functools import cache as once
from hashlib import sha256
from itertools import count

from blobsql.engine.pack import Pack
from blobsql.errors import Error
from blobsql.store import cache, catalog
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents
from blobsql.store.index.tables import Tables

_MOST_OPEN = 200  # each mapping holds a file descriptor
_open: dict[bytes, tuple[int, Pack]] = {}  # inode and pack by digest, least recently used first
_last_listed: dict[tuple[str, str], list[bytes]] = {}
loaded: dict[bytes, Pack] = {}  # how `blobsql.load_pack`, which returns nothing, hands one over


def opened(tables: Tables, collection: Snapshot) -> list[Pack]:
    """Return packs that hold every image of the collection that the caller may see."""
    session = tables.session
    if collection.restricted and not session.in_server:
        # Nothing here may read the index, so one is made from the rows that the policy shows.
        ids = contents.all_images(tables, collection.name)
        return contents.transient(session, collection.recipe, ids)

    place = str(tables.cache_folder()), collection.name
    for replaced in set(_last_listed.get(place, ())).difference(collection.digests):
        _open.pop(replaced, None)  # so that its deleted file frees its space
    _last_listed[place] = collection.digests
    try:
        return [_pack(tables, digest, collection.restricted) for digest in collection.digests]
    except Error:
        # A client's statements each have their own snapshot, so a merge can come between them.
        again = collection if session.in_server else catalog.find(session, collection.name)
        if set(again.digests) == set(collection.digests):
            raise
        return opened(tables, again)


def _pack(tables: Tables, digest: bytes, restricted: bool) -> Pack:
    folder = tables.cache_folder()
    inode, pack = _open.pop(digest, (0, None))
    if pack is None or inode != cache.inode(folder, digest):
        if restricted:
            tables.execute("SELECT blobsql.load_pack($1::bytea)", digest)
        pack = loaded.pop(digest) if restricted else load(tables, digest)
        inode = cache.inode(folder, digest) or 0
    _open[digest] = inode, pack
    if len(_open) > _MOST_OPEN:
        _open.pop(next(iter(_open)), None)
    return pack


def load(tables: Tables, digest: bytes) -> Pack:
    """Map a pack's file, copying it from its rows if need be."""
    stored = once(lambda: {row["digest"] for row in tables.execute("SELECT digest FROM {pack}")})
    folder = tables.cache_folder()
    return Pack(
        cache.mapped(
            tables.session, folder, digest, lambda: parts(tables, digest), lambda x: x in stored()
        )
    )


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
