"""Proxies: short vectors whose distance is never more than that of the points they stand for.

A point of few dimensions is its own proxy. A longer one is reduced to its first principal
components and the length of what they leave out. By the triangle inequality, the difference of two
such lengths bounds the rest of the distance from below, and their sum bounds it from above.
"""

import numpy as np

from blobsql.model.arrays import Array, Floats, Ints
from blobsql.model.spaces import Column, Space

_STEPS = 32767  # proxies are stored as int16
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


def store(proxies: Floats, rows: Ints) -> Column:
    """Lay out (rows, axes) proxies by slot, given the (cells, slots) `rows` that fill the cells.

    `codes` is (slots, axes + 1) in units of `steps`. Its last column is the squared length, so that
    one matrix product gives distances. `lows` and `highs`, (axes, cells), box each cell in.
    """
    columns = [*proxies.T, np.einsum("ij,ij->i", proxies, proxies)]
    steps = np.array([abs(x).max(initial=1e-6) / _STEPS for x in columns], np.float32)
    codes = np.empty((len(columns), rows.size), np.int16)
    lows, highs = np.empty((2, len(columns), len(rows)), np.float32)
    for axis, column in enumerate(columns):
        cells = column[rows]
        lows[axis], highs[axis] = cells.min(axis=1), cells.max(axis=1)
        codes[axis] = np.rint(cells / steps[axis]).ravel()
    return {"codes": codes.T, "steps": steps, "lows": lows[:-1], "highs": highs[:-1]}


def rounding(squared_length: float) -> float:
    """Return how far a distance from a proxy, computed in float32, may be off."""
    return _ROUNDING * (1 + squared_length)


class Probe:
    """An example's proxy for one feature, to be compared with those of one table."""

    def __init__(self, space: Space, point: Floats, weight: float, index: Column) -> None:
        self._power, self._index = space.power, index
        proxy = project(point, index)
        given = proxy == proxy  # a sketch leaves a coordinate open with NaN
        self._by_product = space.power == 2 and np.count_nonzero(given) == len(given)
        self._proxy = (proxy if self._by_product else np.where(given, proxy, 0)).astype(np.float32)
        self._weights = given * np.float32(weight)
        norm, steps = float(self._proxy @ self._proxy), index["steps"]
        self._slack = weight * rounding(norm)
        if self._by_product:
            self._constant = weight * norm
            self._factors = steps * np.float32(weight)
            self._factors[:-1] *= -2 * self._proxy
            self._slack += float(np.add.reduce(abs(self._factors))) / 2  # half a step in each
        else:
            reach = abs(self._proxy) + _STEPS * steps[:-1]  # the largest that a difference can be
            self._slack += weight * float(steps[:-1] @ reach ** (space.power - 1))

    def to_cells(self) -> Floats:
        """Return a weighted distance that nothing in each cell is nearer than."""
        proxy = self._proxy[:, None]
        gaps = np.maximum(self._index["lows"], proxy)
        np.minimum(gaps, self._index["highs"], out=gaps)
        gaps -= proxy
        return self._total(gaps.T) - self._slack

    def read(self, slots: Ints) -> Floats:
        return self._index["codes"].take(slots, axis=0).astype(np.float32)

    def bound(self, codes: Floats, lower: bool) -> Floats:
        """Return a lower or an upper bound of the weighted distance to what `read` gave."""
        slack = -self._slack if lower else self._slack
        if not self._by_product:
            differences = np.multiply(codes.T[:-1], self._index["steps"][:-1, None], order="C")
            differences -= self._proxy[:, None]
            return self._total(differences.T) + slack
        factors = self._factors
        if not lower and "basis" in self._index:
            factors = factors.copy()
            factors[-2] *= -1
        bounds: Floats = codes @ factors
        bounds += self._constant + slack
        return bounds

    def _total(self, differences: Floats) -> Floats:
        (np.square if self._power == 2 else np.abs)(differences, out=differences)
        total: Floats = differences @ self._weights
        return total
