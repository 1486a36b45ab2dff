"""How descriptors are stored and compared. Every distance is computed here, and nowhere else.

A descriptor is bytes. A space reads it as a point, and the distance between two points is the sum
of their differences raised to the space's `power`. A column holds many descriptors as flat arrays.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from blobsql.errors import UsageError
from blobsql.model.arrays import (
    Array,
    Bytes,
    Floats,
    Ints,
    Mask,
    Record,
    concat_ranges,
    offsets_of,
    reduce_runs,
)
from blobsql.model.dot_products import Int8Rows
from blobsql.model.region import LONGEST_EMBEDDING

# From what `Space.gather` returned to each of those rows' distance from one example.
Measure: TypeAlias = Callable[[Any], Floats]


class Space(ABC):
    """A kind of descriptor: its encoding and its distance.

    `index` is how packs index it: by `proxies` in cells or, for embeddings, in `quantized` form.
    A proxy keeps up to `axes` principal axes of a point.
    """

    power = 2
    axes: int
    index: Literal["proxies", "quantized"] = "proxies"
    Column: Callable[..., Record]  # the named tuple of arrays that `stack` makes

    @abstractmethod
    def encode(self, vector: Array) -> bytes:
        """Return the descriptor for what a feature measured."""

    @abstractmethod
    def point(self, descriptor: bytes) -> Floats:
        """Return a descriptor's point. Raise ValueError if it is not one of this space."""

    @abstractmethod
    def stack(self, data: Bytes, sizes: Ints) -> Record:
        """Make a column from descriptors of `sizes` bytes, laid end to end in `data`."""

    @abstractmethod
    def points(self, column: Any, rows: Ints) -> Floats:
        """Return the points of some rows of a column, (rows, dimensions)."""

    def encode_all(self, vectors: Array) -> list[bytes]:
        """Return the descriptor of each row of `vectors`."""
        data = self.encode(vectors)
        size = len(data) // max(len(vectors), 1)
        return [data[row * size : (row + 1) * size] for row in range(len(vectors))]

    def decode(self, descriptor: bytes) -> Floats:
        """Return the vector that `encode` was given, up to scale and rounding."""
        return self.point(descriptor)

    def of(self, model: Mapping[str, Any]) -> "Space":
        """Return this space for a recipe's `model`, which may set the number of dimensions."""
        return self

    def valid(self, data: Bytes, sizes: Ints) -> Mask:
        """Return which of some descriptors, laid end to end, are well-formed."""
        valid = self._valid_sizes(sizes)
        if not valid.all():
            data, sizes = data[valid.repeat(sizes)], sizes[valid]
        valid[valid.nonzero()] = self._valid_values(data, sizes)
        return valid

    @abstractmethod
    def _valid_sizes(self, sizes: Ints) -> Mask: ...

    @abstractmethod
    def _valid_values(self, data: Bytes, sizes: Ints) -> Mask: ...

    def lengths(self, differences: Floats) -> Floats:
        """Return the distance that each vector of differences amounts to.

        NaN marks a coordinate that a sketch left open, which counts for nothing.
        """
        parts = np.fmax(differences**2 if self.power == 2 else abs(differences), 0)
        lengths: Floats = np.einsum("...i->...", parts)
        return lengths

    def pairwise(self, points: Floats, others: Floats) -> Floats:
        """Return the (points, others) matrix of distances, computed in the points' precision."""
        if self.power == 1:
            gaps = (abs(x[:, None] - y) for x, y in zip(points.T, others.T, strict=True))
            distances: Floats = reduce(iadd, gaps)
            return distances
        distances = (-2 * points) @ others.T  # |x − y|² = |x|² − 2·x·y + |y|²
        distances += np.vecdot(points, points)[:, None]
        distances += np.vecdot(others, others)
        return np.maximum(distances, 0, out=distances)

    def gather(self, column: Any, rows: Ints) -> Any:
        """Read some rows into the form that a `measure` takes. Many examples can share that."""
        # numpy is slow along a short axis, so each coordinate's values are laid together.
        return self.points(column, rows).astype(np.float64, order="F")

    def measure(self, descriptor: bytes, point: Floats) -> Measure:
        """Return a function for the distances from a descriptor, at `point`, to gathered rows."""
        return lambda points: self.lengths(points - point)


