"""Measure what scores mean, and what teaching gains, on COCO's photos with odd ids.

    python -m benchmarks.quality.scores DATA RECIPE [--keep NAME] [--photos N] [--memory FILE]

Precision and recall are at a score of 0.5, over all classes together. The other figures are mean
average precision. Examples are drawn as in objects.py. A mark goes on the blob that matched, and is
good if its photo holds the class; teaching is scored on the photos that were not marked. A strict
mark also needs an IoU of 0.5 with a true box. A relation holds where two true boxes' centres lie
within 45° of it. It and a count each need 3 true photos.
"""

import argparse
import shelve
from collections import Counter
from contextlib import ExitStack
from itertools import permutations
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import scratch
from benchmarks.quality import labelled
from benchmarks.quality.labelled import average_precision
from benchmarks.quality.objects import Peer
from blobsql.vision.models.objects.boxes import iou
from blobsql.vision.pixels.color_names import NAMES

MARKS, FEWEST, SHOWN = 20, 3, 20


class Search:
    """A collection, with the id of each of a data set's photos."""

    def __init__(self, collection, ids):
        self.collection, self.ids = collection, ids

    def __call__(self, text, **bindings):
        """Return each photo's score, and the blob that its first term matched."""
        rows = {x.image_id: x for x in self.collection.query(text, None, bindings=bindings)}
        found = [rows[number] for number in self.ids]
        return np.array([x.score for x in found]), np.array(
            [x.matches[0]["blob_id"] for x in found]
        )


def at_half(name, scores, truths):
    said, truths = np.concatenate(scores) >= 0.5, np.concatenate(truths)
    precision, recall = truths[said].mean(), said[truths].mean()
    f1 = 2 * precision * recall / (precision + recall)
    print(f"{name}: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}", flush=True)


def compare(name, precisions):
    ours, theirs = np.mean(precisions, axis=0)
    print(f"{name}: {ours:.3f} against {theirs:.3f}, {ours / theirs:.2f}× over {len(precisions)}")


def counts(search, data, peer):
    images, precisions = peer.embed(peer.images, [photo.path for photo in data.photos]), []
    for name in data.classes:
        truth = np.array([Counter(x[0] for x in p.objects)[name] >= 3 for p in data.photos])
        if truth.sum() >= FEWEST:
            texts = [f"a photo of a {name}.", f"a photo of three or more {name}s."]
            rivals = (
                search(f"count('{name}') >= 3")[0],
                *peer.embed(peer.sentences, texts) @ images.T,
            )
            precisions.append([average_precision(x, truth) for x in rivals])
    ours, *peers = np.transpose(precisions)
    compare(
        "count >= 3, against the peer's better sentence",
        [*zip(ours, max(peers, key=sum), strict=True)],
    )


def is_left(photo, a, b):
    size = Image.open(photo.path).size
    centres = [(x[0], np.reshape(x[1], (2, 2)).mean(axis=0) * size) for x in photo.objects]
    steps = (
        q - p for (first, p), (second, q) in permutations(centres, 2) if (first, second) == (a, b)
    )
    return any(dx > abs(dy) for dx, dy in steps)


def relations(search, data):
    different = [x for pair in data.pairs for x in (pair, pair[::-1])]
    for name, pairs in (
        ("left_of(a, b), against AND", different),
        ("left_of(a, a), against the phrase", [(a, a) for a in data.classes]),
    ):
        precisions = []
        for a, b in pairs:
            truth = np.array([{a, b} <= set(x.shares) and is_left(x, a, b) for x in data.photos])
            if truth.sum() >= FEWEST:
                texts = f"left_of('{a}', '{b}')", f"'{a}' AND '{b}'"
                precisions.append([average_precision(search(x)[0], truth) for x in texts])
        compare(name, precisions)


