"""Collections and databases that last for one run."""

from contextlib import contextmanager
from uuid import uuid4

import psycopg
from psycopg.conninfo import make_conninfo

import blobsql
from blobsql.client.database import address
from blobsql.server import embedded


def url():
    """Return the connection string that `blobsql.connect()` uses."""
    return address() or embedded.url()


@contextmanager
def collection(keep=None):
    """Yield a new collection, and drop it afterwards; or else the one to `keep`."""
    with blobsql.connect() as db:
        found = db.collection(keep or f"benchmark_{uuid4().hex[:8]}")
        try:
            yield found
        finally:
            if not keep and found.name in (row["name"] for row in db.collections()):
                found.drop()


@contextmanager
def database():
    """Yield the connection string of a new database on the same server, after `init`."""
    name = f"benchmark_{uuid4().hex[:8]}"
    with psycopg.connect(url(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            with blobsql.connect(new := make_conninfo(url(), dbname=name)) as db:
                db.init()
            yield new
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
