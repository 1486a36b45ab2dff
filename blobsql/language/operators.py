"""AND, OR, NOT and blend on arrays of scores. Each names the SQL function that does the same."""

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
    """A way to combine scores: `weigh` applies a weight to each, and `combine` merges the results.

    `unweigh` undoes a weight above zero. An operator is `conjunctive` if its result never exceeds
    any weighted operand, so that every operand must score well.
    """

    sql: str
    conjunctive: bool
    combine: np.ufunc
    weigh: Callable[[Floats, float], Floats]
    unweigh: Callable[[float, float], float]


AND = Operator(
    "fuzzy_and", True, np.minimum, lambda s, w: 1 - w + w * s, lambda s, w: 1 - (1 - s) / w
)
OR = Operator("fuzzy_or", False, np.maximum, lambda s, w: w * s, lambda s, w: s / w)
# The weighted geometric mean, for weights that sum to 1.
BLEND = Operator(
    "fuzzy_blend", True, np.multiply, lambda s, w: s**w, lambda s, w: min(max(s, 0), 1) ** (1 / w)
)
OPERATORS = {"AND": AND, "OR": OR, "blend": BLEND}
