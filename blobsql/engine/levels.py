"""Cosines and scores as single bytes, called levels. A level stands for a narrow range of values.

For each image, an index knows a lower and an upper level between which the true level lies. The
bounds are *tight* where the two are equal.
"""

from typing import NamedTuple

import numpy as np

from blobsql.model.arrays import Bytes, Floats
from blobsql.model.score_curve import Falloff

TOP = 255
STEP = 0.005  # the range of cosines of a level. Level 0 also has all lower ones
ORIGIN = -0.25  # the cosine at which level 0 starts
ROUNDING = 1e-4  # a cosine may lie this far outside its level, if it was computed in float32

# The scores at which levels 1 to TOP start. They are evenly spaced in log odds.
_SCORE_EDGES = 1 / (1 + np.exp(-np.linspace(-8, 12, TOP)))


class Scale(NamedTuple):
    """The lowest and the highest score that each level stands for."""

    lowest: Floats
    highest: Floats


# It allows for the rounding of scores.
SCORE_SCALE = Scale(
    np.append(0, _SCORE_EDGES * (1 - 1e-9)), np.append(_SCORE_EDGES * (1 + 1e-9), 1)
)


def of_scores(scores: Floats) -> Bytes:
    """Return each score's level on `SCORE_SCALE`."""
    levels: Bytes = _SCORE_EDGES.searchsorted(scores, "right").astype(np.uint8)
    return levels


def of_cosines(cosines: Floats, origin: "float | Floats" = ORIGIN) -> Bytes:
    """Return each cosine's level. −∞, which stands for no row, gives level 0."""
    levels: Bytes = ((cosines - origin) * (1 / STEP)).clip(0, TOP).astype(np.uint8)
    return levels


def cosine_scale(curve: Falloff, weight: float, origin: float) -> Scale:
    """Return the scale of the levels of cosines, for the distance `weight`·(1 − cosine)."""
    edges = origin + STEP * np.arange(1, TOP + 1)
    lowest, highest = np.append(-np.inf, edges - ROUNDING), np.append(edges + ROUNDING, 1)
    return Scale(*(curve.scores(weight * np.maximum(1 - x, 0)) for x in (lowest, highest)))
