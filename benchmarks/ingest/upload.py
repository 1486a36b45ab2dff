"""Time `blobsql query --bind FILE` on an `objects` collection, and measure its peak memory.

    python -m benchmarks.ingest.upload PHOTO [--runs 5]

The process starts, loads the models, describes a box of the photo and searches, as for an upload.
Each figure is a median. To measure another release, run this file with PYTHONPATH set to that
release's checkout, and a BLOBSQL_HOME of its own.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks import scratch

# The command line, which prints its own peak at its exit. The peak that the system reports for a
# child process includes the memory that its parent held.
WITH_PEAK = r"""
import atexit, re
from blobsql.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]))
main()
"""


def run(*arguments):
    """Run a command, and return its seconds and its peak MB."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-P", "-c", WITH_PEAK, *arguments])
    return time.perf_counter() - start, int(printed.split()[-1]) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()

    with scratch.collection() as collection:
        collection.ingest(given.photo, recipe="objects")
        query = "query", ":a", "-c", collection.name, "--bind", f"a={given.photo}@0.2,0.2,0.8,0.8"
        runs = [run(*query) for _ in range(given.runs)]
    seconds, peak = map(median, zip(*runs, strict=True))
    print(f"{seconds:.2f} s, {peak:.0f} MB")


if __name__ == "__main__":
    main()
