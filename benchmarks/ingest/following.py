"""Time a followed table: its writers, a commit until it is searchable, and a backlog.

    python -m benchmarks.ingest.following DATA [--recipe objects] [--only PART...]

All times are elapsed time. Each figure alternates with its peer, and is the median of `--runs`.
"""

import argparse
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from threading import Thread
from time import perf_counter, sleep

import psycopg

import blobsql
from benchmarks import scratch
from blobsql.client.worker_service import WorkerService
from blobsql.library import worker_task, workers
from blobsql.library.inputs import Item
from blobsql.store import catalog

COLUMNS = "(id bigint PRIMARY KEY, photo {}, title text, price numeric)"
SINGLE_ROWS = 300


def seconds(action, *arguments, **options):
    start = perf_counter()
    action(*arguments, **options)
    return perf_counter() - start


def compare(title, pairs, peer):
    """Print the medians of (ours, the peer's) times, and of their ratios."""
    ours, theirs = (median(x) * 1000 for x in zip(*pairs, strict=True))
    ratio = median(a / b for a, b in pairs)
    print(f"{title}: {ours:,.2f} ms, {ratio:.2f}× {peer} ({theirs:,.2f} ms)", flush=True)


def writers(url, given, _photos):
    """Time COPY, and single statements, in a followed table and in another. No worker runs."""
    rows = "".join(f"{n}\tphotos/{n}.jpg\titem {n}\t{n % 500}.99\n" for n in range(given.rows))

    def copy(table):
        with db.connection.cursor().copy(f"COPY {table} FROM STDIN") as stream:
            stream.write(rows)

    def each(statement, table):
        for n in range(SINGLE_ROWS):
            db.connection.execute(statement.format(table), [-1 - n])

    single = {
        "INSERT": "INSERT INTO {} VALUES (%s, 'a.jpg')",
        "UPDATE of another column": "UPDATE {} SET price = 1 WHERE id = %s",
        "UPDATE of the picture": "UPDATE {} SET photo = 'b.jpg' WHERE id = %s",
        "DELETE": "DELETE FROM {} WHERE id = %s",
    }
    times = {name: [] for name in ["COPY", *single]}
    with blobsql.connect(url) as db:
        for _ in range(given.runs):
            tables = "followed", "plain"
            for table in tables:
                db.connection.execute(f"CREATE TABLE {table} {COLUMNS.format('text')}")
            db.follow("followed", "id", "photo", meta=["title"])
            times["COPY"].append([seconds(copy, x) for x in tables])
            for name, statement in single.items():
                times[name].append([seconds(each, statement, x) / SINGLE_ROWS for x in tables])
            db.unfollow("followed")
            db.connection.execute("DROP TABLE followed, plain")
    compare(f"COPY of {given.rows:,} rows", times.pop("COPY"), "the time without follow")
    for name, pairs in times.items():
        compare(f"One {name}", pairs, "the time without follow")


def timed_description(items, recipe):
    return [seconds(worker_task.process, items, recipe, gps=False)]


def latency(url, given, photos):
    """Time each photo from its INSERT until it is searchable, with an idle worker."""

    def add(key, data):
        db.connection.execute("INSERT INTO arrivals VALUES (%s, %b)", [key, data])
        sql = "SELECT 1 FROM blobsql.images WHERE collection = 'arrivals' AND key = %s"
        while not db.connection.execute(sql, [str(key)]).fetchone():
            assert thread.is_alive()
            sleep(0.005)

    def describe(data):
        item = Item("peer", 0, data, len(data), None)
        peer.submit(partial(timed_description, recipe=recipe), [item])
        return next(peer.collect())[1]

    service = WorkerService(partial(psycopg.connect, url, autocommit=True), [], 1, once=False)
    thread = Thread(target=list, args=[service.run()])
    with blobsql.connect(url) as db:
        db.connection.execute(f"CREATE TABLE arrivals {COLUMNS.format('bytea')}")
        db.follow("arrivals", "id", "photo", recipe=given.recipe)
        thread.start()
        try:
            first, *others = (path.read_bytes() for path in photos[: 2 * given.runs + 1])
            add(0, first)
            recipe = catalog.stored_recipe(db.session, "arrivals")
            with closing(workers.for_recipe(recipe, 1)) as peer:
                describe(first)
                pairs = []
                for key, data in enumerate(others, 1):
                    sleep(0.5)  # until the worker has packed the last one
                    theirs = describe(data)
                    pairs.append((seconds(add, key, data), theirs))
        finally:
            service.stop()
            thread.join()
        assert len(db.query(f"like(i{db.image_id('0')})", None)) == len(others) + 1
        db.unfollow("arrivals")
    compare("From INSERT to searchable", pairs, "the time to describe the photo")


def backlog(url, given, photos):
    """Time `--once` on a table of paths, and an ingest of the same files. Both start workers."""
    pairs = []
    with blobsql.connect(url) as db:
        db.connection.execute(f"CREATE TABLE stock {COLUMNS.format('text')}")
        sql = "INSERT INTO stock SELECT n, x FROM unnest(%s::text[]) WITH ORDINALITY paths (x, n)"
        db.connection.execute(sql, [[str(path) for path in photos]])
        for _ in range(given.runs):
            followed, ingested = (db.create_collection(x, given.recipe) for x in ("stock", "peer"))
            db.follow("stock", "id", "photo")
            ours = seconds(db.work, roots=[photos[0].parent], jobs=given.jobs)
            pairs.append((ours, seconds(ingested.ingest, photos, jobs=given.jobs)))
            db.unfollow("stock")
            for collection in (followed, ingested):
                assert len(collection.where("true")) == len(photos)
                collection.drop()
    ours, theirs = (len(photos) / median(x) for x in zip(*pairs, strict=True))
    share = median(b / a for a, b in pairs)
    print(f"A backlog of {len(photos)}: {ours:.2f} a second, {share:.0%} of ingest ({theirs:.2f})")


PARTS = {part.__name__: part for part in (writers, latency, backlog)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with coco/")
    parser.add_argument("--recipe", default="objects")
    parser.add_argument("--photos", type=int, default=120, help="in the backlog")
    parser.add_argument("--rows", type=int, default=100_000, help="in a COPY")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--jobs", type=int, help="for the backlog")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    photos = sorted(given.folder.absolute().glob("coco/images/*[13579].jpg"))[: given.photos]
    with scratch.database() as url:
        for part in given.only:
            PARTS[part](url, given, photos)


if __name__ == "__main__":
    main()
