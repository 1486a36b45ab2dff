"""The index of embeddings: a coarse copy of each, under a third of its size, to bound cosines.

Cells are no use here, since in so many dimensions nearly every box is in reach. So every row is
read, but little of it. An embedding x is turned to its principal axes, which are taken in bands,
and rounded: to four bits in the band that varies most, and to one in those that vary least. With x̂
for that, q·x = q·x̂ + q·(x − x̂), and by the Cauchy-Schwarz inequality the last term is at most
|q|·|x − x̂|, taking each band apart. Those lengths |x − x̂| are stored too, rounded up.

Each half-byte of a row thus adds one of 16 amounts to a ceiling on the cosine. A query makes a
table of those for each half-byte, rounded up to whole numbers, and `lookups` sums them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from blobsql.engine import fast_scan
from blobsql.engine.fast_scan import ENTRIES, LARGEST_ENTRY, LARGEST_SUM
from blobsql.model.arrays import Bytes, Floats, Ints
from blobsql.model.distances import Directions

FEWEST = 16384  # rows that repay a coarse copy
_WIDEST = 256  # longer embeddings are turned in groups of dimensions, so the cost stays linear
_ROUND = 32  # a group's width is a multiple of this, which gives it an even number of half-bytes
_BANDS = (4, 2, 2, 1)  # the bits for an axis, in each quarter of them
_STEPS = {4: 0.335, 2: 0.996, 1: 1.596}  # the best between even levels, in standard deviations
_ERROR_LEVELS = [*np.arange(1, 12) / 12, 0.95, 0.975, 0.99, 0.998, 0.9998]  # as quantiles
_MEDIAN, _USUAL = 5, 11  # places among those
_STRAY = 2  # an error of more times the usual would widen its table, and so coarsen them all
_SHOWN = 0.6  # the share of the widest table's span that is told apart, from its top
_ROUNDING = 1e-4  # allows for float32, in a cosine
_SAMPLE = 4096  # rows that the axes are fitted to
_NUMBERS_AT_ONCE = 2**17


class Coarse(NamedTuple):
    """One feature's coarse copies in a table."""

    codes: Bytes  # as `lookups.stored` lays them out: each group's bands, and then their errors
    mean: Floats  # (groups, width)
    axes: Floats  # (groups, width, width): orthonormal rows, band by band
    steps: Floats  # (groups, width): between the levels on each axis
    errors: Floats  # (groups, bands, ENTRIES): the lengths that the half-bytes for errors stand for
    strays: Ints  # the rows with a longer error than that, which have no ceiling

    @classmethod
    def of(cls, column: Directions, pulse: Callable[[], None]) -> "Coarse":
        size, dimensions = column.codes.shape
        groups, bands = -(-dimensions // _WIDEST), len(_BANDS)
        width = -(-dimensions // (groups * _ROUND)) * _ROUND

        def units(rows: slice) -> Floats:
            lengths = np.sqrt(column.squares[rows, None], dtype=np.float32)
            return _grouped(column.codes[rows] / lengths, groups, width)

        mean, axes, steps = _fit(units(slice(0, size, size // _SAMPLE + 1)))
        count = width // bands * sum(_BANDS) // 4
        nibbles = np.empty((groups, count + bands, size), np.uint8)
        errors = np.empty((groups, bands, size), np.float32)
        stride = max(_NUMBERS_AT_ONCE // mean.size, 128)
        for start in range(0, size, stride):
            pulse()
            rows = slice(start, start + stride)
            turned = axes @ (units(rows) - mean[..., None])
            each = (_rounded(turned[:, x], steps[:, x], bits) for x, bits in _bands(width))
            nibbles[:, :count, rows], errors[..., rows] = map(np.hstack, zip(*each, strict=True))

        levels = np.moveaxis(np.quantile(errors, _ERROR_LEVELS, axis=2, method="higher"), 0, 2)
        levels = np.minimum(levels, levels[..., _USUAL, None] * _STRAY)
        for group, band in np.ndindex(groups, bands):
            nibbles[group, count + band] = levels[group, band, :-1].searchsorted(
                errors[group, band]
            )
        strays = np.flatnonzero((errors > levels[..., -1:]).any(axis=(0, 1)))
        return cls(fast_scan.stored(nibbles.reshape(-1, size)), mean, axes, steps, levels, strays)


def _bands(width: int) -> Iterator[tuple[slice, int]]:
    """Return each band's axes and bits."""
    size = width // len(_BANDS)
    return ((slice(n * size, (n + 1) * size), bits) for n, bits in enumerate(_BANDS))


@cache
def _meanings(bits: int) -> Floats:
    """Return (axes, ENTRIES): what each half-byte stands for on its axes, in steps."""
    levels = np.unravel_index(np.arange(ENTRIES), (2**bits,) * (4 // bits))
    centered: Floats = np.array(levels, float) - (2**bits - 1) / 2
    return centered


def _grouped(vectors: Floats, groups: int, width: int) -> Floats:
    """Deal the dimensions of some vectors out to groups, as (groups, width, vectors)."""
    padded = np.zeros((len(vectors), width * groups), np.float32)
    padded[:, : vectors.shape[1]] = vectors
    return np.ascontiguousarray(padded.reshape(-1, width, groups).transpose(2, 0, 1)).swapaxes(1, 2)


def _fit(sample: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean, axes and steps for a grouped sample."""
    mean, random = sample.mean(axis=2), np.random.default_rng(0)
    centered = sample - mean[..., None]
    covariance = (centered @ centered.swapaxes(1, 2)).astype(np.float64) / sample.shape[2]
    axes, steps = np.linalg.eigh(covariance)[1].swapaxes(1, 2)[:, ::-1].copy(), np.empty(mean.shape)
    for band, bits in _bands(mean.shape[1]):
        # Tables share one unit, which the widest sets. Mixing a band's axes makes them all alike.
        mixing = np.linalg.qr(random.standard_normal((band.stop - band.start,) * 2))[0]
        axes[:, band], steps[:, band] = mixing @ axes[:, band], _STEPS[bits]
    steps *= np.sqrt(((axes @ covariance) * axes).sum(axis=2).clip(1e-10))
    return mean, axes.astype(np.float32), steps.astype(np.float32)


def _rounded(turned: Floats, steps: Floats, bits: int) -> tuple[Bytes, Floats]:
    """Return the half-bytes of one band of some turned vectors, and the lengths of their errors."""
    places = turned / steps[..., None] + 2**bits / 2
    levels = np.floor(places).clip(0, 2**bits - 1)
    places -= levels + np.float32(0.5)
    errors = np.sqrt(steps[:, None] ** 2 @ np.square(places, out=places))
    codes, each = levels.astype(np.uint8), 4 // bits
    nibbles = codes[:, ::each]
    for axis in range(1, each):
        nibbles = nibbles << bits | codes[:, axis::each]
    return nibbles, errors


class Addends(NamedTuple):
    """A row's cosine is at most `base + unit·sum`, for the sum of its half-bytes' `entries`."""

    entries: Bytes  # (half-bytes, ENTRIES)
    base: float
    unit: float


class Ceiling:
    """A direction against some coarse copies. A row's ceiling is about `slack` above its cosine."""

    def __init__(self, direction: Floats, index: Coarse) -> None:
        self._index, self._grouped = index, _grouped(direction[None], *index.mean.shape)
        self._turned = index.axes @ self._grouped
        bands = self._turned.reshape(len(index.mean), len(_BANDS), -1)
        self._lengths = np.sqrt((bands * bands).sum(axis=2, keepdims=True))
        self.slack = float(np.vdot(self._lengths, index.errors[..., _MEDIAN]))

    @cached_property
    def addends(self) -> Addends:
        index = self._index
        slopes, (groups, width) = self._turned[..., 0] * index.steps, index.mean.shape
        bands = [
            slopes[:, band].reshape(groups, -1, 4 // bits) @ _meanings(bits)
            for band, bits in _bands(width)
        ]
        amounts = np.hstack([*bands, self._lengths * index.errors]).reshape(-1, ENTRIES)

        highest = amounts.max(axis=1)
        spans = highest - amounts.min(axis=1)
        # Raising a table's lowest amounts makes the unit finer, and they matter only to far rows.
        spans = spans.clip(max=spans.max() * _SHOWN)
        lowest = highest - spans
        # Rounding up adds at most 1 to a table, and one entry is raised to the largest.
        room = fast_scan.room(len(spans)) - len(spans) - LARGEST_ENTRY
        unit = max(spans.max() / LARGEST_ENTRY, spans.sum() / room, 1e-9) * (1 + 1e-9)
        entries = np.ceil((amounts - lowest[:, None]) / unit - 1e-6).clip(0).astype(np.uint8)
        entries.ravel()[entries.argmax()] = LARGEST_ENTRY
        base = float(lowest.sum() + np.vdot(self._grouped, index.mean)) + _ROUNDING
        return Addends(entries, base, unit)


def reaching(
    index: Coarse,
    size: int,
    rows: range,
    floors: Sequence[tuple[Ceiling, float]],
    pulse: Callable[[], None],
) -> list[Ints]:
    """For each direction and cosine, return the rows that may reach it, among `rows` or more."""
    least = np.ceil([(cosine - x.addends.base) / x.addends.unit for x, cosine in floors])
    tables = np.array([x.addends.entries for x, _ in floors])
    sums = np.where(least > 0, least.clip(max=LARGEST_SUM), LARGEST_SUM).astype(np.int64)
    found = fast_scan.reaching(index.codes, size, rows, tables, sums, pulse)
    return [
        _with(some, index.strays) if needed > 0 else np.arange(rows.start, rows.stop)
        for some, needed in zip(found, least, strict=True)
    ]


def _with(rows: Ints, others: Ints) -> Ints:
    """Return the union of two rising lists, in any order."""
    return np.concatenate(
        [rows, others[rows.searchsorted(others) == rows.searchsorted(others, "right")]]
    )
