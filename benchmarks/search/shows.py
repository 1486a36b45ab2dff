"""Time `shows` for one row and for every row, against one search of all images.

    python -m benchmarks.search.shows COLLECTION [--images 10000] [--query TEXT] [--keep]

COLLECTION is a smaller one of the recipe `objects`. Its rows are multiplied, as `stock.py --like`
does, into a collection that is dropped afterwards unless it is kept for another run. The statements
take turns, and each figure is the median of the backend's processor time.
"""

import argparse
import os
import time

import numpy as np

import blobsql
from benchmarks.search import stock

KEYS = "UPDATE blobsql.image SET key = id::text WHERE collection = %s"
SOURCES = """
    INSERT INTO blobsql.source (id, image_id, stamp, collection, key, name)
    SELECT nextval('blobsql.source_id_seq'), id, id, collection, key, key
    FROM blobsql.image WHERE collection = %s
"""
SEARCH = "SELECT sum(score) FROM blobsql.query(%(query)s, k => NULL, collection => %(large)s)"
EVERY_ROW = "SELECT sum(blobsql.shows(%(large)s, id, %(query)s)) FROM listings"
ONE_ROW = "SELECT blobsql.shows(%({0})s, %({0}_key)s::text, %(query)s)"


def stocked(db, small, count):
    """Return the name of a collection of `count` images, each with its id as its key."""
    name = f"{small}-{count}"
    if name not in (row["name"] for row in db.collections()):
        stock.multiply(db, small, name, count, pictures=False)
        db.connection.execute(KEYS, [name])
        db.connection.execute(SOURCES, [name])
        db.connection.execute("ANALYZE blobsql.image, blobsql.source")
    return name


def measure(db, small, large, query, runs):
    """Return each statement's median milliseconds."""
    execute = db.connection.execute
    sql = "CREATE TEMPORARY TABLE listings AS SELECT id FROM blobsql.images WHERE collection = %s"
    execute(sql, [large])
    values = {"small": small, "large": large, "query": query}
    for size in ("small", "large"):
        sql = "SELECT min(key) FROM blobsql.sources WHERE collection = %s"
        values[f"{size}_key"] = execute(sql, [values[size]]).fetchone()[0]
    statements = {"search": SEARCH, "every row": EVERY_ROW}
    statements |= {size: ONE_ROW.format(size) for size in ("small", "large")}
    first = {name: execute(sql, values).fetchone()[0] for name, sql in statements.items()}
    assert None not in first.values()
    assert np.isclose(first["search"], first["every row"], rtol=1e-12)

    # Linux's clock for the processor time of another process, with all of its threads.
    backend_clock = ~db.connection.info.backend_pid << 3 | 2
    sql = "SELECT id FROM blobsql.descriptors WHERE collection = %s ORDER BY random() LIMIT %s"
    blobs = (x for (x,) in execute(sql, [large, 4 * runs]).fetchall())
    times = {name: [] for name in statements}
    for _ in range(runs):
        for name, sql in statements.items():
            execute(sql, values)  # so that no statement is timed in the caches of another
            before = time.clock_gettime(backend_clock)
            execute(sql, values)
            times[name].append((time.clock_gettime(backend_clock) - before) * 1000)
        for name in ("search", "every row"):
            fresh = values | {"query": f"like(b{next(blobs)}) or like(b{next(blobs)})"}
            before = time.clock_gettime(backend_clock)
            execute(statements[name], fresh)
            spent = (time.clock_gettime(backend_clock) - before) * 1000
            times.setdefault(f"new {name}", []).append(spent)
    return {name: np.median(each) for name, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("collection")
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--query", default="knife or alcohol")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--keep", action="store_true")
    given = parser.parse_args()
    with blobsql.connect() as db:
        large = stocked(db, given.collection, given.images)
        try:
            ms = measure(db, given.collection, large, given.query, given.runs)
        finally:
            if not given.keep:
                db.collection(large).drop()
        print(f"one row of {len(db.images(collection=given.collection)):,}: {ms['small']:.2f} ms")
    print(f"one row of {given.images:,}: {ms['large']:.2f} ms")
    for terms, prefix in {"repeated terms": "", "first-time terms": "new "}.items():
        search, rows = ms[f"{prefix}search"], ms[f"{prefix}every row"]
        print(f"{terms}: k => NULL {search:.0f} ms, every row {rows:.0f} ms, {rows / search:.2f}×")
    print(f"load: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
