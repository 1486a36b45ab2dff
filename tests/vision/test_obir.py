import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from scipy import ndimage
from skimage import data
from skimage.feature import graycomatrix, graycoprops

from blobsql.errors import UsageError
from blobsql.pictures.decoding import read
from blobsql.vision import features, recipes, segmenters
from blobsql.vision.features import correlogram
from blobsql.vision.pixels.color_names import NAMES, categories
from blobsql.vision.pixels.correlogram_counts import count_pairs
from blobsql.vision.segmentation import segment_decoded

OBIR, GRID = recipes.find("obir"), recipes.find("obir_grid")
ANGLES = np.radians([0, 45, 90, 135])
RED, GREEN, BLUE = (220, 20, 20), (30, 160, 40), (30, 60, 220)


def photo(side=128):
    return read(data.astronaut(), side)


def cooccurrences(levels, mask):
    """Count pairs inside a mask with scikit-image, giving all other pixels a 12th level."""
    masked = np.where(mask, levels, 11).astype(np.uint8)
    return graycomatrix(masked, [1], ANGLES, 12, symmetric=True)[:11, :11, 0].sum(axis=2)


def points(blob, name):
    return features.find(name).space.point(blob.descriptors[name])


def test_pairs_are_counted_as_scikit_image_counts_them():
    picture = photo()
    labels = np.random.default_rng(0).integers(4, size=(16, 16)).repeat(8, 0).repeat(8, 1)
    expected = [cooccurrences(categories(picture), labels == label) for label in (1, 2, 3)]
    np.testing.assert_array_equal(count_pairs(picture, labels, 3), expected)


def test_statistics_agree_with_scikit_image_and_with_their_definitions():
    picture = photo()
    everywhere = np.ones((128, 128), np.uint8)
    levels = np.array([correlogram.SCALE.index(name) for name in NAMES])[categories(picture)]
    matrix = cooccurrences(levels, everywhere)
    pairs = count_pairs(picture, everywhere, 1)
    shares = pairs / pairs.sum()

    for ours, theirs in [
        (correlogram.entropy, "entropy"),
        (correlogram.inverse_difference_moment, "homogeneity"),
        (correlogram.correlation, "correlation"),
    ]:
        assert ours(shares) == pytest.approx(graycoprops(matrix[..., None, None], theirs)[0])
    sums = np.indices((11, 11)).sum(axis=0).ravel().repeat(matrix.ravel().astype(int))
    assert correlogram.cluster_prominence(shares) == pytest.approx(
        np.mean((sums - sums.mean()) ** 4)
    )


def merged_plainly(picture, exponent, threshold):
    """Merge as the paper says, measuring every pair of neighbours afresh each time."""
    labels = np.arange(1, 37).reshape(6, 6)
    blocks = labels.repeat(16, 0).repeat(16, 1)
    pairs = np.array([cooccurrences(categories(picture), blocks == n) for n in labels.ravel()])

    def importance(a, b):
        if not (ndimage.binary_dilation(labels == a) & (labels == b)).any():
            return np.inf
        first, second = (pairs[labels.ravel() == n].sum(axis=0) for n in (a, b))
        distance = np.abs(first / first.sum() - second / second.sum()).sum() / 2
        return (10 * min(np.mean(labels == a), np.mean(labels == b))) ** exponent * distance

    while choices := [(importance(a, b), a, b) for a, b in combinations(np.unique(labels), 2)]:
        least, a, b = min(choices)
        if least > threshold:
            break
        labels[labels == b] = a
    return labels.repeat(16, 0).repeat(16, 1)


@pytest.mark.parametrize(("form", "exponent"), [("linear", 1), ("sqrt", 0.5), ("none", 0)])
def test_merging_matches_its_plain_twin(form, exponent):
    picture = photo(96)
    found = segmenters.cut(picture, OBIR.with_options({"importance": form, "threshold": 0.45}))
    expected = merged_plainly(picture, exponent, 0.45)
    count = len(np.unique(expected))
    assert 2 < count < 30
    assert len(np.unique(found)) == count == len(np.unique(found * 100 + expected))


