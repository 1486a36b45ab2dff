"""Fit the line that tells backdrops from things among the semantic recipe's embeddings.

    python -m fitting.semantic_backdrop DATA

It is a ridge regression on the photos that are tuned on: those of MSRC whose second number is a
multiple of 4, whose blobs are of both kinds, and 300 of COCO with even ids, whose boxes are things.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

import blobsql
from benchmarks.segmenting.bsds import intersection_over_union, overlaps, resized
from blobsql.vision import recipes, segmenters
from blobsql.vision.features.semantic import SPACE, thing_part
from blobsql.vision.models.projection import calibration_file

BACKDROPS = ("building", "grass", "tree", "sky", "mountain", "water", "road")
PRESENT = 0.02
PHOTOS, BOXES = 300, 4
PERSON = 1  # left out, as nine photos in ten have one


def msrc(folder):
    """Yield the best blob for each class of each photo, and whether it is a backdrop."""
    classes = (folder / "classes.txt").read_text().split()
    for path in sorted(folder.glob("images/*.jpg")):
        if int(path.stem.split("_")[1]) % 4 == 0:
            found = blobsql.segment(path, "semantic")
            truth = np.asarray(Image.open(folder / "labels" / f"{path.stem}.png"))
            table = overlaps(truth, resized(found.labels, truth.shape))
            best = intersection_over_union(table)[:, 1:].argmax(axis=1)
            for kind in np.flatnonzero(table.sum(axis=1)[1:] > PRESENT * truth.size) + 1:
                yield found.blobs[best[kind]], classes[kind] in BACKDROPS


def coco(folder):
    data, boxes = json.loads((folder / "instances.json").read_bytes()), defaultdict(list)
    for annotation in data["annotations"]:
        boxes[annotation["image_id"]].append(annotation)
    for image in [x for x in data["images"] if x["id"] % 2 == 0][:PHOTOS]:
        size = np.array([image["width"], image["height"]])
        things = [
            np.array(x["bbox"]).reshape(2, 2).cumsum(axis=0) / size
            for x in boxes[image["id"]]
            if x["area"] >= PRESENT * size.prod() and x["category_id"] != PERSON
        ]
        if things:
            found = blobsql.segment(folder / "images" / Path(image["file_name"]).name, "semantic")
            yield from ((found.region(box=x.clip(0, 1).ravel()), False) for x in things[:BOXES])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with msrc/ and coco/")
    folder = parser.parse_args().folder

    blobs, kinds = zip(*msrc(folder / "msrc"), *coco(folder / "coco"), strict=True)
    recipe = segmenters.prepare(recipes.find("semantic"))
    things = [thing_part(SPACE.decode(x.descriptors["semantic"]), recipe) for x in blobs]
    terms = np.c_[things, np.ones(len(things))]
    line = np.linalg.solve(terms.T @ terms + np.eye(terms.shape[1]), terms.T @ kinds)
    path = calibration_file(recipe)
    np.save(path, line.astype(np.float32))
    print(f"{sum(kinds)} backdrops and {len(kinds) - sum(kinds)} things; wrote {path}")


if __name__ == "__main__":
    main()
