"""Colour and texture of pixels, against libraries, the paper's formulas and known pictures."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import color, data

from blobsql.pictures.picture import Picture
from blobsql.vision.pixels import bins, cells, polarity
from blobsql.vision.pixels.lab import to_lab
from blobsql.vision.pixels.texture import texture

Y, X = np.indices((64, 96))
MIDDLE = np.s_[10:-10, 10:-10]


def grey(levels, opaque=None):
    rgb = np.dstack([levels] * 3).astype(np.uint8)
    return Picture(rgb, opaque, rgb.shape[1], rgb.shape[0])


def along(degrees):
    return (X - 48) * np.cos(np.radians(degrees)) + (Y - 32) * np.sin(np.radians(degrees))


def test_lab_agrees_with_scikit_image():
    rgb = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    assert np.moveaxis(to_lab(rgb), 0, -1) == pytest.approx(color.rgb2lab(rgb), abs=0.02)


def test_a_colour_falls_in_the_nearest_bin():
    lab = to_lab(np.random.default_rng(0).integers(0, 256, (5000, 3), np.uint8))
    nearest = ((lab.T[:, None] - bins.CENTERS) ** 2).sum(axis=2).argmin(axis=1)
    assert bins.COUNT == 218
    assert (bins.to_bins(lab) == nearest).all()


@pytest.mark.parametrize("variance", [0.75, 4, 49])
def test_blur_keeps_mass_and_has_the_variance_asked_for(variance):
    planes = np.zeros((1, 61, 61), np.float32)
    planes[0, 30, 30] = 1
    cells.blur(planes, variance)
    squares = ((np.arange(61) - 30) * cells.SIDE) ** 2
    assert planes.sum() == pytest.approx(1, rel=1e-5)
    for axis in (0, 1):
        assert planes[0].sum(axis=axis) @ squares == pytest.approx(variance, rel=1e-5)


def test_windows_agree_with_the_papers_formulas():
    lab = to_lab(data.chelsea()[60:188:2, 100:292:2])
    sums = polarity.cell_sums(lab, np.ones((64, 96), bool))
    windows = ndimage.uniform_filter(sums, (1, 3, 3), mode="constant")
    found = polarity.measure(windows.reshape(len(sums), -1)).reshape(-1, 32, 48)
    gradients = np.gradient(lab[0].astype(float) / 100)
    errors = []
    for row, column in np.random.default_rng(0).integers(2, 30, (200, 2)):
        window = np.s_[2 * row - 2 : 2 * row + 4, 2 * column - 2 : 2 * column + 4]
        vectors = np.array([plane[window].ravel() for plane in gradients])
        (small, large), directions = np.linalg.eigh(vectors @ vectors.T / 36)
        projections = directions[:, 1] @ vectors
        *colors, anisotropy, polar, contrast = found[:, row, column]
        assert colors == pytest.approx([plane[window].mean() / 100 for plane in lab], abs=1e-5)
        assert anisotropy == pytest.approx(1 - small / large, abs=1e-3)
        assert contrast == pytest.approx(2 * np.sqrt(small + large), abs=1e-5)
        errors.append(abs(polar - abs(projections.sum()) / abs(projections).sum()))
    assert np.mean(errors) < 0.01
    assert max(errors) < 0.1


@pytest.mark.parametrize("degrees", [0, 20, 45, 70, 90, 160])
def test_an_edge_has_polarity_near_one(degrees):
    found = texture(grey(np.clip(128 + 100 * along(degrees), 30, 220)))
    on_edge = found.contrast > 0.2
    assert on_edge.sum() > 30
    assert found.polarity[on_edge].min() > 0.95


@pytest.mark.parametrize("degrees", [0, 30, 90])
@pytest.mark.parametrize("period", [4, 6, 8])
def test_stripes_become_grey_with_oriented_texture(degrees, period):
    found = texture(grey(255 * (along(degrees) % period < period / 2)))
    assert found.color[0][MIDDLE] == pytest.approx(0.5, abs=0.2)
    assert found.contrast[MIDDLE].min() > 0.5
    assert found.anisotropy[MIDDLE].mean() > 0.8
    assert found.polarity[MIDDLE].mean() < 0.2


def test_noise_has_contrast_but_no_orientation():
    found = texture(grey(np.random.default_rng(0).integers(0, 256, X.shape)))
    assert found.contrast.mean() > 0.4
    assert found.anisotropy.mean() < 0.4


def test_neither_the_frame_nor_transparency_makes_an_edge():
    opaque = (X < 51) & (Y != 9)
    found = texture(grey(np.where(opaque, 255, 0)[:63], opaque[:63]))
    assert found.contrast.max() == 0
    assert found.color[0][found.opaque] == pytest.approx(1, abs=1e-4)
