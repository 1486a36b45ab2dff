"""The evaluation's arithmetic, against worked examples and scipy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from blobsql import Blob, UsageError
from blobsql.evaluation import metrics, query_sets, verdicts
from blobsql.store.judgements import Round


def test_worked_example():
    hits = (1, 3, 6, 10)  # of five relevant images
    assert metrics.precision(hits, 5) == 2 / 5
    assert metrics.precision(hits, 6) == 3 / 6
    assert metrics.average_precision(hits, 5, 10) == pytest.approx((1 + 2 / 3 + 3 / 6 + 4 / 10) / 5)
    assert metrics.curve(hits, 5) == pytest.approx(np.repeat([1, 2 / 3, 3 / 6, 4 / 10, 0], 4))


def test_a_perfect_ranking_has_average_precision_one_at_any_depth():
    assert metrics.average_precision((1, 2, 3), relevant=50, depth=3) == 1


def test_no_hits():
    assert metrics.precision((), 5) == metrics.average_precision((), 3, 10) == 0
    assert not metrics.curve((), 3).any()


@pytest.mark.parametrize("seed", range(10))
def test_metrics_follow_their_definitions_rank_by_rank(seed):
    random = np.random.default_rng(seed)
    right = random.random(200) < random.uniform(0.05, 0.5)
    found = right.cumsum()
    precisions, relevant = found / np.arange(1, 201), int(found[-1])
    hits = (right.nonzero()[0] + 1).tolist()

    area = np.diff(found / relevant, prepend=0) @ precisions
    assert metrics.average_precision(hits, relevant, 200) == pytest.approx(area)
    assert metrics.precision(hits, 20) == precisions[19]
    best = [precisions[20 * found >= step * relevant].max() for step in range(1, 21)]
    assert metrics.curve(hits, relevant) == pytest.approx(best)


def test_one_group_has_students_interval():
    values = np.random.default_rng(0).uniform(0.3, 0.7, 9)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert metrics.estimate([values]) == pytest.approx((values.mean(), *expected))


def test_two_groups_have_welchs_interval():
    random = np.random.default_rng(1)
    a, b = random.uniform(0.1, 0.6, 5), random.uniform(0.6, 0.7, 30)
    expected = stats.ttest_ind(a / 2, -b / 2, equal_var=False).confidence_interval()
    assert metrics.estimate([a, b]) == pytest.approx(((a.mean() + b.mean()) / 2, *expected))


def test_as_many_hits_give_the_same_mean_however_they_are_spread():
    random = np.random.default_rng(0)
    spreads = random.multinomial(61, np.full(21, 1 / 21), 200)
    assert len({metrics.estimate([hits / 20]).mean for hits in spreads}) == 1


def test_intervals_at_the_edges():
    assert metrics.estimate([[0.4]]) == (0.4, None, None)
    assert metrics.estimate([[1, 1], [1, 1]]) == (1, 1, 1)
    assert metrics.estimate([[0, 1]]) == (0.5, 0, 1)
    assert metrics.estimate([[0, 1]], lowest=-1) == (0.5, -1, 1)


def test_verdicts_count_each_query_once():
    shown = [1, 2, 3, 4]
    rounds = [
        Round("like(b1)", "meaning", "x", shown, [1, 2, 3]),
        Round("like(b1)", "meaning", "y", shown, [1]),
        Round("like(b2)", "meaning", "x", shown, shown),
        Round("like(b2)", "looks", "x", shown, []),
    ]
    assert [(*row[:6], row.precision.mean) for row in verdicts(rounds)] == [
        ("looks", "like(b2)", 1, 1, 4, 0, 0),
        ("looks", None, 1, 1, 4, 0, 0),
        ("meaning", "like(b1)", 2, 2, 4, 2, 0.5),
        ("meaning", "like(b2)", 1, 1, 4, 4, 1),
        ("meaning", None, 3, 2, 4, 3, 0.75),
    ]


SKY = Blob("r", {}, area=0.6, y=0.4, box=(0, 0, 1, 0.7), center=True, contrast=0.01, id=1)
ROCK = Blob("r", {}, area=0.1, box=(0.3, 0.3, 0.6, 0.6), contrast=0.05, id=2)
CAT = Blob("r", {}, area=0.05, x=0.6, box=(0.5, 0.4, 0.8, 0.6), contrast=0.4, id=3)


@pytest.mark.parametrize(
    ("rule", "blob", "other"),
    [("enclosed", "b2", "b1"), ("textured", "b3", "b1"), ("largest", "b1", "b2")],
)
def test_rules_choose_blobs(rule, blob, other):
    found = query_sets.choose_examples(7, [SKY, ROCK, CAT], query_sets.find_rule(rule))
    bindings = {slot: example.binding for slot, example in found.items()}
    assert bindings == {"image": "i7", "center": "b1", "blob": blob, "other": other}


def test_images_with_few_blobs():
    assert query_sets.choose_examples(7, [ROCK], query_sets.enclosed)["other"] == ("b2", 0.1)
    assert set(query_sets.choose_examples(7, [], query_sets.enclosed)) == {"image"}
    with pytest.raises(UsageError, match="needs contrast"):
        query_sets.textured(replace(CAT, contrast=None))
