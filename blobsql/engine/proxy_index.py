"""The index of short descriptors and histograms: a k-d tree over a proxy of each row.

A proxy is a short vector that stands for a point. Two proxies are never farther apart than their
points. A point of few dimensions is its own proxy. A longer one is reduced to its first principal
components and the length of the residual that they leave out. The squared distance between two
points is that between their components plus that between their residuals. By the triangle
inequality, the residuals are at least the difference of their lengths apart, and at most the sum.

A cell is a leaf of the tree. Its bounding box holds its rows' proxies, so the distance from an
example to the box is a lower bound for all of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blobsql.engine.tuning import CancelCheck, Context
from blobsql.model.arrays import Floats, Ints, Mask, Record
from blobsql.model.distances import Space, WeightedFeature

_LARGEST_CODE = np.iinfo(np.int16).max
_ROUNDING = 1e-5  # allows for float32, in proportion to 1 + the proxy's squared length
_SAMPLE_SIZE = 8192  # rows that principal axes are fitted to
_MAX_EXACT_PCA = 512  # with more dimensions, the principal axes are only approximated
_SPLIT_SAMPLE = 512  # rows that choose a split's axis
_ROWS_PER_STEP = 512


class RowProxies(NamedTuple):
    """One feature's proxies in row order, from which the cells and the stored proxies are made."""

    proxies: Floats
    mean: Floats
    basis: Floats
    scale: float  # multiplying the proxies by this applies the feature's weight

    @classmethod
    def of(
        cls, feature: WeightedFeature, column: Record, rows: Ints, check_cancel: CancelCheck
    ) -> "RowProxies":
        """Fit principal axes to some rows of a column, and compute those rows' proxies."""
        space = feature.space
        wide = space.points(column, rows[:0]).shape[1] > _MAX_EXACT_PCA
        sample = space.points(
            column, rows[:: len(rows) // (_ROWS_PER_STEP if wide else _SAMPLE_SIZE) + 1]
        )
        mean, basis = np.empty(0), np.empty((0, 0))
        if sample.shape[1] > space.axes:
            mean = sample.sum(axis=0) / max(len(sample), 1)
            centered = sample - mean
            if wide:  # any orthonormal axes give true bounds, and these are near the principal ones
                basis = np.linalg.qr(centered.T @ (centered @ centered[: space.axes].T))[0]
            else:
                basis = np.linalg.eigh(centered.T @ centered)[1][:, : -space.axes - 1 : -1]
        proxies = []
        for some in np.array_split(rows, len(rows) // _ROWS_PER_STEP + 1):
            check_cancel()
            proxies.append(project(space.points(column, some), mean, basis).astype(np.float32))
        return cls(np.concatenate(proxies), mean, basis, feature.scale)


class Cells(NamedTuple):
    """The leaves of a k-d tree over a table's proxies."""

    rows: Ints  # (cells, slots in each)
    images: Ints  # in the same shape: the image of each of those rows
    slots: Ints  # by row: one slot that holds it
    area: Floats  # by cell: the area of its largest blob
    center: Mask  # by cell: whether it holds centre blobs, which get cells of their own

    @classmethod
    def of(
        cls,
        features: Sequence[RowProxies],
        owners: Ints,
        area: Floats,
        center: Mask,
        context: Context,
    ) -> "Cells":
        """Split the rows in half along the axis of most variance, until each part fits a cell.

        Only features that have weight are considered. If none has, the first feature is.
        """
        weighted = [x.proxies * x.scale for x in features if x.scale]
        proxies = np.hstack(weighted or [x.proxies for x in features[:1]] or [area[:, None]])
        size = context.tuning.cell_size
        leaves = [np.empty((0, size), np.intp)]
        waiting = [rows for rows in (np.flatnonzero(center), np.flatnonzero(~center)) if len(rows)]
        while waiting:
            context.check_cancel()
            rows = waiting.pop()
            if len(rows) <= size:
                leaves.append(np.resize(rows, (1, size)))
                continue
            sample = proxies.take(rows[:: len(rows) // _SPLIT_SAMPLE + 1], axis=0)
            half = size * ((len(rows) + size - 1) // size // 2)
            rows = rows[proxies[rows, sample.var(axis=0).argmax()].argpartition(half)]
            waiting += [rows[half:], rows[:half]]
        rows, slots = np.concatenate(leaves, dtype=np.int32), np.empty(len(owners), np.int32)
        slots[rows.ravel()] = np.arange(rows.size)
        return cls(rows, owners[rows], slots, area[rows].max(axis=1), center[rows[:, 0]])


class Proxies(NamedTuple):
    """One feature's proxies as a pack stores them: as 16-bit integers, in slot order."""

    codes: Ints  # (slots, axes + 1): a proxy, then its squared length
    steps: Floats  # what a code of 1 stands for, in each of those columns
    lows: Floats  # (axes, cells): one corner of each cell's box
    highs: Floats  # the opposite corner
    mean: Floats  # subtracted before projecting; empty if points are their own proxies
    basis: Floats  # (dimensions, axes − 1): the principal axes; empty in the same case

    @classmethod
    def of(cls, reduced: RowProxies, cells: Cells) -> "Proxies":
        """Quantize some proxies, put them in slot order, and find the cells' bounding boxes."""
        proxies, mean, basis, _ = reduced
        columns = [*proxies.T, np.einsum("ij,ij->i", proxies, proxies)]
        steps = np.array([abs(x).max(initial=1e-6) / _LARGEST_CODE for x in columns], np.float32)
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
    components = centered @ basis
    residual = np.vecdot(centered, centered) - np.vecdot(components, components)
    return np.concatenate([components, np.sqrt(np.maximum(residual, 0))[..., None]], axis=-1)


def box_gaps(lows: Floats, highs: Floats, proxy: Floats) -> Floats:
    """Return (cells, axes) vectors from a proxy to the nearest point of (axes, cells) boxes."""
    nearest = np.maximum(lows, proxy[:, None])
    np.minimum(nearest, highs, out=nearest)
    nearest -= proxy[:, None]
    return nearest.T


def rounding_error(squared_length: float) -> float:
    """Return the largest float32 error in a distance from a proxy of this squared length."""
    return _ROUNDING * (1 + squared_length)


class ProxyQuery:
    """An example's proxy for one feature, to be compared with those of one table.

    Stored proxies are quantized, and the arithmetic is float32. `_slack` is the most that the two
    can change a distance. It is subtracted from lower bounds, and added to upper ones.
    """

    def __init__(self, space: Space, point: Floats, weight: float, index: Proxies) -> None:
        self._power, self._index = space.power, index
        proxy = project(point, index.mean, index.basis)
        given = proxy == proxy  # a sketch leaves a coordinate open with NaN
        self._by_product = space.power == 2 and np.count_nonzero(given) == len(given)
        self._proxy = (proxy if self._by_product else np.where(given, proxy, 0)).astype(np.float32)
        self._weights = given * np.float32(weight)
        norm, steps = float(self._proxy @ self._proxy), index.steps
        self._slack = weight * rounding_error(norm)
        if self._by_product:  # |p − x|² = |p|² − 2·p·x + |x|²
            self._constant = weight * norm
            self._factors = steps * np.float32(weight)
            self._factors[:-1] *= -2 * self._proxy
            self._slack += float(np.add.reduce(abs(self._factors))) / 2  # half a step in each
        else:
            # The largest that the difference on each axis can be:
            reach = abs(self._proxy) + _LARGEST_CODE * steps[:-1]
            self._slack += weight * float(steps[:-1] @ reach ** (space.power - 1))

    def cell_distances(self) -> Floats:
        """Return for each cell a lower bound of the weighted distance to its rows."""
        index = self._index
        return self._total(box_gaps(index.lows, index.highs, self._proxy)) - self._slack

    def read(self, slots: Ints) -> Floats:
        """Return some slots' stored proxies, in the form that `bound` takes."""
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
            # The last axis is the residual's length. Negating the example's turns (r − s)², the
            # least distance between two residuals, into (r + s)², the greatest.
            factors = factors.copy()
            factors[-2] *= -1
        bounds: Floats = codes @ factors
        bounds += self._constant + slack
        return bounds

    def _total(self, differences: Floats) -> Floats:
        """Return the weighted distance for each row of differences, overwriting them."""
        (np.square if self._power == 2 else np.abs)(differences, out=differences)
        total: Floats = differences @ self._weights
        return total
