"""Time the ingest of a photo, short of the database, against Pillow's full decode alone.

    python benchmarks/decoding.py DATA/formats/derived/iphone13_12mp_p3.jpg [--recipe NAME]

The steps take turns on one core. Each figure is the median CPU time.
"""

import argparse
from hashlib import sha256
from pathlib import Path
from statistics import median
from time import process_time

from PIL import Image
from threadpoolctl import threadpool_limits

from blobsql import recipes, segmenters
from blobsql.pictures import labelmaps
from blobsql.pictures.decoding import read
from blobsql.pictures.storing import thumbnail
from blobsql.recipe import Recipe
from blobsql.segmentation import segment

ROUNDS = 30


def decode_fully(path: Path, recipe: Recipe) -> None:
    with Image.open(path) as image:
        image.load()


def decode(path: Path, recipe: Recipe) -> None:
    read(path, recipe.side)


def ingest(path: Path, recipe: Recipe) -> None:
    content = path.read_bytes()
    sha256(content).digest()
    found = segment(read(content, recipe.side), recipe)
    thumbnail(found.picture)
    labelmaps.encode(found.labels)


METHODS = {
    "Pillow's full decode": decode_fully,
    "decode at working size": decode,
    "hash, decode, segment, encode": ingest,
}


def seconds(method, path: Path, recipe: Recipe) -> float:
    start = process_time()
    method(path, recipe)
    return process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", type=Path)
    parser.add_argument("--recipe", default=recipes.DEFAULT)
    arguments = parser.parse_args()
    recipe = segmenters.prepare(recipes.find(arguments.recipe))

    with threadpool_limits(1):
        rounds = [
            [seconds(method, arguments.photo, recipe) for method in METHODS.values()]
            for _ in range(ROUNDS)
        ]
    times = [median(column) for column in zip(*rounds, strict=True)]
    for name, time in zip(METHODS, times, strict=True):
        print(f"{name:30} {time * 1000:6.2f} ms  {times[0] / time:4.2f}×")


if __name__ == "__main__":
    main()
