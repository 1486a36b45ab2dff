"""Measure the semantic recipe on MSRC, through the database, against whole-image embeddings.

    python -m benchmarks.quality.semantic DATA/msrc [--draws 10] [--photos N]

The recipe was tuned on the photos whose second number is a multiple of 4, so only the others are
used. A class is present above 2% of a photo. Each pair of classes found together in at least 5
photos, and each apart in at least 3, is drawn `draws` times: the example for `a` is the blob that
best overlaps it in a random photo without `b`, and the reverse. Both photos are left out.

The peer is the same model's class token, in float32 through `transformers`. Precision and recall
are those of one example at a score of 0.5, for every class of every photo.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from benchmarks import scratch
from benchmarks.quality.labelled import LARGE, average_precision
from benchmarks.segmenting.bsds import intersection_over_union, overlaps, resized
from blobsql.vision import recipes

VOID = 0
TOGETHER, APART = 5, 3


@dataclass(eq=False)
class Photo:
    """`examples` has a blob's id for each class that is present. `whole` is the peer's vector."""

    id: int
    examples: dict[int, int]
    whole: np.ndarray

    def holds(self, *kinds):
        return all(kind in self.examples for kind in kinds)


@torch.inference_mode()
def class_tokens(paths):
    """Return each photo's class token, at unit length."""
    name = recipes.find("semantic").model["model"]
    processor, model = AutoImageProcessor.from_pretrained(name), AutoModel.from_pretrained(name)
    inputs = (processor(images=Image.open(x).convert("RGB"), return_tensors="pt") for x in paths)
    tokens = torch.cat([model(**each).pooler_output for each in inputs])
    return torch.nn.functional.normalize(tokens).numpy()


def load(path, stored, whole):
    truth = np.asarray(Image.open(path.parents[1] / "labels" / f"{path.stem}.png"))
    table = overlaps(truth, resized(stored.labels, truth.shape))
    best = intersection_over_union(table)[:, 1:].argmax(axis=1)
    present = np.flatnonzero(table.sum(axis=1) > LARGE * truth.size)
    examples = {kind: stored.blobs[best[kind]].id for kind in present if kind != VOID}
    return Photo(stored.id, examples, whole)


def draws(photos, count):
    """Yield two classes, and for each a photo that holds it without the other."""
    random = np.random.default_rng(0)
    for a, b in combinations(sorted({kind for photo in photos for kind in photo.examples}), 2):
        only_a = [photo for photo in photos if photo.holds(a) and not photo.holds(b)]
        only_b = [photo for photo in photos if photo.holds(b) and not photo.holds(a)]
        together = sum(photo.holds(a, b) for photo in photos)
        if together >= TOGETHER and min(len(only_a), len(only_b)) >= APART:
            for _ in range(count):
                yield (a, random.choice(only_a)), (b, random.choice(only_b))


def scores(collection, photos, text, *examples):
    """Return some photos' scores, with :a and :b bound to (class, photo) pairs."""
    blobs = [photo.examples[kind] for kind, photo in examples]
    rows = collection.query(text, k=None, bindings=dict(zip("ab", blobs, strict=False)))
    found = {row.image_id: row.score for row in rows}
    return [found.get(photo.id, 0) for photo in photos]


def trial(collection, photos, first, second):
    """Yield the name of each way of searching for one draw, its scores and the relevant photos."""
    others = [photo for photo in photos if photo not in (first[1], second[1])]
    relevant = [photo.holds(first[0], second[0]) for photo in others]
    cosines = np.array([photo.whole for photo in others]) @ np.c_[first[1].whole, second[1].whole]
    yield "both: :a AND :b", scores(collection, others, ":a AND :b", first, second), relevant
    yield "both: whole images, sum", cosines.sum(axis=1), relevant
    yield "both: whole images, minimum", cosines.min(axis=1), relevant

    for a, b in ((first, second), (second, first)):
        relevant = [photo.holds(a[0]) and not photo.holds(b[0]) for photo in others]
        for text in (":a", ":a AND NOT :b"):
            yield f"a without b: {text}", scores(collection, others, text, a, b), relevant


def at_half(collection, photos):
    said, truths = [], []
    for kind, example in ((kind, photo) for photo in photos for kind in photo.examples):
        others = [photo for photo in photos if photo is not example]
        said += [x >= 0.5 for x in scores(collection, others, ":a", (kind, example))]
        truths += [photo.holds(kind) for photo in others]
    said, truths = np.array(said), np.array(truths)
    print(f"at 0.5: precision {truths[said].mean():.3f}, recall {said[truths].mean():.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="MSRC, with images/ and labels/")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--photos", type=int, help="only the first so many")
    given = parser.parse_args()

    paths = sorted(given.folder.glob("images/*.jpg"))
    paths = [path for path in paths if int(path.stem.split("_")[1]) % 4][: given.photos]
    with scratch.collection() as collection:
        stored = map(collection.image, collection.ingest(paths, recipe="semantic", jobs=1).ids)
        photos = list(map(load, paths, stored, class_tokens(paths)))
        precisions = defaultdict(list)
        for first, second in draws(photos, given.draws):
            for name, found, relevant in trial(collection, photos, first, second):
                precisions[name].append(average_precision(found, relevant))
        print(f"{len(photos)} photos")
        for name, values in precisions.items():
            print(f"{name:30} mAP {np.mean(values):.3f} over {len(values)} queries")
        at_half(collection, photos)


if __name__ == "__main__":
    main()
