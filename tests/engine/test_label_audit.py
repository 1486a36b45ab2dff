"""The label audit agrees with a plain loop, and its work grows far slower than quadratically."""

import numpy as np
import pytest

from blobsql.engine.label_audit import audit_labels
from blobsql.model.distances import Euclidean, Manhattan, VectorColumn, WeightedFeature


def clustered(sizes, dimensions=16):
    """Return points in a cluster for each label, and their labels, in random order."""
    random = np.random.default_rng(0)
    labels = random.permutation(np.arange(len(sizes)).repeat(sizes))
    centres = random.normal(size=(len(sizes), dimensions))
    return np.float32(centres[labels] + random.normal(0, 0.4, (len(labels), dimensions))), labels


def audit(points, labels, space=Euclidean, **options):
    features = [WeightedFeature("x", 1, space(points.shape[1]))]
    return audit_labels(features, {"x": VectorColumn(points)}, labels, lambda: None, **options)


def test_a_small_audit_gives_what_a_plain_loop_does():
    points, labels = clustered([40, 30, 30, 6, 3, 1, 1], 4)
    labels[:12] = labels[11::-1].copy()
    features = [WeightedFeature("a", 2, Euclidean(2)), WeightedFeature("b", 0.5, Manhattan(2))]
    columns = {"a": VectorColumn(points[:, :2]), "b": VectorColumn(points[:, 2:])}
    found = audit_labels(features, columns, labels, lambda: None)
    assert np.count_nonzero(found.scores > 0) >= 5
    for blob, gaps in enumerate(points[:, None] - points):
        distances = 2 * (gaps[:, :2] ** 2).sum(axis=1) + 0.5 * abs(gaps[:, 2:]).sum(axis=1)
        typical, others = distances.mean(), np.arange(len(labels)) != blob
        nearest = {x: sorted(distances[others & (labels == x)])[:5] for x in range(7)}
        own = np.mean(nearest.pop(labels[blob]) or typical)
        means = {x: np.mean([*some, *[typical] * 5][:5]) for x, some in nearest.items()}
        rival = min(means, key=means.get)
        score = (own - means[rival]) / typical
        assert max(found.scores[blob], 0) == pytest.approx(max(score, 0), abs=1e-4)
        if score > 0:
            assert found.labels[blob] == rival
            assert distances[found.nearest_blobs[blob]] == nearest[rival][0]


@pytest.mark.parametrize("sizes", [[10] * 300, [1000, 1000, 500, 300, 100, 50, 30, 20]])
def test_a_large_audit_finds_the_changed_labels(sizes):
    points, true = clustered(sizes)
    labels = true.copy()
    labels[:30] = (true[:30] + 1) % len(sizes)
    found = audit(points, labels, exhaustive_up_to=1000)
    assert sorted(np.argsort(-found.scores)[:30]) == list(range(30))
    assert found.labels[:30].tolist() == true[:30].tolist()
    assert labels[found.nearest_blobs[:30]].tolist() == true[:30].tolist()


@pytest.mark.parametrize(("label_size", "all_equal"), [(1, False), (20, False), (20, True)])
def test_small_labels_take_far_fewer_than_all_pairs(label_size, all_equal):
    computed = []

    class Counting(Euclidean):
        def pairwise(self, points, others):
            computed.append(len(points) * len(others))
            return super().pairwise(points, others)

    def distances_for(count):
        computed.clear()
        points, labels = clustered([label_size] * (count // label_size))
        audit(points * (not all_equal), labels, Counting, exhaustive_up_to=1000)
        return sum(computed)

    assert distances_for(8000) < min(9 * distances_for(2000), 8000**2 / 5)
