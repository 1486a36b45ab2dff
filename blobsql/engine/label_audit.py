"""Which labels disagree with those of their blobs' nearest neighbours.

A blob's distance to a label is its mean distance to the nearest few blobs that have it. Unlike a
vote among the nearest blobs, this doesn't let a common label outvote a rare one.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from blobsql.model.arrays import Floats, Ints, offsets_of
from blobsql.model.distances import Space

NEAREST = 5
# In a larger collection, each label is stood for by an even sample of its blobs.
_SAMPLE, _LEAST_SAMPLE = 20_000, 50
_AT_ONCE = 2**22  # distances
_ROUNDING = 1e-5  # what float32 may make of the distance between equal blobs


class Measured(NamedTuple):
    """One feature of all the blobs."""

    weight: float
    space: Space
    column: Any


class Verdicts(NamedTuple):
    """For each blob: the nearest label but its own, that label's nearest blob, and a score.

    The score is how much nearer that label is than its own, as a share of its mean distance to all
    blobs. A label that no other blob has counts as that far away.
    """

    rivals: Ints
    nearest: Ints
    scores: Floats


def judge(parts: Sequence[Measured], labels: Ints, pulse: Callable[[], None]) -> Verdicts:
    """Judge blobs whose `labels` are numbered from 0, with at least two in use and none skipped."""
    sample, offsets = _sample(labels)
    measures = [(x, _distances_to(_points(x, sample), x.space.power)) for x in parts]
    places = np.full(len(labels), -1)
    places[sample] = np.arange(len(sample))
    found, step = [], max(_AT_ONCE // len(sample), 1)
    for start in range(0, len(labels), step):
        pulse()
        rows = np.arange(start, min(start + step, len(labels)))
        each = (between(_points(part, rows)) for part, between in measures)
        distances = reduce(iadd, each)
        typical = distances.mean(axis=1) + _ROUNDING
        sampled = rows[places[rows] >= 0]
        distances[sampled - start, places[sampled]] = np.inf
        found.append(_verdicts(distances, typical, labels[rows], sample, offsets))
    return Verdicts(*map(np.concatenate, zip(*found, strict=True)))


def _sample(labels: Ints) -> tuple[Ints, Ints]:
    """Return the blobs that stand for each label, label after label, and where each's start."""
    sizes = np.bincount(labels)
    groups = np.split(np.argsort(labels, kind="stable"), sizes.cumsum()[:-1])
    most = len(labels)
    while most > _LEAST_SAMPLE and np.minimum(sizes, most).sum() > _SAMPLE:
        most = most * 9 // 10
    kept = np.minimum(sizes, most)
    sample = [group[np.arange(n) * len(group) // n] for group, n in zip(groups, kept, strict=True)]
    return np.concatenate(sample), offsets_of(kept)


def _points(part: Measured, rows: Ints) -> Floats:
    """Return some blobs' points, scaled so that their distances are weighted."""
    scaled: Floats = part.space.points(part.column, rows) * part.weight ** (1 / part.space.power)
    return scaled.astype(np.float32)


def _distances_to(others: Floats, power: int) -> Callable[[Floats], Floats]:
    """Return a function for a space's `lengths` from each of some points to each of the others."""

    def by_gaps(points: Floats) -> Floats:
        gaps = (abs(x[:, None] - y) for x, y in zip(points.T, others.T, strict=True))
        found: Floats = reduce(iadd, gaps)
        return found

    def by_squares(points: Floats) -> Floats:
        left = np.column_stack([points, _squares(points), np.ones(len(points), np.float32)])
        found: Floats = left @ right
        return np.maximum(found, 0, out=found)

    # |x − y|² is (x, |x|², 1)·(−2y, 1, |y|²), so one product gives it.
    right = np.column_stack([-2 * others, np.ones(len(others), np.float32), _squares(others)]).T
    return by_gaps if power == 1 else by_squares


def _squares(points: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", points, points)
    return squares


def _verdicts(
    distances: Floats, typical: Floats, labels: Ints, sample: Ints, offsets: Ints
) -> Verdicts:
    rows = np.arange(len(labels))
    sums, counts, nearest = np.empty((3, len(labels), len(offsets) - 1))
    sizes = np.diff(offsets)
    for size in np.unique(sizes).tolist():  # all the labels of one size at once
        (some,) = np.nonzero(sizes == size)
        blocks = distances.take(offsets[some, None] + np.arange(size), axis=1)
        few = np.partition(blocks, min(NEAREST, size) - 1)[..., :NEAREST]
        real = np.isfinite(few)
        sums[:, some], counts[:, some] = few.sum(axis=2, where=real), real.sum(axis=2)
        nearest[:, some] = sample[offsets[some] + blocks.argmin(axis=2)]
    own = np.where(counts, sums / counts.clip(1), typical[:, None])[rows, labels]
    # A rival with few blobs is filled up with unrelated ones, or one slip would accuse all near it.
    means = (sums + (NEAREST - counts) * typical[:, None]) / NEAREST
    means[rows, labels] = np.inf
    rivals = means.argmin(axis=1)
    margins = own - means[rows, rivals] - _ROUNDING
    return Verdicts(rivals, nearest[rows, rivals].astype(np.intp), margins / typical)
