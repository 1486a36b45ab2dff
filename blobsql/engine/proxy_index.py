"""The index of short descriptors and histograms: a proxy for each row, and cells of similar rows.

A proxy is a short vector, and two proxies are never farther apart than the points they stand for.
A point of few dimensions is its own proxy. A longer one is reduced to its first principal
components, its head, and the length of what they leave out, its rest. The squared distance of two
points is that of their heads plus that of their rests, and by the triangle inequality the rests
are at least the difference of their lengths apart, and at most their sum.

A cell's box holds its rows' proxies, so none of them is nearer to anything than the box is.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from blobsql.model.arrays import Floats, Ints, Mask, Record
from blobsql.model.distances import Space

CELL = 128  # slots in a cell
_STEPS = np.iinfo(np.int16).max
_ROUNDING = 1e-5  # allows for float32, in proportion to 1 + the proxy's squared length
_SAMPLE = 8192  # rows that principal axes are fitted to
_WIDEST = 512  # dimensions whose principal axes are quick to find
_SPLIT_SAMPLE = 512  # rows that choose a split's axis
_CHUNK = 512


class Reduced(NamedTuple):
    """A column's proxies by row, before the cells are known."""

    proxies: Floats
    mean: Floats
    basis: Floats
    scale: float  # what the feature's weight does to a coordinate

    @classmethod
    def of(
        cls, space: Space, column: Record, rows: Ints, weight: float, pulse: Callable[[], None]
    ) -> "Reduced":
        wide = space.points(column, rows[:0]).shape[1] > _WIDEST
        sample = space.points(column, rows[:: len(rows) // (_CHUNK if wide else _SAMPLE) + 1])
        mean, basis = np.empty(0), np.empty((0, 0))
        if sample.shape[1] > space.axes:
            mean = sample.sum(axis=0) / max(len(sample), 1)
            centered = sample - mean
            if wide:  # any orthonormal axes give true bounds, and these are near the principal ones
                basis = np.linalg.qr(centered.T @ (centered @ centered[: space.axes].T))[0]
            else:
                basis = np.linalg.eigh(centered.T @ centered)[1][:, : -space.axes - 1 : -1]
        proxies = []
        for some in np.array_split(rows, len(rows) // _CHUNK + 1):
            pulse()
            proxies.append(project(space.points(column, some), mean, basis).astype(np.float32))
        return cls(np.concatenate(proxies), mean, basis, weight ** (1 / space.power))


class Cells(NamedTuple):
    """The leaves of a k-d tree over a table's proxies."""

    rows: Ints  # (cells, slots in each)
    images: Ints  # likewise: the image of each of those rows
    slots: Ints  # by row: one slot that holds it
    area: Floats  # by cell: that of its largest blob
    center: Mask  # by cell: centre blobs have cells of their own, as a query can ask for them alone

    @classmethod
    def of(
        cls,
        features: Sequence[Reduced],
        owners: Ints,
        area: Floats,
        center: Mask,
        pulse: Callable[[], None],
    ) -> "Cells":
        """Halve the rows along their widest axis, again and again, until they fit a cell.

        Only the features that have weight decide, or else the first.
        """
        weighed = [x.proxies * x.scale for x in features if x.scale]
        proxies = np.hstack(weighed or [x.proxies for x in features[:1]] or [area[:, None]])
        leaves = [np.empty((0, CELL), np.intp)]
        waiting = [rows for rows in (np.flatnonzero(center), np.flatnonzero(~center)) if len(rows)]
        while waiting:
            pulse()
            rows = waiting.pop()
            if len(rows) <= CELL:
                leaves.append(np.resize(rows, (1, CELL)))
                continue
            sample = proxies.take(rows[:: len(rows) // _SPLIT_SAMPLE + 1], axis=0)
            half = CELL * ((len(rows) + CELL - 1) // CELL // 2)
            rows = rows[proxies[rows, sample.var(axis=0).argmax()].argpartition(half)]
            waiting += [rows[half:], rows[:half]]
        rows, slots = np.concatenate(leaves, dtype=np.int32), np.empty(len(owners), np.int32)
        slots[rows.ravel()] = np.arange(rows.size)
        return cls(rows, owners[rows], slots, area[rows].max(axis=1), center[rows[:, 0]])


class Proxies(NamedTuple):
    """One feature's proxies in a table."""

    codes: Ints  # (slots, axes + 1): a proxy and its squared length, so a product gives distances
    steps: Floats  # what a code of 1 stands for, in each of those columns
    lows: Floats  # (axes, cells): one corner of each cell's box
    highs: Floats  # and the other
    mean: Floats  # what points are measured from; empty if they are their own proxies
    basis: Floats  # (dimensions, axes − 1): the principal axes; likewise

    @classmethod
    def of(cls, reduced: Reduced, cells: Cells) -> "Proxies":
        proxies, mean, basis, _ = reduced
        columns = [*proxies.T, np.einsum("ij,ij->i", proxies, proxies)]
        steps = np.array([abs(x).max(initial=1e-6) / _STEPS for x in columns], np.float32)
        codes = np.empty((len(columns), cells.rows.size), np.int16)
        lows, highs = np.empty((2, len(columns), len(cells.rows)), np.float32)
        for axis, column in enumerate(columns):
            values = column[cells.rows]
            lows[axis], highs[axis] = values.min(axis=1), values.max(axis=1)
            codes[axis] = np.rint(values / steps[axis]).ravel()
        return cls(codes.T, steps, lows[:-1], highs[:-1], mean, basis)


def project(points: Floats, mean: Floats, basis: Floats) -> Floats:
    """Return the proxies of (..., dimensions) points."""
    if not basis.size:
        return points
    centered = points - mean
    head = centered @ basis
    rest = np.vecdot(centered, centered) - np.vecdot(head, head)
    return np.concatenate([head, np.sqrt(np.maximum(rest, 0))[..., None]], axis=-1)


def gaps(lows: Floats, highs: Floats, proxy: Floats) -> Floats:
    """Return the way from a proxy to the nearest point of (axes, cells) boxes, as (cells, axes)."""
    nearest = np.maximum(lows, proxy[:, None])
    np.minimum(nearest, highs, out=nearest)
    nearest -= proxy[:, None]
    return nearest.T


def rounding(squared_length: float) -> float:
    """Return how far a distance from a proxy, computed in float32, may be off."""
    return _ROUNDING * (1 + squared_length)


class Probe:
    """An example's proxy for one feature, to be compared with those of one table.

    Stored proxies are rounded to their steps, and the arithmetic is float32. `_slack` is the most
    that the two can change a distance: it is taken from lower bounds, and added to upper ones.
    """

    def __init__(self, space: Space, point: Floats, weight: float, index: Proxies) -> None:
        self._power, self._index = space.power, index
        proxy = project(point, index.mean, index.basis)
        given = proxy == proxy  # a sketch leaves a coordinate open with NaN
        self._by_product = space.power == 2 and np.count_nonzero(given) == len(given)
        self._proxy = (proxy if self._by_product else np.where(given, proxy, 0)).astype(np.float32)
        self._weights = given * np.float32(weight)
        norm, steps = float(self._proxy @ self._proxy), index.steps
        self._slack = weight * rounding(norm)
        if self._by_product:  # |p − x|² = |p|² − 2·p·x + |x|²
            self._constant = weight * norm
            self._factors = steps * np.float32(weight)
            self._factors[:-1] *= -2 * self._proxy
            self._slack += float(np.add.reduce(abs(self._factors))) / 2  # half a step in each
        else:
            reach = abs(self._proxy) + _STEPS * steps[:-1]  # the largest that a difference can be
            self._slack += weight * float(steps[:-1] @ reach ** (space.power - 1))

    def to_cells(self) -> Floats:
        """Return a weighted distance that nothing in each cell is nearer than."""
        index = self._index
        return self._total(gaps(index.lows, index.highs, self._proxy)) - self._slack

    def read(self, slots: Ints) -> Floats:
        return self._index.codes.take(slots, axis=0).astype(np.float32)

    def bound(self, codes: Floats, lower: bool) -> Floats:
        """Return a lower or an upper bound of the weighted distance to what `read` gave."""
        slack = -self._slack if lower else self._slack
        if not self._by_product:
            differences = np.multiply(codes.T[:-1], self._index.steps[:-1, None], order="C")
            differences -= self._proxy[:, None]
            return self._total(differences.T) + slack
        factors = self._factors
        if not lower and self._index.basis.size:
            # The last axis is the rest's length. Turning the example's round makes (r − s)²,
            # as near as two rests can be, into (r + s)², as far as they can be.
            factors = factors.copy()
            factors[-2] *= -1
        bounds: Floats = codes @ factors
        bounds += self._constant + slack
        return bounds

    def _total(self, differences: Floats) -> Floats:
        (np.square if self._power == 2 else np.abs)(differences, out=differences)
        total: Floats = differences @ self._weights
        return total
