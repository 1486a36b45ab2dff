"""Time a rescan of unchanged files, against `find` printing each one's size and time.

    python -m benchmarks.ingest.rescan [--files 100000]

The files are hard links to a few made pictures, since a rescan opens none of them. The two take
turns, and each figure is a median. Needs GNU find.
"""

import argparse
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks import scratch

LINKS = 1000  # to each picture
IN_A_FOLDER = 500
ROUNDS = 5


def make(root, count):
    files = [Path(root, f"{n // IN_A_FOLDER:04}", f"IMG_{n:06}.jpg") for n in range(count)]
    for number, path in enumerate(files):
        path.parent.mkdir(exist_ok=True)
        if number % LINKS:
            path.hardlink_to(files[number - number % LINKS])
        else:
            colors = np.random.default_rng(number).integers(0, 256, (2, 3, 3), np.uint8)
            Image.fromarray(colors).resize((192, 128), 0).save(path)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--files", type=int, default=100_000)
    count = parser.parse_args().files
    with TemporaryDirectory() as root, scratch.collection() as collection:
        make(root, count)
        collection.ingest(root)

        def rescan():
            assert collection.ingest(root).unchanged == count

        def find():
            subprocess.check_output(["find", root, "-type", "f", "-printf", "%p %s %T@\n"])

        rounds = [(seconds(rescan), seconds(find)) for _ in range(ROUNDS)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    print(f"{count:,} files: {ours:.2f} s, {ours / theirs:.1f}× the {theirs:.2f} s of find")


if __name__ == "__main__":
    main()
