import csv
import io
import json
import os
import pickle

import pytest
from PIL import Image
from psycopg.conninfo import conninfo_to_dict

import blobsql
import paintings
from blobsql import Source
from blobsql.cli.program import parse_value
from blobsql.drawing import palette


@pytest.fixture
def library(db, photos):
    db.ingest(photos)
    return photos


def test_query_prints_the_rows_of_sql(cli, sql, library):
    text = "like(b1) AND (like(b2) OR left_of(b3, b4))"
    expected = sql("SELECT jsonb_agg(q) FROM blobsql.query(%s, 3, 1) q", text)[0][0]
    assert json.loads(cli("query", text, "-k", 3, "--skip", 1, "--json").stdout) == expected
    lines = cli("query", text, "-k", 3, "--skip", 1).stdout.splitlines()
    assert [line.split()[-1] for line in lines[1:]] == [row["path"] for row in expected]


def test_where_applies_before_the_top_k(cli, library):
    result = cli("query", "like(b1)", "-k", 1, "--where", "path LIKE '%4.png' -- four", "--json")
    assert [row["path"] for row in json.loads(result.stdout)] == [str(library / "4.png")]
    assert cli("query", "like(b1)", "--where", "nonsense = 1").exit_code == 2


def test_bind_takes_ids_files_points_and_boxes(cli, db, library):
    def best(value):
        result = cli("query", "like(:q)", "--bind", f"q={value}", "--json")
        return json.loads(result.stdout)[0]

    copy = library.parent / "me@home.png"
    copy.write_bytes((library / "3.png").read_bytes())
    blob = db.image("3.png").blobs[0].id
    for value in (blob, f"b{blob}", "i4", copy, f"{copy}@0.5,0.5"):
        assert (best(value)["image_id"], best(value)["score"]) == (4, 1)
    assert best(f"{copy}@0.1,0.1,0.3,0.3")["score"] > 0.5
    for wrong in ("q", f"q={copy}@2,0", f"q={copy}@1", "q=absent.png@0.5,0.5"):
        assert cli("query", "like(:q)", "--bind", wrong).exit_code == 2


def test_sheets_mark_each_terms_blob(cli, library, tmp_path):
    cli("query", "like(b1) AND like(b2)", "--sheet", tmp_path / "results.png")
    cli("show", "0.png", "--sheet", tmp_path / "blobs.png")
    for name in ("results.png", "blobs.png"):
        counts = {color: count for count, color in Image.open(tmp_path / name).getcolors(10**6)}
        assert min(counts[palette.color(0)], counts[palette.color(1)]) > 800  # more than legends


def test_show_why_compile_and_stages(cli, db, sql, library):
    assert cli("show", library / "0.png").stdout.splitlines() == [
        line.rstrip() for (line,) in sql("SELECT blobsql.show(1)")
    ]
    unstored = paintings.write(library.parent / "more", [9]) / "9.png"
    assert "not stored" in cli("show", unstored).stderr
    assert cli("show", "absent.png").exit_code == 2

    assert cli("why", "like(b1)", "0.png").stdout.startswith("i1 scores 1.0000\n")
    assert dict(sql(cli("compile", "like(b1)").stdout))[1] == 1
    assert cli("why", "b1", "or", "b2", "0.png").stdout.startswith("i1 scores 1.0000\n")
    assert cli("compile", "b1", "or", "b2").stdout == cli("compile", "b1 or b2").stdout != ""
    stages = cli("query", "like(b1)", "--explain").stderr.split()
    assert stages[stages.index("selected") + 1] == "6"


def test_names_stay_text_in_terminals_and_spreadsheets(cli, db, sql, tmp_path):
    (tmp_path / "[red]\x1b[2J\n.png").write_bytes(paintings.png(0))
    db.ingest([tmp_path, Source(paintings.png(1), "sku")])
    sql("UPDATE blobsql.image SET path = '=HYPERLINK(1)' WHERE path IS NULL")
    for command in (("query", "like(b1)"), ("show", "i1"), ("remove", "i1", "--dry-run")):
        assert r"[red]\x1b[2J\n.png" in cli(*command).stdout
    table = cli("query", "like(b1)", "--csv").stdout_bytes.decode("utf-8-sig")
    header, *rows = csv.reader(io.StringIO(table))
    terms = ["like(b1) score", "like(b1) blob_id"]
    assert header == ["rank", "image_id", "path", "score", *terms, "key", "meta"]
    assert rows[1][-2:] == ["sku", "{}"]
    assert [row[2] for row in rows] == [str(tmp_path / "[red]\x1b[2J\n.png"), "'=HYPERLINK(1)"]


def test_notebooks_get_pictures_and_frames(db, library):
    results = db.query("like(b1)", 4)
    for shown in (results, db.query("like(b1)", 0), blobsql.segment(library / "0.png")):
        assert Image.open(io.BytesIO(shown._repr_png_())).width > 600
    assert pickle.loads(pickle.dumps(results)) == results
    pytest.importorskip("pandas")
    assert results.to_frame()["image_id"].tolist() == [row.image_id for row in results]


def test_demo_on_a_folder(cli, library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = cli("demo", "photos").stdout
    assert "6 added" in output
    assert "left_of(" in output
    assert Image.open("blobsql-demo.png").width > 1000
    os.mkdir("empty")
    assert cli("demo", "empty").exit_code == 2


@pytest.mark.parametrize("collections", [["a"], ["a", "b"]])
def test_a_number_that_is_also_a_key_removes_nothing(cli, db, library, collections):
    number = str(db.images()[0].id)
    for name in collections:
        db.ingest({number: library / "1.png"}, collection=name)
    refused = cli("remove", number)
    assert refused.exit_code == 2
    assert "could be an id" in refused.stderr
    assert len(db.images()) == 6 + len(collections)


def test_psql_is_not_given_a_password_that_others_could_read(cli, monkeypatch):
    started = []
    monkeypatch.setenv("PGPASSWORD", "another")
    monkeypatch.setattr(os, "execv", lambda _, arguments: started.extend(arguments))
    cli("psql", "--db", "postgresql://ann:s%20cret@localhost/shop", "-X")
    assert conninfo_to_dict(started[2]) == {"user": "ann", "host": "localhost", "dbname": "shop"}
    assert os.environ["PGPASSWORD"] == "s cret"


def test_an_option_may_be_typed_as_in_python(cli, db, photos):
    options = ["--option", "threshold=.5", "--option", "importance=none"]
    assert cli("ingest", photos / "0.png", "--recipe", "obir", *options).exit_code == 0
    assert db.collections()[0]["options"] == {"threshold": 0.5, "importance": "none"}
    assert parse_value("True") is parse_value("true") is True
