import subprocess
import sys

import numpy as np
import pytest
from skimage import data

from blobsql.errors import UsageError
from blobsql.pictures.picture import Picture
from blobsql.vision.pixels.color_names import NAMES, categories, probabilities, swatch
from blobsql.vision.pixels.lab import to_lab

PLAIN_CASES = {
    "black": [(0, 0, 0), (20, 20, 20)],
    "grey": [(80, 80, 80), (128, 128, 128), (200, 200, 200)],
    "white": [(255, 255, 255), (248, 248, 245)],
    "pink": [(255, 150, 200)],
    "red": [(255, 0, 0), (180, 20, 20)],
    "orange": [(255, 136, 0)],
    "yellow": [(255, 255, 0)],
    "green": [(0, 255, 0), (60, 110, 40)],
    "blue": [(0, 0, 255), (135, 190, 235)],
    "purple": [(128, 0, 160)],
    "brown": [(120, 72, 30)],
}


def named(rgb):
    return categories(Picture(rgb, None, rgb.shape[1], rgb.shape[0]))


@pytest.mark.parametrize("name", NAMES)
def test_plain_colours_get_their_names(name):
    found = named(np.array([PLAIN_CASES[name]], np.uint8))
    assert {NAMES[index] for index in found[0]} == {name}


def test_greys_run_from_black_through_grey_to_white():
    ramp = named(np.arange(256, dtype=np.uint8)[None, :, None].repeat(3, axis=2))[0]
    runs = ramp[np.flatnonzero(np.diff(ramp, prepend=-1))]
    assert [NAMES[index] for index in runs] == ["black", "grey", "white"]


def test_the_lookup_table_follows_the_model():
    rgb = data.astronaut()[::2, ::2]
    exact = probabilities(to_lab(rgb.reshape(-1, 3))).argmax(axis=1)
    assert (named(rgb).ravel() == exact).mean() > 0.96


@pytest.mark.parametrize("name", NAMES)
def test_the_mean_of_a_swatch_has_its_name(name):
    planes, shares = swatch(name.upper())
    assert shares.sum() == pytest.approx(1)
    assert NAMES[probabilities((planes @ shares)[:, None]).argmax()] == name


def test_gray_is_grey():
    np.testing.assert_array_equal(swatch("gray")[0], swatch("grey")[0])


@pytest.mark.parametrize("text", ["#f80", "#FF8800"])
def test_a_hex_value_is_one_colour(text):
    planes, shares = swatch(text)
    np.testing.assert_allclose(planes, to_lab(np.array([[255, 136, 0]], np.uint8)))
    assert shares.tolist() == [1]


@pytest.mark.parametrize(
    ("text", "advice"), [("ornage", 'did you mean "orange"'), ("#ff88", "hex"), ("", "black, ")]
)
def test_an_unknown_colour_gets_advice(text, advice):
    with pytest.raises(UsageError, match=advice):
        swatch(text)


def test_a_swatch_needs_only_numpy():
    code = (
        "import sys; from blobsql.vision.pixels.color_names import swatch; swatch('red');"
        "assert not {'PIL', 'numba', 'scipy'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
