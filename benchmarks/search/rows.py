"""Time what a query costs outside its search: making many rows, and the fixed cost of a few.

    python -m benchmarks.search.rows DATA HOMES [--images 100000] [--against CHECKOUT]

CHECKOUT is another version's source, to compare with. Each version gets an embedded server under
HOMES, with 40 photos of `objects`, multiplied by `stock.py`. Figures are the least of five runs:
the time that elapsed, and then the processor time of the client and the backend together.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np

PHOTOS = 40
GROUPS = """
    SELECT g.* FROM (
        SELECT array_agg(id) ids, array_agg((id % 100)::text) groups
        FROM blobsql.images WHERE collection = 'many'
    ) members, blobsql.query_groups('{}', ids, groups, 3, collection => 'many') g
"""


def fill(db, data, count):
    """Ingest the photos as "few", and multiply their rows into "many"."""
    from benchmarks.search import stock

    if "many" not in (row["name"] for row in db.collections()):
        photos = sorted(data.glob("coco/images/*.jpg"))[:PHOTOS]
        db.ingest(photos, collection="few", recipe="objects", jobs=1)
        stock.multiply(db, "few", "many", count)
        db.connection.execute("VACUUM ANALYZE")


def measure(data, count):
    import blobsql

    with blobsql.connect() as db:
        fill(db, data, count)
        backend = Path(f"/proc/{db.connection.info.backend_pid}/schedstat")

        def clocks():
            processor = time.process_time_ns() + int(backend.read_text().split()[0])
            return np.array([time.perf_counter_ns(), processor])

        def spent(call, repeats):
            times = []
            for _ in range(5):
                before = clocks()
                for _ in range(repeats):
                    call()
                times.append(clocks() - before)
            return (np.min(times, axis=0) / repeats / 1e6).tolist()

        def sql(columns, call):
            return partial(db.connection.execute, f"SELECT {columns} FROM blobsql.{call}")

        blobs = [x for image in db.images(collection="few") for x in db.image(image.id).blobs[:3]]
        compound = "like(b{}) AND (like(b{}) OR like(b{}))".format(*(x.id for x in blobs[:9:3]))
        every = f"query('{compound}', NULL, collection => 'many')"
        one = "SELECT * FROM blobsql.query(%s, collection => 'few')"
        likes = cycle(f"like(b{x.id})" for x in blobs)
        many = {
            "k => NULL: image_id, score": sql("image_id, score", every),
            "k => NULL: with rank and path": sql("rank, image_id, path, score", every),
            "k => NULL: with matches too": sql("rank, image_id, path, score, matches", every),
            "k => NULL: *": sql("*", every),
            "k=None in Python": partial(db.query, compound, None, collection="many"),
            "query_groups, 100 groups": partial(db.connection.execute, GROUPS.format(compound)),
            "similar_blobs, k => 100000": sql(
                "*", f"similar_blobs({blobs[0].id}, 100000, collection => 'many')"
            ),
        }
        few = {
            "one like, SQL": lambda: db.connection.execute(one, [next(likes)]),
            "one like, Python": lambda: db.query(next(likes)),
        }
        return {x: spent(call, 1) for x, call in many.items()} | {
            x: spent(call, 200) for x, call in few.items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("homes", type=Path)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        print(json.dumps(measure(given.data, given.images)))
        return

    columns = {}
    for name, source in {"this": Path(__file__).parents[2], "other": given.against}.items():
        if source:
            home = given.homes / f"{name}-{given.images}"
            settings = os.environ | {"PYTHONPATH": str(source), "BLOBSQL_HOME": str(home)}
            run = partial(subprocess.check_output, env=settings)
            try:
                columns[name] = json.loads(
                    run([sys.executable, __file__, *sys.argv[1:], "--child"])
                )
            finally:
                run([sys.executable, "-P", "-m", "blobsql", "server", "stop"])
    for place, clock in enumerate(("elapsed", "processor")):
        print(f"{clock + ' ms':30}", *(f"{name:>9}" for name in columns))
        for title in columns["this"]:
            times = [column[title][place] for column in columns.values()]
            ratio = f"{times[1] / times[0]:6.1f}×" if given.against else ""
            print(f"{title:30}", *(f"{x:9.2f}" for x in times), ratio)


if __name__ == "__main__":
    main()
