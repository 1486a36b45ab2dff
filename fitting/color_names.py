"""Fit the colour-name model, and print its agreement with people and its coefficients.

    python -m fitting.color_names DATA/color-names

The folder holds basic11_counts.tsv: for each CIELAB cell, how often people answered each basic
name. The answers are from Randall Munroe's colour survey, as tabulated by Jeffrey Heer and Maureen
Stone, "Color Naming Models for Color Selection, Image Editing and Palette Design", 2012
(© 2011 Stanford University, BSD licence).
The printed table belongs in blobsql/vision/pixels/color_names.py.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from blobsql.vision.pixels.color_names import NAMES, probabilities, terms

FOLDS = 5
# People seldom answered "white", and photos are full of muted colours, so the plain fit calls over
# a third of their pixels grey and almost none white. These log-odds lean the other way.
LEANING = {"white": 1.5, "grey": -1.0}


def fit(planes, counts):
    """Return the coefficients (11, 10) under which the answers are likeliest, with the leaning."""
    cells, names = counts.nonzero()
    model = LogisticRegression(solver="newton-cholesky", fit_intercept=False)
    coefficients = model.fit(terms(planes).T[cells], names, counts[cells, names]).coef_
    coefficients[:, 0] += [LEANING.get(name, 0) for name in NAMES]
    return coefficients.round(2)


def agreement(counts, chosen):
    """Return the share of all answers that give the name chosen for their cell."""
    return counts[np.arange(len(counts)), chosen].sum() / counts.sum()


def held_out_names(planes, counts):
    """Name each cell with a model fitted to the other folds."""
    folds = np.random.default_rng(0).permutation(len(counts)) % FOLDS
    chosen = np.empty(len(counts), int)
    for fold in range(FOLDS):
        held = folds == fold
        chosen[held] = (fit(planes[:, ~held], counts[~held]) @ terms(planes[:, held])).argmax(0)
    return chosen


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    table = np.genfromtxt(parser.parse_args().folder / "basic11_counts.tsv", names=True)
    planes = np.stack([table[axis] for axis in "Lab"])
    counts = np.stack([table[name] for name in NAMES], axis=1)

    print(f"held-out cells   {agreement(counts, held_out_names(planes, counts)):.2%}")
    print(f"committed model  {agreement(counts, probabilities(planes).argmax(1)):.2%}")
    print(f"ceiling          {agreement(counts, counts.argmax(1)):.2%}")
    for name, row in zip(NAMES, fit(planes, counts), strict=True):
        print(f"""    {f'"{name}":':9} ({", ".join(f"{value:6.2f}" for value in row)}),""")


if __name__ == "__main__":
    main()
