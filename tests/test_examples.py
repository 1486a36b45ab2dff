"""The catalogue and the application of examples/ do their jobs, with tiny untrained models."""

import importlib.util

import pytest

import paintings
import towers
from project import EXAMPLES


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return {"recipe": "objects", "options": towers.write(tmp_path_factory.mktemp("models"))}


def test_the_catalogue_moderates_a_table_as_it_changes(db, sql, recipe):
    db.create_collection("listings", **recipe)
    sql((EXAMPLES / "catalogue.sql").read_text())
    for n, photo in enumerate([*map(paintings.png, [0, 1, 2, 3, 4, 5, 0]), b"no picture", None]):
        sql("INSERT INTO listings VALUES (%s, %s, 'item', %s)", n, "ab"[n % 2], photo)
    assert sql("SELECT count(*) FROM unchecked WHERE reason = 'waiting'") == [(8,)]
    assert sql("TABLE flagged") == []
    db.work(jobs=0)
    ((failed, _, reason),) = sql("TABLE unchecked")
    assert failed == 7 and reason != "waiting"

    # Random weights know no knives, so each rule's threshold is put at its third best photo.
    expected = set()
    for rule, text in sql("SELECT rule, query FROM rules"):
        rows = db.query(text, None, collection="listings")
        sql("UPDATE rules SET min_score = %s WHERE rule = %s", rows[2].score, rule)
        expected |= {(int(row.key), rule) for row in rows if row.score >= rows[2].score}

    def flagged():
        found = set(sql("SELECT id, rule FROM flagged"))
        assert found == set(sql("SELECT id, rule FROM evidence"))
        return found

    assert flagged() == expected and len(expected) < 7 * 3
    assert (6, 0, pytest.approx(1)) in sql("TABLE reposts")
    tags = db.tags("3", collection="listings")
    assert sql("SELECT word FROM listing_tags WHERE id = 3") == [(x["word"],) for x in tags] != []
    facets = db.facets(5, keys=[1, 3, 5], collection="listings")
    assert sql("SELECT word, images FROM category_facets WHERE category = 'b'") == [
        tuple(row.values()) for row in facets
    ]

    # One listing takes the photo of a flagged one, which is then deleted.
    (bad, rule), clean = min(expected), 8
    sql("UPDATE listings SET photo = (SELECT photo FROM listings WHERE id = %s) WHERE id = 8", bad)
    sql("DELETE FROM listings WHERE id = %s", bad)
    assert flagged() == {x for x in expected if x[0] != bad}
    assert (clean, "item", "waiting") in sql("TABLE unchecked")
    db.work(jobs=0)
    assert (clean, rule) in flagged()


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
