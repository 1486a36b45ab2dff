"""A database stored under each released format opens whole. Never regenerate these dumps.

format-N holds paintings 0 to 4 in `default`, with p4 then edited, and 0 to 2 of recipe `obir`.

format-N-in-use holds all four recipes, two of them with enough images to have cells. It also has
that release's functions, and a user's views, foreign keys and policy. The tables `answers` and
`shown` hold what its queries and views gave then. The semantic collection's frame, which is most of
its bytes and which no search reads, was cut out.
"""

import gzip
import lzma
from pathlib import Path

import psycopg
import pytest

import accounts
import blobsql
import paintings
from blobsql.client.doctor import examine
from blobsql.store import index
from reference import Reference, assert_top

STORED = Path(__file__).with_name("stored")
QUERY = "like(b1) AND (like(:kept) OR left_of(b3, b4))"
SCORES = {1: 1.0, 4: 0.4593142, 2: 0.4532378, 3: 0.4499232, 9: 0.4380300}


@pytest.mark.parametrize("version", [1])
def test_a_stored_database_opens_whole(new_database, version):
    dump = STORED / f"format-{version}.sql.gz"
    with new_database() as url:
        with psycopg.connect(url) as connection:
            connection.execute(gzip.decompress(dump.read_bytes()))
        with blobsql.connect(url) as db:
            db.init()
            assert {row.image_id: row.score for row in db.query(QUERY)} == pytest.approx(SCORES)
            whole = blobsql.parse("like(i6) AND like(center(i7))")
            assert_top(db.query(whole), Reference(db.connection, "objects").scores(whole))
            assert db.image("p0", collection="default").meta == '{"shelf": 1}'
            assert [image.id for image in db.remove(retired=True, dry_run=True)] == [5]
            assert [list(judged.ticked) for judged in db.judgements()] == [[1]]

            # What is ingested today is known by its content, and described as it was then.
            assert paintings.ingest(db, [0, 20]) == [1, 10]
            today = db.segment(paintings.paint(1), labels=paintings.label_map(1))
            (best, *_) = db.query(blobsql.like(today.blobs[1], position=1, shape=1, background=1))
            assert (best.image_id, best.score) == (2, pytest.approx(1, abs=1e-3))


@pytest.fixture(scope="module")
def in_use(new_database):
    """The connection string of the larger dump, not yet upgraded, to copy from."""
    with new_database() as url:
        with psycopg.connect(url) as connection:
            connection.execute(lzma.decompress((STORED / "format-1-in-use.sql.xz").read_bytes()))
        yield url


def assert_as_it_was(db):
    sql = db.connection.execute
    answers = """
        SELECT collection, query, array_agg(image_id ORDER BY rank), array_agg(score ORDER BY rank)
        FROM answers GROUP BY 1, 2
    """
    for collection, query, ids, scores in sql(answers).fetchall():
        found = db.query(query, 5)
        assert_top(found, dict(sql(db.compile(query)).fetchall()), 5)
        if collection != "semantic":
            assert {x.image_id: x.score for x in found} == pytest.approx(
                dict(zip(ids, scores, strict=True))
            )
        elif "AND" not in query:  # its scores have been calibrated since, which keeps their order
            assert [x.image_id for x in found] == ids

    sql("REFRESH MATERIALIZED VIEW nightly")
    for view, rows in sql("SELECT view, rows FROM shown").fetchall():
        columns = "rank, image_id, path" if view == "best" else "*"
        now = f"SELECT jsonb_agg(x ORDER BY x::text) FROM (SELECT {columns} FROM {view}) x"
        if view == "totals":  # under the policy, the second key of p7 gets an image of its own
            rows[0]["images"] += 1
        assert sql(now).fetchone() == (rows,), view
    assert len(db.judgements()) == 4


def test_a_database_in_use_keeps_its_answers_views_keys_and_policy(new_database, in_use):
    with new_database(in_use) as url, blobsql.connect(url) as db:
        db.init()
        assert_as_it_was(db)
        assert [x.text for x in examine(url) if x.verdict == "fault"] == []

        with accounts.login(url, "IN ROLE blobsql_reader") as login, blobsql.connect(login) as ann:
            ann.connection.execute("SET app.owner = ann")
            found = ann.query("like(sketch(color='red'))", None, collection="default")
        sql = "SELECT image_id FROM blobsql.sources WHERE collection = 'default' AND meta @> %s"
        hers = db.connection.execute(sql, ['{"owner": "ann"}']).fetchall()
        assert {(row.image_id,) for row in found} == set(hers) and len(hers) >= 55
        db.remove("p3", collection="default")
        assert db.connection.execute("SELECT count(*) FROM product").fetchone() == (39,)


def test_an_upgrade_that_is_killed_changes_nothing(new_database, in_use, monkeypatch):
    def state():
        statement = """
            SELECT (SELECT version FROM blobsql.format),
                ARRAY(SELECT digest FROM blobsql.pack ORDER BY 1),
                ARRAY(SELECT oid::regprocedure::text FROM pg_proc WHERE oid > 16384 ORDER BY 1),
                pg_stat_file('blobsql/python/current', true)
        """
        return admin.execute(statement).fetchone()

    def killed(session, name):
        rebuild(session, name)
        admin.execute(
            "SELECT pg_terminate_backend(%s, 60000)", [session.connection.info.backend_pid]
        )

    rebuild = index.rebuild
    with new_database(in_use) as url, psycopg.connect(url, autocommit=True) as admin:
        before = state()
        with monkeypatch.context() as patch, blobsql.connect(url) as db:
            patch.setattr(index, "rebuild", killed)
            with pytest.raises(psycopg.OperationalError):
                db.init()
        assert state() == before  # the server's Python package included
        with blobsql.connect(url) as db:
            db.init()
            owner = admin.execute("SELECT image_id FROM blobsql.blobs WHERE id = 9")
            assert db.connection.execute("TABLE winners").fetchone() == owner.fetchone()
