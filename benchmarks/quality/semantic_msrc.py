"""Measure AND, NOT and relations on MSRC, through the database, against whole-image embeddings.

    python -m benchmarks.quality.semantic_msrc DATA/msrc [--draws 30]

A class is present above 2% of an image's pixels. Each pair of classes found together in at least 10
images, and each apart in at least 5, is drawn `draws` times: the example for `a` is the blob that
best overlaps it in a random image without `b`, and the reverse. Both images are left out.

A relation is judged by the centroids of the instance masks, for the pairs that are so placed in at
least 4 images. It is "rare" for a pair if it holds in at most half of the images with both.

Look-alikes are pairs from cow, sheep, dog and cat, or from car, aeroplane and boat. Precision and
recall are those of one example at a score of 0.5, for every class of every photo.

The recipe was tuned on the photos whose second number is a multiple of 4, so every figure is given
again for the other photos alone, with those counts halved.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, permutations, product
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import scratch
from benchmarks.quality.labelled import average_precision
from benchmarks.quality.semantic_peer import Peer
from benchmarks.segmenting.bsds import intersection_over_union, overlaps, resized
from blobsql.pictures.decoding import read
from blobsql.vision import recipes, segmenters
from blobsql.vision.features.semantic import in_scene
from blobsql.vision.models.pooling import pool
from blobsql.vision.models.projection import Projection
from blobsql.vision.models.tokens import tokens

VOID = 0
PRESENT = 0.02
INSTANCE = 0.01  # the share of an image below which an object is too small to judge a relation by
TOGETHER, APART, RELATED = 10, 5, 4
DIRECTIONS = {"above": (0, 1), "left_of": (1, 0)}  # from the first object to the second
ALIKE = ("cow sheep dog cat", "car aeroplane boat")
BOTH = "like(:a) AND like(:b)"


@dataclass
class Photo:
    """`examples` maps each class present to its blob's index, `objects` to its centroids."""

    id: int
    tuned_on: bool
    blobs: list[int]
    examples: dict[int, int]
    objects: dict[int, list[np.ndarray]]
    whole: np.ndarray
    uncompressed: np.ndarray

    def holds(self, *kinds):
        return all(kind in self.examples for kind in kinds)

    def relates(self, a, b, direction):
        """Say if an object of `b` lies within 45° of `direction` from an object of `a`."""
        steps = [end - start for start, end in product(self.objects[a], self.objects[b])]
        return self.holds(a, b) and any(
            step @ direction >= abs(step @ direction[::-1]) for step in steps
        )


def uncompressed(path, labels, recipe):
    """Return the blobs' embeddings as floats, in all the model's dimensions."""
    projection = Projection.from_bytes(recipe.frozen)
    outputs = tokens(read(path, recipe.side), recipe)
    settings, patches = recipe.settings, outputs.patches - projection.patches.mean
    sums = pool(patches, labels, int(labels.max()), settings["focus"])
    wide = replace(projection, bank=projection.bank @ projection.patches.basis.T)
    things = wide.smooth(sums, **settings["smoothing"])
    return in_scene(things, outputs.whole[None] - projection.whole.mean, settings["scene_share"])


def load(path, stored, whole, recipe):
    truth, instances = (
        np.asarray(Image.open(path.parents[2] / kind / f"{path.stem}.png"))
        for kind in ("labels", "instances")
    )
    table = overlaps(truth, resized(stored.labels, truth.shape))
    best = intersection_over_union(table)[:, 1:].argmax(axis=1)
    present = np.flatnonzero(table.sum(axis=1) > PRESENT * truth.size)
    objects = defaultdict(list)
    for number in np.unique(instances):
        if (mask := instances == number).mean() > INSTANCE:
            objects[np.bincount(truth[mask]).argmax()].append(np.argwhere(mask).mean(axis=0)[::-1])
    return Photo(
        stored.id,
        int(path.stem.split("_")[1]) % 4 == 0,
        [blob.id for blob in stored.blobs],
        {kind: best[kind] for kind in present if kind != VOID},
        objects,
        whole,
        uncompressed(path, stored.labels, recipe),
    )


def draws(photos, count, share):
    """Yield two classes, and for each a photo that holds it without the other."""
    random = np.random.default_rng(0)
    for a, b in combinations(sorted({kind for photo in photos for kind in photo.examples}), 2):
        only_a = [photo for photo in photos if photo.holds(a) and not photo.holds(b)]
        only_b = [photo for photo in photos if photo.holds(b) and not photo.holds(a)]
        together = sum(photo.holds(a, b) for photo in photos)
        if together >= TOGETHER * share and min(len(only_a), len(only_b)) >= APART * share:
            for _ in range(count):
                yield (a, random.choice(only_a)), (b, random.choice(only_b))


