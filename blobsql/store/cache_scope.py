"""Keep each tenant's cached searches apart, so that none can tell by timing what others search for.

Any cache whose contents depend on what was searched for must put the scope in each of its keys.
That holds for a cache in memory too: a backend outlives SET ROLE, and a pool lends it to many.

    scope = cache_scope.of(session, collection)
    if scope is not None:
        disk_cache.put(folder, scope + key, value)

A cache whose contents depend only on what is stored, such as the packs, needs no scope.
"""

import json
import secrets
from hashlib import sha256
from pathlib import Path

from blobsql.store import mapped_files
from blobsql.store.catalog import Snapshot
from blobsql.store.session import Session

_SECRET_BYTES = 32


def of(session: Session, collection: Snapshot) -> bytes | None:
    """Return 32 bytes for this tenant in this collection, or None if nothing may be cached.

    Roles under no policy share a scope, since each sees the whole collection. Under a policy, the
    SQL function `tenant()` tells tenants apart, and there is no scope where it can't.

    Call this for each query, with the caller's rights. Pass the result on to any work that runs as
    the index's owner or on a shard.
    """
    identity = None
    if collection.restricted and (identity := tenant(session)) is None:
        return None
    try:
        secret = _secret(session.cache_folder())
    except OSError:  # a full disk, or a folder that has just been deleted
        return None
    return sha256(secret + json.dumps([collection.name, identity]).encode()).digest()


def tenant(session: Session) -> str | None:
    """Return the result of the SQL function `tenant()`: a hash of what the policies read."""
    identity: str | None = session.execute("SELECT blobsql.tenant()")[0]["tenant"]
    return identity


def _secret(folder: Path) -> bytes:
    """Return a cache folder's random secret, which is created at its first use.

    Without it, a tenant could work out where another's entry would go, fill that place with its
    own, and see whether they get evicted.
    """
    path = folder / "secret"
    if not path.exists():
        mapped_files.make_folder(folder)
    with path.open("a+b", buffering=0) as file:
        if file.tell() < _SECRET_BYTES:  # if several processes append at once, the first one wins
            file.write(secrets.token_bytes(_SECRET_BYTES))
        file.seek(0)
        return file.read(_SECRET_BYTES)
