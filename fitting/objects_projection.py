"""Fit the projection that ships for the objects recipe's models: means, axes and probes.

    python -m fitting.objects_projection DATA

No label is read. The photos are COCO's with even ids (Lin and others, 2014), of which no figure is
reported, and some of BSDS500's training set (Arbeláez and others, 2011) for nature.
"""

import argparse
from pathlib import Path

import numpy as np

from blobsql.pictures.decoding import read
from blobsql.vision import recipes
from blobsql.vision.features.objects import prepare
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.objects.fitting import fit
from blobsql.vision.models.objects.joint_space import JointProjection
from blobsql.vision.models.projection import calibration_file, projection_file

EVERYDAY, NATURE = 100, 40


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with coco/ and bsds500/")
    folder = parser.parse_args().folder

    recipe = recipes.find("objects")
    checkpoints = [Checkpoint.find(recipe.model, role) for role in ("detector", "model")]
    paths = sorted(folder.glob("coco/images/*[02468].jpg"))[-EVERYDAY:]
    paths += sorted(folder.glob("bsds500/images/train/*.jpg"))[::5][:NATURE]
    projection = fit(*checkpoints, [read(path, recipe.side) for path in paths])
    path = projection_file(*(x.checksum for x in checkpoints))
    print(f"{len(paths)} photos; {path.write_bytes(projection.to_bytes()):,} bytes in {path}")
    recipe = prepare(recipe)
    np.save(calibration_file(recipe), JointProjection.from_bytes(recipe.frozen).mean_region())


if __name__ == "__main__":
    main()
