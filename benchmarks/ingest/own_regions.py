"""Measure the way in and out for a user's own regions.

    python -m benchmarks.ingest.own_regions DATA/coco [--photos N] [--only round-trip|speed]

round-trip: ingest the COCO file, export it, and check that the two are equal as JSON, order aside.
speed: ingest with the recipe `own`, from files to committed rows, at COCO's own nine boxes a photo
and at detectors' 64 and 300. The peer decodes the same photos with Pillow, and no more.
"""

import argparse
import json
import time
from collections import defaultdict
from itertools import cycle
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from PIL import Image

import blobsql
from blobsql import Region, Source

DIMENSIONS = 256
OWN = {"recipe": "own", "options": {"dimensions": DIMENSIONS}}
NAME = "own-regions-benchmark"


def in_order(content):
    return {
        name: sorted(part, key=itemgetter("id")) if isinstance(part, list) else part
        for name, part in content.items()
    }


def round_trip(db, folder, content):
    with TemporaryDirectory() as scratch:
        given, written = Path(scratch, "in.json"), Path(scratch, "out.json")
        given.write_text(json.dumps(content))
        photos = db.collection(NAME)
        assert not photos.ingest(blobsql.from_coco(folder / "images", given)).failed
        photos.export(coco=written)
        photos.drop()
        assert in_order(json.loads(written.read_text())) == in_order(content)
    print(f"the file came back equal, with all {len(content['annotations']):,} annotations")


def core_seconds(db):
    """Return the CPU time so far of this process, its workers and the server's backend."""
    ours = [psutil.Process(), *psutil.Process().children(recursive=True)]
    backend = psutil.Process(db.connection.info.backend_pid)
    return sum(sum(process.cpu_times()[:4]) for process in {*ours, backend})


def speed(db, folder, content):
    random, true = np.random.default_rng(0), defaultdict(list)
    sizes = {x["id"]: (x["width"], x["height"]) * 2 for x in content["images"]}
    for one in content["annotations"]:
        x, y, across, down = one["bbox"]
        box = np.divide([x, y, x + across, y + down], sizes[one["image_id"]])
        true[one["image_id"]].append(box.tolist())
    pool = [box for boxes in true.values() for box in boxes]
    detected = [
        {x: [pool[n] for n in random.integers(len(pool), size=count)] for x in sizes}
        for count in (64, 300)
    ]
    vectors = random.normal(size=(10_000, DIMENSIONS)).astype(np.float32)
    files = {x["id"]: folder / "images" / x["file_name"] for x in content["images"]}

    def sources(boxes):
        rows = cycle(vectors)
        for image, file in files.items():
            regions = [
                Region(box, label="thing", key=n, embedding=next(rows))
                for n, box in enumerate(boxes[image])
            ]
            yield Source(file, regions=regions)

    start = time.process_time()
    for file in files.values():
        with Image.open(file) as image:
            image.load()
    peer = time.process_time() - start
    for boxes in (true, *detected):
        count, photos = sum(map(len, boxes.values())), db.collection(NAME)
        start, before = time.perf_counter(), core_seconds(db)
        assert photos.ingest(sources(boxes), jobs=2, **OWN).added == len(files)
        seconds, used = time.perf_counter() - start, core_seconds(db) - before
        photos.drop()
        print(
            f"{count / len(files):.0f} regions a photo: {count / seconds:,.0f} regions a second; "
            f"{count / used:,.0f} for each core-second; {used / peer:.1f}× the CPU time of decoding"
        )


PARTS = {"round-trip": round_trip, "speed": speed}


def main(folder, photos, only):
    content = json.loads((folder / "instances.json").read_text())
    content["images"] = content["images"][:photos]
    kept = {image["id"] for image in content["images"]}
    content["annotations"] = [x for x in content["annotations"] if x["image_id"] in kept]
    with blobsql.connect() as db:
        for name in [only] if only else PARTS:
            PARTS[name](db, folder, content)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int)
    parser.add_argument("--only", choices=PARTS)
    main(**vars(parser.parse_args()))
