"""How many workers an ingest starts, and what it does when its models can't run."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import blobsql
import gpus
import paintings
import towers
from blobsql.client.doctor import examine
from blobsql.library import resources, workers
from blobsql.library.workers import Workers
from blobsql.vision import recipes, segmenters

GB = 10**9


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return towers.write(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def recipe(options):
    return segmenters.prepare(recipes.find("objects").with_options(options))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))


def test_free_memory_is_within_every_limit_of_a_container(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=64 * GB))
    assert resources.free_memory(tmp_path) == 64 * GB
    stat = f"anon {GB}\nactive_file {GB}\ninactive_file {GB}\n"
    for group, limit in [("pod", 4 * GB), ("pod/app", "max")]:
        files = {"memory.max": limit, "memory.current": 3 * GB, "memory.stat": stat}
        write(tmp_path / "sys/fs/cgroup" / group, files)
    write(tmp_path, {"proc/self/cgroup": "0::/pod/app\n"})
    assert resources.free_memory(tmp_path) == 3 * GB

    # In version 1, a container sees its own group at the root, under the name that the host has.
    stat = "total_active_file 0\ntotal_inactive_file 0\n"
    files = {"memory.limit_in_bytes": 2 * GB, "memory.usage_in_bytes": GB, "memory.stat": stat}
    write(tmp_path / "sys/fs/cgroup/memory", files)
    write(tmp_path, {"proc/self/cgroup": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n"})
    assert resources.free_memory(tmp_path) == GB


def test_workers_are_counted_by_cores_and_memory(recipe, monkeypatch):
    def count(free, jobs=None, recipe=recipe):
        monkeypatch.setattr(resources, "free_memory", lambda: int(free * each))
        return workers.for_recipe(recipe, jobs).count

    each = segmenters.requirements(recipe).memory
    monkeypatch.setattr(resources, "cores", lambda: 16)
    assert [count(100), count(3.5), count(3.5, jobs=8), count(0.5, jobs=1)] == [16, 3, 8, 1]
    assert count(0.5, recipe=recipes.find("blobworld")) == 16
    with pytest.raises(blobsql.SetupError, match=r"too little memory(.|\n)*--jobs 1"):
        count(0.5)


def test_a_gpu_has_one_copy_of_the_models_and_its_error_stops_the_ingest(db, tmp_path, monkeypatch):
    class PoolHere(ThreadPoolExecutor):  # The mock exists only in this process.
        def __init__(self, count, variables):
            started.append((count, variables))
            super().__init__(count)

        close = ThreadPoolExecutor.shutdown

    started, gpu = [], gpus.install(monkeypatch)
    monkeypatch.setattr("blobsql.library.process_pool.Pool", PoolHere)
    db.create_collection("things", "objects", towers.write(tmp_path, seed=3))
    gpu.loaded.clear()
    assert db.ingest([*map(paintings.png, range(20))], collection="things", jobs=4).added == 20
    assert started == [(1, {"BLOBSQL_DEVICE": "gpu"})]
    assert len(gpu.loaded) == 4  # a backbone and a head for each model

    gpu.fault = "run"
    with pytest.raises(blobsql.SetupError, match="--device cpu"):
        db.ingest([*map(paintings.png, range(20, 40))], collection="things", jobs=4)


def test_workers_that_die_without_a_picture_stop_the_ingest():
    pool = Workers(1, load_models=lambda: os._exit(1))
    pool.submit(lambda items: os._exit(1), ["first", "second"])
    with pytest.raises(blobsql.SetupError, match=r"die while they load(.|\n)*memory"):
        pool.collect()
    pool.close()


def test_a_death_that_no_picture_causes_leaves_fewer_workers(caplog):
    pool = Workers(2, load_models=int)
    pool.submit(lambda items: items if len(items) == 1 else os._exit(1), ["first", "second"])
    assert list(pool.collect()) == [("first", "first"), ("second", "second")]
    assert pool.count == 1 and "Going on with 1" in caplog.text
    pool.close()


def test_another_model_is_refused_before_anything_is_fetched(db, options, monkeypatch):
    db.create_collection("things", "objects", options)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    with pytest.raises(blobsql.UsageError, match="has another model"):
        db.create_collection("things", options={"model": "google/siglip2-large-patch16-256"})
    monkeypatch.chdir(os.path.dirname(options["model"]))
    db.create_collection("things", options={"model": "./siglip"})


def test_doctor_and_ingest_name_a_model_that_is_cut_off(db, url, options, tmp_path):
    def finding():
        (found,) = (x for x in examine(url) if "the models of" in x.text)
        return found

    copy = shutil.copytree(options["model"], tmp_path / "copy")
    db.create_collection("things", "objects", options | {"model": str(copy)})
    assert finding().verdict == "ok" and "run on the CPU" in finding().text
    os.truncate(copy / "model.safetensors", 1000)
    assert finding().verdict == "fault" and str(copy) in finding().remedy
    with pytest.raises(blobsql.SetupError, match="has changed since"):
        db.ingest([*map(paintings.png, range(20))], collection="things")
    shutil.rmtree(copy)
    assert finding().verdict == "note" and "not on this machine" in finding().text


def test_the_models_command(cli, options):
    given = [x for name, folder in options.items() for x in ("--option", f"{name}={folder}")]
    assert cli("models", *given, "--device", "cpu").stdout.endswith("ready, on the CPU.\n")
    assert "needs no model" in cli("models", "--recipe", "blobworld").stdout
    assert "no GPU can run" in cli("models", *given, "--device", "gpu").stderr
    assert not os.environ.get("BLOBSQL_DEVICE")
