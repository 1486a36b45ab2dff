"""How many rows a query gives, paging by cursor, and what each row holds."""

import gc
import json
import lzma

import numpy as np
import psycopg
import pytest

import blobsql
import paintings
from blobsql import Source
from blobsql.model import result_pages
from blobsql.procedures import grouped_search, queries
from project import STORED

COLUMNS = ", ".join(blobsql.Result._fields)


@pytest.fixture(scope="module")
def shared(new_database):
    with new_database() as url, blobsql.connect(url) as db:
        db.init()
        paintings.ingest(db, range(30), meta={"note": 'a "b",\t{c}\\ é'})
        yield db


def select(db, statement, *parameters):
    return db.connection.execute(statement, parameters or None).fetchall()


def test_min_score_without_k_gives_all_that_reach_it(shared):
    everything = shared.query("b1", None)
    floor = everything[24].score
    assert len(shared.query("b1")) == 20
    assert shared.query("b1", min_score=floor) == everything[:25]
    assert shared.query("b1", 3, min_score=floor) == everything[:3]
    for arguments, count in [("", 20), (f", min_score => {floor}", 25), (", 3, 0, 0.1", 3)]:
        assert select(shared, f"SELECT count(*) FROM blobsql.query('b1'{arguments})") == [(count,)]

    blobs = shared.similar_blobs(1, min_score=0.01)
    assert len(shared.similar_blobs(1)) == 20 < len(blobs)
    assert select(shared, "SELECT * FROM blobsql.similar_blobs(1, min_score => 0.01)") == [
        tuple(row.values()) for row in blobs
    ]


def test_a_view_from_format_1_with_min_score_and_no_k_gives_all(new_database):
    dump = STORED / "format-1-in-use.sql.xz"
    with new_database() as url:
        with psycopg.connect(url) as connection:
            connection.execute(lzma.decompress(dump.read_bytes()))
            for name, more in (("reaching", ", min_score => 0.1"), ("usual", "")):
                call = f"blobsql.query('like(b1)'{more})"
                connection.execute(f"CREATE VIEW public.{name} AS SELECT * FROM {call}")
        with blobsql.connect(url) as db:
            db.init()
            counts = "SELECT (SELECT count(*) FROM reaching), (SELECT count(*) FROM usual)"
            ((reaching, usual),) = select(db, counts)
            assert usual == 20 < reaching == len(db.query("b1", None, min_score=0.1))


def test_the_command_gives_all_and_goes_on_from_a_cursor(db, cli):
    paintings.ingest(db, range(23))
    rows = json.loads(cli("query", "b1", "--min-score", 0.01, "--json").stdout)
    assert [row["key"] for row in rows[:1]] == ["p0"]
    assert len(rows) == 23
    assert (
        json.loads(cli("query", "b1", "--after", rows[20]["cursor"], "--json").stdout) == rows[21:]
    )


def test_the_command_takes_loose_words_and_shows_the_key_of_an_image_with_no_path(db, cli):
    paintings.ingest(db, range(2))
    output = cli("query", "b1", "or", "b2").stdout
    assert output == cli("query", "b1 or b2").stdout
    assert [line.split()[-1] for line in output.splitlines()] == ["path", "p0", "p1"]


def test_sql_and_python_give_the_same_rows(shared):
    text = "near(b1, left_of(b2, b9)) AND NOT (count(b3) = 2) WEIGHT 0.5 OR i4"
    rows = shared.query(text, None)
    assert select(shared, f"SELECT {COLUMNS} FROM blobsql.query(%s, NULL)", text) == rows
    assert {row.key for row in rows} == {f"p{n}" for n in range(30)}
    assert rows[0].meta["note"] == 'a "b",\t{c}\\ é'


def test_no_text_or_number_of_a_user_is_changed_by_a_page(db):
    texts = ["!a\nb", '"],\\n\r\u2028', "", None]
    ids = paintings.ingest(db, range(len(texts)))
    given = [(x, x, {"text": x, "long": 10**30 + 1}) for x in texts]
    for image, (path, key, meta) in zip(ids, given, strict=True):
        update = "UPDATE blobsql.image SET path = %s, key = %s, meta = %s WHERE id = %s"
        db.connection.execute(update, (path, key, json.dumps(meta), image))
    rows = db.query("b1")
    assert [(x.path, x.key, x.meta) for x in sorted(rows, key=lambda x: x.image_id)] == given
    assert select(db, "SELECT * FROM blobsql.query('b1')") == rows
    for image, text in zip(ids, texts, strict=True):
        call = "SELECT category FROM blobsql.query_groups('b1', %s, %s::text[])"
        assert select(db, call, [image], [text]) == [(text,)]
        assert [*db.query_groups("b1", [(image, text)])] == [text]


