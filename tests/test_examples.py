"""The report and the application of examples/ do their jobs, with tiny models of random weights."""

import importlib.util
import re
import shlex

import pytest

import paintings
import towers
from project import EXAMPLES


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return {"recipe": "objects", "options": towers.write(tmp_path_factory.mktemp("models"))}


def test_the_report_follows_the_product_table(db, sql, cli, recipe, monkeypatch):
    monkeypatch.setattr("blobsql.library.resources.cores", lambda: 0)  # no worker has to start
    db.create_collection("catalogue", **recipe)
    sql(
        """
        CREATE TABLE products (
            sku text, category text, price numeric, photo bytea, updated_at timestamp DEFAULT now()
        )
        """
    )
    for number in range(26):  # more than a default k
        row = (f"SKU-{number}", "ab"[number % 2], number, paintings.png(number))
        sql("INSERT INTO products VALUES (%s, %s, %s, %s)", *row)
    script = (EXAMPLES / "catalogue.sql").read_text()
    ingest = shlex.split(re.search("blobsql (ingest .*)", script)[1])
    text = re.search(r"query\('(.*?)'", script)[1]
    assert cli(*ingest).stdout.startswith("26 added")

    # Random weights know no suits, so the floor is put where it leaves out only the last two.
    floor = db.query(text, None, collection="catalogue")[-3].score
    sql(script.replace("min_score => 0.5", f"min_score => {floor!r}"))

    def check():
        rows = db.query(text, None, collection="catalogue")
        scores = {row.image_id: row.score for row in rows}
        expected = {"a": 0, "b": 0}
        for sku, category in sql("SELECT sku, category FROM products WHERE photo IS NOT NULL"):
            expected[category] += scores[db.image_id(sku)] >= floor
        assert dict(sql("SELECT category, products FROM suits_by_category")) == expected
        return sum(expected.values())

    before = check()
    assert before > 20
    deleted, emptied = (sku for (sku,) in sql("SELECT sku FROM suits ORDER BY sku LIMIT 2"))
    sql("DELETE FROM products WHERE sku = %s", deleted)
    sql("UPDATE products SET photo = NULL, updated_at = now() WHERE sku = %s", emptied)
    assert cli(*ingest).stdout.startswith("0 added, 24 unchanged, 0 moved, 2 removed, 0 failed")
    assert check() == before - 2


def test_the_application_pages_refines_and_keeps_tenants_apart(
    url, db, recipe, photos, monkeypatch, capsys
):
    specification = importlib.util.spec_from_file_location("tenants", EXAMPLES / "tenants.py")
    specification.loader.exec_module(app := importlib.util.module_from_spec(specification))
    monkeypatch.setattr(app, "RECIPE", recipe)
    monkeypatch.setenv("BLOBSQL_DB", url)
    app.main("red car", *sorted(photos.iterdir()))

    *_, found, refined, empty, refused = capsys.readouterr().out.splitlines()
    ranking = [row.key for row in app.shelf(db, "north").query("red car")]
    assert found.split()[2:] == ranking and len(ranking) == 6
    order = refined.split()[4:]
    assert len(order) == app.PAGE and order != ranking[: app.PAGE]
    assert empty == "south finds {'photos': [], 'next': None}"
    assert "unknown blob" in refused

    first = app.search(db, "north", "red car")
    assert "id" in app.upload(db, "north", "again", (photos / ranking[0]).read_bytes() + b"\0")
    second = app.search(db, "north", "red car", after=first["next"])
    assert [photo["name"] for photo in second["photos"]] == ranking[3:]
    assert "error" in app.upload(db, "north", "text", b"not a picture")
    assert "error" in app.search(db, "north", "red car and (")
