"""The SQL objects, on pictures whose answers are known."""

import io
import json
import math

import numpy as np
import psycopg
import pytest
from PIL import Image

import blobsql
import paintings
from blobsql import Source, image, like, sketch
from reference import Reference

ORANGE, BLUE, GREEN = (240, 140, 20), (30, 80, 220), (30, 150, 40)


def scene(key, *patches, size=(120, 60)):
    """Boxes of colour, each (left, top, right, bottom, colour), on green. Regions are as drawn."""
    rgb, labels = np.full((*size[::-1], 3), GREEN, np.uint8), np.ones(size[::-1], int)
    for number, (left, top, right, bottom, color) in enumerate(patches, 2):
        rgb[top:bottom, left:right], labels[top:bottom, left:right] = color, number
    return Source(rgb, key, labels=labels)


@pytest.fixture
def scenes(db):
    report = db.ingest(
        [
            scene("apart", (5, 20, 25, 40, ORANGE), (90, 20, 115, 40, BLUE)),
            scene("mirror", (95, 20, 115, 40, ORANGE), (5, 20, 30, 40, BLUE)),
            scene("stacked", (50, 5, 70, 30, ORANGE), (50, 30, 70, 58, BLUE)),
            scene("nested", (30, 5, 90, 55, BLUE), (50, 20, 70, 40, ORANGE)),
            scene("plain"),
        ]
    )
    return dict(zip(report.keys, report.ids, strict=True))


@pytest.mark.parametrize(
    ("relation", "expected"),
    [
        ("left_of", {"apart"}),
        ("right_of", {"mirror"}),
        ("above", {"stacked"}),
        ("below", set()),
        ("near", {"stacked", "nested"}),
        ("touches", {"stacked", "nested"}),
        ("inside", {"nested"}),
    ],
)
def test_relations_find_their_arrangements(db, scenes, relation, expected):
    text = f"{relation}(sketch(color='#f08c14'), sketch(color='#1e50dc'))"
    found = {row.image_id: row.score for row in db.query(text, min_score=0.9)}
    assert found == {scenes[name]: 1 for name in expected}


def test_views_describe_blobs(sql, scenes):
    blob = (
        "SELECT {} FROM blobsql.blobs WHERE id = blobsql.blob_at(blobsql.image_id('apart'), .1, .5)"
    )
    (geometry,) = sql(blob.format("area, x, y, x_min, y_min, x_max, y_max"))
    assert geometry == pytest.approx((400 / 7200, 15 / 120, 0.5, 5 / 120, 1 / 3, 25 / 120, 2 / 3))
    assert sql(blob.format("color_name, colors, color_shares")) == [
        ("orange", "orange 100%", {"orange": 1})
    ]
    ((shares,),) = sql(blob.format("color"))
    assert len(shares) == 218
    assert sql("SELECT l, a, b FROM blobsql.color_bins WHERE bin = %s", shares.index(1) + 1) == [
        (70, 40, 80)  # that orange is L 68, a 31, b 70
    ]
    assert sql("SELECT width, height FROM blobsql.images WHERE id = %s", scenes["apart"]) == [
        (120, 60)
    ]


def test_pictures_for_other_tools(sql, scenes):
    ((mask, thumbnail),) = sql(
        "SELECT blobsql.mask(blobsql.blob_at(%s, .1, .5)), blobsql.thumbnail(%s)",
        *[scenes["apart"]] * 2,
    )
    assert Image.open(io.BytesIO(mask)).getbbox() == (5, 20, 25, 40)
    assert Image.open(io.BytesIO(thumbnail)).getpixel((15, 30)) == pytest.approx(ORANGE, abs=12)
    title, *drawing, ground, blue, orange = (x for (x,) in sql("SELECT blobsql.show(1, 24)"))
    assert title == "i1  120×60"
    assert drawing[2] == "ACCCCA···········ABBBBBA"
    assert [len(line) for line in drawing] == [24] * 6
    assert (ground.split(), blue.split()[4], orange.split()[4]) == (
        ["A", "b1", "88%", '"1"', "green", "100%", "(centre)"],
        "blue",
        "orange",
    )


