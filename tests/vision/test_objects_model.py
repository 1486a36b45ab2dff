"""The objects recipe with the real models, which the first run downloads."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

import blobsql
import towers
from blobsql.pictures.decoding import read
from blobsql.vision import recipes, segmenters
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.objects.boxes import iou
from blobsql.vision.models.objects.joint_space import JointProjection, vocabulary
from blobsql.vision.models.projection import unit

pytest.importorskip("torch", reason=towers.REASON)

from blobsql.vision.models.objects import owlvit, siglip
from blobsql.vision.models.objects.encoder import Encoder
from blobsql.vision.models.objects.model_outputs import run_models


def lawn(cats):
    """Return a painted sky over grass, with a small cat at each of some places."""
    picture = Image.new("RGB", (640, 480), (110, 160, 235))
    grass = np.uint8(data.grass()[..., None] * [0.5, 0.9, 0.3])
    picture.paste(Image.fromarray(grass).resize((640, 640)), (0, 200))
    for place in cats:
        picture.paste(Image.fromarray(data.chelsea()[:, 40:380]).resize((102, 90)), place)
    return picture


@pytest.fixture(scope="module")
def recipe():
    return segmenters.prepare(recipes.find("objects"))


def test_the_default_models_have_the_shipped_projection_and_its_vocabulary(recipe):
    projection = JointProjection.from_bytes(recipe.frozen)
    assert len(recipe.model["revision"]) == len(recipe.model["detector_revision"]) == 40
    assert len(projection.meanings) == len(set(vocabulary()))
    assert len(projection.things) == len(vocabulary("things"))
    assert len(projection.surfaces) == len(vocabulary("surfaces"))


def test_bytes_and_thinning_change_little(recipe):
    picture, projection = (
        read(data.coffee(), recipe.side),
        JointProjection.from_bytes(recipe.frozen),
    )
    outputs = run_models(picture, recipe)
    model = Encoder(Checkpoint.pinned(recipe.model), "siglip", None)
    images = np.array([outputs.features.image, siglip.encode(model, picture).image])
    assert unit(images - projection.image_mean).prod(axis=0).sum() > 0.97
    owlvit_encoder = Encoder(Checkpoint.pinned(recipe.model, "detector"), "owlvit", None)
    exact, _ = owlvit.propose(owlvit_encoder, picture, (projection.things, projection.surfaces))
    boxes = exact.boxes[exact.non_maximum_suppression(4)]
    assert iou(boxes, outputs.proposals.boxes).max(axis=1).min() > 0.8
    assert (exact.embed_boxes(boxes)[0] * outputs.proposals.embed_boxes(boxes)[0]).sum(
        axis=1
    ).min() > 0.95


def test_words_and_examples_find_things_and_surfaces(db):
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
    assert 0.45 < left < 0.59 < right < 0.75 and top < 0.71 < bottom < 0.9  # round its bowl
    example = blobsql.segment(data.chelsea()[:, ::-1], "objects").region(box=(0.1, 0, 1, 1))
    assert found(":a", a=example) == {"cat", "two cats"}