def scores(collection, photos, text, *examples):
    """Return some photos' scores, with :a and :b bound to (class, photo) pairs."""
    blobs = [photo.blobs[photo.examples[kind]] for kind, photo in examples]
    rows = collection.query(text, k=None, bindings=dict(zip("ab", blobs, strict=False)))
    found = {row.image_id: row.score for row in rows}
    return [found.get(photo.id, 0) for photo in photos]


def trial(collection, photos, first, second, share):
    """Yield the name and the average precision of each way of searching for one draw."""
    others = [photo for photo in photos if photo is not first[1] and photo is not second[1]]

    search = partial(scores, collection, others)

    both = search(BOTH, first, second)
    relevant = [photo.holds(first[0], second[0]) for photo in others]
    cosines = np.array([photo.whole for photo in others]) @ np.c_[first[1].whole, second[1].whole]
    examples = np.array([one.uncompressed[one.examples[kind]] for kind, one in (first, second)])
    exact = [(examples @ photo.uncompressed.T).max(axis=1).min() for photo in others]
    yield f"both: {BOTH}", average_precision(both, relevant)
    yield "both: the same, uncompressed", average_precision(exact, relevant)
    yield "both: whole images, sum", average_precision(cosines.sum(axis=1), relevant)
    yield "both: whole images, minimum", average_precision(cosines.min(axis=1), relevant)

    for a, b in ((first, second), (second, first)):
        relevant = [photo.holds(a[0]) and not photo.holds(b[0]) for photo in others]
        for text in ("like(:a)", "like(:a) AND NOT like(:b)"):
            yield f"a without b: {text}", average_precision(search(text, a, b), relevant)
        for name, direction in DIRECTIONS.items():
            relevant = [photo.relates(a[0], b[0], direction) for photo in others]
            if sum(relevant) >= RELATED * share:
                text = f"{name}(:a, :b)"
                related = search(text, a, b)
                # Sky is above grass wherever both are seen, so there AND is already the answer.
                rare = sum(relevant) <= sum(photo.holds(a[0], b[0]) for photo in others) / 2
                for group in [name, f"{name}, if rare"] if rare else [name]:
                    yield f"{group}: {text}", average_precision(related, relevant)
                    yield f"{group}: {BOTH}", average_precision(both, relevant)


def look_alikes(collection, photos, count, classes):
    """Yield the average precision of a thing, alone and without one that resembles it."""
    random = np.random.default_rng(0)
    for pair in (x for group in ALIKE for x in permutations(map(classes.index, group.split()), 2)):
        only = [[p for p in photos if p.holds(a) and not p.holds(b)] for a, b in (pair, pair[::-1])]
        for _ in range(count):
            drawn = [random.choice(x) for x in only]
            others = [photo for photo in photos if not any(photo is x for x in drawn)]
            relevant = [photo.holds(pair[0]) and not photo.holds(pair[1]) for photo in others]
            for text in ("like(:a)", "like(:a) AND NOT like(:b)"):
                found = scores(collection, others, text, *zip(pair, drawn, strict=True))
                yield f"look-alikes: {text}", average_precision(found, relevant)


def at_half(collection, photos):
    said, truths = [], []
    for example in ((kind, photo) for photo in photos for kind in photo.examples):
        others = [photo for photo in photos if photo is not example[1]]
        said += [x >= 0.5 for x in scores(collection, others, "like(:a)", example)]
        truths += [photo.holds(example[0]) for photo in others]
    said, truths = np.array(said), np.array(truths)
    print(f"  at 0.5: precision {truths[said].mean():.3f}, recall {said[truths].mean():.3f}")


def report(collection, photos, count, share, classes):
    precisions = defaultdict(list)
    for name, precision in look_alikes(collection, photos, count, classes):
        precisions[name].append(precision)
    for first, second in draws(photos, count, share):
        for name, precision in trial(collection, photos, first, second, share):
            precisions[name].append(precision)
    print(f"{len(photos)} photos, {np.mean([len(photo.blobs) for photo in photos]):.1f} blobs each")
    for name, values in sorted(precisions.items()):
        print(f"  {name:42} mAP {np.mean(values):.3f} over {len(values)} queries", flush=True)
    at_half(collection, photos)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="MSRC, with images/, labels/ and instances/")
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()

    paths = sorted((arguments.folder / "images").glob("*.jpg"))
    recipe = segmenters.prepare(recipes.find("semantic"))
    with scratch.collection() as collection:
        ids = collection.ingest(paths, recipe="semantic", jobs=arguments.jobs).ids
        photos = [
            load(path, collection.image(number), whole, recipe)
            for path, number, whole in zip(paths, ids, Peer().embed(paths), strict=True)
        ]
        classes = (arguments.folder / "classes.txt").read_text().split()
        report(collection, photos, arguments.draws, 1, classes)
        report(collection, [x for x in photos if not x.tuned_on], arguments.draws, 0.5, classes)


if __name__ == "__main__":
    main()
