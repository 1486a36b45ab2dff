"""Pinning models, and reading their tokens."""

import hashlib
import json
import os
import runpy
from dataclasses import replace

import numpy as np
import pytest
from skimage import data

import blobsql
import towers
from blobsql.vision import recipes, segmenters
from blobsql.vision.models import checkpoint
from blobsql.vision.models.checkpoint import Checkpoint, freeze

torch = pytest.importorskip("torch", reason=towers.REASON)
transformers = pytest.importorskip("transformers", reason=towers.REASON)


def network(folder, kind, **settings):
    from blobsql.vision.models.vit import VisionTransformer

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, patch_size=16, **towers.SIZES, **settings)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    found = Checkpoint.find({"model": str(folder), "revision": ""})
    return VisionTransformer(found, torch.device("cpu"), torch.float32)


@pytest.mark.parametrize("kind", ["vit", "deit", "dinov2_with_registers", "yolos"])
def test_a_patch_gets_its_own_token_wherever_the_model_puts_it(tmp_path, kind):
    pictures = np.zeros((2, 11 * 16, 13 * 16, 3), np.uint8)
    pictures[1, 2 * 16 : 3 * 16, 5 * 16 : 6 * 16] = 255
    _, (dark, lit) = network(tmp_path, kind)(pictures)
    assert len(lit) == 11 * 13
    assert np.linalg.norm(lit - dark, axis=1).argmax() == 2 * 13 + 5


@pytest.mark.parametrize(("kind", "settings"), [("vit_mae", {"mask_ratio": 0.0}), ("ijepa", {})])
def test_shuffled_patches_or_no_class_token_are_refused(tmp_path, kind, settings):
    with pytest.raises(blobsql.UsageError, match="not a plain vision transformer"):
        network(tmp_path, kind, **settings)


def test_each_of_several_models_is_pinned_with_its_tokeniser(tmp_path):
    asked = towers.write(tmp_path) | {"revision": "", "detector_revision": ""}
    found = {role: Checkpoint.find(asked, role) for role in ("model", "detector")}
    pinned = freeze(recipes.find("semantic"), found, b"frame").model
    with (found["detector"].folder / "tokenizer.json").open("a") as file:
        file.write(" ")
    assert Checkpoint.pinned(pinned) == found["model"]
    with pytest.raises(blobsql.SetupError, match=r'owl" has changed since'):
        Checkpoint.pinned(pinned, "detector")


def test_a_file_is_hashed_again_only_once_it_has_changed(tmp_path, monkeypatch):
    def digest():
        return runpy.run_path(checkpoint.__file__)["file_digest"](weights)  # as in a new process

    monkeypatch.setenv("BLOBSQL_CACHE", str(tmp_path / "cache"))
    (weights := tmp_path / "weights").write_bytes(b"first")
    assert digest() == hashlib.sha256(b"first").digest()
    with monkeypatch.context() as patch:
        patch.delattr(checkpoint.progress, "track")
        assert digest() == hashlib.sha256(b"first").digest()
    before = weights.stat()
    weights.write_bytes(b"other")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest() == hashlib.sha256(b"other").digest()
    monkeypatch.setenv("BLOBSQL_CACHE", str(weights / "no folder"))
    assert digest() == hashlib.sha256(b"other").digest()


def test_a_damaged_download_is_not_taken_for_another_model(tmp_path, monkeypatch):
    name = "facebook/dinov2-small"
    repository = tmp_path / "models--facebook--dinov2-small"
    (folder := repository / "snapshots" / checkpoint.DEFAULTS[name][0]).mkdir(parents=True)
    for file in checkpoint.FILES:
        (folder / file).write_text("{}")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(blobsql.SetupError, match="is damaged") as raised:
        segmenters.prepare(recipes.find("semantic"))
    assert f"Delete {repository}, " in raised.value.hint


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-3), ("bfloat16", 0.1)])
def test_the_default_model_gives_what_transformers_does(dtype, error):
    from blobsql.vision.models.vit import VisionTransformer

    default = Checkpoint.pinned(towers.real("semantic").model)
    pictures = np.stack([data.astronaut()[:42, 200:270], data.chelsea()[90:132, 140:210]])
    place = torch.device("cpu"), getattr(torch, dtype)
    ours, theirs = (
        VisionTransformer(x, *place)(pictures) for x in (default, replace(default, checksum=""))
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert np.linalg.norm(found - expected) < error * np.linalg.norm(expected)


def test_the_semantic_recipe_has_the_signature_of_release_0_1():
    assert towers.real("semantic").signature == "semantic/1/e7bb1b3b"


def test_a_feature_brings_its_model_to_any_segmenter():
    grid, semantic = recipes.find("obir_grid"), recipes.find("semantic")
    mixed = replace(semantic, segmenter=grid.segmenter, parameters=grid.parameters)
    assert towers.real("semantic").model == segmenters.prepare(mixed).model
