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
_HEAD = 4
_FINE_STEP, _COARSE_STEP = 0.34, 1.0  # in standard deviations: the best for 16 and 4 even levels
_ERROR_LEVELS = [*np.arange(1, 12) / 12, 0.96, 0.985, 0.996, 0.9995, 1]  # as quantiles
_ROUNDING = 1e-4  # allows for float32, in a cosine
_SAMPLE = 4096  # rows that the axes are fitted to
_NUMBERS_AT_ONCE = 2**17


class Coarse(NamedTuple):
    """One feature's coarse copies in a table."""

    codes: Bytes  # as `lookups.stored` lays them out
    mean: Floats  # (groups, width)
    axes: Floats  # (groups, width, width): orthonormal rows, those of the head first
    steps: Floats  # (groups, width): between the levels on each axis
    errors: Floats  # (2, ENTRIES): the lengths that the last two half-bytes stand for

    @classmethod
    def of(cls, column: Directions) -> "Coarse":
        size, dimensions = column.codes.shape
        groups = -(-dimensions // _WIDEST)
        shape = groups, -(-dimensions // groups // 16) * 16
        sample = _units(column, slice(0, size, size // _SAMPLE + 1), shape)
        mean = sample.mean(axis=2, keepdims=True)
        axes, steps = _fit(sample - mean)

        head, scaled = shape[1] // _HEAD, axes / steps[..., None]
        most = np.where(np.arange(shape[1]) < head, 15, 3).astype(np.float32)[:, None]
        offsets = (most + 1) / 2 - scaled @ mean
        nibbles = np.empty((groups * (shape[1] + head) // 2 + 2, size), np.uint8)
        errors, stride = np.empty((2, size), np.float32), max(_NUMBERS_AT_ONCE // mean.size, 128)
        for start in range(0, size, stride):
            rows = slice(start, start + stride)
            places = scaled @ _units(column, rows, shape) + offsets
            levels = np.floor(places).clip(0, most)
            places -= levels + np.float32(0.5)
            np.square(places, out=places)
            for part, span in enumerate((slice(head), slice(head, None))):
                errors[part, rows] = np.sqrt(
                    (steps[:, None, span] ** 2 @ places[:, span]).sum((0, 1))
                )
            codes = levels.astype(np.uint8)
            codes = np.hstack([codes[:, :head], codes[:, head::2] * 4 + codes[:, head + 1 :: 2]])
            nibbles[:-2, rows] = codes.reshape(len(nibbles) - 2, -1)
        lengths = np.quantile(errors, _ERROR_LEVELS, axis=1, method="higher").T
        nibbles[-2:] = [x.searchsorted(y) for x, y in zip(lengths, errors, strict=True)]
        return cls(lookups.stored(nibbles), mean[..., 0], axes, steps, lengths)


def _units(column: Directions, rows: slice, shape: tuple[int, int]) -> Floats:
    """Return some rows at unit length, filled up with zeros, as (groups, width, rows)."""
    codes = column.codes[rows]
    units = np.zeros((len(codes), shape[0] * shape[1]), np.float32)
    lengths = np.sqrt(column.squares[rows, None], dtype=np.float32)
    np.divide(codes, lengths, out=units[:, : codes.shape[1]])
    return units.T.reshape(*shape, -1)


def _fit(sample: Floats) -> tuple[Floats, Floats]:
    """Return the axes and steps for a centred sample."""
    covariance = (sample @ sample.swapaxes(1, 2)).astype(np.float64) / sample.shape[2]
    axes = np.linalg.eigh(covariance)[1].swapaxes(1, 2)[:, ::-1].copy()
    head = axes.shape[1] // _HEAD
    # Tables share one unit, which the widest sets. Mixing the head's axes makes them all alike.
    mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((head, head)))[0]
    axes[:, :head] = mixing @ axes[:, :head]
    steps = np.sqrt(((axes @ covariance) * axes).sum(axis=2).clip(1e-10))
    steps *= np.where(np.arange(axes.shape[1]) < head, _FINE_STEP, _COARSE_STEP)
    return axes.astype(np.float32), steps.astype(np.float32)


class Ceiling:
    """A direction's tables for some coarse copies: a row's cosine is at most `base + unit·sum`."""

    def __init__(self, direction: Floats, index: Coarse) -> None:
        padded = np.zeros(index.mean.shape, np.float32)
        padded.ravel()[: len(direction)] = direction
        turned = (index.axes @ padded[..., None])[..., 0]
        head, levels = turned.shape[1] // _HEAD, np.arange(ENTRIES)
        slopes = (turned * index.steps)[..., None]
        fine = slopes[:, :head] * (levels - 7.5)
        pairs = slopes[:, head::2] * (levels // 4 - 1.5) + slopes[:, head + 1 :: 2] * (
            levels % 4 - 1.5
        )
        lengths = np.array([[np.linalg.norm(turned[:, :head])], [np.linalg.norm(turned[:, head:])]])
        amounts = np.vstack([*np.hstack([fine, pairs]), lengths * index.errors])

        lowest = amounts.min(axis=1, keepdims=True)
        amounts -= lowest
        spans = amounts.max(axis=1)
        room = LARGEST_SUM - LARGEST_ENTRY - len(spans)
        self.unit = max(spans.max() / LARGEST_ENTRY, spans.sum() / room, 1e-9) * (1 + 1e-9)
        self.base = float(lowest.sum() + padded.ravel() @ index.mean.ravel()) + _ROUNDING
        self.tables = np.ceil(amounts / self.unit).astype(np.uint8)
        self.tables.ravel()[self.tables.argmax()] = LARGEST_ENTRY
        # How far a ceiling typically is above its cosine.
        self.slack = float(lengths[:, 0] @ index.errors[:, 6]) + self.unit * len(spans) / 2


def reaching(
    index: Coarse,
    size: int,
    rows: range,
    floors: Sequence[tuple[Ceiling, float]],
    pulse: Callable[[], None],
) -> list[Ints]:
    """For each direction and cosine, return those of a table's rows that may reach that cosine."""
    least = np.ceil([(cosine - x.base) / x.unit for x, cosine in floors])
    tables = np.array([x.tables for x, _ in floors])
    sums = np.where(least > 0, least.clip(max=LARGEST_SUM), LARGEST_SUM).astype(np.int64)
    found = lookups.reaching(index.codes, size, rows, tables, sums, pulse)
    return [
        x if y > 0 else np.arange(rows.start, rows.stop) for x, y in zip(found, least, strict=True)
    ]
