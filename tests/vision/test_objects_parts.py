"""The objects recipe's forward pass and arithmetic, with small untrained models."""

import shutil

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
from blobsql.vision.models.objects.boxes import Proposals
from blobsql.vision.models.projection import unit
from blobsql.vision.segmenters.objects import surfaces

torch = pytest.importorskip("torch", reason=towers.REASON)
transformers = pytest.importorskip("transformers", reason=towers.REASON)

from blobsql.vision.models import devices  # noqa: E402
from blobsql.vision.models.objects import encoder, owlvit, siglip  # noqa: E402


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return towers.write(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def recipe(options):
    return prepared(**options)


@pytest.fixture
def exact(recipe, monkeypatch):
    """Return a function that loads a role's encoder in float32."""
    monkeypatch.setattr(encoder, "placement", lambda: (torch.device("cpu"), torch.float32))
    kinds = {"model": "siglip", "detector": "owlvit"}
    return lambda role: encoder.Encoder(Checkpoint.pinned(recipe.model, role), kinds[role], None)


def prepared(**options):
    return segmenters.prepare(recipes.find("objects").with_options(options))


def photo(width, height):
    """Return part of a photo as a picture, and as the models' input."""
    rgb = np.asarray(Image.fromarray(data.astronaut()).resize((width, height)))
    return read(rgb, 896), torch.tensor(rgb / 127.5 - 1).permute(2, 0, 1)[None].float()


def things(count=5):
    return unit(np.random.default_rng(0).normal(size=(count, 32))).astype(np.float32)


@pytest.mark.parametrize("size", [(256, 256), (352, 192)])
def test_the_detector_agrees_with_transformers(exact, options, size):
    picture, pixels = photo(*size)
    found, _ = owlvit.propose(exact("detector"), picture, [things()] * 2)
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


def test_the_describer_agrees_with_transformers(exact, options):
    picture, pixels = photo(224, 224)
    image, values, _ = siglip.encode(model := exact("model"), picture)
    plain = transformers.SiglipModel.from_pretrained(options["model"]).vision_model
    with torch.inference_mode():
        output = plain(pixels)
        # The head has no choice of what to attend to when it is given one patch.
        alone = plain.head(output.last_hidden_state[:, [2 * 14 + 5]])
    np.testing.assert_allclose(image, unit(output.pooler_output[0].numpy()), atol=2e-3)
    speck = np.zeros((1, 14, 14), np.float32)
    speck[0, 2, 5] = 1e-4
    found = siglip.pooled(model, values, speck)
    np.testing.assert_allclose(found, unit(alone.numpy()), atol=2e-3)


def test_a_machine_with_only_16_bit_numbers_gets_the_same_boxes(exact, monkeypatch):
    picture, _ = photo(256, 256)
    probes = np.tile(np.float32([np.zeros(32), np.ones(32), np.zeros(32)]), (2, 1, 1))
    arguments = picture, [things()] * 2, owlvit.TokenMerging({1: 0.8}, probes)
    wide, _ = owlvit.propose(exact("detector"), *arguments)
    monkeypatch.setattr(encoder, "placement", lambda: (torch.device("cpu"), torch.bfloat16))
    narrow, _ = owlvit.propose(exact("detector"), *arguments)
    assert 0 < abs(narrow.boxes - wide.boxes).max() < 0.02


def test_thinning_keeps_the_tokens_that_the_probe_likes_and_their_boxes(exact):
    picture, _ = photo(352, 192)
    owlvit_encoder = exact("detector")
    everything, grids = owlvit.propose(owlvit_encoder, picture, [things()] * 2)
    probes = np.tile(np.float32([np.zeros(32), np.ones(32), np.eye(32)[3]]), (2, 1, 1))
    thinned, _ = owlvit.propose(
        owlvit_encoder, picture, [things()] * 2, owlvit.TokenMerging({1: 0.8}, probes)
    )
    liked = np.argsort(-grids[1][..., 3].ravel())[: round(0.8 * 66)]
    # The 13 others each get a summary of their own, so nothing is lost.
    np.testing.assert_allclose(thinned.boxes, everything.boxes[liked], atol=1e-3)


@pytest.mark.skipif(not devices.has_byte_products(), reason="needs an x86 processor with AVX2")
@pytest.mark.parametrize("activations", [False, True])
def test_products_in_bytes_survive_huge_channels_and_tokens(activations):
    torch.manual_seed(0)
    exact = encoder.Affine(torch.randn(96, 256), torch.randn(96))
    inputs, usual = torch.randn(50, 256), None
    if activations:
        inputs = torch.nn.functional.gelu(inputs)
        inputs[0], inputs[1], inputs[2] = 1000 * inputs[0], 0, -0.17
    else:
        inputs[:, 7] = 500 + 20 * inputs[:, 7]
        exact.matrix[:, 7] /= 20
        usual = torch.stack([inputs.mean(dim=0), inputs.std(dim=0)]).numpy()
    expected = exact(inputs)
    errors = (encoder.Rounded(exact, usual)(inputs) - expected).norm(dim=1)
    sizes = (expected if activations else expected - expected.mean(dim=0)).norm(dim=1)
    assert (errors < 0.03 * sizes).all()


def test_boxes_are_chosen_by_logit_each_thing_once():
    cow, again, calf = [0.1, 0.1, 0.5, 0.5], [0.1, 0.1, 0.5, 0.52], [0.1, 0.1, 0.5, 0.35]
    bird, nothing, line = [0.8, 0.1, 0.82, 0.12], [0.6, 0.6, 0.9, 0.9], [0.7, 0, 0.7, 1]
    boxes, logits = np.array([again, line, calf, nothing, bird, cow]), [0, 5, -1, -9, -2, 1]
    proposals = Proposals(boxes, np.eye(6), np.array(logits), -np.array(logits))
    assert proposals.non_maximum_suppression(9).tolist() == [5, 4, 2]
    assert proposals.non_maximum_suppression(1).tolist() == [5]
    seen, trust = proposals.embed_boxes(np.array([bird, [0.55, 0.02, 0.6, 0.05]]))
    assert seen[0].argmax() == 4 and trust.tolist() == [1, 0]
    assert proposals.embed_surfaces(np.ones((1, 14, 14))).argmax() == 3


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


def test_a_blob_is_described_as_its_own_box_would_be(recipe):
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