def test_fuzzy_aggregates(sql):
    rows = "FROM (VALUES (0.2, 0.5), (0.7, 1), (NULL, 1)) t (s, w)"
    calls = ("fuzzy_and(s)", "fuzzy_and(s, w)", "fuzzy_or(s)", "fuzzy_or(s, 1 - w)")
    aggregates = ", ".join(f"blobsql.{call}" for call in calls)
    assert sql(f"SELECT {aggregates} {rows}")[0] == pytest.approx((0.2, 0.6, 0.7, 0.1))
    assert sql(f"SELECT {aggregates} {rows} WHERE false") == [(None,) * 4]
    assert sql("SELECT blobsql.fuzzy_not(0.3), blobsql.fuzzy_not(0.9, 0.9)")[0] == pytest.approx(
        (0.7, 0.9)
    )
    assert sql("SELECT blobsql.score(1e9) >= 0, blobsql.fuzzy_or(1e-300, 1e-300)") == [(True, 0)]
    for wrong in ("fuzzy_and('NaN')", "fuzzy_or(0.5, 2)", "fuzzy_not(-1)"):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="out of range"):
            sql(f"SELECT blobsql.{wrong}")


def test_explain_says_which_term_decided(db, sql, scenes):
    text = "like(b1) AND (like(b3) OR like(b2)) WEIGHT 0.5"
    rows = sql("SELECT * FROM blobsql.explain(%s, %s)", text, scenes["plain"])
    assert [(row[0], row[2], row[4]) for row in rows[:2]] == [
        ("like(b1)", "color", 1),
        ("like(b1)", "texture", 0.5),
    ]
    scores = {row[0]: row[5] for row in rows}
    assert scores["like(b1)"] == pytest.approx(math.exp(-(rows[0][3] + rows[1][3] / 2) / 2))
    assert {row[0] for row in rows if row[6]} == {max("like(b2)", "like(b3)", key=scores.get)}
    (lonely,) = db.explain("above(b1, b2)", scenes["plain"])[:1]
    assert (lonely["blob_id"], lonely["score"]) == (None, 0)


def test_blob_functions_equal_the_reference(db, sql):
    ids = paintings.ingest(db, range(40))
    db.remove(ids[-3:])
    reference = Reference(db.connection)
    weights = {"color": 0.5, "position": 1}

    def score(a, b):
        both = reference.blobs[a], reference.blobs[b]
        return math.exp(-reference.distance(*both, reference.recipe["weights"] | weights) / 2)

    given = json.dumps(weights)
    assert sql("SELECT blobsql.similarity(1, 9, %s), blobsql.distance(9, 1, %s)", given, given) == [
        pytest.approx((score(1, 9), -2 * math.log(score(1, 9))))
    ]
    nearest = sorted(set(reference.blobs) - {1}, key=lambda blob: -score(1, blob))[:7]
    assert sql(
        "SELECT blob_id, image_id FROM blobsql.similar_blobs(1, 7, weights => %s)", given
    ) == [(blob, reference.blobs[blob]["image_id"]) for blob in nearest]

    db.save_example("second", 2)
    labels = json.dumps({"one": [1, 30], "two": ":second"})
    best = {
        blob: max((score(x, blob), label) for x, label in ((1, "one"), (30, "one"), (2, "two")))
        for blob in reference.blobs
    }
    found = sql("SELECT blob_id, label FROM blobsql.classify(%s, 0.7, %s)", labels, given)
    assert dict(found) == {blob: label for blob, (value, label) in best.items() if value >= 0.7}

    pairs = sql(
        "SELECT blob_id, other_blob_id FROM blobsql.similar_pairs(0.95, weights => %s)", given
    )
    assert pairs
    assert set(pairs) == {
        (a, b)
        for a in reference.blobs
        for b in reference.blobs
        if reference.blobs[a]["image_id"] < reference.blobs[b]["image_id"] and score(a, b) >= 0.95
    }


def test_groups_equal_one_search_for_each(db):
    ids = paintings.ingest(db, range(30))
    db.remove(ids[0])
    members = [(x, f"g{x % 3}") for x in ids] + [(ids[4], "g0"), (ids[4], "g0"), (999, "none")]
    text = "like(b9) AND like(b20)"
    assert db.query_groups(text, members, 3) == {
        name: db.query(text, 3, among=[x for x, group in members if group == name])
        for name in ("g0", "g1", "g2")
    }
    assert db.query_groups(text, []) == {}


def test_saved_examples_outlive_their_images(db, sql, scenes):
    sql("SELECT blobsql.save_example('Fruit', blobsql.blob_at(%s, .1, .5))", scenes["apart"])
    sql("CREATE VIEW fruit AS SELECT image_id FROM blobsql.query('like(:fruit)', min_score => .95)")
    db.remove(scenes["apart"])
    assert set(sql("SELECT * FROM fruit")) == {
        (scenes[x],) for x in ("mirror", "stacked", "nested")
    }
    assert db.query("like(:fruit)", bindings={"fruit": db.image("plain").blobs[0]})[0][1] == 5


