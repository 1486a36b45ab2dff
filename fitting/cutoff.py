"""Measure a recipe's cutoff: the score that separates a match from a non-match.

    python -m fitting.cutoff DATA/msrc [--recipe NAME]

Every blob that lies mostly within one class is an example, and scores every other image as `like`
does with the recipe's default weights. Images that hold its class are matches. The cutoff is the
score at which the share of matches missed equals the share of non-matches let through.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.segmenting.bsds import overlaps, resized
from blobsql.model.blob import Blob
from blobsql.model.recipe import Recipe
from blobsql.pictures.decoding import read
from blobsql.vision import features, recipes, segmenters
from blobsql.vision.segmentation import segment_decoded

VOID = 0
PRESENT = 0.02  # of an image's pixels
PURE = 0.75  # of an example's pixels


def similarities(blobs: list[Blob], recipe: Recipe) -> np.ndarray:
    """Return μ for each pair of blobs."""
    distances = np.zeros((len(blobs), len(blobs)))
    for name, weight in recipe.weights.items():
        if weight:
            space = features.find(name).space
            points = np.array([space.point(blob.descriptors[name]) for blob in blobs])
            distances += weight * np.array([space.lengths(points - point) for point in points])
    return np.exp(-distances / 2)


def scores(folder: Path, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of all matches, and of all non-matches."""
    paths = sorted((folder / "images").glob("*.jpg"))
    pictures = [read(path, recipe.side) for path in paths]
    recipe = segmenters.prepare(recipe)
    blobs, owners, classes, present = [], [], [], []
    for index, (path, picture) in enumerate(zip(paths, pictures, strict=True)):
        found = segment_decoded(picture, recipe)
        truth = np.asarray(Image.open(folder / "labels" / f"{path.stem}.png"))
        table = overlaps(resized(truth, found.labels.shape), found.labels)
        present.append(set(np.flatnonzero(table.sum(axis=1) > PRESENT * table.sum())))
        blobs += found.blobs
        owners += [index] * len(found.blobs)
        classes += [c.argmax() if c.max() >= PURE * c.sum() else VOID for c in table.T[1:]]

    matches, others = [], []
    for row, owner, kind in zip(similarities(blobs, recipe), owners, classes, strict=True):
        if kind != VOID:
            best = np.zeros(len(paths))
            np.maximum.at(best, owners, row)
            holds = np.delete([kind in kinds for kinds in present], owner)
            matches.append(np.delete(best, owner)[holds])
            others.append(np.delete(best, owner)[~holds])
    return np.concatenate(matches), np.concatenate(others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="MSRC, with images/ and labels/")
    parser.add_argument("--recipe", default=recipes.DEFAULT)
    arguments = parser.parse_args()

    matches, others = scores(arguments.folder, recipes.find(arguments.recipe))
    errors = np.linspace(0, 1, 1001)
    missing, passing = np.quantile(matches, errors), np.quantile(others, 1 - errors)
    equal = np.argmax(missing >= passing)
    print(f"{len(matches):,} matches, median score {np.median(matches):.3f}")
    print(f"{len(others):,} non-matches, median score {np.median(others):.3f}")
    print(f"cutoff {missing[equal]:.3f}, with {errors[equal]:.1%} of each on the wrong side")


if __name__ == "__main__":
    main()