def test_a_query_leaves_the_collector_as_it_was(shared):
    shared.query("b1")
    assert gc.isenabled()
    shared.connection.execute("DO $$ import gc; assert gc.isenabled() $$ LANGUAGE plpython3u")
    gc.disable()
    try:
        shared.query("b1")
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_keys_limit_every_search_as_the_ids_of_their_images_do(shared, tmp_path):
    keys = ["p3", "p17", "p29", "p3", "gone"]
    ids = [shared.image_id(key) for key in keys[:3]]
    for call in (
        "query('b1', 2, {})",
        "search('not p4', {})",
        "similar_blobs(1, NULL, {})",
        "similar_blobs('near(b1, b2)', {})",
        "similar_pairs(0.01, {})",
        """classify('{{"a": [1]}}', 0, {})""",
        "detect('b1', 0, {})",
    ):
        sql = f"SELECT * FROM blobsql.{call}"
        rows = select(shared, sql.format("keys => %s"), [*keys, None])
        assert rows and rows == select(shared, sql.format("among => %s"), ids), call
        images = f"SELECT image_id FROM blobsql.{call.format('keys => %s, among => %s')}"
        assert {x for (x,) in select(shared, images, keys, [1, *ids[1:]])} <= set(ids[1:])
        assert select(shared, sql.format("keys => '{}'")) == []

    best = [row.key for row in shared.query("b1", None) if row.key in keys]
    assert [row.key for row in shared.query("b1", 2, keys=iter(keys))] == best[:2]
    assert {row.key for row in shared.search("not p4", keys=keys)} == set(best)
    members = [(image.id, "all") for image in shared.images()]
    assert shared.query_groups("b1", members, keys=keys)["all"][0].key == best[0]
    assert shared.profile("b1", keys=keys)[-1]["images"] == 3
    for rows in (
        shared.similar_blobs(1, None, keys=keys),
        shared.classify({"a": [1]}, 0, keys=keys),
    ):
        assert {row["image_id"] for row in rows} == set(ids)
    assert shared.similar_pairs(0.01, keys=keys) == shared.similar_pairs(0.01, among=ids)
    for text in ("b1", None):
        assert shared.export(text, keys=keys, among=ids[1:], coco=tmp_path / "a.json").images == 2
    with pytest.raises(blobsql.UsageError, match="keys must be a list"):
        shared.query("b1", keys="p3")


def test_the_planner_expects_k_rows_and_skips_the_columns_that_are_not_selected(shared):
    for call, rows in {
        "query('b1')": 20,
        "search('cow', 7)": 7,
        "similar_blobs(1, 300)": 300,
        "query('b1', NULL)": 1000,
        "query('b1', min_score => 0.5)": 1000,
        "tags(1)": 10,
    }.items():
        sql = f"EXPLAIN (VERBOSE, FORMAT JSON) SELECT score FROM blobsql.{call}"
        (((plan,),),) = select(shared, sql)
        assert plan["Plan"]["Plan Rows"] == rows and plan["Plan"]["Startup Cost"] > 10, call
        assert "page_matches" not in str(plan)


@pytest.mark.parametrize("seed", range(6))
def test_each_group_has_its_own_top_k_however_the_best_are_spread(shared, monkeypatch, seed):
    monkeypatch.setattr(grouped_search, "_MAX_SHARE", 1)  # as in a large collection
    monkeypatch.setattr(grouped_search, "_SPARE", 0)
    random, ranking = np.random.default_rng(seed), shared.query("b1", None)
    k, floor = 1 + seed % 3, ranking[-1 - seed].score
    members = [(row.image_id, "best" if row.rank < 15 else f"g{row.rank % 2}") for row in ranking]
    members += [(int(x), "mixed") for x in random.integers(40, size=9)] + [(999, "empty")]
    ids, groups = map(list, zip(*members, strict=True))
    pages = queries.query_groups(shared.session, "b1", groups, np.array(ids), k=k, min_score=floor)
    assert [(x["category"], x["rank"], x["image_id"]) for x in result_pages.rows(pages)] == [
        (group, rank, image)
        for group in sorted(set(groups))
        for rank, image in enumerate(
            [x.image_id for x in ranking if (x.image_id, group) in members and x.score >= floor][
                :k
            ],
            1,
        )
    ]


