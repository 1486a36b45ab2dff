"""The semantic recipe with the real model, which the first run downloads."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from skimage import data

import blobsql
import towers
from blobsql.model.recipe import Recipe
from blobsql.pictures.decoding import read
from blobsql.vision import features, recipes, segmenters
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.projection import Projection, unit
from blobsql.vision.models.tokens import tokens
from blobsql.vision.segmentation import segment_decoded

REASON = 'needs the semantic extra: pip install ".[semantic]"'
torch = pytest.importorskip("torch", reason=REASON)
transformers = pytest.importorskip("transformers", reason=REASON)

LEFT, RIGHT = (0.25, 0.5), (0.75, 0.5)


def square(photo):
    return np.asarray(Image.fromarray(photo).convert("RGB").resize((192, 192)))


CAT, BRICK, GRASS = (square(x) for x in (data.chelsea()[:, 70:370], data.brick(), data.grass()))
OTHER_CAT = square(data.chelsea()[30:270, 400:100:-1].mean(axis=2).astype(np.uint8))


def score(a, b, scope="blob"):
    space = features.find("semantic", scope).space
    first, second = (space.point(blob.descriptors["semantic"]) for blob in (a, b))
    return np.exp(-space.lengths(first - second) / 2)


def prepared(**options):
    return segmenters.prepare(recipes.find("semantic").with_options(options))


@pytest.fixture(scope="module", autouse=True)
def recipe():
    return towers.real("semantic")


@pytest.fixture(scope="module")
def cat_and_wall():
    return blobsql.segment(np.hstack([CAT, BRICK]), recipe="semantic")


@pytest.fixture
def tiny(tmp_path):
    """The folder of a small untrained ViT."""
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
    )
    transformers.ViTModel(config).save_pretrained(tmp_path)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    return tmp_path


def test_a_cat_matches_a_cat_in_any_colour_and_nothing_else(cat_and_wall, recipe):
    other = blobsql.segment(np.hstack([GRASS, OTHER_CAT]), recipe="semantic")
    cat, wall = cat_and_wall.at(*LEFT), cat_and_wall.at(*RIGHT)
    assert score(cat, other.at(*RIGHT)) > recipe.cutoff + 0.2
    assert max(score(cat, wall), score(cat, other.at(*LEFT))) < recipe.cutoff
    assert set(cat.descriptors) == set(recipe.weights)


def test_edges_follow_the_pixels_not_the_patches():
    disc = np.hypot(*(np.indices((192, 192)) - 90)) < 63
    found = blobsql.segment(np.where(disc[..., None], CAT, np.uint8([40, 90, 200])), "semantic")
    outside = found.labels == found.at(0.02, 0.02).number
    assert (outside == disc).mean() < 0.015


def test_a_box_or_a_label_map_is_described_like_a_blob(cat_and_wall, recipe):
    cat, wall = cat_and_wall.at(*LEFT), cat_and_wall.at(*RIGHT)
    box, speck = (cat_and_wall.region(box=x) for x in [(0, 0, 0.5, 1), (0.8, 0.5, 0.801, 0.501)])
    assert score(box, cat) > 0.85
    assert score(speck, wall) > recipe.cutoff > score(speck, cat)
    halves = blobsql.segment(np.hstack([CAT, BRICK]), recipe, labels=np.array([[1, 2]]))
    assert score(halves.at(*LEFT), box) > 0.999


def test_whole_images_are_compared_by_the_class_token():
    cat, other, wall = (blobsql.segment(x, "semantic").whole for x in (CAT, OTHER_CAT, BRICK))
    assert score(cat, other, "image") > 0.6 > 0.4 > score(cat, wall, "image")


def test_tokens_agree_with_plain_float32_transformers(recipe):
    photo = Image.fromarray(CAT).resize((224, 224))
    folder = Checkpoint.pinned(recipe.model).folder
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    inputs = processor(images=photo, do_resize=False, do_center_crop=False, return_tensors="pt")
    with torch.inference_mode():
        plain = transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[0]
    found = tokens(read(photo, recipe.side), recipe)
    ours = np.vstack([found.whole, *found.patches])
    cosines = (unit(ours) * unit(plain.numpy())).sum(axis=1)
    assert cosines[0] > 0.995 and cosines.mean() > 0.995


def test_a_result_does_not_depend_on_its_batch(cat_and_wall, recipe):
    photos = [GRASS, np.hstack([BRICK, GRASS]), np.hstack([CAT, BRICK]), CAT[:, :99]]
    batch = [read(photo, recipe.side) for photo in photos]
    segmenters.precompute(batch, recipe)
    found = segment_decoded(batch[2], recipe)
    assert (found.labels == cat_and_wall.labels).mean() > 0.95
    assert score(found.at(*LEFT), cat_and_wall.at(*LEFT)) > 0.99


@pytest.mark.parametrize("shape", [(1, 1), (1, 288), (288, 2), (64, 64)])
def test_a_flat_picture_of_any_shape_is_all_blobs(shape):
    found = blobsql.segment(np.full((*shape, 3), 90, np.uint8), recipe="semantic")
    assert found.labels.all()


def test_transparent_pixels_belong_to_no_blob():
    alpha = np.zeros((192, 192), np.uint8)
    assert not blobsql.segment(np.dstack([CAT, alpha]), recipe="semantic").blobs
    alpha[20:100, 30:170] = 255
    found = blobsql.segment(np.dstack([CAT, alpha]), recipe="semantic")
    assert ((found.labels > 0) == (alpha > 0)).mean() > 0.98
    assert not found.labels[alpha == 0].any()


def test_the_default_model_is_pinned_with_the_shipped_projection(recipe, cat_and_wall):
    assert len(recipe.model["revision"]) == 40
    assert len(Projection.from_bytes(recipe.frozen).bank) > 1000
    assert cat_and_wall.whole.recipe == recipe.signature
    stored = Recipe.from_json(recipe.to_json(), recipe.frozen)
    assert segmenters.prepare(stored) is stored


def test_a_copy_of_the_default_model_gets_the_shipped_projection(recipe, tmp_path):
    copy = shutil.copytree(Checkpoint.pinned(recipe.model).folder, tmp_path / "copy")
    assert prepared(model=str(copy)).frozen == recipe.frozen


def test_another_model_is_frozen_and_refused_once_it_changes(tiny, recipe, monkeypatch):
    monkeypatch.chdir(tiny.parent)
    other = prepared(model=tiny.name)
    assert other.model["model"] == str(tiny.resolve())
    assert other.signature != recipe.signature
    assert other.parameters["join"] == 1
    red, blue = (np.full((60, 60, 3), color, np.uint8) for color in ([200, 0, 0], [0, 0, 200]))
    found = blobsql.segment(np.hstack([red, blue, red]), other)
    first, middle, last = (found.at(x, 0.5) for x in (0.1, 0.5, 0.9))
    assert score(first, last) > 0.9 > score(first, middle)

    with (tiny / "model.safetensors").open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(np.float32(0.25).tobytes())
    with pytest.raises(blobsql.SetupError, match="has changed since"):
        segmenters.prepare(other)
    with pytest.raises(blobsql.SetupError, match="has changed since"):
        segment_decoded(read(red, other.side), other)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", "cut short", "could not load"),
        ("config.json", "{", "malformed config.json"),
        ("config.json", '{"model_type": "resnet"}', "not a plain vision transformer"),
    ],
)
def test_a_wrong_folder_gets_a_clear_error(tiny, file, content, message):
    (tiny / file).unlink()
    if content:
        (tiny / file).write_text(content)
    with pytest.raises(blobsql.Error, match=message):
        prepared(model=str(tiny))


def test_a_model_with_weights_missing_is_refused(tiny):
    config = json.loads((tiny / "config.json").read_text())
    (tiny / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(blobsql.SetupError, match="lacks weights"):
        prepared(model=str(tiny))


@pytest.mark.parametrize("name", ["", "./no/such/folder"])
def test_a_wrong_name_gets_a_clear_error(name):
    with pytest.raises(blobsql.UsageError, match="neither a folder nor"):
        prepared(model=name)


def test_queries_find_things_together_apart_and_in_colour(db, cat_and_wall):
    scenes = [(CAT, BRICK), (OTHER_CAT, GRASS), (GRASS, BRICK), (BRICK, OTHER_CAT)]
    ids = db.ingest([np.hstack(scene) for scene in scenes], recipe="semantic").ids
    bindings = {"cat": cat_and_wall.at(*LEFT), "wall": cat_and_wall.at(*RIGHT)}

    def top(k, text, min_score=0):
        rows = db.query(text, k=k, bindings=bindings, min_score=min_score)
        return sorted(ids.index(row.image_id) for row in rows)

    assert top(3, "like(:cat)") == [0, 1, 3]
    assert top(2, "like(:cat) AND like(:wall)") == [0, 3]
    assert top(1, "like(:cat) AND NOT like(:wall)") == [1]
    assert top(1, "left_of(:wall, :cat)") == [3]
    assert top(None, "like(:cat)", min_score=0.5) == [0, 1, 3]
    assert top(None, "like(:cat) AND like(:wall)", min_score=0.5) == [0, 3]
    assert top(None, "like(:cat) AND NOT like(:wall)", min_score=0.5) == [1]
    assert top(None, "left_of(:wall, :cat)", min_score=0.5) == [3]
    plain, tinted = (
        {row.image_id: row.score for row in db.query(text, bindings=bindings)}
        for text in ("like(:cat)", "like(:cat, semantic=1, color=0.5)")
    )
    assert tinted[ids[0]] == pytest.approx(1, abs=0.02)
    assert tinted[ids[1]] < 0.95 * plain[ids[1]]  # the grey cat
    assert db.query(f"like(i{ids[0]})")[0].image_id == ids[0]
