"""The objects recipe's forward pass and arithmetic, with small untrained models."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage import data

import blobsql
import towers
from blobsql.model.recipe import Recipe
from blobsql.pictures.decoding import read
from blobsql.vision import recipes, segmenters
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.objects.boxes import Proposals, explain_away
from blobsql.vision.models.objects.owlvit import Detector, TokenMerging
from blobsql.vision.models.objects.siglip import ImageEncoder
from blobsql.vision.models.projection import unit
from blobsql.vision.segmenters.objects import surfaces

torch = pytest.importorskip("torch", reason=towers.REASON)
transformers = pytest.importorskip("transformers", reason=towers.REASON)


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return towers.write(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def recipe(options):
    return prepared(**options)


def detector(recipe, merging=None):
    """Return the recipe's detector, in float32."""
    return Detector(Checkpoint.pinned(recipe.model, "detector"), None, merging)


def proposals(detector, picture):
    return detector.propose(detector.encode(picture), [things()] * 2)


def prepared(**options):
    return segmenters.prepare(recipes.find("objects").with_options(options))


def photo(width, height):
    """Return part of a photo as a picture, and as the models' input."""
    rgb = np.asarray(Image.fromarray(data.astronaut()).resize((width, height)))
    return read(rgb, 896), torch.tensor(rgb / 127.5 - 1).permute(2, 0, 1)[None].float()


def things(count=5):
    return unit(np.random.default_rng(0).normal(size=(count, 32))).astype(np.float32)


@pytest.mark.parametrize("size", [(256, 256), (352, 192)])
def test_the_detector_agrees_with_transformers(recipe, options, size):
    picture, pixels = photo(*size)
    found = proposals(detector(recipe), picture)
    plain = transformers.OwlViTForObjectDetection.from_pretrained(options["detector"])
    with torch.inference_mode():
        grid, _ = plain.image_embedder(pixels, interpolate_pos_encoding=True)
        tokens = grid.flatten(1, 2)
        centres, sizes = plain.box_predictor(tokens, grid, True)[0].chunk(2, dim=1)
        logits, embeddings = plain.class_predictor(tokens, torch.tensor(things())[None])
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1).clamp(0, 1)
    np.testing.assert_allclose(found.boxes, boxes, atol=1e-3)
    np.testing.assert_allclose(found.logits, logits[0].amax(dim=1), atol=1e-3)
    np.testing.assert_allclose(found.embeddings, unit(embeddings[0].numpy()), atol=1e-3)


def test_siglip_agrees_with_transformers(recipe, options):
    picture, pixels = photo(224, 224)
    model = ImageEncoder(Checkpoint.pinned(recipe.model), None)
    image, values, *_ = model.encode(picture)
    plain = transformers.SiglipModel.from_pretrained(options["model"]).vision_model
    with torch.inference_mode():
        output = plain(pixels)
        # The head has no choice of what to attend to when it is given one patch.
        alone = plain.head(output.last_hidden_state[:, [2 * 14 + 5]])
    np.testing.assert_allclose(image, unit(output.pooler_output[0].numpy()), atol=1e-4)
    speck = np.zeros((1, 14, 14), np.float32)
    speck[0, 2, 5] = 1e-4
    found = model.embed_regions(values, speck)
    np.testing.assert_allclose(found, unit(alone.numpy()), atol=1e-4)


def test_merging_keeps_the_tokens_that_the_probe_ranks_highest_and_their_boxes(recipe):
    picture, _ = photo(352, 192)
    probes = np.tile(np.float32([np.zeros(32), np.ones(32), np.eye(32)[3]]), (2, 1, 1))
    merged = proposals(detector(recipe, TokenMerging({3: 0.8}, probes)), picture)
    entering = detector(recipe).encode(picture).layer_inputs[1, 0, 1:]
    best = np.argsort(-entering[:, 3])[: round(0.8 * 66)]
    # The 13 others each get a cluster of their own, so nothing is lost.
    expected = proposals(detector(recipe), picture).boxes[best]
    np.testing.assert_allclose(merged.boxes, expected, atol=1e-3)


def test_a_small_picture_has_fewer_patches_but_keeps_as_many(recipe):
    probes = np.tile(np.float32([np.zeros(32), np.ones(32), np.eye(32)[3]]), (2, 1, 1))
    model = detector(recipe, TokenMerging({3: 0.25}, probes))
    found = [model.encode(photo(side, side)[0], adaptive=True) for side in (400, 399, 20)]
    assert [x.grid for x in found] == [(8, 8), (7, 6), (6, 5)]
    assert [len(x.kept) for x in found] == [16] * 3


def test_the_class_token_is_the_whole_pictures_share_of_each_box(recipe):
    model = detector(recipe)
    tokens, other = model.encode(photo(256, 256)[0]), model.encode(read(data.coffee(), 256))
    own, swapped = (
        model.propose(tokens._replace(class_token=x.class_token), [things()] * 2).embeddings
        for x in (tokens, other)
    )
    assert own.shape == swapped.shape and abs(own - swapped).max() > 0.01


def test_boxes_are_chosen_by_logit_each_thing_once():
    cow, again, calf = [0.1, 0.1, 0.5, 0.5], [0.1, 0.1, 0.5, 0.52], [0.1, 0.1, 0.5, 0.35]
    bird, nothing, line = [0.8, 0.1, 0.82, 0.12], [0.6, 0.6, 0.9, 0.9], [0.7, 0, 0.7, 1]
    boxes, logits = np.array([again, line, calf, nothing, bird, cow]), [0, 5, -1, -9, -2, 1]
    found = Proposals(boxes, np.eye(6), np.array(logits), -np.array(logits))
    assert found.non_maximum_suppression(9).tolist() == [5, 4, 2]
    assert found.non_maximum_suppression(1).tolist() == [5]
    seen, trust = found.embed_boxes(np.array([bird, [0.55, 0.02, 0.6, 0.05]]))
    assert seen[0].argmax() == 4 and trust.tolist() == [1, 0]
    assert found.embed_surfaces(np.ones((1, 14, 14))).argmax() == 3


