"""Rerun the README's headline figures.

    python -m benchmarks DATA [--only PART...] [--pgvector PREFIX]

docs/figures.md says what DATA holds. The collections that are missing are stocked, and kept for the
next run, in BLOBSQL_HOME or else in a home of their own under blobsql's cache folder. Without a
PREFIX, pgvector is fetched from conda-forge into that folder too.
"""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

import blobsql
from benchmarks.quality import labelled
from blobsql import paths
from blobsql.server import binaries, embedded


class Size(NamedTuple):
    """How many images are searched, how many queries are timed, and any limit on sets of photos."""

    images: int
    queries: int
    photos: int | None

    @property
    def limit(self):
        return ["--photos", self.photos] if self.photos else []


FULL = Size(100_000, 200, None)
EXAMPLE_PHOTOS = 5
PHRASES = 9  # that search.embeddings has for each kind of term


def run(module, *arguments):
    """Run a benchmark in a process of its own, after printing its command."""
    command = ["-m", f"benchmarks.{module}", *map(str, arguments)]
    print(f"\n$ python {shlex.join(command)}", flush=True)
    subprocess.run([sys.executable, *command], check=True)


def images_in(name):
    with blobsql.connect() as db:
        return next((row["images"] for row in db.collections() if row["name"] == name), None)


def sentences(given, size):
    run("quality.sentences", given.data, *size.limit)


def quality(given, size):
    for name in ("coco", "msrc"):
        run("quality.objects", given.data, name, "--keep", name, "--draws", 0, *size.limit)


def stocked_objects(data, images, photos):
    """Return the name of a collection of so many images, blended from some of COCO's photos."""
    name = f"objects_{images}"
    if (held := images_in(name)) != images:
        paths = [photo.path for photo in labelled.coco(data).photos[:photos]]
        others = sorted(data.glob("bsds500/images/val/*.jpg"))[:EXAMPLE_PHOTOS]
        with blobsql.connect() as db:
            if held is not None:  # left by a run that was stopped
                db.collection(name).drop()
            db.ingest(paths, collection="coco", recipe="objects")
            db.ingest(others, collection="queries-objects", recipe="objects")
        run("search.stock", data, name, images, "--like", "coco")
    return name


def objects(given, size):
    large, small = (stocked_objects(given.data, size.images // n, size.photos) for n in (1, 10))
    queries = "--queries", min(size.queries, PHRASES)
    for name in (large, small):
        run("search.embeddings", name, *queries, "--only", "one", "compound", "sentence")
    peer = "--pgvector", given.pgvector or pgvector()  # HNSW takes too long to build for `large`
    run("search.embeddings", small, *queries, *peer, "--only", "one", "compound")


def blobworld(given, size):
    name = f"blobworld_{size.images}"
    if images_in(name) != size.images:
        run("search.stock", given.data, name, size.images)
    forms = ["--only", "like", "compound", "left_of", "--queries", size.queries]
    run("search.queries", name, "--pgvector", given.pgvector or pgvector(), "--hnsw", *forms)


def pgvector():
    prefix = paths.cache_folder() / f"pgvector-{binaries.POSTGRESQL}"
    with FileLock(f"{prefix}.lock"):
        if not any(prefix.glob("lib/vector.*")):
            specs = [f"postgresql {binaries.POSTGRESQL}.*", "pgvector"]
            command = [sys.executable, "-m", "blobsql.server.download", prefix, *specs]
            subprocess.run(command, check=True, umask=binaries.READABLE_BY_ALL)
    return prefix


def segmenting(given, size):
    run("segmenting.blobworld", given.data / "bsds500", *size.limit)


def ingest(given, size):
    run("ingest.files", given.data / "corel1k", *(["--photos", size.images] if size.photos else []))


PARTS = {
    part.__name__: part for part in (sentences, quality, objects, blobworld, segmenting, ingest)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--pgvector", metavar="PREFIX", help="a conda prefix that holds it")
    given = parser.parse_args()

    # The peers change the server's settings, so none of this belongs in a user's own database.
    os.environ.pop("BLOBSQL_DB", None)
    os.environ.setdefault("BLOBSQL_HOME", str(paths.cache_folder() / "benchmarks-home"))
    was_running = embedded.status().running
    try:
        for part in given.only:
            PARTS[part](given, FULL)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    finally:
        if not was_running:
            embedded.stop()


if __name__ == "__main__":
    main()
