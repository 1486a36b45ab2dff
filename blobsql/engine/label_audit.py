"""Find blobs that look more like another label than like their own.

A blob's distance to a label is its mean distance to the nearest few blobs with that label. Unlike a
vote among the nearest neighbours, this doesn't let a common label outvote a rare one.

In a small collection every blob is compared with every other. In a large one, each label is
represented by a sample of its blobs, and a blob is compared only with its own label and with those
of its nearest neighbours, which an inverted-file (IVF) search finds approximately.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from blobsql.engine.tuning import CancelCheck
from blobsql.model.arrays import Floats, Ints, Record, concat_ranges, offsets_of
from blobsql.model.distances import Space, WeightedFeature

NEAREST = 5  # blobs that give the distance to a label
EXHAUSTIVE_UP_TO = 20_000  # blobs. Above that, it is also about the size of all labels' samples
_SAMPLE_PER_LABEL = 50, 1000  # the least and the most, for a label with that many blobs
_PROBES = 12  # IVF lists that are searched for each blob
_SHORTLIST = 3  # other labels that each blob is compared with
_DISTANCES_PER_STEP = 2**22
_BLOBS_PER_STEP = 128
_ROUNDING = 1e-5  # the most that float32 makes of the distance between equal blobs


class Suggestions(NamedTuple):
    """For each blob: the nearest other label, that label's nearest blob, and a score.

    The score is how much nearer that label is than the blob's own, as a share of the blob's mean
    distance to all blobs. The other two arrays have a meaning only where the score is above 0.
    """

    labels: Ints
    nearest_blobs: Ints
    scores: Floats


def audit_labels(
    features: Sequence[WeightedFeature],
    columns: Mapping[str, Record],
    labels: Ints,
    check_cancel: CancelCheck,
    exhaustive_up_to: int = EXHAUSTIVE_UP_TO,
) -> Suggestions:
    """Suggest another label for each blob. `columns` has the blobs' descriptors, by feature.

    `labels` are numbered from 0, with at least two in use and none skipped.
    """
    blobs = np.arange(len(labels))
    points = _Points.of(features, columns, blobs, check_cancel)
    if len(labels) <= exhaustive_up_to:
        sample = _LabelSample(points, labels, len(labels), check_cancel)
        rivals, lower_bounds, typical = sample.nearest_other_label()
    else:
        per_label = np.clip(exhaustive_up_to // (labels.max() + 1), *_SAMPLE_PER_LABEL)
        sample = _LabelSample(points, labels, per_label, check_cancel)
        rivals, lower_bounds, typical = sample.labels_of_neighbours()

    sums, counts, _ = sample.nearest_with_label(blobs, labels)
    own = np.where(counts, sums / counts.clip(1), typical)
    # Only a label that may be nearer than the blob's own needs its distance computed.
    asking, ranks = (lower_bounds < own[:, None]).nonzero()
    sums, counts, found = sample.nearest_with_label(asking, rivals[asking, ranks])
    distances, nearest = np.full(rivals.shape, np.inf), np.zeros_like(rivals)
    distances[asking, ranks] = _distance_to_other_label(sums, counts, typical[asking])
    nearest[asking, ranks] = found
    best = blobs, distances.argmin(axis=1)
    return Suggestions(rivals[best], nearest[best], (own - distances[best] - _ROUNDING) / typical)


class _Points(NamedTuple):
    """Some blobs' points in each feature's space, scaled so that their distances are weighted."""

    spaces: list[Space]
    arrays: list[Floats]

    @classmethod
    def of(
        cls,
        features: Sequence[WeightedFeature],
        columns: Mapping[str, Record],
        rows: Ints,
        check_cancel: CancelCheck,
    ) -> "_Points":
        arrays = []
        for x in features:
            dimensions = x.space.points(columns[x.feature], rows[:0]).shape[1]
            arrays.append(np.empty((len(rows), dimensions), np.float32))
            for some in _steps(len(rows), 1024, check_cancel):
                arrays[-1][some] = x.space.points(columns[x.feature], rows[some]) * x.scale
        return cls([x.space for x in features], arrays)

    def take(self, chosen: "Ints | slice") -> "_Points":
        """Return the points of some of the blobs."""
        return _Points(self.spaces, [array[chosen] for array in self.arrays])

    def distances_to(self, others: "_Points") -> Floats:
        """Return the weighted distance from each of these blobs to each of the others."""
        each = zip(self.spaces, self.arrays, others.arrays, strict=True)
        total: Floats = reduce(iadd, (space.pairwise(x, y) for space, x, y in each))
        return total


class _Shortlist(NamedTuple):
    """For each blob, a few other labels that may be the nearest."""

    labels: Ints  # (blobs, n)
    lower_bounds: Floats  # of the distances to those labels; infinity where there is no label
    typical: Floats  # each blob's mean distance to all blobs


class _LabelSample:
    """Up to `per_label` evenly spaced blobs of each label, with which all blobs are compared."""

    def __init__(
        self, points: _Points, labels: Ints, per_label: int, check_cancel: CancelCheck
    ) -> None:
        self._points, self._labels, self._check_cancel = points, labels, check_cancel
        self._blobs, self._offsets = _sample_groups(labels, np.bincount(labels), per_label)
        self._sizes = np.diff(self._offsets)

    def nearest_with_label(self, blobs: Ints, labels: Ints) -> tuple[Floats, Ints, Ints]:
        """For each pair of a blob and a label, find the `NEAREST` other blobs with that label.

        Return the sum of their distances, how many were found, and the nearest one.
        """
        sums, (counts, nearest) = np.empty(len(blobs)), np.empty((2, len(blobs)), np.intp)
        by_label = labels.argsort(kind="stable")
        for step in _steps(len(blobs), _BLOBS_PER_STEP, self._check_cancel):
            some = by_label[step]
            present = np.unique(labels[some])
            members = self._blobs[concat_ranges(self._offsets[present], self._sizes[present])[0]]
            distances = self._points.take(blobs[some]).distances_to(self._points.take(members))
            distances[labels[some, None] != self._labels[members]] = np.inf
            distances[blobs[some, None] == members] = np.inf
            sums[some], counts[some] = _sum_of_nearest(distances)
            nearest[some] = members[distances.argmin(axis=1)]
        return sums, counts, nearest

    def nearest_other_label(self) -> _Shortlist:
        """Find each blob's nearest label other than its own, by comparing it with every blob."""
        count, everything = len(self._labels), self._points.take(self._blobs)
        rivals, (bounds, typical) = np.empty(count, np.intp), np.empty((2, count))
        for some in _steps(count, _DISTANCES_PER_STEP // count + 1, self._check_cancel):
            distances = self._points.take(some).distances_to(everything)
            typical[some] = distances.mean(axis=1) + _ROUNDING
            to_labels = np.empty((len(distances), len(self._sizes)))
            for size in np.unique(self._sizes).tolist():  # all the labels of one size at once
                (labels,) = np.nonzero(self._sizes == size)
                blocks = distances.take(self._offsets[labels, None] + np.arange(size), axis=1)
                sums, counts = _sum_of_nearest(blocks)
                to_labels[:, labels] = _distance_to_other_label(sums, counts, typical[some, None])
            to_labels[np.arange(len(distances)), self._labels[some]] = np.inf
            rivals[some], bounds[some] = to_labels.argmin(axis=1), to_labels.min(axis=1)
        return _Shortlist(rivals[:, None], bounds[:, None], typical)

    def labels_of_neighbours(self) -> _Shortlist:
        """Shortlist for each blob the labels of its nearest neighbours that have another label."""
        probes, typical, list_count = self._nearest_lists()
        # Each sampled blob goes into its nearest list. Lists are cut short, or a mass of equal
        # blobs would make the search quadratic.
        homes, longest = probes[self._blobs, 0], 4 * len(self._blobs) // list_count
        members, lists = _sample_groups(homes, np.bincount(homes, minlength=list_count), longest)
        pairs = probes.ravel()
        visits, starts = _sample_groups(pairs, np.bincount(pairs, minlength=list_count), len(pairs))

        # From each list that it probes, a blob gets its nearest neighbour with another label.
        labels, bounds = np.zeros(probes.shape, np.intp), np.full(probes.shape, np.inf, np.float32)
        for number in np.flatnonzero(np.diff(lists)).tolist():
            listed = self._blobs[members[lists[number] : lists[number + 1]]]
            points, their_labels = self._points.take(listed), self._labels[listed]
            visitors = visits[starts[number] : starts[number + 1]]
            for some in _steps(len(visitors), 8 * _BLOBS_PER_STEP, self._check_cancel):
                blobs, ranks = np.divmod(visitors[some], probes.shape[1])
                distances = self._points.take(blobs).distances_to(points)
                distances[self._labels[blobs, None] == their_labels] = np.inf
                nearest = distances.argmin(axis=1)
                labels[blobs, ranks] = their_labels[nearest]
                bounds[blobs, ranks] = distances[np.arange(len(blobs)), nearest]
        return _Shortlist(*_nearest_distinct(labels, bounds), typical)

    def _nearest_lists(self) -> tuple[Ints, Floats, int]:
        """Choose the IVF lists' centres at random from the sample, and compare each blob with them.

        Return each blob's nearest lists, nearest first, its mean distance to the centres, and the
        number of lists. That number makes this step cost as much as searching the lists does.
        """
        count, size = len(self._labels), len(self._blobs)
        list_count = min(int((_PROBES * size) ** 0.5), size)
        centres = self._points.take(np.random.default_rng(0).choice(self._blobs, list_count, False))
        probes, typical = np.empty((count, min(_PROBES, list_count)), np.intp), np.empty(count)
        for some in _steps(count, 4 * _BLOBS_PER_STEP, self._check_cancel):
            distances = self._points.take(some).distances_to(centres)
            typical[some] = distances.mean(axis=1) + _ROUNDING
            for rank in range(probes.shape[1]):
                probes[some, rank] = nearest = distances.argmin(axis=1)
                distances[np.arange(len(distances)), nearest] = np.inf
        return probes, typical, list_count


def _sample_groups(groups: Ints, sizes: Ints, most: int) -> tuple[Ints, Ints]:
    """Choose up to `most` evenly spaced items of each group, given each item's group.

    Return the chosen items' indexes, group by group, and the offsets at which the groups start.
    """
    kept = np.minimum(sizes, most)
    ranks, offsets = concat_ranges(np.zeros_like(kept), kept)
    chosen = offsets_of(sizes)[:-1].repeat(kept) + ranks * sizes.repeat(kept) // kept.repeat(kept)
    return groups.argsort(kind="stable")[chosen], offsets


def _nearest_distinct(labels: Ints, distances: Floats) -> tuple[Ints, Floats]:
    """Return the `_SHORTLIST` different labels that are nearest in each row, with the distances."""
    found_labels, found_distances = [], []
    for _ in range(_SHORTLIST):
        best = np.arange(len(labels)), distances.argmin(axis=1)
        found_labels.append(labels[best])
        found_distances.append(distances[best])
        distances = np.where(labels == labels[best][:, None], np.inf, distances)
    return np.column_stack(found_labels), np.column_stack(found_distances)


def _sum_of_nearest(distances: Floats) -> tuple[Floats, Ints]:
    """Return the sum and the number of the `NEAREST` least finite distances on the last axis."""
    least = np.partition(distances, min(NEAREST, distances.shape[-1]) - 1)[..., :NEAREST]
    finite = np.isfinite(least)
    return least.sum(axis=-1, where=finite), finite.sum(axis=-1)


def _distance_to_other_label(sums: Floats, counts: Ints, typical: Floats) -> Floats:
    """Return the mean of `NEAREST` distances, of which any that are missing count as `typical`.

    Otherwise one blob with a mistyped label would cast doubt on all the blobs near it.
    """
    means: Floats = (sums + (NEAREST - counts) * typical) / NEAREST
    return means


def _steps(count: int, size: int, check_cancel: CancelCheck) -> Iterator[slice]:
    """Yield slices of `size` that cover `count` items, checking for a cancel before each."""
    for start in range(0, count, size):
        check_cancel()
        yield slice(start, start + size)
