"""The index of embeddings: scalar quantization, with an error bound that keeps searches exact.

Cells are no use here, since in so many dimensions nearly every cell is in range. So a search scans
every row, but in a quantized form that is under a third of the size. An embedding x is rotated to
its principal axes, which are divided into bands. Each coordinate is quantized: to four bits in the
band that varies most, and to one bit in the band that varies least.

If x̂ is the quantized vector, then q·x = q·x̂ + q·(x − x̂). By the Cauchy-Schwarz inequality, the last
term is at most |q|·|x − x̂| in each band. Those errors |x − x̂| are stored too, rounded up.

So each nibble (four bits) of a row adds one of 16 amounts to an upper bound of the cosine. A query
has a lookup table of the amounts for each nibble, rounded up to integers. `fast_scan` sums them.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from blobsql.engine import fast_scan
from blobsql.engine.fast_scan import ENTRIES, LARGEST_ENTRY, LARGEST_SUM
from blobsql.engine.tuning import CancelCheck
from blobsql.model.arrays import Bytes, Floats, Ints
from blobsql.model.distances import EmbeddingColumn

_MAX_GROUP_WIDTH = 256  # longer embeddings are rotated in groups of dimensions, at linear cost
_WIDTH_MULTIPLE = 32  # of a group's width, so that it has an even number of nibbles
_BAND_BITS = (4, 2, 2, 1)  # for each axis, in each quarter of the axes
_BEST_STEP = {4: 0.335, 2: 0.996, 1: 1.596}  # by bits: for a normal distribution, in deviations
_ERROR_QUANTILES = [*np.arange(1, 12) / 12, 0.95, 0.975, 0.99, 0.998, 0.9998]  # the 16 levels
_PERCENTILE_95 = 11  # its index in those
_OUTLIER_RATIO = 2  # to the 95th percentile. A larger error would cost all the tables precision
_RESOLVED_SHARE = 0.6  # of the widest table's range, from its top. Lower amounts are raised to it
_ROUNDING = 1e-4  # allows for float32, in a cosine
_SAMPLE_SIZE = 4096  # rows that the axes are fitted to
_NUMBERS_PER_STEP = 2**17


class Quantized(NamedTuple):
    """The quantized embeddings of one feature in one table."""

    codes: Bytes  # in `fast_scan.interleave`'s layout: each group's bands, then their errors
    mean: Floats  # (groups, width)
    axes: Floats  # (groups, width, width): orthonormal rows, band by band
    steps: Floats  # (groups, width): between the levels on each axis
    errors: Floats  # (groups, bands, ENTRIES): the error that each value of a nibble stands for
    outliers: Ints  # rows with a larger error than any of those, which get no bound

    @classmethod
    def of(cls, column: EmbeddingColumn, check_cancel: CancelCheck) -> "Quantized":
        """Fit a quantizer to a column, and quantize the column."""
        size, dimensions = column.codes.shape
        groups, bands = -(-dimensions // _MAX_GROUP_WIDTH), len(_BAND_BITS)
        width = -(-dimensions // (groups * _WIDTH_MULTIPLE)) * _WIDTH_MULTIPLE

        sample = column.units(slice(0, size, size // _SAMPLE_SIZE + 1))
        mean, axes, steps = _fit(_grouped(sample, groups, width))
        count = width // bands * sum(_BAND_BITS) // 4
        nibbles = np.empty((groups, count + bands, size), np.uint8)
        errors = np.empty((groups, bands, size), np.float32)
        stride = max(_NUMBERS_PER_STEP // mean.size, 128)
        for start in range(0, size, stride):
            check_cancel()
            rows = slice(start, start + stride)
            rotated = axes @ (_grouped(column.units(rows), groups, width) - mean[..., None])
            each = (_quantize(rotated[:, x], steps[:, x], bits) for x, bits in _bands(width))
            nibbles[:, :count, rows], errors[..., rows] = map(np.hstack, zip(*each, strict=True))

        levels = np.moveaxis(np.quantile(errors, _ERROR_QUANTILES, axis=2, method="higher"), 0, 2)
        levels = np.minimum(levels, levels[..., _PERCENTILE_95, None] * _OUTLIER_RATIO)
        for group, band in np.ndindex(groups, bands):
            nibbles[group, count + band] = levels[group, band, :-1].searchsorted(
                errors[group, band]
            )
        outliers = np.flatnonzero((errors > levels[..., -1:]).any(axis=(0, 1)))
        return cls(
            fast_scan.interleave(nibbles.reshape(-1, size)), mean, axes, steps, levels, outliers
        )


def _bands(width: int) -> Iterator[tuple[slice, int]]:
    """Yield each band's axes, and the bits for each of them."""
    size = width // len(_BAND_BITS)
    return ((slice(n * size, (n + 1) * size), bits) for n, bits in enumerate(_BAND_BITS))


