"""Mixtures of Gaussians with full covariances, fitted by EM (section 3).

A Gaussian's log density is linear in a point's quadratic terms, and its parameters follow from the
weighted sums of those terms. So both steps are matrix products, for many mixtures at once.
They are written out here, as BLAS would start threads, which on a busy machine cost ten times more
than such small products do.
"""

from dataclasses import dataclass
from math import comb, log

import numpy as np

from blobsql.model.arrays import Floats, Ints, offsets_of
from blobsql.vision.pixels.kernels import kernel

MOST_ITERATIONS = 10
LEAST_GAIN = 0.01
# The 45 terms of 8 dimensions are read in fives, which is as fast as BLAS.
_STRIDE = 5
# A Gaussian always keeps a trace of every point: it can't become empty, nor a number subnormal.
_LEAST_LOG_SHARE = np.float32(-30)


@dataclass(frozen=True, eq=False)
class Mixture:
    """`coefficients @ terms` is each Gaussian's weighted log density, (groups, points).

    `likelihood` is the mean log likelihood of the points that it was fitted to.
    """

    coefficients: Floats
    likelihood: float

    def assign(self, points: Floats) -> Ints:
        """Return the likeliest Gaussian for each of (8, points)."""
        groups: Ints = _log_densities(self.coefficients, quadratic_terms(points)).argmax(axis=0)
        return groups

    def description_length(self, count: int) -> float:
        """Return the cost, in nats, of the mixture and of `count` independent points under it."""
        parameters = self.coefficients.size - 1
        return parameters / 2 * log(count) - count * self.likelihood


def quadratic_terms(points: Floats) -> Floats:
    """Return 1, each coordinate, and each product of two, for (dimensions, points)."""
    extended = np.vstack([np.ones_like(points[0]), points])
    terms = np.empty((comb(len(extended) + 1, 2), points.shape[1]), points.dtype)
    rest = terms
    for row, factor in enumerate(extended):
        np.multiply(factor, extended[row:], out=rest[: len(extended) - row])
        rest = rest[len(extended) - row :]
    return terms


def fit(points: Floats, starts: list[Floats], spread: Floats, ridge: Floats) -> list[Mixture]:
    """Fit a mixture to (8, points) from each (groups, 8) array of means.

    `spread` is each dimension's deviation at the start. `ridge` is a deviation too, that of noise
    which every Gaussian is taken to hold, so that none collapses onto a flat colour.
    """
    terms = quadratic_terms(points)
    groups = np.array([len(means) for means in starts])
    offsets = offsets_of(groups)
    moments = quadratic_terms(np.vstack(starts).T).T / groups.repeat(groups)[:, None]
    coefficients = _maximize(moments.astype(np.float32, order="C"), spread**2)
    shares, likelihoods = _expect(_log_densities(coefficients, terms), offsets)
    for _ in range(MOST_ITERATIONS):
        coefficients = _maximize(_moments(shares, terms), ridge**2)
        before = likelihoods
        shares, likelihoods = _expect(_log_densities(coefficients, terms), offsets)
        if (likelihoods - before < LEAST_GAIN * abs(before)).all():
            break
    parts = np.split(coefficients, offsets[1:-1])
    return list(map(Mixture, parts, likelihoods.tolist()))


def _expect(densities: Floats, offsets: Ints) -> tuple[Floats, Floats]:
    """Turn log densities into each Gaussian's share of each point, and mixtures' likelihoods."""
    peaks = _subtract_peaks(densities, offsets)
    shares = np.exp(densities, out=densities)
    totals = _normalize(shares, offsets)
    return shares, (peaks + np.log(totals)).mean(axis=1)


@kernel
def _log_densities(coefficients: Floats, terms: Floats) -> Floats:
    """Return `coefficients @ terms`, (Gaussians, points)."""
    densities = np.zeros((len(coefficients), terms.shape[1]), np.float32)
    for t in range(0, len(terms), _STRIDE):
        for g in range(len(coefficients)):
            a, b, c, d, e = coefficients[g, t : t + _STRIDE]
            for i in range(terms.shape[1]):
                densities[g, i] += (
                    a * terms[t, i]
                    + b * terms[t + 1, i]
                    + c * terms[t + 2, i]
                    + d * terms[t + 3, i]
                    + e * terms[t + 4, i]
                )
    return densities


@kernel
def _moments(shares: Floats, terms: Floats) -> Floats:
    """Return `shares @ terms.T` over the number of points, (Gaussians, terms)."""
    count = terms.shape[1]
    moments = np.empty((len(shares), len(terms)), np.float32)
    for t in range(0, len(terms), _STRIDE):
        for g in range(len(shares)):
            a = b = c = d = e = np.float32(0)
            for i in range(count):
                a += shares[g, i] * terms[t, i]
                b += shares[g, i] * terms[t + 1, i]
                c += shares[g, i] * terms[t + 2, i]
                d += shares[g, i] * terms[t + 3, i]
                e += shares[g, i] * terms[t + 4, i]
            for step, total in enumerate((a, b, c, d, e)):
                moments[g, t + step] = total / count
    return moments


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