def test_bindings_in_every_form(db, sql, scenes):
    found = db.segment(scene("", (5, 20, 25, 40, ORANGE), (90, 20, 115, 40, BLUE)).data)
    blob = found.at(0.1, 0.5)
    expected = [row[1:4] for row in db.query(like(blob))]
    for value in (blob, blob.to_json(), blob.to_dict()):
        assert [row[1:4] for row in db.query("like(:Q)", bindings={"q": value})] == expected
    select = "SELECT image_id, path, score FROM blobsql.query('like(:q)', bindings => %s)"
    assert sql(select, f'{{"q": {blob.to_json()}}}') == expected
    assert dict(sql(db.compile(like(blob)))) == pytest.approx({x[0]: x[2] for x in expected})

    def scores(text, value):
        return [row.score for row in db.query(text, bindings={"q": value})]

    assert scores("like(:q)", 3) == scores("like(:q)", "b3") == scores("like(b3)", None)
    assert scores("like(:q)", found) == scores("like(:q)", image(1)) == scores("like(i1)", None)
    assert scores("like(center(:q))", "i1") == scores("like(center(i1))", None)
    assert scores("like(center(:q))", found)[0] > 0.99
    assert scores("like(:q)", found.region(box=(0.05, 0.4, 0.2, 0.6)))[0] > 0.95
    assert len(db.query(like(sketch(color="orange")), min_score=0.6)) == 4


@pytest.mark.parametrize(
    "call",
    [
        "query(NULL)",
        "query('like(b1)', k => -1)",
        "query('like(b1)', skip => -1)",
        "query('like(b1)', min_score => 'NaN')",
        "query('like(b1)', bindings => '[1]')",
        "query('like(b1)', collection => 'absent')",
        "explain('like(b1)', 999)",
        "distance(1, 999)",
        "similar_pairs(2)",
        """similar_pairs(0.9, weights => '{"colr": 1}')""",
        "classify('[]')",
        "blob_at(1, 2, 0)",
        "show(999)",
        "mask(999)",
        "save_example('no good', 1)",
        "image_id('absent.jpg')",
    ],
)
def test_wrong_arguments_are_named(call, shared):
    with pytest.raises(psycopg.errors.InvalidParameterValue) as caught:
        shared.connection.execute(f"SELECT * FROM blobsql.{call}")
    assert "Traceback" not in str(caught.value)


@pytest.fixture(scope="module")
def shared(new_database):
    with new_database() as url, blobsql.connect(url) as db:
        db.init()
        paintings.ingest(db, range(3))
        yield db


@pytest.mark.parametrize(
    "select", ["SELECT count(*) FROM {}", "SELECT EXISTS (SELECT FROM {})", "SELECT 1 FROM {}"]
)
@pytest.mark.parametrize("call", ["query('like(b1)', -1)", "similar_pairs(2)", "show(1, -1)"])
def test_an_error_is_raised_though_no_column_is_read(select, call, shared):
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        shared.connection.execute(select.format(f"blobsql.{call}"))


def test_the_planner_expects_few_results(shared):
    explain = "EXPLAIN (FORMAT json) SELECT * FROM blobsql.query('like(b1)')"
    assert shared.connection.execute(explain).fetchone()[0][0]["Plan"]["Plan Rows"] <= 100


def test_a_malformed_descriptor_is_named(shared):
    with pytest.raises(psycopg.DataError, match="malformed color descriptor") as caught:
        shared.connection.execute(r"SELECT blobsql.color_distance('\x01', '\x02')")
    assert "Traceback" not in str(caught.value)


def test_empty_and_null_arguments(shared):
    def count(arguments):
        select = f"SELECT count(*) FROM blobsql.query('like(b1)', {arguments})"
        return shared.connection.execute(select).fetchone()[0]

    assert count("k => NULL, skip => NULL, min_score => NULL, among => NULL") == 3
    assert count("k => 0") == count("among => '{}'") == count("skip => 3") == 0
    assert count("among => '{1, NULL, 1, -5, 99}'") == count("exclude => '{1, NULL, 2}'") == 1
    assert count("k => 9223372036854775807, skip => 1") == 2


def test_every_public_object_has_a_comment(shared):
    assert not shared.connection.execute(
        """
        SELECT proname FROM pg_proc WHERE pronamespace = 'blobsql'::regnamespace
            AND obj_description(oid, 'pg_proc') IS NULL
        UNION ALL
        SELECT relname FROM pg_class WHERE relnamespace = 'blobsql'::regnamespace
            AND relkind IN ('r', 'v') AND obj_description(oid, 'pg_class') IS NULL
        """
    ).fetchall()
