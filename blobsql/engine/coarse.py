"""The index of embeddings: a coarse copy of each, a third of its size, that bounds its cosines.

Cells are no use here, since in so many dimensions nearly every box is in reach. So every row is
read, but little of it. An embedding x is turned to its principal axes, and rounded: to four bits on
the quarter of them that vary most, its head, and to two on the others, its tail. With x̂ for that,
q·x = q·x̂ + q·(x − x̂), and by the Cauchy-Schwarz inequality the last term is at most |q|·|x − x̂|,
taking head and tail apart. The two lengths |x − x̂| are stored too, rounded up.

Each half-byte of a row thus adds one of 16 amounts to a ceiling on the cosine. A query makes a
table of those for each half-byte, rounded up to whole numbers, and `lookups` sums them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from blobsql.engine import lookups
from blobsql.engine.lookups import ENTRIES, LARGEST_ENTRY, LARGEST_SUM
from blobsql.model.arrays import Bytes, Floats, Ints
from blobsql.model.spaces import Directions

FEWEST = 16384  # rows that repay a coarse copy
_WIDEST = 256  # longer embeddings are turned in groups of dimensions, so the cost stays linear
_ROUND = 16  # a group's width is a multiple of this, which gives it an even number of half-bytes
# The best step is 0.34 standard deviations for 16 even levels, and one for four.
_FINE_STEP = 0.34
# What a half-byte stands for, in steps: on one axis of the head, and on two of the tail.
_FINE = np.arange(ENTRIES) - 7.5
_FIRST, _SECOND = np.array(np.divmod(np.arange(ENTRIES), 4)) - 1.5
_ERROR_LEVELS = [*np.arange(1, 12) / 12, 0.95, 0.975, 0.99, 0.998, 0.9998]  # as quantiles
_MEDIAN, _USUAL = 5, 11  # places among those
_STRAY = 2  # an error of more times the usual would widen its table, and so coarsen them all
_ROUNDING = 1e-4  # allows for float32, in a cosine
_SAMPLE = 4096  # rows that the axes are fitted to
_NUMBERS_AT_ONCE = 2**17


class Coarse(NamedTuple):
    """One feature's coarse copies in a table."""

    codes: Bytes  # as `lookups.stored` lays them out: each group's head, tail and two errors
    mean: Floats  # (groups, width)
    axes: Floats  # (groups, width, width): orthonormal rows, those of the head first
    steps: Floats  # (groups, width): between the levels on each axis
    errors: Floats  # (groups, 2, ENTRIES): the lengths that the half-bytes for errors stand for
    strays: Ints  # the rows with a longer error than that, which have no ceiling

    @classmethod
    def of(cls, column: Directions, pulse: Callable[[], None]) -> "Coarse":
        size, dimensions = column.codes.shape
        groups = -(-dimensions // _WIDEST)
        width = -(-dimensions // (groups * _ROUND)) * _ROUND

        def units(rows: slice) -> Floats:
            lengths = np.sqrt(column.squares[rows, None], dtype=np.float32)
            return _grouped(column.codes[rows] / lengths, groups, width)

        mean, axes, steps = _fit(units(slice(0, size, size // _SAMPLE + 1)))
        nibbles = np.empty((groups, (width + _head(width)) // 2 + 2, size), np.uint8)
        errors = np.empty((groups, 2, size), np.float32)
        stride = max(_NUMBERS_AT_ONCE // mean.size, 128)
        for start in range(0, size, stride):
            pulse()
            rows = slice(start, start + stride)
            turned = axes @ (units(rows) - mean[..., None])
            nibbles[:, :-2, rows], errors[..., rows] = _rounded(turned, steps)

        levels = np.moveaxis(np.quantile(errors, _ERROR_LEVELS, axis=2, method="higher"), 0, 2)
        levels = np.minimum(levels, levels[..., _USUAL, None] * _STRAY)
        for group, part in np.ndindex(groups, 2):
            nibbles[group, part - 2] = levels[group, part, :-1].searchsorted(errors[group, part])
        strays = np.flatnonzero((errors > levels[..., -1:]).any(axis=(0, 1)))
        return cls(lookups.stored(nibbles.reshape(-1, size)), mean, axes, steps, levels, strays)


def _head(width: int) -> int:
    return width // 4


def _grouped(vectors: Floats, groups: int, width: int) -> Floats:
    """Deal the dimensions of some vectors out to groups, as (groups, width, vectors)."""
    padded = np.zeros((len(vectors), width * groups), np.float32)
    padded[:, : vectors.shape[1]] = vectors
    return np.ascontiguousarray(padded.reshape(-1, width, groups).transpose(2, 0, 1)).swapaxes(1, 2)


def _fit(sample: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean, axes and steps for a grouped sample."""
    mean, head = sample.mean(axis=2), _head(sample.shape[1])
    centered = sample - mean[..., None]
    covariance = (centered @ centered.swapaxes(1, 2)).astype(np.float64) / sample.shape[2]
    axes = np.linalg.eigh(covariance)[1].swapaxes(1, 2)[:, ::-1].copy()
    # Tables share one unit, which the widest sets. Mixing the head's axes makes them all alike.
    mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((head, head)))[0]
    axes[:, :head] = mixing @ axes[:, :head]
    steps = np.sqrt(((axes @ covariance) * axes).sum(axis=2).clip(1e-10))
    steps[:, :head] *= _FINE_STEP
    return mean, axes.astype(np.float32), steps.astype(np.float32)


def _rounded(turned: Floats, steps: Floats) -> tuple[Bytes, Floats]:
    """Return the half-bytes of some turned vectors, and the lengths of their two errors."""
    head = _head(steps.shape[1])
    count = np.where(np.arange(steps.shape[1]) < head, 16, 4).astype(np.float32)[:, None]
    places = turned / steps[..., None] + count / 2
    levels = np.floor(places).clip(0, count - 1)
    places -= levels + np.float32(0.5)
    squares, weights = np.square(places, out=places), steps[:, None] ** 2
    errors = [weights[..., part] @ squares[:, part] for part in (slice(head), slice(head, None))]
    codes = levels.astype(np.uint8)
    pairs = codes[:, head::2] * 4 + codes[:, head + 1 :: 2]
    return np.hstack([codes[:, :head], pairs]), np.sqrt(np.hstack(errors))


class Ceiling:
    """A direction's tables for some coarse copies: a row's cosine is at most `base + unit·sum`."""

    def __init__(self, direction: Floats, index: Coarse) -> None:
        grouped = _grouped(direction[None], *index.mean.shape)
        turned, head = index.axes @ grouped, _head(index.mean.shape[1])
        slopes = turned * index.steps[..., None]
        fine = slopes[:, :head] * _FINE
        pairs = slopes[:, head::2] * _FIRST + slopes[:, head + 1 :: 2] * _SECOND
        lengths = np.sqrt(np.add.reduceat(turned**2, [0, head], axis=1))
        amounts = np.hstack([fine, pairs, lengths * index.errors]).reshape(-1, ENTRIES)

        lowest = amounts.min(axis=1, keepdims=True)
        amounts -= lowest
        spans = amounts.max(axis=1)
        # Rounding up adds at most 1 to a table, and one entry is raised to the largest.
        room = lookups.room(len(spans)) - len(spans) - LARGEST_ENTRY
        self.unit = max(spans.max() / LARGEST_ENTRY, spans.sum() / room, 1e-9) * (1 + 1e-9)
        self.base = float(lowest.sum() + np.vdot(grouped, index.mean)) + _ROUNDING
        self.tables = np.ceil(amounts / self.unit).astype(np.uint8)
        self.tables.ravel()[self.tables.argmax()] = LARGEST_ENTRY
        typical = float(np.vdot(lengths, index.errors[..., _MEDIAN]))
        self.slack = typical + self.unit * len(spans) / 2  # how far above a cosine it mostly is


def reaching(
    index: Coarse,
    size: int,
    rows: range,
    floors: Sequence[tuple[Ceiling, float]],
    pulse: Callable[[], None],
) -> list[Ints]:
    """For each direction and cosine, return the rows that may reach it, among `rows` or more."""
    least = np.ceil([(cosine - x.base) / x.unit for x, cosine in floors])
    tables = np.array([x.tables for x, _ in floors])
    sums = np.where(least > 0, least.clip(max=LARGEST_SUM), LARGEST_SUM).astype(np.int64)
    found = lookups.reaching(index.codes, size, rows, tables, sums, pulse)
    return [
        _with(some, index.strays) if needed > 0 else np.arange(rows.start, rows.stop)
        for some, needed in zip(found, least, strict=True)
    ]


def _with(rows: Ints, others: Ints) -> Ints:
    """Return the union of two rising lists, in any order."""
    return np.concatenate(
        [rows, others[rows.searchsorted(others) == rows.searchsorted(others, "right")]]
    )
