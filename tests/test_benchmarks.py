"""Every script in benchmarks/ runs, at its smallest size, on a few drawn pictures.

The scripts run in this process, so that libraries and models are loaded once. To add one, put its
command in one of the lists below. DATA stands for the folder of `data_sets.py`.
"""

import os
import re
import runpy
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import pytest

import blobsql
import data_sets
import towers
from benchmarks import __main__ as headlines
from blobsql.vision import recipes
from project import ROOT

# Each of these gets an empty database.
WITHOUT_MODELS = [
    "ingest.edits DATA/corel1k --photos 1",
    "ingest.environment",
    "ingest.files DATA/corel1k",
    "ingest.following DATA --recipe obir --photos 2 --rows 10 --runs 1 --jobs 1",
    "ingest.own_regions DATA/coco --photos 2",
    "ingest.rescan --files 10",
    "papers.blobworld DATA/corel5k --plots DATA",
    "papers.obir DATA/corel1k",
    "search.stock DATA photos 10",
    "search.upkeep --images 100 --uploads 2",
    "segmenting.blobworld DATA/bsds500 --photos 1 --departures",
]
WITH_SEMANTIC = [
    "quality.audit DATA/msrc --photos 4 --draws 1",
    "quality.semantic DATA/msrc --photos 15 --draws 1",
]
# These share a database with the collections `coco`, `queries-objects` and `large`. The recipe and
# its peers get small untrained models, since the real ones would take several minutes.
WITH_OBJECTS = [
    "ingest.objects DATA --photos 1",
    "ingest.refresh coco",
    "ingest.upload DATA/corel1k/cats/23.jpg --runs 1",
    "interfaces.calls large --runs 0",
    "interfaces.words --quick",
    "quality.boxes DATA --photos 5 --keep coco",
    "quality.objects DATA coco --keep coco --draws 1",
    "quality.scores DATA objects --keep coco",
    "quality.sentences DATA --photos 5",
    "search.embeddings large --queries 1",
    "search.index large --connections 1",
    "search.shows coco --images 20 --runs 1",
]
# `python -m benchmarks` runs this one, and a test below runs that.
WITH_PGVECTOR = ["search.queries"]
SMALLEST = headlines.Size(images=200, queries=2, photos=5)


def script_of(command):
    return command.split()[0]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return data_sets.write(tmp_path_factory.mktemp("data"))


@contextmanager
def torch_restored():
    """Undo the settings that the scripts give their peers."""
    torch = pytest.importorskip("torch", reason=towers.REASON)
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.enter_context(torch.enable_grad())
        yield


def run(url, script, *arguments):
    path = str(ROOT.joinpath("benchmarks", *script.split(".")).with_suffix(".py"))
    with (
        patch.dict(os.environ, BLOBSQL_DB=url),
        patch.object(sys, "argv", [path, *map(str, arguments)]),
    ):
        runpy.run_path(path, run_name="__main__")


@pytest.fixture
def check(data, capfd):
    """Run a command on a database, and check that it prints figures."""

    def run_and_check(command, url):
        run(url, *(word.replace("DATA", str(data)) for word in command.split()))
        assert re.search(r"\d", capfd.readouterr().out)

    return run_and_check


@pytest.fixture(scope="module")
def stocked(new_database, data, tmp_path_factory):
    small_models = towers.write(tmp_path_factory.mktemp("models"))
    with patch.dict(recipes.find("objects").model, small_models), new_database() as url:
        with blobsql.connect(url) as db:
            db.init()
            odd = sorted(data.glob("coco/images/*[13579].jpg"))
            db.ingest(odd, collection="coco", recipe="objects", jobs=1)
            db.ingest(data / "bsds500/images", collection="queries-objects", recipe="objects")
        run(url, "search.stock", data, "large", 100, "--like", "coco")
        yield url


@pytest.mark.parametrize("command", WITHOUT_MODELS, ids=script_of)
def test_without_models(check, url, command):
    check(command, url)


@pytest.mark.parametrize("command", WITH_SEMANTIC, ids=script_of)
def test_with_semantic(check, url, command):
    with torch_restored():
        towers.real("semantic")
        check(command, url)


@pytest.mark.parametrize("command", WITH_OBJECTS, ids=script_of)
def test_with_objects(check, stocked, command):
    with torch_restored():
        check(command, stocked)


@pytest.mark.parametrize("part", headlines.PARTS)
def test_the_readmes_figures(stocked, data, part, monkeypatch, capfd, pytestconfig):
    if pytestconfig.getoption("--db") or pytestconfig.getoption("--container"):
        pytest.skip("loads pgvector into the server, so it needs the embedded one")
    monkeypatch.setenv("BLOBSQL_DB", stocked)
    monkeypatch.setattr(headlines, "run", partial(run, stocked))
    with torch_restored():
        headlines.PARTS[part](SimpleNamespace(data=data, pgvector=None), SMALLEST)
    assert re.search(r"\d", capfd.readouterr().out)


def test_every_script_has_a_command():
    scripts = {
        ".".join(path.relative_to(ROOT / "benchmarks").with_suffix("").parts)
        for path in ROOT.glob("benchmarks/*/*.py")
        if '__name__ == "__main__"' in path.read_text()
    }
    commands = WITHOUT_MODELS + WITH_SEMANTIC + WITH_OBJECTS + WITH_PGVECTOR
    assert scripts == set(map(script_of, commands))
