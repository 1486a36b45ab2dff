"""Time a `blobworld` ingest, from files to committed rows, on one core and on all of them.

    python -m benchmarks.ingest.files DATA/corel1k [--photos N]

The workers' start is included. The peer is `blobsql.segment` alone, on pictures that are already
decoded. For the one-core run, the driver, the worker and the server's backend share that core.
"""

import argparse
import os
import time
from contextlib import contextmanager
from pathlib import Path

import blobsql
from benchmarks import scratch
from blobsql.pictures import decoding
from blobsql.vision import recipes


@contextmanager
def held_to(cores, *processes):
    """Keep some processes, and those that they start, to some cores."""
    before = os.sched_getaffinity(0)
    try:
        for process in processes:
            os.sched_setaffinity(process, cores)
        yield
    finally:
        for process in processes:
            os.sched_setaffinity(process, before)


def segment_seconds(files):
    pictures = [decoding.read(file, recipes.find("blobworld").side).rgb for file in files]
    blobsql.segment(pictures[0])  # compiles the kernels, once for an installation
    start = time.perf_counter()
    for picture in pictures:
        blobsql.segment(picture)
    return time.perf_counter() - start


def ingest_seconds(files, cores):
    with scratch.collection() as collection:
        (backend,) = collection.session.execute("SELECT pg_backend_pid() AS pid")
        with held_to(cores, 0, backend["pid"]):
            start = time.perf_counter()
            assert collection.ingest(files, jobs=len(cores)).added == len(files)
            return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, help="only the first so many")
    given = parser.parse_args()
    files = sorted(given.folder.rglob("*.jpg"))[: given.photos]
    all_cores = os.sched_getaffinity(0)
    one_core = {min(all_cores)}

    with held_to(one_core, 0):
        peer = segment_seconds(files)
    print(f"segment alone: {len(files) / peer:.0f} images a second")
    for cores in (one_core, all_cores):
        seconds = ingest_seconds(files, cores)
        print(
            f"ingest on {len(cores)} core(s): {len(files) / seconds:.0f} images a second; "
            f"for each core, {peer / seconds / len(cores):.0%} of segment's rate"
        )


if __name__ == "__main__":
    main()
