"""The curves that turn a distance into a score in 0..1."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from blobsql.model.arrays import Floats

_EXP_LIMIT = 200  # SQL has this limit, since PostgreSQL's exp() fails on underflow and overflow
_SATURATED = -36  # from this exponent down, 1 + exp() is 1 to the last bit or two


class Curve(NamedTuple):
    """A logistic curve: μ = 1 / (1 + exp((d − middle) / width)).

    It is 0.5 at `middle`, and `width` is above zero.
    In SQL it is `blobsql.score(distance, middle, width)`.
    """

    middle: float
    width: float

    def scores(self, distances: Floats) -> Floats:
        """Return μ for each distance. Infinity, which stands for no blob, gives 0."""
        exponents = np.subtract(distances, self.middle, dtype=np.float64) / self.width
        scores: Floats = (distances < np.inf) / (
            1 + np.exp(exponents.clip(-_EXP_LIMIT, _EXP_LIMIT))
        )
        return scores

    def distance_at(self, score: float) -> float:
        """Return the largest distance that scores at least `score`."""
        if score <= math.exp(-_EXP_LIMIT):
            return math.inf
        exponent = math.log((1 - score) / score) if score < 1 else _SATURATED
        return self.middle + self.width * exponent


class Decay(NamedTuple):
    """μ = exp(−d/2), for an example without a curve. In SQL it is `blobsql.score(distance)`."""

    def scores(self, distances: Floats) -> Floats:
        """Return μ for each distance. Infinity, which stands for no blob, gives 0."""
        exponents = np.minimum(distances, 2 * _EXP_LIMIT, dtype=np.float64) * -0.5
        return np.where(distances < np.inf, np.exp(exponents), 0)

    def distance_at(self, score: float) -> float:
        """Return the largest distance that scores at least `score`."""
        return -2 * math.log(score) if score > math.exp(-_EXP_LIMIT) else math.inf


Falloff: TypeAlias = Curve | Decay  # its fields are `blobsql.score`'s arguments after the first
DECAY = Decay()
