"""Fuzzy AND, OR and NOT on arrays of scores. Each names the SQL function that does the same."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from blobsql.model.arrays import Floats

COMPLEMENT_SQL = "fuzzy_not"


def complement(scores: Floats, cutoff: float) -> Floats:
    """Return the fuzzy NOT of scores: Sugeno's complement, whose fixed point is `cutoff`."""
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
