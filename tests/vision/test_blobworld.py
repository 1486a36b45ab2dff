"""The Blobworld segmenter: each kernel against a plain twin, then known pictures."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from skimage import data, measure

import blobsql
from blobsql.pictures.picture import Picture
from blobsql.vision.pixels.texture import texture
from blobsql.vision.recipes.blobworld import RECIPE
from blobsql.vision.segmentation import segment_decoded
from blobsql.vision.segmenters.blobworld import boundaries, connectivity, grouping, joining, mixture

Y, X = np.indices((128, 192))
DISC = np.hypot(X - 80, Y - 60) < 40
BOX = (abs(X - 96) < 40) & (abs(Y - 64) < 32)
RED, GREEN, BLUE, YELLOW = (200, 30, 30), (60, 140, 60), (40, 70, 200), (240, 220, 40)
SIDES = [(-1, 0), (0, -1), (0, 1), (1, 0)]


def paint(mask, inside, outside):
    return np.where(mask[..., None], inside, outside).astype(np.uint8)


def picture(rgb, opaque=None):
    return Picture(np.ascontiguousarray(rgb, np.uint8), opaque, rgb.shape[1], rgb.shape[0])


def overlap(found, mask):
    """The best intersection over union of a blob with a mask."""
    blobs = (found.labels == blob.number for blob in found.blobs)
    return max((blob & mask).sum() / (blob | mask).sum() for blob in blobs)


def patchwork(seed, side=3):
    random = np.random.default_rng(seed)
    return random.integers(0, 4, (9, 11), np.int32).repeat(side, 0).repeat(side, 1)


def around(labels, y, x, steps):
    padded = np.pad(labels, 1)
    return [label for dy, dx in steps if (label := padded[y + dy + 1, x + dx + 1])]


def boundary(labels):
    places = zip(*labels.nonzero(), strict=True)
    return [place for place in places if set(around(labels, *place, SIDES)) - {labels[place]}]


def test_em_agrees_with_the_update_equations(monkeypatch):
    monkeypatch.setattr(mixture, "LEAST_GAIN", -np.inf)
    random = np.random.default_rng(0)
    points = np.vstack([random.normal(random.normal(0, 0.1, 8), 0.1, (150, 8)) for _ in range(3)])
    starts, spread, ridge = (
        [points[[0, 200]], points[[0, 200, 400]]],
        np.full(8, 0.2),
        grouping.RIDGE,
    )
    columns = np.ascontiguousarray(points.T, np.float32)

    for means, fit in zip(starts, mixture.fit(columns, starts, spread, ridge), strict=True):
        gaussians = [(1 / len(means), mean, np.diag(spread**2)) for mean in means]
        for _ in range(mixture.MOST_ITERATIONS + 1):
            logs = [
                np.log(a) + stats.multivariate_normal(m, c).logpdf(points) for a, m, c in gaussians
            ]
            gaussians = [
                (
                    shares.mean(),
                    np.average(points, 0, shares),
                    np.cov(points.T, aweights=shares, ddof=0) + np.diag(ridge**2),
                )
                for shares in special.softmax(logs, axis=0)
            ]
        assert fit.likelihood == pytest.approx(special.logsumexp(logs, axis=0).mean(), abs=1e-4)
        assert (fit.assign(columns) == np.argmax(logs, axis=0)).all()


@pytest.mark.parametrize("count", [2, 3, 4])
def test_mdl_finds_the_number_of_colours(count):
    # Colours of one lightness, so that their edges have no texture to make a group of.
    colors = np.array([(235, 60, 60), (20, 150, 20), (70, 125, 250), (132, 132, 132)])
    groups = grouping.group(texture(picture(colors[X * count // 192])), 5, 4)
    assert len(np.unique(groups)) == count


@pytest.mark.parametrize("seed", range(5))
def test_components_agree_with_scikit_image(seed):
    labels = np.random.default_rng(seed).choice(np.int32([0, 1, 1, 1, 1, 2, 2]), (30, 33))
    assert (connectivity.components(labels) == measure.label(labels, connectivity=1)).all()


def test_a_speck_joins_its_neighbour_unless_it_has_none():
    labels = np.ones((100, 100), np.int32)
    labels[50:] = 0
    labels[20:22, 20:22] = labels[70, 70] = 2
    expected = np.where(labels, 1, 0)
    expected[70, 70] = 2
    assert (connectivity.components(labels) == expected).all()


@pytest.mark.parametrize("seed", range(3))
def test_boundary_passes_and_vote_agree_with_the_paper(seed):
    start = patchwork(seed)
    colors = np.random.default_rng(seed).integers(0, 5, start.shape, np.uint8)
    labels = start.copy()
    for _ in range(4):
        before, interior, places = labels.copy(), labels.copy(), boundary(labels)
        interior[tuple(np.transpose(places))] = 0
        for place in places:
            choices = around(before, *place, [(0, 0), *SIDES])
            shares = [np.mean(colors[interior == label] == colors[place]) for label in choices]
            labels[place] = choices[np.argmax(shares)]
    before = labels.copy()
    for place in boundary(before):
        window = [(0, 0), *((y - 1, x - 1) for y, x in np.ndindex(3, 3) if (y, x) != (1, 1))]
        labels[place] = Counter(around(before, *place, window)).most_common(1)[0][0]
    assert (boundaries.refine(start, colors) == labels).all()


def test_the_survey_for_joining_agrees_with_sums_over_masks():
    labels = patchwork(0)
    lab = np.random.default_rng(0).normal(0, 20, (3, *labels.shape)).astype(np.float32)
    regions, ends, steps = joining.measure(labels, lab, 4)
    pairs = np.hstack(
        [[labels[:, :-1].ravel(), labels[:, 1:].ravel()], [labels[:-1].ravel(), labels[1:].ravel()]]
    )
    sizes = np.hstack([np.linalg.norm(np.diff(lab, axis=axis), axis=0).ravel() for axis in (2, 1)])
    between = (pairs[0] != pairs[1]) & pairs.all(axis=0)
    assert (ends == pairs[:, between]).all()
    assert steps == pytest.approx(sizes[between], rel=1e-5)
    for label in (1, 2, 3):
        inside, within = labels == label, (pairs == label).all(axis=0)
        expected = inside.sum(), *lab[1:, inside].sum(axis=1), within.sum(), sizes[within].sum()
        assert regions[label] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("period", [4, 6, 8, 10])
@pytest.mark.parametrize("ground", [GREEN, (128, 128, 128)])
@pytest.mark.parametrize(("mask", "axis"), [(BOX, X), (BOX, Y + 1), (DISC, (X + Y) * 0.7)])
def test_stripes_on_a_plain_ground_give_one_striped_blob(period, ground, mask, axis):
    found = blobsql.segment(paint(mask, paint(axis % period < period / 2, 0, 255), ground))
    plain, striped = found.blobs
    assert overlap(found, mask) > 0.9
    assert striped.contrast > 0.4 > 0.1 > plain.contrast
    assert striped.anisotropy > 0.7


def test_plain_shapes_are_found_to_the_pixel():
    small = (abs(X - 165) < 11) & (abs(Y - 25) < 11)
    found = blobsql.segment(paint(small, YELLOW, paint(DISC, RED, BLUE)))
    assert len(found.blobs) == 3
    assert min(overlap(found, DISC), overlap(found, small)) > 0.98


def test_a_sky_cut_in_two_is_joined():
    sky = (np.array([70, 120, 220]) + Y[..., None] / 128 * [120, 90, 30]).astype(np.uint8)
    assert len(blobsql.segment(sky, options={"join": 0}).blobs) > 1
    assert len(blobsql.segment(sky).blobs) == 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (3, 3), (3, 5000), (5000, 3), (127, 191)])
@pytest.mark.parametrize("level", [0, 99, 255])
def test_a_flat_picture_is_one_blob(shape, level):
    (blob,) = blobsql.segment(np.full((*shape, 3), level, np.uint8)).blobs
    assert (blob.area, blob.x, blob.y, blob.contrast) == (1, 0.5, 0.5, 0)


def test_any_shape_and_transparency_gives_sound_blobs():
    random = np.random.default_rng(0)
    for _ in range(150):
        shape = random.choice([1, 2, 3, 5, 16, 47, 192], 2)
        opaque = random.random(shape) < random.choice([0.01, 0.5, 0.95, 1])
        rgb = random.integers(0, 2, (*shape, 3)) * random.integers(256)
        found = segment_decoded(picture(rgb, opaque), RECIPE)
        assert not found.labels[~opaque].any()
        for blob in found.blobs:
            assert blob.area == np.mean(found.labels == blob.number) > 0.01
            assert np.isfinite(np.frombuffer(blob.descriptors["shape"], "<f4")).all()
            assert 0 <= blob.contrast <= 1 and 0 <= blob.anisotropy <= 1


def test_a_fully_transparent_picture_has_no_blob():
    found = segment_decoded(picture(paint(DISC, RED, BLUE), np.zeros_like(DISC)), RECIPE)
    assert found.blobs == () and not found.labels.any()
    assert found.whole.descriptors == {"color": b"", "texture": b""}


def test_hidden_colours_influence_nothing():
    photo = data.coffee()[:384:3, :576:3]
    noise = np.random.default_rng(0).integers(0, 256, photo.shape)
    one, other = (
        segment_decoded(picture(paint(DISC, fill, photo), ~DISC), RECIPE) for fill in (0, noise)
    )
    assert len(one.blobs) > 1 and not one.labels[DISC].any()
    assert (one.labels == other.labels).all()
    assert (one.blobs, one.whole) == (other.blobs, other.whole)


def test_a_photos_blobs_are_connected_and_cover_it():
    found = blobsql.segment(data.astronaut())
    assert measure.label(found.labels, connectivity=1).max() == len(found.blobs) > 3
    assert np.mean(found.labels > 0) > 0.9


def test_another_process_finds_the_same_blobs_without_compiling():
    expected = [blob.to_json() for blob in blobsql.segment(data.coffee()).blobs]
    script = (
        "import blobsql, skimage.data\n"
        "for blob in blobsql.segment(skimage.data.coffee()).blobs: print(blob.to_json())"
    )
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        env=environment,
        cwd=Path(blobsql.__file__).parents[1],  # the checkout is another copy, with its own cache
        text=True,
    )
    assert "data loaded" in output and "data saved" not in output
    assert [line for line in output.splitlines() if line.startswith("{")] == expected


@pytest.mark.parametrize(
    "options",
    [{"max_groups": 1}, {"max_groups": 11}, {"restarts": 0}, {"join": -1}, {"join": np.nan}],
)
def test_options_out_of_range_are_refused(options):
    with pytest.raises(blobsql.UsageError, match="must be in"):
        blobsql.segment(paint(DISC, RED, BLUE), options=options)