def test_a_higher_threshold_only_joins_regions():
    picture = photo(256)
    fine, coarse, one = (
        segmenters.cut(picture, OBIR.with_options({"threshold": value})) for value in (0.2, 0.7, 5)
    )
    assert len(np.unique(fine * 1000 + coarse)) == len(np.unique(fine))
    assert len(np.unique(fine)) > len(np.unique(coarse)) > len(np.unique(one)) == 1


def test_texture_alone_separates_regions():
    y, x = np.indices((192, 192))
    inside = (abs(y - 95.5) < 48) & (abs(x - 95.5) < 48)
    stripes = np.where(inside, x % 2, x // 8 % 2)
    found = segment_decoded(read(np.array([RED, BLUE], np.uint8)[stripes], 384), OBIR)

    outer, center = found.blobs
    np.testing.assert_array_equal(found.labels == 2, inside)
    assert center.center
    np.testing.assert_allclose(points(center, "categories"), points(outer, "categories"))
    assert np.abs(points(center, "correlogram") - points(outer, "correlogram")).sum() > 1


def test_categories_are_shares_and_a_sketch_is_one_name():
    rgb = np.full((32, 64, 3), GREEN, np.uint8)
    rgb[:, :16] = RED
    whole = segment_decoded(read(rgb, 384), OBIR).whole
    expected = [{"green": 0.75, "red": 0.25}.get(name, 0) for name in NAMES]
    np.testing.assert_allclose(points(whole, "categories"), expected)
    for text in ("orange", "#f80"):
        sketched = features.find("categories").sketch(color=text)
        np.testing.assert_allclose(sketched, np.array(NAMES) == "orange")


def test_transparent_pixels_join_nothing_and_count_for_nothing():
    rgba = np.zeros((64, 160, 4), np.uint8)
    rgba[:, :40] = rgba[:, -40:] = (*GREEN, 255)
    found = segment_decoded(read(rgba, 384), OBIR)
    assert [blob.area for blob in found.blobs] == [0.25, 0.25]
    for blob in found.blobs:
        np.testing.assert_array_equal(points(blob, "categories"), np.array(NAMES) == "green")
        np.testing.assert_array_equal(points(blob, "correlogram"), 0)


@pytest.mark.parametrize("recipe", [OBIR, GRID], ids=["obir", "obir_grid"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 300), (300, 1), (23, 41)])
def test_odd_shapes_give_one_flat_blob(recipe, shape):
    (blob,) = segment_decoded(read(np.full((*shape, 3), RED, np.uint8), 384), recipe).blobs
    np.testing.assert_array_equal(points(blob, "correlogram"), 0)


def test_a_wholly_transparent_picture_has_no_blobs():
    found = segment_decoded(read(np.zeros((40, 40, 4), np.uint8), 384), OBIR)
    assert found.blobs == ()
    assert not points(found.whole, "categories").any()
    assert not points(found.whole, "correlogram").any()


@pytest.mark.parametrize(("cells", "bottom"), [(1, 2 / 3), (2, 1)])
def test_the_grid_takes_the_middle(cells, bottom):
    (blob,) = segment_decoded(photo(96), GRID.with_options({"cells": cells})).blobs
    assert blob.center
    assert blob.area == pytest.approx(cells / 9)
    assert blob.box == pytest.approx((1 / 3, 1 / 3, 2 / 3, bottom))


@pytest.mark.parametrize(
    ("recipe", "options", "advice"),
    [
        (OBIR, {"threshold": -0.1}, "must be in 0..5"),
        (OBIR, {"threshold": float("nan")}, "must be in 0..5"),
        (OBIR, {"importance": "sqr"}, 'did you mean "sqrt"'),
        (GRID, {"cells": 3}, "must be 1 or 2"),
    ],
)
def test_wrong_options_are_refused(recipe, options, advice):
    with pytest.raises(UsageError, match=advice):
        segmenters.prepare(recipe.with_options(options))


def test_the_features_import_nothing_heavy():
    code = (
        "import sys; from blobsql.vision.features import categories, correlogram;"
        "categories.sketch('red'); assert not {'PIL', 'numba', 'scipy'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
