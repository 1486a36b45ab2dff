"""What a blob says of its region, and the regions that users bring."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from skimage import data, measure

from blobsql import Blob, UsageError
from blobsql.model.region import RegionSet
from blobsql.pictures.picture import Picture
from blobsql.vision import features
from blobsql.vision.pixels.bins import COUNT, color_bins
from blobsql.vision.pixels.texture import texture
from blobsql.vision.recipes.blobworld import RECIPE
from blobsql.vision.regions import geometry
from blobsql.vision.segmentation import segment_decoded

PHOTO = Picture(np.ascontiguousarray(data.coffee()[:360:6, :540:6]), None, 900, 600)
Y, X = np.indices((60, 90))
LABELS = np.where(X < 40, 1, 2)
LABELS[(abs(X + Y - 75) < 7) & (abs(Y - 30) < 20)] = 3
LABELS[:5] = 0


def segment(picture, recipe, labels):
    return segment_decoded(picture, recipe, RegionSet.of_labels(labels))


@pytest.fixture(scope="module")
def found():
    return segment(PHOTO, RECIPE, LABELS)


def point(blob, name):
    return features.find(name).space.point(blob.descriptors[name])


def pixels(plane):
    return np.kron(plane, np.ones((2, 2)))


def test_geometry_agrees_with_scikit_image(found):
    assert [blob.area for blob in found.blobs] == sorted(
        (b.area for b in found.blobs), reverse=True
    )
    for blob, region in zip(found.blobs, measure.regionprops(found.labels), strict=True):
        (y, x), (top, left, bottom, right) = region.centroid, region.bbox
        assert blob.area == pytest.approx(region.area / LABELS.size)
        assert (blob.x, blob.y) == pytest.approx(((x + 0.5) / 90, (y + 0.5) / 60))
        assert [blob.x, blob.y] == point(blob, "position").tolist()
        assert blob.box == pytest.approx((left / 90, top / 60, right / 90, bottom / 60))
        sketch = features.find("shape").sketch(
            area=blob.area,
            elongation=1 - region.axis_minor_length / region.axis_major_length,
            orientation=np.degrees(region.orientation) + 90,
        )
        assert point(blob, "shape") == pytest.approx(sketch, abs=0.005)
    middle = Counter(found.labels[20:40, 30:60].ravel()).most_common(1)[0][0]
    assert [blob.number for blob in found.blobs if blob.center] == [middle]


def test_descriptors_are_those_of_the_regions_pixels(found):
    colors, planes = color_bins(PHOTO), texture(PHOTO)
    contrast, product = pixels(planes.contrast), pixels(planes.anisotropy * planes.contrast)
    for blob in found.blobs:
        inside = found.labels == blob.number
        for name, mask in (("color", inside), ("background", ~inside)):
            counts = np.bincount(colors[mask], minlength=COUNT)
            assert blob.descriptors[name] == features.find(name).space.encode(counts)
        expected = contrast[inside].mean(), product[inside].mean()
        assert point(blob, "texture") == pytest.approx(expected, rel=1e-5)
        assert (blob.contrast, blob.contrast * blob.anisotropy) == pytest.approx(expected, rel=1e-5)
        assert list(blob.colors.values()) == sorted(blob.colors.values(), reverse=True)
        assert sum(blob.colors.values()) == pytest.approx(1, abs=0.001)
        assert Blob.from_json(blob.to_json()) == blob

    edges = (np.arange(22) - 0.5) / 20
    counts = np.hstack([np.histogram(plane, edges)[0] for plane in (contrast, product)])
    assert found.whole.descriptors["texture"] == features.find("texture", "image").space.encode(
        counts
    )


def test_a_recipe_without_texture_gives_no_contrast():
    blob = segment(PHOTO, replace(RECIPE, weights={"color": 1}), LABELS).blobs[0]
    assert (blob.contrast, blob.anisotropy, list(blob.descriptors)) == (None, None, ["color"])


@pytest.mark.parametrize("seed", range(4))
def test_borders_agree_with_a_walk_from_every_pixel(seed):
    labels = np.random.default_rng(seed).choice(np.uint8([0, 0, 0, 1, 2, 3]), (14, 17))
    padded, sides = np.pad(labels, 3), np.zeros((4, 4))
    for y, x in np.argwhere(padded):
        for dy, dx in ((0, 1), (0, -1), (1, 0), (-1, 0)):
            ahead = (padded[y + dy * step, x + dx * step] for step in (1, 2, 3))
            facing = next(filter(None, ahead), 0)
            sides[padded[y, x], facing] += facing != padded[y, x]
    expected = np.rint(255 * sides[1:, 1:] / sides[1:].sum(axis=1, keepdims=True))
    assert (geometry.borders(labels, 3) == expected).all()


@pytest.mark.parametrize(("gap", "share"), [(0, 255), (2, 255), (3, 0)])
def test_an_island_borders_its_sea_across_a_sliver(gap, share):
    labels = np.ones((60, 90), int)
    labels[20 - gap : 40 + gap, 20 - gap : 40 + gap] = 0
    labels[20:40, 20:40] = 2
    sea, island = segment(PHOTO, RECIPE, labels).blobs
    assert island.borders == bytes([share, 0])
    assert sea.borders[1] < 255 / 4


def test_labels_come_at_any_size_with_any_numbers(found):
    large = np.array([0, 2**63 + 5, 7, 10**12], np.uint64)[LABELS].repeat(10, 0).repeat(10, 1)
    blobs = segment(PHOTO, RECIPE, large).blobs
    assert [blob.descriptors["color"] for blob in blobs] == [
        blob.descriptors["color"] for blob in found.blobs
    ]
    assert [(blob.label, blob.key) for blob in blobs] == [
        (str(value), str(value)) for value in (7, 2**63 + 5, 10**12)
    ]
    assert [blob.area for blob in segment(PHOTO, RECIPE, X < 45).blobs] == pytest.approx([0.5])
    assert len(segment(PHOTO, RECIPE, [[1, 2, 3], [4, 5, 6]]).blobs) == 6
    specks = segment(PHOTO, RECIPE, (X + 90 * Y) // 5)
    assert len(specks.blobs) == specks.labels.max() == 1079


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS - 1, "negative"),
        (X + 90 * Y, "5,399 regions are over the limit of 5,000"),
        (LABELS / 2, "integers"),
        (LABELS.T, "don't fit"),
        (LABELS[..., None], "2-D"),
        (LABELS[:0], "2-D"),
        ([[1], [1, 2]], "2-D"),
        ("labels.png", "2-D"),
    ],
)
def test_wrong_labels_are_refused(labels, message):
    with pytest.raises(UsageError, match=message):
        segment(PHOTO, RECIPE, labels)


def test_a_point_finds_its_blob(found):
    assert found.at(0, 1).x < 0.5 < found.at(1, 1).x
    assert found.at(0.5, 0.5) is found.blobs[2]
    with pytest.raises(UsageError, match=r"(?s)no blob at 0\.5, 0.*region"):
        found.at(0.5, 0)
    for wrong in (-0.1, 40, np.nan, "0.5", None):
        with pytest.raises(UsageError, match=r"0\.\.1"):
            found.at(wrong, 0.5)


def test_a_mask_or_box_is_described_as_a_blob_is(found):
    blob = found.blobs[2]
    same = found.region(mask=(found.labels == 3).repeat(3, 0))
    for name in RECIPE.weights:
        assert point(same, name) == pytest.approx(point(blob, name))
    box = found.region(box=(0.1, 0.5, 0.3, 1))
    assert box.descriptors == found.region(mask=(X >= 9) & (X < 27) & (Y >= 30)).descriptors
    assert box.box == pytest.approx((0.1, 0.5, 0.3, 1))
    assert box.number not in found.labels


def test_a_region_smaller_than_a_pixel_has_that_pixels_color_and_its_own_size(found):
    mask = np.zeros((600, 900), bool)
    mask[301, 451] = True
    dot = found.region(mask=mask)
    speck = found.region(box=(0.501, 0.501, 0.502, 0.502))
    pixel = found.region(mask=(X == 45) & (Y == 30))
    assert dot.descriptors["color"] == speck.descriptors["color"] == pixel.descriptors["color"]
    assert (dot.area, speck.area) == pytest.approx((1 / mask.size, 1e-6))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"box": (0, 0, 1, 1), "mask": X > 3},
        {"box": (10, 10, 50, 50)},
        {"box": (0.5, 0, 0.5, 1)},
        {"box": (0, 0, 1)},
        {"box": 3},
        {"mask": X < 0},
        {"mask": X * np.nan},
        {"mask": PHOTO.rgb},
    ],
)
def test_wrong_regions_are_refused(found, arguments):
    with pytest.raises(UsageError):
        found.region(**arguments)


def test_sketches_leave_open_what_they_omit():
    assert np.isnan(features.find("texture").sketch(contrast=0.3)).tolist() == [False, True]
    assert np.isnan(features.find("shape").sketch(elongation=0.5)).tolist() == [1, 0, 1, 1]
    with pytest.raises(UsageError, match="needs a contrast"):
        features.find("texture").sketch(anisotropy=0.5)
    with pytest.raises(UsageError, match="needs an elongation"):
        features.find("shape").sketch(orientation=90)


def test_the_server_can_use_features_with_numpy_alone():
    script = (
        "import sys; from blobsql.vision import features\n"
        "features.every(); features.find('color').sketch(color='red')\n"
        "print(*{'numba', 'PIL', 'scipy'} & set(sys.modules), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""
