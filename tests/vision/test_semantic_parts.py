"""The semantic recipe's arithmetic, which needs no model."""

import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from scipy.ndimage import zoom

import blobsql
from blobsql.pictures.picture import Picture
from blobsql.vision import recipes
from blobsql.vision.models import tokens
from blobsql.vision.models.pooling import pool
from blobsql.vision.models.projection import DIMENSIONS, Projection, unit
from blobsql.vision.segmenters.semantic import graph
from blobsql.vision.segmenters.semantic.parts import join

SMOOTHING = recipes.find("semantic").settings["smoothing"]


def plain_projection(width=8):
    return Projection.random(np.zeros(width), np.zeros(width))


def test_pooling_sums_the_stretched_grid():
    random = np.random.default_rng(0)
    patches, labels = random.normal(size=(4, 6, 3)), random.integers(0, 4, (30, 41))
    stretched = zoom(patches, (30 / 4, 41 / 6, 1), order=1, mode="nearest", grid_mode=True)
    expected = [stretched[labels == label].sum(axis=0) for label in (1, 2, 3)]
    np.testing.assert_allclose(pool(patches, labels, 3), expected, atol=1e-4)


def test_focus_discounts_patches_on_the_edge():
    labels = np.zeros((10, 40), np.uint8)
    labels[:, :24] = 1
    plain, focused = (pool(np.eye(4)[None], labels, 1, focus)[0] for focus in (1, 3))
    assert focused[2] / focused[0] == pytest.approx((plain[2] / plain[0]) ** 3, rel=1e-4)
    assert plain[2] < plain[0] / 2


def plain_cost(a, b, pieces, sums, planes, strength):
    """Price two sets of pieces from their pixels."""
    first, second = np.isin(pieces - 1, a), np.isin(pieces - 1, b)
    down = first[1:] & second[:-1] | second[1:] & first[:-1]
    across = first[:, 1:] & second[:, :-1] | second[:, 1:] & first[:, :-1]
    border = np.r_[
        np.maximum(strength[1:], strength[:-1])[down],
        np.maximum(strength[:, 1:], strength[:, :-1])[across],
    ]
    if not len(border):
        return np.inf
    gaps = planes[:, first].mean(axis=1) - planes[:, second].mean(axis=1)
    color = np.sqrt(gaps**2 @ [graph.LIGHTNESS, 1, 1])
    return (
        (1 - unit(sums[a].sum(axis=0)) @ unit(sums[b].sum(axis=0)))
        * (1 / first.mean() + 1 / second.mean()) ** -graph.SIZE_POWER
        * (color + graph.COLOR_FLOOR) ** graph.COLOR_POWER
        * (border.mean() + graph.EDGE_FLOOR) ** graph.EDGE_POWER
    )


@pytest.mark.parametrize("seed", range(4))
def test_merging_matches_brute_force(seed):
    random = np.random.default_rng(seed)
    pieces = np.arange(20, dtype=np.int32).reshape(4, 5).repeat(3, axis=0).repeat(2, axis=1)
    sums = (random.normal(size=(19, 4)) + 0.5).astype(np.float32)
    planes = random.uniform(0, 60, (3, *pieces.shape)).astype(np.float32)
    scene = pieces, sums, planes, random.uniform(0, 5, pieces.shape).astype(np.float32)

    groups = [[piece] for piece in range(19)]
    while True:
        cost, a, b = min((plain_cost(a, b, *scene), a, b) for a, b in combinations(groups, 2))
        if cost >= 2.5:
            break
        groups = [group for group in groups if group not in (a, b)] + [sorted(a + b)]

    owners = graph.merge(graph.Graph.of(*scene), 2.5)
    assert 2 < len(groups) < 15
    assert sorted(np.flatnonzero(owners == x).tolist() for x in set(owners)) == sorted(groups)


def test_only_like_neighbours_are_joined():
    cow, grass = np.eye(DIMENSIONS)[:2]
    row = np.array([cow, cow + 0.2 * grass, cow, grass, cow])
    touching = abs(np.arange(5) - np.arange(5)[:, None]) == 1
    assert join(row, touching, unit, 0.8).tolist() == [0, 0, 0, 3, 4]
    assert join(row, touching, unit, 1).tolist() == [0, 1, 2, 3, 4]


def test_settling_brings_like_regions_closer_and_leaves_strange_ones():
    cow, standing, lying, strange = np.eye(DIMENSIONS)[:4]
    projection = Projection(None, None, np.tile(cow, (10, 1)))
    settled = projection.smooth(
        np.array([cow + standing, cow + lying, strange, 0 * cow]), **SMOOTHING
    )
    assert settled[0] @ settled[1] > 0.8
    np.testing.assert_array_equal(settled[2:], [strange, 0 * cow])


@pytest.mark.parametrize(("width", "error"), [(64, 0.002), (768, 0.25)])
def test_a_projection_without_fitted_axes_keeps_angles_through_storage(width, error):
    vectors = unit(np.random.default_rng(1).normal(size=(20, width)))
    projection = Projection.from_bytes(plain_projection(width).to_bytes())
    settled = projection.smooth(projection.patches.project(vectors), **SMOOTHING)
    np.testing.assert_allclose(settled @ settled.T, vectors @ vectors.T, atol=error)


@pytest.mark.parametrize(
    ("shape", "grid"), [((192, 288), (13, 20)), ((50, 50), (16, 16)), ((288, 1), (256, 1))]
)
def test_the_grid_keeps_proportions_at_one_cost(shape, grid):
    assert tokens.grid(Picture(np.zeros((*shape, 3), np.uint8), None, *shape[::-1])) == grid


@pytest.mark.parametrize("options", [{"threshold": 0}, {"threshold": float("nan")}, {"join": 2}])
def test_options_out_of_range_are_refused(options):
    with pytest.raises(blobsql.UsageError, match="must be in"):
        blobsql.segment(np.zeros((9, 9, 3), np.uint8), recipe="semantic", options=options)


def test_missing_libraries_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(blobsql.SetupError, match=r'pip install "\.\[semantic\]"'):
        blobsql.segment(np.zeros((9, 9, 3), np.uint8), recipe="semantic")


def test_what_the_server_imports_needs_only_numpy():
    modules = "blobsql.vision.features.semantic, blobsql.vision.recipes.semantic"
    script = f"import sys, {modules}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "transformers", "numba", "PIL", "scipy", "skimage"} & set(modules)
