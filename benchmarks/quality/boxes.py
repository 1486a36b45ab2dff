"""Measure `detect` on COCO's photos with odd ids, against OWL-ViT itself in float32.

    python -m benchmarks.quality.boxes DATA [--photos N] [--keep NAME] [--memory FILE]

AP is the area under the interpolated curve of precision against recall, at an IoU of 0.5, averaged
over the classes but "person". A count is right if as many things score 0.5 as the photo has. For
each figure, the peer gets the best of several settings for its suppression and its threshold.
"""

import argparse
import shelve
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import scratch
from benchmarks.quality import labelled
from benchmarks.quality.detector_peer import Detector
from blobsql.vision.models.objects.boxes import iou

# The peer keeps so many boxes for each photo and class, and tries each of these settings.
PEER_BOXES = 100
MAX_IOUS, THRESHOLDS = (0.3, 0.5, 0.7), (0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3)


def detected(collection, ids, name):
    """Return for each photo its things, best first, as rows of a score and a box."""
    found = defaultdict(list)
    for x in collection.detect(f"'{name}'", min_score=0, k=None):
        found[x["image_id"]].append([x[y] for y in ("score", "x_min", "y_min", "x_max", "y_max")])
    return [np.reshape(sorted(found[number], reverse=True), (-1, 5)) for number in ids]


def suppressed(boxes, scores, max_iou):
    """Return rows of a score and a box, best first, after greedy non-maximum suppression."""
    rows = np.c_[scores, boxes][np.argsort(-scores)[:PEER_BOXES]]
    overlaps, kept = np.triu(iou(rows[:, 1:], rows[:, 1:]) > max_iou, 1), np.ones(len(rows), bool)
    for row in np.flatnonzero(overlaps.any(axis=1)):
        if kept[row]:
            kept[overlaps[row]] = False
    return rows[kept]


def hits(rows, truth):
    """Return which rows find a true box that no better row has found."""
    fits, found = iou(rows[:, 1:], truth), np.zeros(len(rows), bool)
    for row in np.flatnonzero((fits >= 0.5).any(axis=1)):
        if fits[row].max() >= 0.5:
            found[row], fits[:, fits[row].argmax()] = True, 0
    return found


def average_precision(found, truths):
    order = np.argsort(-np.concatenate(found)[:, 0], kind="stable")
    right = np.concatenate([hits(*pair) for pair in zip(found, truths, strict=True)])[order]
    precisions = right.cumsum() / np.arange(1, len(right) + 1)
    return np.maximum.accumulate(precisions[::-1])[::-1][right].sum() / sum(map(len, truths))


def mean_precision(found, truths, names):
    return np.mean([average_precision(found[name], truths[name]) for name in names])


def counted(found, truths, names, numbers, threshold):
    """Return whether the count is right, wherever a photo has one of `numbers` of a class."""
    return [
        (rows[:, 0] >= threshold).sum() == len(truth)
        for name in names
        for rows, truth in zip(found[name], truths[name], strict=True)
        if len(truth) in numbers
    ]


def compare(ours, peers, truths):
    things = [name for name in truths if name != "person"]
    precision = mean_precision(ours, truths, things)
    theirs = max(mean_precision(x, truths, things) for x in peers)
    print(f"AP {precision:.3f}, peer {theirs:.3f}: {precision / max(theirs, 1e-9):.2f}×", end=" ")
    print(f"over {len(things)} classes")
    for title, *asked in (
        ("one thing", things, [1]),
        ("two to four things", things, [2, 3, 4]),
        ("two to four, people included", truths, [2, 3, 4]),
    ):
        if right := counted(ours, truths, *asked, 0.5):
            best = max(np.mean(counted(x, truths, *asked, y)) for x in peers for y in THRESHOLDS)
            print(f"{title}: {np.mean(right):.3f} of {len(right)} counted exactly, peer {best:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with coco/")
    parser.add_argument("--photos", type=int, help="only the first so many")
    parser.add_argument("--keep", help="a collection to keep, or to use again")
    parser.add_argument("--memory", help="a file that keeps the peer's outputs between runs")
    arguments = parser.parse_args()

    data = labelled.coco(arguments.folder)
    photos, classes = data.photos[: arguments.photos], [*data.classes, "person"]
    truths = {name: [photo.boxes(name) for photo in photos] for name in classes}
    truths = {name: boxes for name, boxes in truths.items() if any(map(len, boxes))}
    with ExitStack() as stack:
        collection = stack.enter_context(scratch.collection(arguments.keep))
        ids = collection.ingest([photo.path for photo in photos], recipe="objects", jobs=1).ids
        ours = {name: detected(collection, ids, name) for name in truths}
        memory = stack.enter_context(shelve.open(arguments.memory)) if arguments.memory else {}
        outputs = [*map(Detector(classes, memory), (photo.path for photo in photos))]
    peers = [
        {name: [suppressed(boxes, x[name], most) for boxes, x in outputs] for name in truths}
        for most in MAX_IOUS
    ]
    compare(ours, peers, truths)


if __name__ == "__main__":
    main()
