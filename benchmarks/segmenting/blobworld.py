"""Compare Blobworld's speed and quality with scikit-image's felzenszwalb, on one core.

    python -m benchmarks.segmenting.blobworld DATA/bsds500 [--split train] [--photos N]
        [--departures]

Both get the same thumbnails. Felzenszwalb's scale is the best one on the very pictures reported.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from skimage.segmentation import felzenszwalb
from threadpoolctl import threadpool_limits

import blobsql
from benchmarks.segmenting import bsds
from blobsql.vision.pixels import texture
from blobsql.vision.pixels.polarity import CONTRAST, POLARITY
from blobsql.vision.recipes.blobworld import RECIPE
from blobsql.vision.segmenters.blobworld import connectivity, grouping

SCALES = (100, 200, 300, 400, 500, 600, 800)
ROUNDS = 3

Cutter = Callable[[np.ndarray], np.ndarray]


def blobworld(rgb: np.ndarray) -> np.ndarray:
    return blobsql.segment(rgb).labels


def peer(rgb: np.ndarray, scale: float) -> np.ndarray:
    return felzenszwalb(rgb, scale=scale, sigma=0.8, min_size=250) + 1


def first_steady(windows: Iterator[np.ndarray], weight: np.ndarray) -> np.ndarray:
    """Select scales by the paper's rule, whether or not polarity has fallen."""
    stack = np.array(list(windows))
    smoothed = [
        texture._smoothed(planes[POLARITY], weight, scale)
        for planes, scale in zip(stack, texture.SCALES, strict=True)
    ]
    steady = abs(np.diff(smoothed, axis=0, prepend=1)) < texture.STEADY_POLARITY
    steady[-1] = True
    selected = steady.argmax(axis=0) * (stack[:, CONTRAST].mean(axis=0) >= texture.UNIFORM_CONTRAST)
    return np.take_along_axis(stack, selected[None, None], 0)[0]


# Each puts one thing back as the paper has it.
DEPARTURES = {
    "scale: first steady step": patch.object(texture, "_select", first_steady),
    "EM on every cell": patch.object(grouping, "SAMPLES", RECIPE.side**2),
    "identity covariances at the start": patch.object(grouping, "START_SPREAD", np.ones(8)),
    "ridge of 0.005 throughout": patch.object(grouping, "RIDGE", np.full(8, 0.005)),
    "MDL counts every pixel": patch.object(grouping, "INDEPENDENT_SAMPLES", 192 * 128),
    "specks kept": patch.object(connectivity, "SPECK", 0),
    "no joining": patch.dict(RECIPE.parameters, join=0),
}


def quality(cut: Cutter, samples: list) -> tuple[bsds.Scores, float, float]:
    """Return the mean scores, number of regions and milliseconds."""
    start = time.process_time()
    maps = [cut(picture.rgb) for picture, _ in samples]
    spent = 1000 * (time.process_time() - start) / len(samples)
    scores = (bsds.score(labels, truths) for labels, (_, truths) in zip(maps, samples, strict=True))
    return bsds.mean(scores), np.mean([labels.max() for labels in maps]), spent


def report(name: str, scores: bsds.Scores, regions: float, spent: float) -> None:
    figures = " | ".join(f"{score:.3f}" for score in scores)
    print(f"| {name} | {figures} | {regions:.1f} | {spent:.1f} |", flush=True)


def milliseconds(cutters: list[Cutter], samples: list) -> np.ndarray:
    """Return each cutter's CPU time for a picture, taking turns picture by picture."""
    seconds = np.zeros((ROUNDS, len(samples), len(cutters)))
    for turn, sample, cutter in np.ndindex(seconds.shape):
        start = time.process_time()
        cutters[cutter](samples[sample][0].rgb)
        seconds[turn, sample, cutter] = time.process_time() - start
    return 1000 * np.median(seconds.mean(axis=1), axis=0)


def groups_chosen(samples: list) -> dict[int, int]:
    """Count the pictures by the number of groups that they are given."""
    options = RECIPE.parameters["max_groups"], RECIPE.parameters["restarts"]
    maps = (grouping.group(texture.texture(picture), *options) for picture, _ in samples)
    return dict(sorted(Counter(len(np.unique(groups)) for groups in maps).items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="BSDS500, with images/ and groundTruth/")
    parser.add_argument("--split", default="val")
    parser.add_argument("--photos", type=int, help="only the first so many")
    parser.add_argument("--departures", action="store_true", help="undo each in turn")
    arguments = parser.parse_args()
    samples = bsds.load(arguments.folder, arguments.split, RECIPE.side)[: arguments.photos]
    blobworld(samples[0][0].rgb)  # loads the compiled kernels

    print("| Method | Covering | PRI | VI | Regions | ms |\n|---|---|---|---|---|---|")
    report("blobworld", *quality(blobworld, samples))
    peers = {scale: quality(partial(peer, scale=scale), samples) for scale in SCALES}
    best = max(peers, key=lambda scale: peers[scale][0].covering)
    report(f"felzenszwalb, scale {best}", *peers[best])
    if arguments.departures:
        for name, change in DEPARTURES.items():
            with change:
                report(name, *quality(blobworld, samples))

    ours, theirs = milliseconds([blobworld, partial(peer, scale=best)], samples)
    print(f"\nblobsql.segment {ours:.1f} ms, felzenszwalb {theirs:.1f} ms: {theirs / ours:.1f}×")
    print("pictures by number of groups:", groups_chosen(samples))
    with DEPARTURES["MDL counts every pixel"]:
        print("were MDL to count every pixel:", groups_chosen(samples))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
