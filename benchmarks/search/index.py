"""Measure what the index costs besides a warm query: a first query, memory and storage.

    python -m benchmarks.search.index COLLECTION [--connections 15]

`stock.py` makes the collection. Storage counts whole tables, so it scales them by the collection's
share of the blobs. The server must be on this machine.
"""

import argparse
from functools import partial

import numpy as np
import psutil
import psycopg

import blobsql
from benchmarks import scratch
from benchmarks.search.queries import FORMS, examples_for, ours, timed
from blobsql.store import catalog

NUMPY = "DO $$ import site; site.addsitedir('blobsql/python'); import numpy $$ LANGUAGE plpython3u"
ASKED = "compound", "like", "left_of", "not"
TABLES = {
    "rows": ("image", "source", "blob", "scene"),
    "index": ("pack", "pack_part"),
    "thumbnails and label maps": ("picture",),
}


def new_connections(db, name, count):
    """Time each one's first query, and measure its memory after a few more."""
    peer, mine, memory = [], [], []
    for examples in examples_for(db, catalog.find(db.session, name).recipe, count, seed=3):
        with psycopg.connect(scratch.url()) as connection:
            peer.append(timed([partial(connection.execute, NUMPY)])[0])
        with psycopg.connect(scratch.url()) as connection:
            texts = [FORMS[form][0].format(*examples) for form in ASKED]
            mine.append(timed(ours(blobsql.connect(connection), name, texts))[0][0])
            maps = psutil.Process(connection.info.backend_pid).memory_maps()
            memory.append(sum(part.anonymous for part in maps))
    peer, mine = np.median(peer), np.median(mine)
    print(f"first query: {mine:.0f} ms, {mine / peer:.1f}× the {peer:.0f} ms to import numpy")
    print(f"a backend's own memory: at most {max(memory) / 1e6:.0f} MB")


def storage(db, name):
    def one(sql, *parameters):
        return float(db.connection.execute(sql, parameters).fetchone()[0])

    images = one("SELECT images FROM blobsql.collections WHERE name = %s", name)
    blobs = one("SELECT sum(blobs) FROM blobsql.pack WHERE collection = %s", name)
    share = blobs / one("SELECT sum(blobs) FROM blobsql.pack")
    print(f"{images:,.0f} images, {blobs:,.0f} blobs")
    for kind, tables in TABLES.items():
        size = sum(one("SELECT pg_total_relation_size(%s)", f"blobsql.{x}") for x in tables)
        print(f"{kind}: {size * share / images / 1000:.1f} kB an image")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("collection")
    parser.add_argument("--connections", type=int, default=15)
    given = parser.parse_args()
    with blobsql.connect() as db:
        new_connections(db, given.collection, given.connections)
        storage(db, given.collection)


if __name__ == "__main__":
    main()
