"""Fit the projection that ships for the semantic recipe's model: means, principal axes and a bank.

    python -m fitting.semantic_projection DATA

No label is read. The photos are BSDS500's training set (Arbeláez and others, 2011) and Corel-5k
(Duygulu and others, 2002), less any that is also in a set on which figures are reported. The means
come from BSDS500 alone, because Corel-5k's small pictures reach the model blurred.
"""

import argparse
from pathlib import Path

import faiss
import numpy as np
from PIL import Image

from blobsql.pictures.decoding import read
from blobsql.vision import recipes, segmenters
from blobsql.vision.models.checkpoint import Checkpoint, freeze
from blobsql.vision.models.pooling import pool
from blobsql.vision.models.projection import DIMENSIONS, Axes, Projection, projection_file, unit
from blobsql.vision.models.tokens import infer, means, tokens
from blobsql.vision.regions import Regions

SHARP, SMALL = "bsds500/images/train/*.jpg", "corel5k/images/*.jpeg"
REPORTED = ("bsds500/images/val/*.jpg", "corel1k/*/*.jpg", "msrc/images/*.jpg")
SAME_PHOTO = 0.9  # correlation of 16×16 thumbnails
BANK = 4096


def thumbnails(paths):
    small = np.array([Image.open(path).convert("L").resize((16, 16)) for path in paths], float)
    small -= small.mean(axis=2, keepdims=True)  # Or all landscapes look alike.
    return unit(small.reshape(len(paths), -1))


def unreported(folder, pattern):
    """Return the photos that match `pattern` and are in no reported set."""
    paths = sorted(folder.glob(pattern))
    reported = thumbnails([path for pattern in REPORTED for path in folder.glob(pattern)])
    seen = (thumbnails(paths) @ reported.T).max(axis=1) > SAME_PHOTO
    print(f"{pattern}: {len(paths)} photos, {seen.sum()} left out")
    return [path for path, skip in zip(paths, seen, strict=True) if not skip]


def describe(path, recipe, mean):
    """Return a photo's class token, and the directions of its regions from the mean patch."""
    picture = read(path, recipe.side)
    regions = Regions.of(picture, recipe, segmenters.cut(picture, recipe))
    outputs = tokens(picture, recipe)
    focus = recipes.find("semantic").settings["focus"]
    return outputs.whole, unit(pool(outputs.patches - mean, regions.labels, regions.count, focus))


def principal_axes(directions):
    return np.linalg.eigh(directions.T @ directions).eigenvectors[:, ::-1][:, :DIMENSIONS]


def typical(directions):
    """Return BANK centres, by spherical k-means."""
    kmeans = faiss.Kmeans(DIMENSIONS, BANK, niter=10, spherical=True, min_points_per_centroid=1)
    kmeans.train(directions)
    return kmeans.centroids


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with bsds500/, corel5k/, corel1k/ and msrc/")
    folder = parser.parse_args().folder

    recipe = recipes.find("semantic").with_options({"join": 1.0})  # Joining needs the bank.
    checkpoint = Checkpoint.find(recipe.model)
    sharp, small = unreported(folder, SHARP), unreported(folder, SMALL)
    patch_mean, whole_mean = means(infer([read(path, recipe.side) for path in sharp], checkpoint))
    recipe = freeze(
        recipe, {"model": checkpoint}, Projection.random(patch_mean, whole_mean).to_bytes()
    )

    described = [describe(path, recipe, patch_mean) for path in sharp + small]
    wholes = unit(np.stack([whole for whole, _ in described]) - whole_mean)
    regions = np.concatenate([regions for _, regions in described])
    patches = Axes(patch_mean, principal_axes(regions))
    bank = typical(unit(regions @ patches.basis))
    projection = Projection(patches, Axes(whole_mean, principal_axes(wholes)), bank)

    path = projection_file(checkpoint.checksum)
    print(f"{len(regions):,} regions; {path.write_bytes(projection.to_bytes()):,} bytes in {path}")


if __name__ == "__main__":
    main()
