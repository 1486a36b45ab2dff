"""Mixtures of Gaussians with full covariances, fitted by EM (section 3).

A Gaussian's log density is linear in a point's quadratic terms, and its parameters follow from the
weighted sums of those terms. So both steps are matrix products, for many mixtures at once.
"""

from dataclasses import dataclass

import numpy as np

from blobsql.arrays import Floats, Ints, offsets_of
from blobsql.kernels import kernel

MOST_ITERATIONS = 10
LEAST_GAIN = 0.01
# A Gaussian always keeps a trace of every point: it can't become empty, nor a number subnormal.
_LEAST_LOG_SHARE = np.float32(-30)


@dataclass(frozen=True, eq=False)
class Mixture:
    """`coefficients @ terms` is each Gaussian's weighted log density, (groups, points).

    `likelihood` is the mean log likelihood of the points that it was fitted to.
    """

    coefficients: Floats
    likelihood: float


def quadratic_terms(points: Floats) -> Floats:
    """Return 1, each coordinate, and each product of two, for (dimensions, points)."""
    extended = np.vstack([np.ones_like(points[0]), points])
    return np.vstack([extended[row] * extended[row:] for row in range(len(extended))])


def fit(points: Floats, starts: list[Floats], spread: float, ridge: Floats) -> list[Mixture]:
    """Fit a mixture to (dimensions, points) from each (groups, dimensions) array of means.

    Gaussians start round, with a deviation of `spread`. `ridge` is added to their variances.
    """
    terms = quadratic_terms(points)
    columns = np.ascontiguousarray(terms.T)
    groups = np.array([len(means) for means in starts])
    offsets = offsets_of(groups)
    moments = quadratic_terms(np.vstack(starts).T).T / groups.repeat(groups)[:, None]
    coefficients = _maximize(moments.astype(np.float32, order="C"), np.full_like(ridge, spread**2))
    shares, likelihoods = _expect(coefficients @ terms, offsets)
    for _ in range(MOST_ITERATIONS):
        coefficients = _maximize(shares @ columns / np.float32(len(columns)), ridge)
        before = likelihoods
        shares, likelihoods = _expect(coefficients @ terms, offsets)
        if (likelihoods - before < LEAST_GAIN * abs(before)).all():
            break
    parts = np.split(coefficients, offsets[1:-1])
    return list(map(Mixture, parts, likelihoods.tolist()))


def _expect(densities: Floats, offsets: Ints) -> tuple[Floats, Floats]:
    """Turn log densities into each Gaussian's share of each point; add each mixture's likelihood."""
    peaks = _subtract_peaks(densities, offsets)
    shares = np.exp(densities, out=densities)
    totals = _normalize(shares, offsets)
    return shares, (peaks + np.log(totals)).mean(axis=1)


@kernel
def _subtract_peaks(densities: Floats, offsets: Ints) -> Floats:
    count = densities.shape[1]
    peaks = np.empty((len(offsets) - 1, count), np.float32)
    for mixture in range(len(peaks)):
        first, end = offsets[mixture], offsets[mixture + 1]
        for i in range(count):
            peaks[mixture, i] = densities[first, i]
        for row in range(first + 1, end):
            for i in range(count):
                peaks[mixture, i] = max(peaks[mixture, i], densities[row, i])
        for row in range(first, end):
            for i in range(count):
                densities[row, i] = max(densities[row, i] - peaks[mixture, i], _LEAST_LOG_SHARE)
    return peaks


@kernel
def _normalize(shares: Floats, offsets: Ints) -> Floats:
    count = shares.shape[1]
    totals = np.zeros((len(offsets) - 1, count), np.float32)
    for mixture in range(len(totals)):
        for row in range(offsets[mixture], offsets[mixture + 1]):
            for i in range(count):
                totals[mixture, i] += shares[row, i]
        for row in range(offsets[mixture], offsets[mixture + 1]):
            for i in range(count):
                shares[row, i] /= totals[mixture, i]
    return totals


@kernel
def _maximize(moments: Floats, ridge: Floats) -> Floats:
    """Turn each Gaussian's weighted means of the terms into its log density's coefficients.

    Sweeping the matrix [[1, μ], [μ, Σ + μμᵀ]] on every pivot leaves the negative of its inverse,
    whose quadratic form is 1 + (x − μ)ᵀΣ⁻¹(x − μ). The pivots multiply to det Σ.
    """
    count, size = len(moments), len(ridge) + 1
    # Gaussians run along the last axis, so that the processor sweeps several at a time.
    matrix = np.empty((size, size, count))
    for g in range(count):
        term = 0
        for i in range(size):
            for j in range(i, size):
                matrix[i, j, g] = matrix[j, i, g] = moments[g, term] / np.float64(moments[g, 0])
                term += 1
        for i in range(1, size):
            matrix[i, i, g] += ridge[i - 1]

    determinant, inverse, column = np.ones(count), np.empty(count), np.empty((size, count))
    for pivot in range(size):
        for g in range(count):
            determinant[g] *= matrix[pivot, pivot, g]
            inverse[g] = 1 / matrix[pivot, pivot, g]
        for i in range(size):
            for g in range(count):
                column[i, g] = matrix[i, pivot, g]
        for i in range(size):
            for j in range(size):
                for g in range(count):
                    matrix[i, j, g] -= column[i, g] * column[j, g] * inverse[g]
        for i in range(size):
            for g in range(count):
                matrix[i, pivot, g] = matrix[pivot, i, g] = column[i, g] * inverse[g]
        for g in range(count):
            matrix[pivot, pivot, g] = -inverse[g]

    coefficients = np.empty(moments.shape, np.float32)
    for g in range(count):
        scale = moments[g, 0] / np.sqrt((2 * np.pi) ** (size - 1) * determinant[g])
        matrix[0, 0, g] += 1 + 2 * np.log(scale)
        term = 0
        for i in range(size):
            for j in range(i, size):
                coefficients[g, term] = matrix[i, j, g] / (2 if i == j else 1)
                term += 1
    return coefficients
