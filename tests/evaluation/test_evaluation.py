"""Evaluations of stored collections, in Python and on the command line."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import blobsql
import paintings
from blobsql import Source, UsageError, evaluation
from blobsql.cli import main
from blobsql.evaluation import evaluate, tune

SUBJECTS = {"orange": (230, 130, 30), "blue": (70, 120, 220), "white": (235, 235, 235)}
GROUNDS = [(40, 140, 50), (25, 25, 25), (200, 40, 40), (120, 80, 40)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each subject on each ground, so that only the subject's blob tells the label."""
    root = tmp_path_factory.mktemp("subjects")
    for name, color in SUBJECTS.items():
        (root / name).mkdir()
        for number, ground in enumerate(GROUNDS):
            rgb = np.full((96, 96, 3), ground, np.uint8)
            rgb[32:64, 32:64] = color
            Image.fromarray(rgb).save(root / name / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def stocked(new_database, folder):
    with new_database() as url, blobsql.connect(url) as db, ThreadPoolExecutor(1) as executor:
        db.init()
        db.ingest(folder, recipe="obir", options={"threshold": 0.5}, executor=executor)
        paintings.ingest(db.collection("paintings"), range(24))
        yield url, db


@pytest.fixture
def store(stocked):
    """The stocked database, in a transaction that is rolled back."""
    with stocked[1].connection.transaction(force_rollback=True):
        yield stocked[1]


@pytest.fixture
def run(stocked):
    return lambda *words: CliRunner().invoke(
        main, ["--db", stocked[0], *map(str, words)], catch_exceptions=False
    )


def test_blobs_find_the_subject_where_whole_images_find_the_ground(store):
    found = evaluate(store.collection(), sets=["whole", "blob", "center"], k=3)
    assert found.labels == ["blue", "orange", "white"]
    assert found.summary("blob").precision == found.summary("center").average_precision == (1, 1, 1)
    assert found.summary("whole").precision.mean < 0.4
    blue = found.summary("blob", "blue")
    assert (blue.queries, blue.chance, blue.area) == (4, 3 / 11, pytest.approx(1 / 9))
    assert blue.gain.mean == pytest.approx(1 - found.summary("whole", "blue").precision.mean)
    assert [point.mean for point in found.curve("blob")] == [1] * 20


def test_trials_agree_with_the_compiled_sql(store):
    collection = store.collection("paintings")
    ids = [image.id for image in collection.images()]
    labels = {x: ["even"] * (n % 2 == 0) + ["third"] * (n % 3 == 0) for n, x in enumerate(ids)}
    found = evaluate(collection, labels, k=5, queries=2)
    assert (len(found.trials), found.images, found.unlabelled) == (2 * 2 * 5, 24, 8)
    for trial in found.trials:
        select = collection.compile(found.sets[trial.set], bindings=trial.bindings)
        rows = store.connection.execute(select).fetchall()
        ranking = sorted((-score, x) for x, score in rows if x != trial.image_id)
        right = np.array([trial.label in labels[x] for _, x in ranking])
        assert trial.relevant == right.sum()
        assert trial.precision == right[:5].mean()
        assert trial.score == pytest.approx(-ranking[4][0])
        precisions = right.cumsum() / np.arange(1, 24)
        assert trial.average_precision == pytest.approx(precisions[right].mean())


def test_the_same_files_are_drawn_from_any_collection(store):
    paintings.ingest(store.collection("backwards"), reversed(range(24)))
    labels = {f"p{n}": n % 2 for n in range(24)}

    def drawn(name, seed):
        collection = store.collection(name)
        keys = {collection.image_id(key): key for key in labels}
        found = evaluate(collection, labels, "whole", queries=3, seed=seed)
        return [keys[trial.image_id] for trial in found.trials]

    assert len(drawn("paintings", 0)) == 6
    assert drawn("paintings", 0) == drawn("backwards", 0) != drawn("paintings", 1)


def test_the_same_files_are_drawn_from_any_folder(store, folder, tmp_path):
    store.collection("copy").ingest(shutil.copytree(folder, tmp_path / "copy"), recipe="obir")

    def drawn(collection):
        found = evaluate(collection, sets="whole", queries=3)
        return [Path(collection.image(x.image_id).path).parts[-2:] for x in found.trials]

    assert drawn(store.collection("copy")) == drawn(store.collection())


def test_unlabelled_images_are_misses_unless_left_out(store):
    labels = {f"{name}/{n}.png": name for name in ("blue", "white") for n in (0, 1)}
    whole = evaluate(store.collection(), labels, "whole")
    some = evaluate(store.collection(), labels, "whole", labelled_only=True)
    assert "8 images have no label" in str(whole)
    assert (some.images, some.unlabelled) == (4, 0)
    assert max(x.hits[0] for x in some.trials) <= 3 <= min(x.hits[0] for x in whole.trials)


def test_a_copy_in_another_folder_adds_a_label_but_no_hit(store, folder, tmp_path):
    shutil.copytree(folder / "blue", tmp_path / "cold")
    store.ingest(tmp_path / "cold")
    found = evaluate(store.collection(), sets="blob", only=["cold", "blue"])
    assert {(x.label, x.hits) for x in found.trials} == {("cold", (1, 2, 3)), ("blue", (1, 2, 3))}


@pytest.mark.parametrize("query", ["center", "like(center(:image))"])
def test_an_image_without_blobs_counts_as_zero(store, query):
    collection, blank = store.collection("paintings"), np.zeros((60, 60), np.uint8)
    collection.ingest(Source(paintings.paint(101), "hollow", labels=blank))
    found = evaluate(collection, {"hollow": "a", "p0": "a"}, query, k=24)
    assert sorted(x.precision for x in found.trials) == [0, 1 / 24]
    assert found.summary(query).unanswered == 1
    assert "1 queries lacked a blob" in str(found)


def test_labels_from_sql(store):
    select = "SELECT id, ARRAY['all', split_part(path, '/', -2), NULL] FROM blobsql.images"
    by_id = evaluation.from_sql(store.collection(), select)
    found = evaluate(store.collection(), by_id, "blob")
    assert found.trials == evaluate(store.collection(), None, "blob").trials

    select = "VALUES ('p0', 'a'), ('p1', 'a'), ('p1', '50%'), ('p2', NULL), ('p99', 'a')"
    by_key = evaluation.from_sql(store.collection("paintings"), select)
    assert by_key == {"p0": ["a"], "p1": ["a", "50%"], "p2": [], "p99": ["a"]}
    found = evaluate(store.collection("paintings"), by_key, "blob")
    assert (found.labels, found.unknown) == (["a"], ["p99"])
    assert 'such as "p99", are not in the collection' in str(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sets": "bolb"}, 'did you mean "blob"'),
        ({"sets": []}, "no query set"),
        ({"sets": "like(b1)"}, "takes nothing from the query image"),
        ({"sets": "like(:blob, colr=1)"}, "unknown feature"),
        ({"rule": "large"}, 'did you mean "largest"'),
        ({"only": ["blu"]}, 'did you mean "blue"'),
        ({"k": 0}, "k can't be 0"),
        ({"queries": 0}, "queries can't be 0"),
        ({"queries": [0]}, "none of the query images"),
        ({"labels": {"nowhere.png": "a"}}, "no labelled image, such as"),
        ({"labels": {"0.png": "a"}}, "3 images are called"),
        ({"labels": {"blue/0.png": "a"}}, "no label is on two images"),
    ],
)
def test_wrong_arguments(store, options, message):
    with pytest.raises(UsageError, match=message):
        evaluate(store.collection(), **options)


