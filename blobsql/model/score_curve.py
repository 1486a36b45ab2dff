"""How a distance becomes a score."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from blobsql.model.arrays import Floats

_REACH = 200  # PostgreSQL's exp() raises an error rather than give 0 or infinity, so it stops here
_SATURATED = -36  # from this exponent down, 1 + exp() is 1 to the last bit or two


class Curve(NamedTuple):
    """μ = 1 / (1 + exp((d − middle) / width)), which is 0.5 at `middle`. `width` is above zero.

    In SQL it is `blobsql.score(distance, middle, width)`.
    """

    middle: float
    width: float

    def scores(self, distances: Floats) -> Floats:
        """Return μ for each distance. Infinity, which stands for no blob, gives 0."""
        exponents = np.subtract(distances, self.middle, dtype=np.float64) / self.width
        scores: Floats = (distances < np.inf) / (1 + np.exp(exponents.clip(-_REACH, _REACH)))
        return scores

    def distance_at(self, score: float) -> float:
        """Return the largest distance that scores at least `score`."""
        if score <= math.exp(-_REACH):
            return math.inf
        exponent = math.log((1 - score) / score) if score < 1 else _SATURATED
        return self.middle + self.width * exponent


class Decay(NamedTuple):
    """μ = exp(−d/2), for an example without a curve. In SQL it is `blobsql.score(distance)`."""

    def scores(self, distances: Floats) -> Floats:
        """Return μ for each distance. Infinity, which stands for no blob, gives 0."""
        exponents = np.minimum(distances, 2 * _REACH, dtype=np.float64) * -0.5
        return np.where(distances < np.inf, np.exp(exponents), 0)

    def distance_at(self, score: float) -> float:
        """Return the largest distance that scores at least `score`."""
        return -2 * math.log(score) if score > math.exp(-_REACH) else math.inf


Falloff: TypeAlias = Curve | Decay  # its fields are the SQL function's further arguments
DECAY = Decay()