@dataclass(frozen=True, eq=False)
class WeightedFeature:
    """A feature's name, its weight in a total distance, and its space."""

    feature: str
    weight: float
    space: Space

    @property
    def scale(self) -> float:
        """The factor on points that multiplies their distances by `weight`."""
        return math.pow(self.weight, 1 / self.space.power)


class VectorColumn(NamedTuple):
    """A column of short descriptors."""

    coordinates: Array  # (rows, dimensions)


class Euclidean(Space):
    """A few float32 coordinates, under squared Euclidean distance."""

    Column = VectorColumn
    _LARGEST = 1e6

    def __init__(self, dimensions: int) -> None:
        self.axes = dimensions

    def encode(self, vector: Array) -> bytes:
        return np.asarray(vector, "<f4").tobytes()

    def point(self, descriptor: bytes) -> Floats:
        point = np.frombuffer(descriptor, "<f4")
        if len(point) != self.axes or (abs(point) > self._LARGEST).any():
            raise ValueError(f"expected {self.axes} finite numbers")
        return point.astype(np.float64)

    def stack(self, data: Bytes, sizes: Ints) -> VectorColumn:
        return VectorColumn(data.view("<f4").reshape(-1, self.axes))

    def points(self, column: VectorColumn, rows: Ints) -> Floats:
        return column.coordinates.take(rows, axis=0)

    def _valid_sizes(self, sizes: Ints) -> Mask:
        return np.isin(sizes, [4 * self.axes])

    def _valid_values(self, data: Bytes, sizes: Ints) -> Mask:
        return np.asarray((abs(self.stack(data, sizes).coordinates) <= self._LARGEST).all(axis=1))


class Manhattan(Euclidean):
    """A few float32 coordinates, under L1 distance."""

    power = 1


class Shares(Manhattan):
    """A few fractions, each a byte in 250ths, under L1 distance."""

    WHOLE = 250

    def encode(self, vector: Array) -> bytes:
        return bytes(np.rint(np.clip(vector, 0, 1) * self.WHOLE).astype(np.uint8))

    def point(self, descriptor: bytes) -> Floats:
        if len(descriptor) != self.axes:
            raise ValueError(f"expected {self.axes} shares")
        return np.frombuffer(descriptor, np.uint8) / self.WHOLE

    def stack(self, data: Bytes, sizes: Ints) -> VectorColumn:
        return VectorColumn(data.reshape(-1, self.axes))

    def points(self, column: VectorColumn, rows: Ints) -> Floats:
        return super().points(column, rows) / self.WHOLE

    def _valid_sizes(self, sizes: Ints) -> Mask:
        return np.isin(sizes, [self.axes])


class HistogramColumn(NamedTuple):
    """A column of sparse histograms."""

    bins: Bytes  # the bins in use, row after row
    counts: Ints  # of each of those
    offsets: Ints  # where each row's bins start, then the end
    totals: Ints  # by row: the sum of its counts, or 1 for none
    norms: Floats  # by row: its point's squared length