def test_command_prints_a_table_or_json(run, store):
    arguments = ("evaluate", "-k", 3, "--set", "whole", "--set", "mine=like(:blob, correlogram=0)")
    last = run(*arguments).stdout.split("\n\n")[0].splitlines()[-1].split()
    assert last[:2] == ["mine", "1.000"]
    assert float(last[7]) > 0.66
    found = json.loads(run(*arguments, "--json").stdout)
    assert found["sets"] == {"whole": "like(:image)", "mine": "like(:blob, correlogram=0)"}
    assert found["summaries"][-1]["precision"] == {"mean": 1, "low": 1, "high": 1}
    assert len(found["trials"]) == 24


@pytest.mark.parametrize(("name", "gap"), [("labels.csv", ","), ("labels.tsv", "\t")])
def test_command_reads_a_table(run, tmp_path, name, gap):
    rows = [("path", "words", "n"), *((f"blue/{n}.png", "sky; x\x1b[2J", n) for n in range(4))]
    (tmp_path / name).write_text("\n".join(gap.join(map(str, row)) for row in rows))
    assert "--column NAME" in run("evaluate", "--labels", tmp_path / name).stderr
    layout = ("--labels", tmp_path / name, "--column", "words", "--separator", ";")
    lines = run("evaluate", *layout, "--set", "blob", "-k", 3).stdout.splitlines()
    assert [line.split()[:5] for line in lines[1:3]] == [
        [label, "4", "0.273", "blob", "1.000"] for label in ("sky", r"x\x1b[2J")
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-c", "nothing"], "unknown collection"),
        (["-c", "paintings"], "give a table of labels"),
        (["--set", "a=blob", "--set", "a=whole"], "given twice"),
        (["--separator", ";"], "goes with --labels"),
        (["--labels-sql", "SELECT 1"], "two columns"),
        (["--judgements"], "nothing has been judged"),
        (["--judgements", "-k", 5], "-k does not go with --judgements"),
    ],
)
def test_command_refuses(run, arguments, message):
    result = run("evaluate", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_plot_shows_labels_as_text(run, tmp_path):
    pytest.importorskip("matplotlib")
    select = r"SELECT id, '$\frac$ ' || split_part(path, '/', -2) FROM blobsql.images"
    arguments = ("evaluate", "--labels-sql", select, "--set", "_mine=blob", "--plot")
    assert run(*arguments, tmp_path / "curves.svg").exit_code == 0
    drawing = (tmp_path / "curves.svg").read_text()
    assert all(text in drawing for text in ("(all)", r"\frac", "orange", "_mine", "recall"))
    assert "can't save a plot" in run(*arguments, tmp_path / "curves.txt").stderr


def test_plot_without_matplotlib_says_what_to_install(run, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    monkeypatch.delitem(sys.modules, "blobsql.evaluation.plots", raising=False)
    monkeypatch.delattr(evaluation, "plots", raising=False)
    result = run("evaluate", "--plot", tmp_path / "curves.png")
    assert result.exit_code == 1
    assert "blobsql[plots]" in result.stderr


def test_command_reports_judgements(db, cli):
    ids = paintings.ingest(db, range(4))
    db.judge(f"like(i{ids[0]})", "meaning", ids, ids[:3], "first")
    db.judge(f"like(i{ids[0]})", "meaning", ids, ids[:2], "second")
    last = cli("evaluate", "--judgements").stdout.splitlines()[-1]
    # The query's own image is not counted.
    assert last.split() == ["meaning", "2", "2", "1.50", "of", "3", "0.500", "(all)"]
    assert json.loads(cli("evaluate", "--judgements", "--json").stdout)[0]["ticked"] == 1.5


def test_tuning_finds_the_threshold_that_keeps_the_subject(run, store):
    before = store.collections()
    # In any draw of three, subjects share grounds, which misleads the picture that is not cut.
    found = json.loads(run("tune", "threshold", 5, 0.5, "-k", 1, "--images", 3, "--json").stdout)
    assert (found["best"], found["labels"]) == (0.5, dict.fromkeys(SUBJECTS, 0.5))
    merged, kept = (tried["summaries"][-1] for tried in found["tried"])
    assert (merged["area"], kept["precision"]["mean"]) == (1, 1)
    assert store.collections() == before


def test_tuning_tries_values_round_the_present_one(store):
    found = tune(store.collection(), k=1, images=2, only=["blue"])
    assert (found.labels, found.evaluations[0.5].images) == (["blue"], 4)
    assert list(found.evaluations) == [0.25, 0.375, 0.5, 0.625, 0.75]
    assert str(found).splitlines()[1].split()[:3] == ["blue", "1.000", "(11%)"]


def test_tuning_refuses(store, tmp_path):
    with pytest.raises(UsageError, match='did you mean "threshold"'):
        tune(store.collection(), option="treshold")
    with pytest.raises(UsageError, match="must be in 0"):
        tune(store.collection(), values=[0.5, 99])
    with pytest.raises(UsageError, match="give the values"):
        tune(store.collection(), option="importance")
    with pytest.raises(UsageError, match="not ingested from a file"):
        tune(store.collection("paintings"), {"p0": "a", "p1": "a"}, "max_groups", [3])

    store.ingest(paintings.write(tmp_path / "gone", range(2)))
    shutil.rmtree(tmp_path / "gone")
    with pytest.raises(UsageError, match="no such file"):
        tune(store.collection(), images=2)
    assert [row["name"] for row in store.collections()] == ["default", "paintings"]


def test_a_table_may_give_an_image_several_rows(tmp_path):
    table = tmp_path / "labels.csv"
    table.write_text("path,label\na.jpg,cow\nb.jpg,sky\na.jpg,grass\n")
    assert evaluation.from_table(table) == {"a.jpg": ["cow", "grass"], "b.jpg": ["sky"]}


def test_a_set_may_be_written_without_like(store):
    found = evaluate(store.collection(), sets=["two-blobs", ":blob AND :other WEIGHT 0.5"])
    named, bare = ([trial.hits for trial in found.trials if trial.set == x] for x in found.sets)
    assert named == bare != []


def test_an_empty_cell_of_a_data_frame_is_no_label(store):
    ids = [image.id for image in store.collection().images()]
    labels = dict.fromkeys(ids, np.nan) | dict.fromkeys(ids[:4], "blue")
    assert evaluate(store.collection(), labels, "blob").labels == ["blue"]