def test_many_pages_give_the_rows_of_one(shared):
    """A count of 2,000 has so many blobs that a page holds few images."""
    copies = [image.id for image in shared.images()] * 5
    groups = [f"g{n // 30}" for n in range(150)]
    text = "b1 OR count(b2) >= 2000"
    assert result_pages._FIRST_ROWS + result_pages._CELLS // 2000 < 150
    call = f"SELECT category, {COLUMNS} FROM blobsql.query_groups(%s, %s, %s, NULL)"
    expected = shared.query(text, None)
    assert select(shared, call, text, copies, groups) == [
        (f"g{n}", *row) for n in range(5) for row in expected
    ]
    by_group = shared.query_groups(text, zip(copies, groups, strict=True), None)
    assert by_group == {f"g{n}": expected for n in range(5)}


@pytest.mark.parametrize("text", ["b1", "label('none')"], ids=["scores", "ties"])
def test_a_cursor_neither_repeats_nor_skips_while_images_come_and_go(db, text):
    paintings.ingest(db, range(24))
    expected = db.query(text, None)
    seen = db.query(text, 5)
    for round_ in range(10):
        if round_ == 1:  # the row of the cursor itself goes, and a copy of the best comes
            db.remove(seen[-1].image_id)
            copy = Source(paintings.png(0), "copy", labels=paintings.label_map(0))
            (added,) = db.ingest(copy, jobs=1).ids
        call = f"SELECT {COLUMNS} FROM blobsql.query(%s, 5, after => %s)"
        page = db.query(text, 5, after=seen[-1].cursor)
        assert select(db, call, text, seen[-1].cursor) == page
        seen += page
    assert [row for row in seen if row.image_id != added] == expected
    assert (seen[-1].image_id == added) == (text != "b1")


@pytest.mark.parametrize("cursor", ["", "zz", "00" * 23, "ff" * 24, "00" * 48, "é"])
def test_a_wrong_cursor_is_named(shared, cursor):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="after can't be"):
        select(shared, "SELECT * FROM blobsql.query('b1', after => %s)", cursor)


def test_similar_blobs_takes_an_expression_or_an_id_as_text(shared):
    call = "SELECT blob_id, image_id, score FROM blobsql.similar_blobs(%s::{}, NULL)"
    assert select(shared, call.format("text"), "1") == select(shared, call.format("bigint"), 1)
    best = {}
    for _, image, score in select(shared, call.format("text"), "above(b2, b3)"):
        best.setdefault(image, score)
    assert best == {row.image_id: row.score for row in shared.query("above(b2, b3)", None)}
    bound = shared.similar_blobs("above(:a, b3)", 4, bindings={"a": 2})
    assert bound == shared.similar_blobs(blobsql.above(2, 3), 4)
    for wrong in ("i1", "count(b1) > 1"):
        with pytest.raises(blobsql.QueryError, match="blob"):
            shared.similar_blobs(wrong)


@pytest.mark.parametrize(
    "bindings",
    ['{"q": 1e5000}', '{"q": ' + "[" * 3000 + "]" * 3000 + "}", "[1]", '{"q": {"good": 1}}'],
    ids=["long number", "deep", "list", "marks"],
)
def test_a_wrong_binding_is_named(shared, bindings):
    with pytest.raises((psycopg.errors.InvalidParameterValue, psycopg.errors.SyntaxError)) as error:
        select(shared, "SELECT * FROM blobsql.query(':q', bindings => %s)", bindings)
    assert "Traceback" not in str(error.value)


def test_a_wrong_binding_is_named_in_python(shared):
    deep = []
    for _ in range(3000):
        deep = [deep]
    for bindings in ([1], {"q": 10**5000}, {"q": float("inf")}, {"q": deep}, {1: 1}):
        with pytest.raises(blobsql.UsageError):
            shared.query(":q", bindings=bindings)