@cache
def _nibble_values(bits: int) -> Floats:
    """Return (axes, ENTRIES): the coordinates that each value of a nibble stands for, in steps."""
    levels = np.unravel_index(np.arange(ENTRIES), (2**bits,) * (4 // bits))
    centered: Floats = np.array(levels, float) - (2**bits - 1) / 2
    return centered


def _grouped(vectors: Floats, groups: int, width: int) -> Floats:
    """Distribute the dimensions of some vectors over groups, as (groups, width, vectors)."""
    padded = np.zeros((len(vectors), width * groups), np.float32)
    padded[:, : vectors.shape[1]] = vectors
    return np.ascontiguousarray(padded.reshape(-1, width, groups).transpose(2, 0, 1)).swapaxes(1, 2)


def _fit(sample: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean, the rotation and the quantization steps that suit a grouped sample."""
    mean, random = sample.mean(axis=2), np.random.default_rng(0)
    centered = sample - mean[..., None]
    covariance = (centered @ centered.swapaxes(1, 2)).astype(np.float64) / sample.shape[2]
    axes, steps = np.linalg.eigh(covariance)[1].swapaxes(1, 2)[:, ::-1].copy(), np.empty(mean.shape)
    for band, bits in _bands(mean.shape[1]):
        # All lookup tables share one unit, which the widest sets. A random rotation within a band
        # gives its axes equal variance, so that no table is much wider than the others.
        mixing = np.linalg.qr(random.standard_normal((band.stop - band.start,) * 2))[0]
        axes[:, band], steps[:, band] = mixing @ axes[:, band], _BEST_STEP[bits]
    steps *= np.sqrt(((axes @ covariance) * axes).sum(axis=2).clip(1e-10))
    return mean, axes.astype(np.float32), steps.astype(np.float32)


def _quantize(rotated: Floats, steps: Floats, bits: int) -> tuple[Bytes, Floats]:
    """Quantize one band of some rotated vectors. Return the nibbles, and each vector's error."""
    scaled = rotated / steps[..., None] + 2**bits / 2
    levels = np.floor(scaled).clip(0, 2**bits - 1)
    scaled -= levels + np.float32(0.5)
    errors = np.sqrt(steps[:, None] ** 2 @ np.square(scaled, out=scaled))
    codes, each = levels.astype(np.uint8), 4 // bits
    nibbles = codes[:, ::each]
    for axis in range(1, each):
        nibbles = nibbles << bits | codes[:, axis::each]
    return nibbles, errors


class RowBounds(NamedTuple):
    """Each row's cosine with some direction is at most `base + unit·sum`."""

    sums: Ints
    base: float
    unit: float

    def min_sum(self, cosine: float) -> int:
        """Return a sum that every row with this cosine or more has."""
        return int(min(max((cosine - self.base) / self.unit, 0), LARGEST_SUM))

    def replace(self, rows: Ints, cosines: Floats) -> None:
        """Replace some rows' bounds with their true cosines."""
        self.sums[rows] = np.ceil((cosines - self.base) / self.unit).clip(0, LARGEST_SUM)

    def cosine_of_share(self, share: float) -> float:
        """Estimate the bound that only this share of the rows exceed."""
        sample = np.sort(self.sums[:: len(self.sums) // _SAMPLE_SIZE | 1])
        return self.base + self.unit * float(sample[-1 - int(share * (len(sample) - 1))])


def scan(
    index: Quantized, size: int, directions: Sequence[Floats], check_cancel: CancelCheck
) -> list[RowBounds]:
    """Bound the cosines of an index's `size` rows with a few unit vectors, in one pass."""
    tables, bases, units = zip(*(_lookup_tables(index, x) for x in directions), strict=True)
    found = fast_scan.sums(index.codes, size, np.array(tables), check_cancel)
    for sums in found:
        sums[index.outliers] = LARGEST_SUM
    return list(map(RowBounds, found, bases, units))


def _lookup_tables(index: Quantized, direction: Floats) -> tuple[Bytes, float, float]:
    """Return a unit vector's (nibbles, ENTRIES) lookup tables, and the base and unit of sums."""
    groups, width = index.mean.shape
    grouped = _grouped(direction[None], groups, width)
    rotated = (index.axes @ grouped)[..., 0]
    lengths = np.linalg.norm(rotated.reshape(groups, len(_BAND_BITS), -1), axis=2, keepdims=True)
    slopes = rotated * index.steps
    bands = [
        slopes[:, band].reshape(groups, -1, 4 // bits) @ _nibble_values(bits)
        for band, bits in _bands(width)
    ]
    amounts = np.hstack([*bands, lengths * index.errors]).reshape(-1, ENTRIES)

    highest = amounts.max(axis=1)
    spans = highest - amounts.min(axis=1)
    # Raising a table's lowest amounts makes the unit finer, and affects only distant rows.
    spans = spans.clip(max=spans.max() * _RESOLVED_SHARE)
    lowest = highest - spans
    base = float(lowest.sum() + np.vdot(grouped, index.mean)) + _ROUNDING
    # Rounding up adds at most 1 to a table. The largest sum must stand for any cosine.
    room = LARGEST_SUM - len(spans)
    unit = max(spans.max() / LARGEST_ENTRY, spans.sum() / room, (1 - base) / room, 1e-9)
    unit = float(unit) * (1 + 1e-9)
    entries = np.ceil((amounts - lowest[:, None]) / unit - 1e-6).clip(0).astype(np.uint8)
    return entries, base, unit