def examples(search, data):
    random, scores, truths, taught, less = np.random.default_rng(0), [], [], [], []
    for name in data.classes:
        if (truth := data.holds(name)).sum() < 2:
            continue
        chosen = data.examples(name)
        place, box = chosen[random.integers(len(chosen))]
        example = search.collection.segment(data.photos[place].path).region(box=np.clip(box, 0, 1))
        before, blobs = search(":a", a=example)
        scores.append(np.delete(before, place))
        truths.append(np.delete(truth, place))

        order = np.argsort(-before, kind="stable")
        order = order[(order != place) & blobs[order].astype(bool)]
        for marked, found in (order[:MARKS], taught), (order[~truth[order]][:1], less):
            good, bad = (blobs[marked[truth[marked] == x]].tolist() for x in (True, False))
            after, _ = search(":a", a={"good": [example, *good], "bad": bad})
            if (rest := np.delete([after, before, truth], [place, *marked], axis=1))[2].any():
                found.append([average_precision(x, rest[2] > 0) for x in rest[:2]])
    at_half("one example", scores, truths)
    compare(f"{MARKS} marks, against the example alone", taught)
    compare("less like the first wrong result, against before", less)


def marked_phrases(search, data, strict):
    """Mark each phrase's best results, and compare it with what they teach, on the other photos."""
    precisions, scores, truths = [], [], []
    for name in data.classes:
        (before, blobs), truth = search(f"'{name}'"), data.holds(name)
        marked, rest = np.split(np.argsort(-before, kind="stable"), [MARKS])
        if not truth[rest].any():
            continue
        marks = {"words": name, "good": [], "bad": []}
        for place in marked:
            blob, is_good = int(blobs[place]), truth[place]
            if strict and is_good:
                box = np.array([search.collection.blob(blob).box])
                is_good = (iou(box, data.photos[place].boxes(name)) >= 0.5).any()
            marks["good" if is_good else "bad"].append(blob)
        scores.append([search(":a", a=marks)[0][rest], before[rest]])
        truths.append(truth[rest])
        precisions.append([average_precision(x, truth[rest]) for x in scores[-1]])
    if precisions:
        compare(f"{MARKS} {'strict ' * strict}marks, against the phrase alone", precisions)
        for title, some in zip(("taught", "alone"), zip(*scores, strict=True), strict=True):
            at_half(f"  {title}", some, truths)


def colors(collection):
    """Count the top results whose matching blobs' commonest names are those asked for."""
    asked = {f"sketch(color='{name}')": [name] for name in NAMES}
    asked["above(sketch(color='blue'), sketch(color='green'))"] = ["blue", "green"]
    shares = []
    for text, names in asked.items():
        matches = [row.matches[0] for row in collection.query(text, SHOWN)]
        ids = [[x["blob_id"], x.get("other_blob_id")][: len(names)] for x in matches]
        found = [[x and next(iter(collection.blob(x).colors)) for x in some] for some in ids]
        shares.append(np.mean([x == names for x in found]))
    print(f"colours: {np.mean(shares[:-1]):.1%} for a name, {shares[-1]:.0%} for blue above green")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with coco/")
    parser.add_argument("recipe")
    parser.add_argument("--photos", type=int, help="only the first so many")
    parser.add_argument("--keep", help="a collection to keep, or to use again")
    parser.add_argument("--memory", help="a file that keeps the peer's embeddings between runs")
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    data = labelled.coco(arguments.folder)
    data.photos = data.photos[: arguments.photos]
    with ExitStack() as stack:
        collection = stack.enter_context(scratch.collection(arguments.keep))
        paths = [photo.path for photo in data.photos]
        search = Search(collection, collection.ingest(paths, recipe=arguments.recipe, jobs=1).ids)
        if arguments.recipe == "objects":
            scores = [search(f"'{name}'")[0] for name in data.classes]
            at_half("phrases", scores, [data.holds(name) for name in data.classes])
            memory = stack.enter_context(shelve.open(arguments.memory)) if arguments.memory else {}
            counts(search, data, Peer(memory))
            relations(search, data)
            for strict in (False, True):
                marked_phrases(search, data, strict)
        examples(search, data)
        colors(collection)


if __name__ == "__main__":
    main()
