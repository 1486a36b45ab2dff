"""Proxies: short vectors whose distance is never more than that of the points they stand for.

A point of few dimensions is its own proxy. A longer one is reduced to its first principal
components and the length of what they leave out. By the triangle inequality, the difference of two
such lengths bounds the rest of the distance from below, and their sum bounds it from above.
"""

import numpy as np

from blobsql.arrays import Array, Floats
from blobsql.spaces import Column, Space

_ROUNDING = 1e-5  # allows for float32, in proportion to 1 + the proxy's squared length


def fit(space: Space, sample: Floats) -> dict[str, Array]:
    """Return the `mean` and `basis` that reduce points like those in `sample`, if they need it."""
    if sample.shape[1] <= space.axes:
        return {}
    mean = sample.sum(axis=0) / max(len(sample), 1)
    centered = sample - mean
    _, vectors = np.linalg.eigh(centered.T @ centered)
    return {"mean": mean, "basis": vectors[:, : -space.axes - 1 : -1]}


def project(points: Floats, reduction: Column) -> Floats:
    """Return the proxies of (..., dimensions) points."""
    if "basis" not in reduction:
        return points
    centered = points - reduction["mean"]
    head = centered @ reduction["basis"]
    rest = np.einsum("...i,...i", centered, centered) - np.einsum("...i,...i", head, head)
    return np.concatenate([head, np.sqrt(np.maximum(rest, 0))[..., None]], axis=-1)


def with_norms(proxies: Floats) -> Floats:
    """Append each proxy's squared length, so that one matrix product gives distances."""
    return np.column_stack([proxies, np.einsum("ij,ij->i", proxies, proxies)]).astype(np.float32)


def rounding(squared_length: float) -> float:
    """Return how far a distance from a proxy, computed in float32, may be off."""
    return _ROUNDING * (1 + squared_length)


class Probe:
    """An example's proxy for one feature, to be compared with those of one table."""

    def __init__(self, space: Space, point: Floats, weight: float, index: Column) -> None:
        self._power, self._weight, self._index = space.power, weight, index
        proxy = project(point, index).astype(np.float32)
        self._given = ~np.isnan(proxy)  # a sketch may leave coordinates open
        self._by_product = space.power == 2 and bool(self._given.all())
        self._proxy = proxy if self._by_product else np.where(self._given, proxy, 0)
        self._norm = float(self._proxy @ self._proxy)
        self._slack = rounding(self._norm)

    def to_cells(self) -> Floats:
        """Return a weighted distance that nothing in each cell is nearer than."""
        proxy = self._proxy[:, None]
        gaps = np.maximum(self._index["lows"], proxy)
        np.minimum(gaps, self._index["highs"], out=gaps)
        gaps -= proxy
        return self._total(gaps.T) - self._weight * self._slack

    def to_rows(self, rows: Floats, lower: bool) -> Floats:
        """Return a lower or an upper bound of the weighted distance to `with_norms` rows."""
        slack = -self._slack if lower else self._slack
        if not self._by_product:
            return self._total(rows[:, :-1] - self._proxy) + self._weight * slack
        factors = np.empty(rows.shape[1], np.float32)
        factors[:-1], factors[-1] = self._proxy * (-2 * self._weight), self._weight
        if not lower and "basis" in self._index:
            factors[-2] *= -1
        bounds: Floats = rows @ factors
        bounds += self._weight * (self._norm + slack)
        return bounds

    def _total(self, differences: Floats) -> Floats:
        (np.square if self._power == 2 else np.abs)(differences, out=differences)
        total: Floats = differences @ (self._given * np.float32(self._weight))
        return total
