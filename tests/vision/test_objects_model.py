"""The objects recipe with the real models, which the first run downloads."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

import blobsql
import gpus
import towers
from blobsql.pictures.decoding import read
from blobsql.vision import segmenters
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.objects.joint_space import JointProjection, vocabulary
from blobsql.vision.models.objects.model_outputs import run_models
from blobsql.vision.models.objects.owlvit import Detector, TokenMerging
from blobsql.vision.models.projection import unit
from blobsql.vision.recipes import objects

# Release 0.2.0 gave these, in float32, for some of scikit-image's photos and boxes in them.
PINNED = json.loads(Path(__file__).with_name("pinned_descriptors.json").read_text())
# Version 2 of the recipe gave these for the coffee: some blobs of all sizes, and a surface.
PINNED_2 = json.loads(Path(__file__).with_name("pinned_descriptors_2.json").read_text())


def lawn(cats):
    """Return a painted sky over grass, with a small cat at each of some places."""
    picture = Image.new("RGB", (640, 480), (110, 160, 235))
    grass = np.uint8(data.grass()[..., None] * [0.5, 0.9, 0.3])
    picture.paste(Image.fromarray(grass).resize((640, 640)), (0, 200))
    for place in cats:
        picture.paste(Image.fromarray(data.chelsea()[:, 40:380]).resize((102, 90)), place)
    return picture


@pytest.fixture(scope="module", autouse=True)
def recipe():
    return towers.real("objects")


def test_the_default_models_have_the_shipped_projection_and_its_vocabulary(recipe):
    projection = JointProjection.from_bytes(recipe.frozen)
    assert len(recipe.model["revision"]) == len(recipe.model["detector_revision"]) == 40
    assert len(projection.meanings) == len(set(vocabulary()))
    assert len(projection.things) == len(vocabulary("things"))
    assert len(projection.surfaces) == len(vocabulary("surfaces"))


def cosine(blob, pinned, feature="objects"):
    codes = blob.descriptors[feature], bytes.fromhex(pinned)
    return unit(np.array([np.frombuffer(x, np.int8) for x in codes], float)).prod(axis=0).sum()


def box_errors_of_version_1(db, recipe, least_cosine):
    """Check version 1's pinned descriptors. Return each pinned box's largest edge error."""
    recipe, errors = towers.first_version(db, recipe), []
    for name, pinned in PINNED.items():
        found = blobsql.segment(getattr(data, name)(), recipe)
        assert cosine(found.whole, pinned["whole"]) > least_cosine, name
        for box, descriptor in pinned["boxes"]:
            assert cosine(found.region(box=box), descriptor) > least_cosine, (name, box)
            errors.append(min(abs(np.subtract(x.box, box)).max() for x in found.blobs))
    return errors


def test_version_1_keeps_the_boxes_and_descriptors_of_its_release(db, recipe, monkeypatch):
    """Any drift shows in float32, whose results hardly differ between processors."""
    gpus.install(monkeypatch)
    assert max(box_errors_of_version_1(db, recipe, 0.999)) < 0.005


def test_version_1_in_8_bits_stays_near_its_pinned_boxes_and_descriptors(db, recipe):
    """Rounding differs between processors, and decides near ties between tokens to merge.

    Such a tie can move one edge by 0.045, in float32 too. So this test bounds the mean error, and
    the next bounds each box's error where no tokens are merged.
    """
    assert np.mean(box_errors_of_version_1(db, recipe, 0.96)) < 0.02


def test_the_detectors_best_boxes_in_8_bits_are_those_of_float32(recipe):
    projection = JointProjection.from_bytes(recipe.frozen)
    checkpoint = Checkpoint.pinned(recipe.model, "detector")
    unmerged, words = TokenMerging({}, projection.probes), (projection.things, projection.surfaces)
    detectors = [Detector(checkpoint, x, unmerged) for x in (None, projection.detector_inputs)]
    for name in PINNED:
        picture = read(getattr(data, name)(), recipe.side)
        exact, rounded = (x.propose(x.encode(picture), words) for x in detectors)
        best = exact.non_maximum_suppression(5)
        assert 0 < abs(rounded.boxes[best] - exact.boxes[best]).max() < 0.03, name


def test_version_2_keeps_its_boxes_and_descriptors(recipe, monkeypatch):
    """A change here needs a new version, and settings that leave this one as it is."""
    gpus.install(monkeypatch)
    assert recipe.version == 2
    found = blobsql.segment(data.coffee(), recipe)
    assert cosine(found.whole, PINNED_2["scene"], "scene") > 0.999
    for box, descriptor in PINNED_2["blobs"]:
        blob = min(found.blobs, key=lambda x: abs(np.subtract(x.box, box)).max())
        assert blob.box == pytest.approx(box, abs=0.005)
        assert cosine(blob, descriptor) > 0.999, box


def test_the_whole_pictures_embedding_in_8_bits_is_that_of_transformers(recipe):
    transformers = pytest.importorskip("transformers", reason=towers.REASON)
    folder = Checkpoint.pinned(recipe.model).folder
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(
        data.coffee(), return_tensors="pt"
    )
    plain = transformers.SiglipVisionModel.from_pretrained(folder)(**inputs).pooler_output
    ours = run_models(read(data.coffee(), recipe.side), recipe).features.image
    assert ours @ unit(plain[0].detach().numpy()) > 0.995


def test_a_picture_is_described_without_torch_or_the_graph_builder(recipe):
    segmenters.requirements(recipe)
    script = (
        "import sys, blobsql, skimage.data; "
        "assert blobsql.segment(skimage.data.coffee(), 'objects').blobs; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "transformers", "onnx"} & set(modules)


@pytest.mark.parametrize("version", [1, 2])
def test_words_and_examples_find_things_and_surfaces(db, monkeypatch, version):
    if version == 1:
        monkeypatch.setattr(objects, "RECIPE", towers.first_version(db, objects.RECIPE))
    photos = {
        "coffee": data.coffee(),
        "astronaut": data.astronaut(),
        "cat": data.chelsea(),
        "lawn": lawn([]),
        "two cats": lawn([(60, 300), (450, 340)]),
    }
    names = dict(zip(db.ingest(list(photos.values()), recipe="objects").ids, photos, strict=True))

    def found(text, k=None, **bindings):
        rows = db.query(text, k=k, min_score=0 if k else 0.5, bindings=bindings)
        return {names[row.image_id] for row in rows}

    assert found("cup and spoon") == {"coffee"}
    assert found("cat") == {"cat", "two cats"}
    assert found("zebra") == set()
    assert found("person") == {"astronaut"}
    assert found("animal") == {"cat", "two cats"}
    assert found("cat and grass", 1) == found("count(cat) >= 2", 1) == {"two cats"}
    assert found("grass and not cat", 1) == {"lawn"}
    assert found("above(sky, grass)", 2) == {"lawn", "two cats"}
    assert found("Kaffeetasse", 1) == found("кофе", 1) == {"coffee"}
    assert found("'a smiling woman in an orange space suit, beside a flag and a model'", 1) == {
        "astronaut"
    }

    (spoon,) = db.similar_blobs("spoon", k=1)
    left, top, right, bottom = db.blob(spoon["blob_id"]).box
    # The box is round the spoon's bowl. In version 2 it also takes in the cup's handle.
    assert {1: 0.45, 2: 0.35}[version] < left < 0.59 < right < 0.75 and top < 0.71 < bottom < 0.9
    if version == 2:
        assert found("grass") == {"lawn", "two cats"}
        assert Counter(names[x["image_id"]] for x in db.detect("cat")) == {"cat": 1, "two cats": 2}
    example = blobsql.segment(data.chelsea()[:, ::-1], "objects").region(box=(0.1, 0, 1, 1))
    assert found(":a", a=example) == {"cat", "two cats"}
