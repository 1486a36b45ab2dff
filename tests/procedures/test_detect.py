"""`detect` on regions whose answers are known."""

import csv
import io
import json

import numpy as np
import psycopg
import pytest
from click.testing import CliRunner
from PIL import Image

import blobsql
from blobsql import Region, Source
from blobsql.cli import main
from blobsql.errors import UsageError

KINDS = ["cow", "dog", "cat", "ball"]
COW, BALL = (0.25, 0.25, 0.75, 0.75), (0.125, 0.5, 0.25, 0.625)


def thing(box, **cosines):
    """A region whose embedding has these cosines with the kinds of thing."""
    embedding = np.array([*(cosines.get(kind, 0) for kind in KINDS), 0])
    embedding[-1] = np.sqrt(max(1 - embedding @ embedding, 0))
    return Region(box, embedding=embedding)


SCENES = {
    "one cow": [thing(COW, cow=1), thing((0.3, 0.3, 0.4, 0.45), cow=0.99)],
    "=two cows": [thing((0, 0, 0.4, 0.6), cow=0.98), thing((0.6, 0.4, 0.9, 0.6), cow=0.97)],
    "dog with ball": [thing((0.1, 0.5, 0.5, 0.9), dog=1), thing(BALL, ball=0.99)],
    "dog or cat": [
        thing((0.2, 0.2, 0.8, 0.8), dog=0.72, cat=0.68),
        thing((0.2, 0.2, 0.7, 0.9), dog=0.68, cat=0.7),
    ],
    "cow and dog": [thing((0, 0, 0.3, 0.3), cow=0.96), thing((0.5, 0.5, 1, 1), dog=0.96)],
    # Enough images that a search reads them from the index, not from their rows.
    **{f"ball {n}": [thing(BALL, ball=0.9 + n / 1000)] for n in range(20)},
}


@pytest.fixture(scope="module")
def shared_url(new_database):
    with new_database() as url:
        with blobsql.connect(url) as db:
            db.init()
            examples = {kind: [thing(COW, **{kind: 1})] for kind in KINDS}
            sources = [
                Source(Image.new("RGB", (80, 80), (n, 0, 0)), key, regions=regions)
                for n, (key, regions) in enumerate((SCENES | examples).items())
            ]
            db.ingest(sources, recipe="own", options={"dimensions": len(KINDS) + 1}, jobs=1)
            db.connection.execute("UPDATE blobsql.blob SET supplied = false")  # as a detector's are
            for kind in KINDS:
                db.save_example(kind, db.image(kind).blobs[0].id)
            db.remove(KINDS)
        yield url


@pytest.fixture(scope="module")
def shared(shared_url):
    with blobsql.connect(shared_url) as db:
        yield db


def named(rows):
    return [(row["key"], row["label"]) for row in rows]


def test_each_thing_has_one_row_with_its_best_box(shared):
    rows = shared.detect(":cow", 0.9)
    assert [row["key"] for row in rows] == ["one cow", "=two cows", "=two cows", "cow and dog"]
    image = shared.image("one cow")
    assert rows[0] == {
        "image_id": image.id,
        "key": "one cow",
        "path": None,
        "blob_id": image.blobs[0].id,
        "label": "cow",
        "score": pytest.approx(1),
        **dict(zip(["x_min", "y_min", "x_max", "y_max"], COW, strict=True)),
    }
    selected = shared.connection.execute("SELECT * FROM blobsql.detect(':cow', 0.9)").fetchall()
    assert selected == [pytest.approx(tuple(row.values())) for row in rows]


@pytest.mark.parametrize("text", [":cow", ":ball", ":dog or :cat"])
@pytest.mark.parametrize("min_score", [0.3, 0.9])
def test_detect_counts_and_export_agree(shared, tmp_path, text, min_score):
    rows = shared.detect(text, min_score)
    keys = [row["key"] for row in rows]
    for n in (1, 2, 3):
        counted = shared.query(f"count({text}) >= {n}", min_score=min_score)
        assert {row.key for row in counted} == {key for key in keys if keys.count(key) >= n}
    assert shared.export(text, min_score=min_score, coco=tmp_path / "a.json").blobs == len(rows) > 0


def test_a_thing_that_two_terms_find_has_one_row_but_a_thing_inside_another_has_its_own(shared):
    within = {"keys": ["dog or cat", "dog with ball"], "min_score": 0.3}
    assert named(shared.detect(":cat", **within)) == [("dog or cat", "cat")]
    assert named(shared.detect(":cat or :dog or :ball", **within)) == [
        ("dog with ball", "dog"),
        ("dog with ball", "ball"),
        ("dog or cat", "dog"),
    ]


def test_the_whole_query_chooses_the_images(shared):
    assert named(
        shared.detect(":dog and not :ball", 0.55, keys=["cow and dog", "dog with ball"])
    ) == [("cow and dog", "dog")]
    assert named(shared.detect("count(:cow) = 2", 0.9)) == [("=two cows", "cow")] * 2
    assert sorted(named(shared.detect("inside(:ball, :dog)", 0.9))) == [
        ("dog with ball", "ball"),
        ("dog with ball", "dog"),
    ]
    assert len(shared.detect(":cow", 0.9, k=2)) == 3
    assert shared.detect(":cow", 0.9, among=[]) == []


def test_a_query_without_a_thing_is_refused(shared):
    for text in ("not :cow", "like(i1)", "count(:cow) = 0"):
        with pytest.raises(UsageError, match="nothing to detect"):
            shared.detect(text)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="min_score can't be null"):
        shared.connection.execute("SELECT * FROM blobsql.detect(':cow', NULL)")


def test_the_command_prints_a_table_json_and_csv(shared, shared_url):
    def run(*more):
        arguments = ["--db", shared_url, "detect", ":cow", "--min-score", "0.9", *more]
        return CliRunner().invoke(main, arguments, catch_exceptions=False).stdout

    assert run().splitlines()[1].split()[2:] == [
        "1.0000",
        "cow",
        "0.25,0.25,0.75,0.75",
        "one",
        "cow",
    ]
    assert json.loads(run("--json")) == shared.detect(":cow", 0.9)
    rows = list(csv.DictReader(io.StringIO(run("--csv").removeprefix("\ufeff"))))
    assert [row["key"] for row in rows[:2]] == ["one cow", "'=two cows"]
    assert run("--where", "false") == "Nothing matches.\n"
    assert run("--where", "false", "--csv").count("\n") == 1
