"""8-bit arithmetic, the cache of graphs, and the choice of a device."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from skimage import data

import blobsql
import gpus
import towers
from blobsql.vision import recipes, segmenters
from blobsql.vision.models import graph_cache, runtime
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.objects.transformer import Affine, quantize
from blobsql.vision.models.onnx_builder import writing


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    options = towers.write(tmp_path_factory.mktemp("models"), seed=2)
    return segmenters.prepare(recipes.find("objects").with_options(options))


@pytest.fixture
def spec(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("BLOBSQL_CACHE", str(tmp_path / "cache"))
    return graph_cache.Spec("siglip_head", Checkpoint.pinned(recipe.model), (False,))


def in_bytes(folder, linear, inputs, activations=False):
    with writing(folder / "graph.onnx") as graph:
        graph.output(y=linear.in_bytes(graph.input("x", np.float32, *inputs.shape), activations))
    return runtime.LoadedGraph(folder / "graph.onnx", "test", runtime.CPU)(x=inputs)["y"]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("activations", [False, True])
def test_products_in_bytes_survive_huge_and_empty_tokens(tmp_path, activations):
    linear, inputs = Affine(normal(96, 256), normal(96)), normal(50, 256)
    inputs[0], inputs[1], inputs[2] = 1000 * inputs[0], 0, -0.17
    inputs = inputs.clip(min=-0.17) if activations else inputs
    expected = inputs @ linear.matrix.T + linear.bias
    errors = np.linalg.norm(in_bytes(tmp_path, linear, inputs, activations) - expected, axis=1)
    assert (errors < 0.03 * np.linalg.norm(expected, axis=1)).all()


def test_no_pair_of_products_can_saturate_16_bits(tmp_path):
    """AVX2 would saturate on full-range weights. The first assertion holds on any processor."""
    matrix = np.vstack([np.ones((8, 64)), -np.ones((8, 64)), normal(200, 64)]).astype(np.float32)
    codes, scales = quantize(matrix)
    for sign in (1, -1):
        pairs = (sign * codes.astype(int)).clip(min=0).reshape(len(codes), -1, 2).sum(axis=2)
        assert 255 * pairs.max() < 2**15
    found = in_bytes(tmp_path, Affine(matrix, 0 * scales), np.ones((8, 64), np.float32))
    np.testing.assert_allclose(found[0], codes.sum(axis=1) * scales, rtol=1e-5, atol=1e-5)


def test_a_graph_is_built_once_and_again_if_it_is_cut_off(spec):
    with graph_cache.built(spec) as path:
        weights, inode = Path(f"{path}.data"), path.stat().st_ino
    with graph_cache.built(spec) as again:
        assert again.stat().st_ino == inode
    whole = weights.read_bytes()
    weights.write_bytes(whole[:100])
    assert runtime.load(spec)(pooled=normal(1, 32))["embeddings"].shape == (1, 32)
    assert weights.read_bytes() == whole


def test_graphs_that_are_long_unused_are_removed_by_the_next_build(spec):
    with graph_cache.built(spec) as path:
        old, recent = (shutil.copytree(path.parent, f"{path.parent}{x}") for x in "01")
    os.utime(old, (0, 0))
    with graph_cache.built(spec._replace(builder="siglip_backbone", arguments=(None, False))):
        assert os.path.exists(recent) and not os.path.exists(old)


def test_a_cache_that_cannot_be_written_is_done_without(spec, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert runtime.load(spec)(pooled=normal(1, 32))["embeddings"].shape == (1, 32)


def test_a_gpu_is_used_unless_the_processor_is_asked_for(recipe, monkeypatch):
    gpu = gpus.install(monkeypatch)
    monkeypatch.setenv("BLOBSQL_DEVICE", "cpu")
    on_cpu = blobsql.segment(data.chelsea(), recipe).whole
    assert not gpu.loaded and segmenters.requirements(recipe).device == "cpu"
    monkeypatch.setenv("BLOBSQL_DEVICE", "auto")
    on_gpu = blobsql.segment(data.chelsea(), recipe).whole
    assert len(gpu.loaded) == 1 + 4 and segmenters.requirements(recipe).device == "gpu"
    a, b = (np.frombuffer(x.descriptors["objects"], np.int8) * 1.0 for x in (on_cpu, on_gpu))
    assert 0.98 < a @ b / np.sqrt(a @ a * (b @ b)) < 1

    gpu.fault = "run"
    with pytest.raises(blobsql.SetupError, match=r"on the GPU\n.*out of memory\n.*--device cpu"):
        blobsql.segment(data.chelsea(), recipe)


@pytest.mark.parametrize("fault", ["libraries", "load", "run"])
def test_a_gpu_that_does_not_work_is_reported_once(recipe, monkeypatch, caplog, fault):
    gpus.install(monkeypatch).fault = fault
    for _ in range(2):
        assert blobsql.segment(data.chelsea(), recipe).blobs
    (message,) = caplog.messages
    assert "CUDA" in message and "run on the processor" in message
    monkeypatch.setenv("BLOBSQL_DEVICE", "gpu")
    with pytest.raises(blobsql.SetupError, match=r"no GPU can run the models\n.*CUDA"):
        blobsql.segment(data.chelsea(), recipe)


def test_the_runtime_keeps_no_telemetry(tmp_path):
    """With telemetry on, importing it writes a device id under the home folder."""
    script = "from blobsql.vision.models.runtime import onnxruntime as x; x.SessionOptions()"
    variables = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)
    assert not [*tmp_path.iterdir()]


def test_an_unknown_device_is_refused(monkeypatch):
    monkeypatch.setenv("BLOBSQL_DEVICE", "cuda")
    with pytest.raises(blobsql.UsageError, match="expected one of auto, cpu, gpu"):
        runtime.provider()
