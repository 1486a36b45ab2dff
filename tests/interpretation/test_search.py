"""`search` and the terms that it writes, through SQL, Python and the command line."""

import json
import math
from datetime import date
from importlib.util import find_spec

import psycopg
import pytest

import blobsql
import paintings
import towers
from blobsql import Source, blend, like, named, scene, taken
from blobsql.vision.recipes import objects

META = {
    "São Paulo/IMG_4821": {"taken": "2021-08-14T23:59:59-03:00"},
    "Lisbon/IMG_0007": {"taken": "2021-09-01T00:00:00", "title": "Old tram"},
    "scan": {"taken": "2016-01-01T12:00:00"},
    "undated": {},
    "misdated": {"taken": "1/2/2020"},
}


def stock(db, **options):
    sources = [Source(paintings.png(n), *pair) for n, pair in enumerate(META.items())]
    assert not db.ingest(sources, jobs=1, **options).failed


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        (taken(2021), ["São Paulo/IMG_4821", "Lisbon/IMG_0007"]),
        (taken("2021-08"), ["São Paulo/IMG_4821"]),
        (taken(date(2021, 8, 14)), ["São Paulo/IMG_4821"]),
        (taken("..2021-08"), ["São Paulo/IMG_4821", "scan"]),
        (taken("2021-08-15.."), ["Lisbon/IMG_0007"]),
        (~taken("2000..2030"), ["undated", "misdated"]),
        (named("img_4821"), ["São Paulo/IMG_4821"]),
        (named("sao PAULO"), ["São Paulo/IMG_4821"]),
        (named("tram lisbon"), ["Lisbon/IMG_0007"]),
        (named('"tram old"'), []),
        (named("it's 100% \\"), []),
    ],
    ids=str,
)
def test_conditions_score_one_or_zero(db, sql, query, keys):
    stock(db)
    found = db.query(query, None)
    assert [x.key for x in found if x.score == 1] == keys
    assert {x.score for x in found} <= {0, 1}
    assert dict(db.connection.execute(db.compile(query))) == {x.image_id: x.score for x in found}


def test_the_aggregate_is_the_weighted_geometric_mean(sql):
    def blended(rows):
        return sql(f"SELECT blobsql.fuzzy_blend(s, w) FROM (VALUES {rows}) _ (s, w)")[0][0]

    assert blended("(0.25, 1), (1, 1), (NULL, 1), (0, 0)") == pytest.approx(0.5)
    assert blended("(0.8, 1), (0.1, 0.5)") == pytest.approx(math.cbrt(0.8**2 * 0.1))
    assert blended("(0, 0.1), (1, 1)") == 0
    assert blended("(0.5, 0)") is None
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        blended("(1.5, 1)")


def test_phrase_quotes_any_text(sql):
    for text in ("no people", "it's\n b52", "a') OR b1 --"):
        ((quoted,),) = sql("SELECT blobsql.phrase(%s)", text)
        assert blobsql.parse(quoted) == like(blobsql.phrase(text))


def test_a_collection_without_words_is_searched_by_dates_and_names(db, sql, cli):
    stock(db)
    assert db.search("lisbon in 2021", min_score=1)[0].key == "Lisbon/IMG_0007"
    assert sql("SELECT key FROM blobsql.search('august 2021', 1)") == [("São Paulo/IMG_4821",)]
    done = cli("search", "-k", 1, "--json", "before", 2020)
    assert json.loads(done.stdout)[0]["key"] == "scan"
    assert "Read as: taken('..2019')" in done.stderr
    with pytest.raises(blobsql.QueryError, match="can't search by words"):
        db.query(scene("a beach"))


@pytest.mark.skipif(not find_spec("transformers"), reason="needs the semantic extra")
@pytest.mark.parametrize("version", [1, 2])
def test_search_is_the_query_that_interpret_gives(db, sql, tmp_path, monkeypatch, version):
    if version == 1:  # as 0.2.0 made it
        monkeypatch.setattr(objects, "RECIPE", towers.first_version(db, objects.RECIPE))
    stock(db, recipe="objects", options=towers.write(tmp_path))
    for typed in ("two dogs on a beach in 2021, no people", "a dog " * 300, "\0", "b1 (", "𓀀" * 99):
        found = db.search(typed)
        assert found == db.query(found.text) and len(found) == len(META)
    typed = "red ball, no dog"
    assert sql("SELECT blobsql.interpret(%s)", typed) == [(db.interpret(typed),)]
    rows = sql("SELECT image_id, score FROM blobsql.search(%s, 2, skip => 1)", typed)
    assert rows == [(x.image_id, x.score) for x in db.search(typed, 2, skip=1)]

    why = db.explain(blend(scene("a red ball"), like("ball").weight(0.5)), 1)
    assert [x["feature"] for x in why] == ["scene" if version == 2 else "objects", "objects"]
    assert why[0]["image_score"] == pytest.approx(math.cbrt(why[0]["score"] ** 2 * why[1]["score"]))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("taken('2021-02-30')", "is not a date"),
        ("taken('august')", "is not a date"),
        ("blend(b1 WEIGHT 0)", "every weight of the blend is 0"),
        ("count(taken('2021')) > 1", "taken is about an image, not a blob"),
    ],
)
def test_wrong_terms_are_refused(db, text, problem):
    stock(db)
    with pytest.raises(blobsql.QueryError, match=problem):
        db.query(text)


@pytest.mark.parametrize("text", ["no people", "street no cars", "a without b", "pizza, wine"])
def test_query_refuses_plain_speech_and_points_to_search(text):
    with pytest.raises(blobsql.QueryError, match="use search"):
        blobsql.parse(text)
