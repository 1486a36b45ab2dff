"""Retrieval metrics: precision at k, average precision, and confidence intervals for means."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit  # type: ignore[import-untyped, unused-ignore]

from blobsql.model.arrays import Floats

CONFIDENCE = 0.95
RECALLS = np.arange(1, 21) / 20
_DIGITS = 12  # means are rounded, so that floating-point error doesn't break a tie


class Estimate(NamedTuple):
    """A mean with its confidence interval. `low` and `high` are None for a single value."""

    mean: float
    low: float | None
    high: float | None

    def text(self, form: str = ".3f") -> str:
        """Return "mean (low, high)", with each number in the format `form`."""
        if self.low is None:
            return f"{self.mean:{form}}"
        return f"{self.mean:{form}} ({self.low:{form}}, {self.high:{form}})"


def precision(hits: Sequence[int], k: int) -> float:
    """Return precision at `k`. `hits` are the ranks of the relevant results, ascending from 1."""
    return sum(rank <= k for rank in hits) / k


def average_precision(hits: Sequence[int], relevant: int, depth: int) -> float:
    """Return the average precision of a ranking that was cut off at `depth`.

    It divides by the smaller of `relevant` and `depth`, so that a perfect ranking always scores 1.
    """
    return float(_precisions(hits).sum()) / min(relevant, depth)


def curve(hits: Sequence[int], relevant: int) -> Floats:
    """Return the interpolated precision at each of RECALLS, or 0 where that is never reached."""
    best = np.maximum.accumulate(np.append(_precisions(hits), 0)[::-1])[::-1]
    points: Floats = best[(np.arange(1, len(hits) + 1) / relevant).searchsorted(RECALLS)]
    return points


def _precisions(hits: Sequence[int]) -> Floats:
    precisions: Floats = np.arange(1, len(hits) + 1) / np.array(hits, float)
    return precisions


def estimate(groups: Iterable[Sequence[float]], lowest: float = 0) -> Estimate:
    """Return the mean of the groups' means, with Student's interval, kept within `lowest`..1.

    For several groups the degrees of freedom are Welch and Satterthwaite's.
    """
    samples = [np.asarray(group, float) for group in groups]
    mean = round(float(np.mean([sample.mean() for sample in samples])), _DIGITS)
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() < 2:
        return Estimate(mean, None, None)
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes / len(samples) ** 2
    if not variances.any():
        return Estimate(mean, mean, mean)
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variances.sum()))
    return Estimate(mean, max(mean - margin, lowest), min(mean + margin, 1))