class Histogram(Space):
    """Up to 256 bins that sum to 1, or are all zero, under the distance `(x − y)ᵀA(x − y)`.

    `similarity` returns A, which must be positive definite. A descriptor lists the bins in use, in
    order, each as one byte for the bin and two for its count.
    """

    axes = 14
    Column = HistogramColumn
    _ENTRY = np.dtype([("bin", "u1"), ("count", "<u2")])
    _LARGEST_COUNT = 0xFFFF
    _ROWS_PER_STEP = 512

    def __init__(self, similarity: Callable[[], Floats]) -> None:
        self._similarity = similarity

    @cached_property
    def _matrix(self) -> Floats:
        return self._similarity()

    @cached_property
    def _root(self) -> Floats:
        """R with A = RRᵀ: the point of a histogram x is xR."""
        return np.linalg.cholesky(self._matrix)

    def encode(self, vector: Array) -> bytes:
        """Encode whole counts as they are, and any other amounts in proportion."""
        most = vector.max()
        if most > self._LARGEST_COUNT or (most > 0 and vector.dtype.kind == "f"):
            vector = np.rint(vector * (self._LARGEST_COUNT / most))
        (bins,) = vector.nonzero()
        entries = np.empty(len(bins), self._ENTRY)
        entries["bin"], entries["count"] = bins, vector[bins]
        return entries.tobytes()

    def encode_all(self, vectors: Array) -> list[bytes]:
        return [self.encode(vector) for vector in vectors]

    def decode(self, descriptor: bytes) -> Floats:
        entries = np.frombuffer(descriptor, self._ENTRY)
        counts: Array = np.bincount(entries["bin"], entries["count"], len(self._root))
        return counts / max(float(counts.sum()), 1)

    def point(self, descriptor: bytes) -> Floats:
        bins = descriptor[:: self._ENTRY.itemsize]
        if max(len(bins) - 1, *bins, 0) >= len(self._root):
            raise ValueError(f"expected a histogram of {len(self._root)} bins")
        return self._times(descriptor, self._root)

    def stack(self, data: Bytes, sizes: Ints) -> HistogramColumn:
        entries = data.view(self._ENTRY)
        offsets = offsets_of(sizes // self._ENTRY.itemsize)
        totals, norms = np.empty(len(sizes), np.uint32), np.empty(len(sizes))
        column = HistogramColumn(
            entries["bin"].copy(), entries["count"].copy(), offsets.astype(np.uint32), totals, norms
        )
        for start in range(0, len(sizes), self._ROWS_PER_STEP):
            rows = np.arange(start, min(start + self._ROWS_PER_STEP, len(sizes)))
            _, counts, runs = self._entries(column, rows)
            totals[rows] = np.maximum(reduce_runs(np.add, counts, runs, 0), 1)
            points = self.points(column, rows)
            norms[rows] = np.einsum("ij,ij->i", points, points)
        return column

    def points(self, column: HistogramColumn, rows: Ints) -> Floats:
        bins, counts, runs = self._entries(column, rows)
        shares = np.zeros((len(rows), len(self._root)))
        owners = np.arange(len(rows)).repeat(np.diff(runs))
        shares[owners, bins] = counts / column.totals[rows][owners]
        return shares @ self._root

    def gather(self, column: HistogramColumn, rows: Ints) -> tuple[Array, ...]:
        bins, counts, runs = self._entries(column, rows)
        totals, norms = column.totals.take(rows), column.norms.take(rows)
        return bins.astype(np.intp), counts.astype(np.float64), runs, totals, norms

    def measure(self, descriptor: bytes, point: Floats) -> Measure:
        # |p − xR|² = |p|² − 2·x(yA) + |xR|² for p = yR, which reads only the bins that x uses.
        coefficients, norm = -2 * self._times(descriptor, self._matrix), point @ point

        def distances(gathered: tuple[Array, ...]) -> Floats:
            bins, counts, runs, totals, norms = gathered
            products = coefficients.take(bins)
            products *= counts
            found: Floats = reduce_runs(np.add, products, runs, 0) / totals + norms + norm
            return np.maximum(found, 0, out=found)

        return distances

    def _valid_sizes(self, sizes: Ints) -> Mask:
        return np.equal(sizes % self._ENTRY.itemsize, 0)

    def _valid_values(self, data: Bytes, sizes: Ints) -> Mask:
        bins = data.view(self._ENTRY)["bin"]
        offsets = offsets_of(sizes // self._ENTRY.itemsize)
        rising = np.ones(len(bins) + 1, bool)
        rising[1:-1] = bins[1:] > bins[:-1]
        rising[offsets] = True
        return reduce_runs(np.logical_and, rising[:-1] & (bins < len(self._root)), offsets, 1) > 0

    def _times(self, descriptor: bytes, matrix: Floats) -> Floats:
        """Multiply a histogram by a matrix, reading only the rows of the bins in use."""
        entries = np.frombuffer(descriptor, self._ENTRY)
        counts = entries["count"].astype(np.float64)
        product: Floats = counts @ matrix.take(entries["bin"], axis=0)
        product /= max(np.add.reduce(counts), 1)
        return product

    @staticmethod
    def _entries(column: HistogramColumn, rows: Ints) -> tuple[Ints, Ints, Ints]:
        """Return some rows' bins and counts, and the offsets at which each row's start."""
        starts = column.offsets.take(rows).astype(np.intp)
        ends = column.offsets[1:].take(rows)
        if len(rows) and not np.count_nonzero(starts[1:] != ends[:-1]):  # consecutive rows
            span, runs = slice(starts[0], ends[-1]), offsets_of(ends - starts)
            return column.bins[span], column.counts[span], runs
        entries, runs = concat_ranges(starts, ends - starts)
        return column.bins.take(entries), column.counts.take(entries), runs


class EmbeddingColumn(NamedTuple):
    """A column of embeddings."""

    codes: Ints  # (rows, dimensions) signed bytes
    squares: Ints  # by row: its squared length

    def units(self, rows: "Ints | slice") -> Floats:
        """Return some rows as float32 vectors of unit length."""
        units: Floats = self.codes[rows] / np.sqrt(self.squares[rows, None], dtype=np.float32)
        return units


class Embedding(Space):
    """A direction, one signed byte for each dimension, under `scale·|x − y|²` at unit length.

    If `dimensions` is None, each collection has its own, which its recipe's `model` gives.
    """

    axes = 62
    index = "quantized"
    Column = EmbeddingColumn

    def __init__(self, dimensions: int | None, scale: float) -> None:
        self.dimensions, self.scale = dimensions, scale

    def of(self, model: Mapping[str, Any]) -> "Embedding":
        return self if self.dimensions else Embedding(model["dimensions"], self.scale)

    def encode(self, vector: Array) -> bytes:
        vector = np.where(vector.any(axis=-1, keepdims=True), vector, 1)
        largest = abs(vector).max(axis=-1, keepdims=True)
        codes: Ints = np.rint(vector * (127 / largest)).astype(np.int8)
        return codes.tobytes()

    def decode(self, descriptor: bytes) -> Floats:
        return self.point(descriptor) / math.sqrt(self.scale)

    def point(self, descriptor: bytes) -> Floats:
        codes = np.frombuffer(descriptor, np.int8).astype(np.float64)
        if len(codes) != (self.dimensions or min(len(codes), LONGEST_EMBEDDING)) or not codes.any():
            length = self.dimensions or f"up to {LONGEST_EMBEDDING}"
            raise ValueError(f"expected an embedding of {length} bytes")
        point: Floats = codes * np.sqrt(self.scale / (codes @ codes))
        return point

    def stack(self, data: Bytes, sizes: Ints) -> EmbeddingColumn:
        codes = data.view(np.int8).reshape(-1, self.dimensions or sizes[0])
        return EmbeddingColumn(codes, np.einsum("ij,ij->i", codes, codes, dtype=np.int32))

    def points(self, column: EmbeddingColumn, rows: Ints) -> Floats:
        points: Array = column.codes[rows] * np.sqrt(self.scale / column.squares[rows, None])
        return points

    def gather(self, column: EmbeddingColumn, rows: Ints) -> tuple[Int8Rows, Floats]:
        return Int8Rows(column.codes, rows), np.sqrt(column.squares.take(rows))

    def measure(self, descriptor: bytes, point: Floats) -> Measure:
        codes = np.frombuffer(descriptor, np.int8).astype(np.float32)
        length = math.sqrt(codes.astype(np.float64) @ codes)

        def distances(gathered: tuple[Int8Rows, Floats]) -> Floats:
            others, lengths = gathered
            if others.dimensions != len(codes):
                raise UsageError(
                    f"the example has {len(codes)} dimensions, not {others.dimensions}"
                )
            cosines = others.dot(codes) / (lengths * length)
            found: Floats = 2 * self.scale * np.maximum(1 - cosines, 0)
            return found

        return distances

    def _valid_sizes(self, sizes: Ints) -> Mask:
        return np.isin(sizes, [self.dimensions or -1])

    def _valid_values(self, data: Bytes, sizes: Ints) -> Mask:
        return np.asarray(data.reshape(-1, self.dimensions or 1).any(axis=1))
