"""Search the same collections before and after `distribute`, and count the coordinator's traffic.

    python -m benchmarks.search.citus DATA [--sizes 2000 20000] [--shards 4]

BLOBSQL_DB names an empty database on a Citus coordinator that has workers. The collections are
copies of 200 Corel photos with perturbed descriptors.
"""

import argparse
import re
import time
from functools import partial
from pathlib import Path
from statistics import median

import blobsql
from benchmarks.search import stock
from benchmarks.search.queries import timed
from blobsql import procedures
from blobsql.store.index import sharded

PHOTOS = 200
QUERIES = [f"like(b{n}) AND (like(b{n + 300}) OR like(b{n + 600}))" for n in range(1, 300, 15)]
TABLES = {"rows": ["image", "blob", "scene"], "index": ["pack", "pack_part"]}


def answers(db, name):
    """Return each query's results, and the median milliseconds once the caches are warm."""
    calls = [partial(db.query, query, collection=name) for query in QUERIES]
    _, results = timed(calls)
    times, _ = timed(calls)
    return results, median(times)


class Explaining:
    """A session that keeps the plan of the statement that goes to the shards."""

    def __init__(self, session):
        self.session, self.plan = session, ""

    def execute(self, sql, *parameters):
        if sql == sharded.SEARCH:
            rows = self.session.execute(f"EXPLAIN (ANALYZE, VERBOSE) {sql}", *parameters)
            self.plan = "\n".join(row["QUERY PLAN"][:120] for row in rows)
        return self.session.execute(sql, *parameters)


def plan(db, name, k):
    session = Explaining(db.session)
    procedures.run(session, "query", {"text": QUERIES[0], "k": k, "collection": name}, None)
    return session.plan


def sizes(db):
    def one(sql):
        return db.connection.execute(sql).fetchone()[0]

    images = one("SELECT count(*) FROM blobsql.image")
    return {
        kind: sum(one(f"SELECT citus_total_relation_size('blobsql.{x}')") for x in names) // images
        for kind, names in TABLES.items()
    } | {"pictures": one("SELECT avg(length(thumbnail || labels))::integer FROM blobsql.picture")}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 20000])
    parser.add_argument("--shards", type=int, default=4)
    given = parser.parse_args()
    with blobsql.connect() as db:
        db.init()
        db.ingest(sorted(given.data.glob("corel1k/*/*.jpg"))[:: 1000 // PHOTOS])
        names = [str(size) for size in given.sizes]
        for name in names:
            stock.multiply(db, "default", name, int(name))
        # The copies share hashes, which would put them in the same shards.
        db.connection.execute("UPDATE blobsql.image SET hash = sha256(hash || int8send(id))")
        before = {name: answers(db, name) for name in names}

        start = time.perf_counter()
        db.distribute(given.shards)
        print(f"distribute, {sum(given.sizes):,} images: {time.perf_counter() - start:.0f} s")
        db.connection.execute(f"SET citus.max_cached_conns_per_worker = {given.shards}")
        print("images  one server, ms  cluster, ms  same answers  received for k = 5, 20, 80")
        for name, (expected, alone) in before.items():
            results, spread = answers(db, name)
            received = [re.search("from nodes: (.*)", plan(db, name, k))[1] for k in (5, 20, 80)]
            print(
                f"{name:>6}  {alone:14.1f}  {spread:11.1f}  {results == expected!s:>12} ", received
            )
        print(plan(db, names[-1], 20))
        print("bytes for each image:", sizes(db))


if __name__ == "__main__":
    main()