def test_proposals_that_agree_place_a_box_and_raise_its_confidence():
    boxes = np.array([[0.1, 0.1, 0.5, 0.5], *[[0.1, 0.1, 0.6, 0.5]] * 3, [0.7, 0.7, 0.9, 0.9]])
    found = Proposals(boxes, np.eye(5), np.zeros(5), np.zeros(5))
    weight = 3 * 0.8**2  # three proposals at an IoU of 0.8
    voted = [0.1, 0.1, (0.5 + 0.6 * weight) / (1 + weight), 0.5]
    np.testing.assert_allclose(found.vote(boxes[[0, 4]]), [voted, boxes[4]], rtol=1e-6)
    agreed, lone, nowhere = found.confidences(np.array([boxes[1], boxes[4], [0.8, 0, 1, 0.1]]))
    assert agreed > 1 and lone == pytest.approx(0, abs=1e-5) and nowhere < -50


def test_a_speck_loses_its_likeness_to_a_surer_thing_and_other_things_keep_theirs():
    horse, fence, dog = np.eye(3)
    embeddings = unit(np.array([horse, horse + 0.1 * dog, horse + 0.8 * fence, dog]))
    boxes = np.array([[x, 0, x + 0.2, 1] for x in (0, 0.25, 0.5, 0.75)])
    arguments = recipes.find("objects").settings["explaining_away"]
    found = explain_away(embeddings, boxes, np.array([1, 1, -4, -4]), **arguments)
    np.testing.assert_allclose(found[[0, 1, 3]], embeddings[[0, 1, 3]], atol=1e-6)
    assert found[2] @ horse < 0.2 and found[2] @ fence > 0.95


def test_surfaces_are_what_lies_outside_things():
    rgb, tokens = np.zeros((96, 128, 3), np.uint8), np.zeros((24, 32, 3), np.float32)
    parts = [(0, 0, 32, 8), (0, 8, 32, 24), (12, 12, 24, 20)]
    colors = [(90, 150, 250), (40, 140, 40), (90, 40, 20)]
    for (left, top, right, bottom), color, token in zip(parts, colors, np.eye(3), strict=True):
        rgb[4 * top : 4 * bottom, 4 * left : 4 * right] = color
        tokens[top:bottom, left:right] = token
    picture, cow = read(rgb, 128), np.array(parts[2:]) / (32, 24, 32, 24)
    grass, sky = surfaces(picture, tokens, cow)
    assert (sky == (rgb[..., 2] == 250)).mean() > 0.98 < (grass == (rgb[..., 1] == 140)).mean()
    assert len(surfaces(picture, tokens, cow[:0])) == 3


def test_a_blob_is_described_as_its_own_box_would_be_but_for_its_confidence(recipe):
    pull = recipe.settings["pull"] | {"weights": [0.2, 0.2]}
    recipe = replace(recipe, settings=recipe.settings | {"pull": pull, "explaining_away": None})
    found = blobsql.segment(data.chelsea(), recipe, options={"boxes": 7, "surfaces": 0})
    assert len(found.blobs) == 7
    for blob in found.blobs:
        again = found.region(box=blob.box)
        a, b = (np.frombuffer(x.descriptors["objects"], np.int8) for x in (blob, again))
        assert abs(a.astype(int) - b).max() <= 1


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (1, 896), (896, 2), (64, 64)])
def test_a_flat_picture_of_any_shape_has_blobs(recipe, shape, quick):
    flat = np.full((*shape, 3), 90, np.uint8)
    assert blobsql.segment(flat, recipe, options={"quick": quick}).blobs


def test_no_blob_is_wholly_transparent(recipe):
    rgb = data.chelsea()
    alpha = np.zeros(rgb.shape[:2], np.uint8)
    assert not blobsql.segment(np.dstack([rgb, alpha]), recipe).blobs
    alpha[:, :100] = 255
    blobs = blobsql.segment(np.dstack([rgb, alpha]), recipe).blobs
    assert blobs and max(blob.box[0] for blob in blobs) < 101 / rgb.shape[1]


def test_both_models_are_pinned(recipe, options, tmp_path):
    stored = Recipe.from_json(recipe.to_json(), recipe.frozen)
    assert segmenters.prepare(stored) is stored
    copy = shutil.copytree(options["detector"], tmp_path / "copy")
    moved = stored.with_options({"detector": str(copy)})
    assert segmenters.prepare(moved) is moved
    with (copy / "model.safetensors").open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(np.float32(0.25).tobytes())
    with pytest.raises(blobsql.SetupError, match='copy" has changed since'):
        segmenters.prepare(moved)


def test_wrong_models_and_options_get_clear_errors(options, tmp_path):
    with pytest.raises(blobsql.UsageError, match='siglip" is not of the type owlvit'):
        prepared(model=options["detector"], detector=options["model"])
    with pytest.raises(blobsql.UsageError, match=r'"boxes" must be in 1\.\.200'):
        prepared(**options, boxes=0)
    copy = shutil.copytree(options["model"], tmp_path / "copy")
    (copy / "model.safetensors").write_text("cut short")
    with pytest.raises(blobsql.SetupError, match="could not load"):
        prepared(**options | {"model": str(copy)})
