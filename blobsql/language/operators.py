"""Fuzzy logic on scores. Each operator names its SQL twin, in sql/objects/1-fuzzy.sql."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from blobsql.model.arrays import Floats

SIMILARITY_SQL = "score"
COMPLEMENT_SQL = "fuzzy_not"
FARTHEST = 400  # PostgreSQL's exp() raises an error rather than give 0, so distances stop here


def similarity(distances: Floats) -> Floats:
    """Return μ = exp(−d/2). An infinite distance, which stands for no blob, gives 0."""
    scores: Floats = np.exp(np.minimum(distances, FARTHEST, dtype=np.float64) * -0.5)
    scores[distances == np.inf] = 0
    return scores


def distance_at(score: float) -> float:
    """Return the largest distance whose similarity is at least `score`."""
    distance = -2 * float(np.log(score)) if score > 0 else np.inf
    return distance if distance < FARTHEST else np.inf


def complement(scores: Floats, cutoff: float) -> Floats:
    """Return Sugeno's complement, which leaves `cutoff` where it is."""
    kept = cutoff**2 * (1 - scores)
    complements: Floats = kept / (kept + (1 - cutoff) ** 2 * scores)
    return complements


class Operator(NamedTuple):
    """AND or OR. `weigh` applies a weight to scores, and `unweigh` undoes one above zero."""

    sql: str
    combine: np.ufunc
    weigh: Callable[[Floats, float], Floats]
    unweigh: Callable[[float, float], float]


AND = Operator("fuzzy_and", np.minimum, lambda s, w: 1 - w + w * s, lambda s, w: 1 - (1 - s) / w)
OR = Operator("fuzzy_or", np.maximum, lambda s, w: w * s, lambda s, w: s / w)
OPERATORS = {"AND": AND, "OR": OR}
