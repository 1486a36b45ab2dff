"""Labelled photos, and how well a ranking finds them."""

import csv
import json
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image

OFTEN, TOGETHER, APART = 10, 10, 5  # photos with a class; with both of a pair; with each alone
LARGE = 0.02  # of a photo
COREL_STEP, COREL_OFTEN = 8, 5
# Corel's words for COCO's classes, beside their own names and those with an s.
COREL_SYNONYMS = "people man woman plane jet prop polar grizzly cubs mare foals locomotive ships"


@dataclass
class Photo:
    """`shares` is how much of the photo each class covers. `objects` are (class, box, share)."""

    path: Path
    shares: Counter
    objects: list = field(default_factory=list)

    def boxes(self, name):
        return np.reshape([box for kind, box, _ in self.objects if kind == name], (-1, 4))


@dataclass
class DataSet:
    """Photos, and the classes and pairs of classes to search them for."""

    photos: list[Photo]
    classes: list[str]
    pairs: list[tuple[str, str]]

    @classmethod
    def of(cls, photos, often=OFTEN, without=()):
        counts = Counter(name for photo in photos for name in photo.shares)
        classes = sorted(x for x, count in counts.items() if count >= often and x not in without)
        both = Counter(pair for photo in photos for pair in combinations(sorted(photo.shares), 2))
        pairs = [
            (a, b)
            for a, b in combinations(classes, 2)
            if TOGETHER <= both[a, b] <= min(counts[a], counts[b]) - APART
        ]
        return cls(photos, classes, pairs)

    def examples(self, name):
        """Return the photo's place and the box of each large object of a class, or else of all."""
        every = [(n, x) for n, p in enumerate(self.photos) for x in p.objects if x[0] == name]
        return [(n, x[1]) for n, x in [(n, x) for n, x in every if x[2] >= LARGE] or every]

    def holds(self, name):
        return np.array([name in photo.shares for photo in self.photos])


def average_precision(scores, relevant):
    hits = np.asarray(relevant)[np.argsort(-np.asarray(scores), kind="stable")]
    return (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean()


def coco(folder, odd=True):
    """Return the photos with odd ids, or the even ones, on which the recipe was tuned.

    The classes and pairs are chosen on both halves together.
    """
    data = json.loads((folder / "coco/instances.json").read_bytes())
    names = {category["id"]: category["name"] for category in data["categories"]}
    sizes = {x["id"]: np.array([x["width"], x["height"]]) for x in data["images"]}
    photos = {
        x["id"]: Photo(folder / "coco/images" / x["file_name"], Counter()) for x in data["images"]
    }
    for annotation in data["annotations"]:
        photo, size = photos[annotation["image_id"]], sizes[annotation["image_id"]]
        name, share = names[annotation["category_id"]], annotation["area"] / size.prod()
        photo.shares[name] += share
        if not annotation["iscrowd"]:
            corner, sides = np.reshape(annotation["bbox"], (2, 2)) / size
            photo.objects.append((name, (*corner, *corner + sides), share))
    found = DataSet.of(list(photos.values()), without={"person"})
    found.photos = [photo for number, photo in photos.items() if number % 2 == odd]
    return found


def msrc(folder):
    """A photo holds the classes that cover over 2% of it."""
    names = (folder / "msrc/classes.txt").read_text().split()
    photos = []
    for path in sorted(folder.glob("msrc/images/*.jpg")):
        labels = np.asarray(Image.open(folder / f"msrc/labels/{path.stem}.png"))
        shares = zip(names, np.bincount(labels.ravel()) / labels.size, strict=False)
        photos.append(Photo(path, Counter({name: x for name, x in shares if x > LARGE})))
    return DataSet.of(photos, without={"void"})


def corel(folder, step=COREL_STEP, often=COREL_OFTEN):
    """Return one photo in `step`, and the keywords that occur `often` and are not in COCO."""
    with (folder / "corel5k/labels.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))[::step]
    photos = [Photo(folder / "corel5k" / x["path"], Counter(x["keywords"].split())) for x in rows]
    known = {
        name + end for photo in coco(folder).photos for name in photo.shares for end in ("", "s")
    }
    found = DataSet.of(photos, often, known | set(COREL_SYNONYMS.split()))
    found.pairs = []  # its keywords are too incomplete for NOT
    return found
