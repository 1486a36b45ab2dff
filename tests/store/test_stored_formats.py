"""A database stored under each released format opens whole. Never regenerate these dumps.

format-1 holds paintings 0 to 4 in `default`, with p4 then edited, and 0 to 2 of recipe `obir`.
format-1-distributing is what that release ran to spread it over Citus, but that it keeps the packs.

format-1-in-use holds all four recipes, two of them with enough images to have cells. It also has
that release's functions, and a user's views, foreign keys and policy. The tables `answers` and
`shown` hold what its queries and views gave then. The semantic collection's frame, which is most of
its bytes and which no search reads, was cut out.

format-2 has rows in every table. `default` holds paintings with label maps, and files that were
copied and edited. `shop` came from a SELECT, `mine` holds `paintings.annotated` 0 to 23, of which
the later half were redrawn, and `things` has the words of `towers`. It has saved, taught and shared
names, that release's functions and grants, and a user's views, foreign key and policy. Its table
`answers` holds statements that select a name and a value, and what they gave then.

tests/support/store_database.py writes those of later formats.
"""

import gzip
import lzma
import signal
import subprocess
import sys

import psycopg
import pytest

import accounts
import blobsql
import citus
import clusters
import listings
import paintings
from blobsql.client.doctor import examine
from blobsql.server import embedded
from blobsql.store import index
from project import ROOT, STORED
from reference import Reference, assert_top
from store_database import answer, migrations_digest

QUERY = "like(b1) AND (like(:kept) OR left_of(b3, b4))"
SCORES = {1: 1.0, 4: 0.4593142, 2: 0.4532378, 3: 0.4499232, 9: 0.4380300}
MISREAD = '{"taken": "2020-01-02T03:04:05+23:00", "gps": {"latitude": 0, "longitude": 0}}'
# A hash of each format's migrations.
RELEASED = {1: "5e64a920cafe777e", 2: "9c0ab8124f2bd624", 3: "908cf5aaf8e32b4a"}


def test_released_migrations_never_change():
    advice = "change the tables in a new folder of sql/migrations, and raise catalog.FORMAT"
    assert {version: migrations_digest(version) for version in RELEASED} == RELEASED, advice


def restore(name, url):
    unpack = gzip.decompress if name.endswith(".gz") else lzma.decompress
    with psycopg.connect(url) as connection:
        connection.execute(unpack((STORED / name).read_bytes()))


def scores(db):
    return {row.image_id: row.score for row in db.query(QUERY)}


def assert_format_1_is_whole(db):
    assert scores(db) == pytest.approx(SCORES)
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


def test_a_database_of_format_1_opens_whole(new_database):
    with new_database() as url, blobsql.connect(url) as db:
        restore("format-1.sql.gz", url)
        db.init()
        assert_format_1_is_whole(db)


def test_a_cluster_of_format_1_opens_whole():
    coordinator = citus.coordinator()
    with citus.database(coordinator) as url:
        restore("format-1.sql.gz", url)
        citus.join(url, coordinator)
        restore("format-1-distributing.sql.gz", url)
        with blobsql.connect(url) as db:
            db.init()
            assert_format_1_is_whole(db)


@pytest.mark.parametrize(
    "theirs",
    [
        "CREATE PUBLICATION everything FOR ALL TABLES",
        """
        CREATE INDEX ON blobsql.image (collection); CREATE INDEX ON blobsql.image (hash);
        CREATE INDEX ON blobsql.image (size); CREATE INDEX ON blobsql.source (key)
        """,
        """
        CREATE TABLE account (id integer PRIMARY KEY); INSERT INTO account VALUES (1);
        ALTER TABLE blobsql.image
            ADD account integer DEFAULT 1 REFERENCES account DEFERRABLE INITIALLY DEFERRED
        """,
    ],
    ids=["publication", "indexes", "deferred foreign key"],
)
def test_what_users_add_to_the_tables_does_not_stop_an_upgrade(new_database, theirs):
    with new_database() as url, blobsql.connect(url) as db:
        restore("format-1.sql.gz", url)
        db.connection.execute("UPDATE blobsql.image SET meta = %s WHERE id = 2", [MISREAD])
        db.connection.execute(theirs)
        db.init()
        assert scores(db) == pytest.approx(SCORES)
        assert db.image(2).meta == '{"taken": "2020-01-02T03:04:05"}'


def test_a_forced_policy_stops_an_upgrade_rather_than_hide_rows_from_it(new_database):
    with new_database() as url, accounts.owner(url) as owner, blobsql.connect(owner) as db:
        restore("format-1.sql.gz", owner)
        sql = db.connection.execute
        sql("ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
        sql("CREATE POLICY few ON blobsql.image USING (id < 3)")
        with pytest.raises(psycopg.Error, match="NO FORCE"):
            db.init()
        sql("ALTER TABLE blobsql.image NO FORCE ROW LEVEL SECURITY")
        db.init()
        assert scores(db) == pytest.approx(SCORES)


KILLED = """
import os, signal, sys, blobsql
from blobsql.server import embedded
from blobsql.store import schema

def die(*_):
    if "server" in sys.argv:
        os.kill(embedded.status().pid, signal.SIGKILL)
    signal.raise_signal(signal.SIGKILL)

schema.roles_script = die  # the last step, by which the server has the new code
blobsql.connect()
"""


def test_an_embedded_home_upgrades_itself_after_a_killed_client_and_a_crash(monkeypatch):
    with clusters.embedded() as cluster:
        restore("format-1.sql.gz", cluster.url)
        monkeypatch.setenv("BLOBSQL_HOME", str(cluster.home))
        for victim in ("client", "server"):
            killed = subprocess.run([sys.executable, "-c", KILLED, victim])
            assert killed.returncode == -signal.SIGKILL
            with psycopg.connect(embedded.url()) as connection:
                assert connection.execute("SELECT version FROM blobsql.format").fetchone() == (1,)
        with blobsql.connect() as db:
            assert scores(db) == pytest.approx(SCORES)


@pytest.fixture(scope="module")
def in_use(new_database):
    """The connection string of the larger dump, not yet upgraded, to copy from."""
    with new_database() as url:
        restore("format-1-in-use.sql.xz", url)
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


def assert_answers(db):
    """Check a database against its table `answers`, and return their number."""
    answers = db.connection.execute("TABLE answers").fetchall()
    for statement, tolerance, stored in answers:
        expected = {
            name: pytest.approx(x, rel=tolerance) if isinstance(x, int | float) else x
            for name, x in stored.items()
        }
        assert answer(db.connection, statement) == expected, statement
    return len(answers)


@pytest.mark.usefixtures("url")
@pytest.mark.parametrize("version", [x for x in RELEASED if x > 2])
def test_a_database_of_a_later_format_opens_whole(new_database, version):
    with new_database() as url, blobsql.connect(url) as db:
        restore(f"format-{version}.sql.xz", url)
        db.init()
        assert assert_answers(db) >= 19
        db.connection.execute("REFRESH MATERIALIZED VIEW totals")
        assert paintings.ingest(db, [0], {"owner": "ann"}) == [1]

        # The table is still followed, and its waiting rows are still known.
        db.connection.execute("DELETE FROM listings WHERE id IN (2, 6)")
        listings.insert(db.connection, [9])
        listings.settle(db)
        assert [x.text for x in examine(url) if x.verdict == "fault"] == []


@pytest.mark.usefixtures("url")  # for the roles that the dump names
@pytest.mark.parametrize("reindex", [False, True])
def test_a_database_of_format_2_opens_whole(new_database, reindex):
    with new_database() as url, blobsql.connect(url) as db:
        restore("format-2.sql.xz", url)
        # The dump lacks the extension, whose event trigger fires while the tables are migrated.
        db.connection.execute((ROOT / "sql/extension/8-policy-trigger.sql").read_text())
        db.init(reindex)
        assert assert_answers(db) == 28
        assert [x.text for x in examine(url) if x.verdict == "fault"] == []

        # Sources and regions are known again, and a label that was updated outlasts new regions.
        mine = db.collection("mine")
        report = mine.ingest([paintings.annotated(0, shift=0.1), paintings.annotated(1)])
        assert (report.added, report.changed, report.unchanged) == (0, 1, 1)
        assert [x.label for x in mine.image("a0").blobs] == ["Café", None, "head"]
        assert paintings.ingest(db, [0]) == [1]
        # A name's marks are read, so marking one again teaches nothing new.
        before = {x.image_id: x.score for x in db.query(":taught")}
        db.teach("taught", bad=[3])
        assert {x.image_id: x.score for x in db.query(":taught")} == pytest.approx(before)
        assert [x.id for x in db.remove("21.png")] == [6, 9]  # with its earlier version


@pytest.mark.usefixtures("url")
def test_names_of_format_2_stay_with_the_tenant_whose_images_they_have(new_database):
    def names(tenant):
        app.execute(f"SET app.owner = {tenant}")
        sql = "SELECT name FROM blobsql.examples WHERE collection = 'default' AND name ~ '^of_'"
        return [name for (name,) in app.execute(sql)]

    with new_database() as url, blobsql.connect(url) as db:
        restore("format-2.sql.xz", url)
        db.connection.execute(
            """
            DROP POLICY IF EXISTS own ON blobsql.image;
            UPDATE blobsql.image
            SET meta = jsonb_build_object('owner', CASE id WHEN 1 THEN 'ann' ELSE 'bob' END);
            ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
            CREATE POLICY own ON blobsql.image
                USING (meta ->> 'owner' = current_setting('app.owner'));
            INSERT INTO blobsql.example (collection, name, image_id, blob)
            VALUES ('default', 'of_ann', 1, '{}'), ('default', 'of_unknown', 999, '{}')
            """
        )
        db.init()
        db.connection.execute("DROP SCHEMA public CASCADE; DELETE FROM blobsql.image WHERE id = 1")
        db.connection.execute("SELECT setval('blobsql.image_id_seq', 998)")
        assert paintings.ingest(db, [77], {"owner": "bob"}) == [999]
        with accounts.login(url, "IN ROLE blobsql_reader") as login, psycopg.connect(login) as app:
            assert (names("ann"), names("bob")) == (["of_ann"], [])
        assert [x.verdict for x in examine(url) if ":of_unknown" in x.text] == ["note"]


def test_rounds_of_format_2_that_look_alike_are_all_kept_beside_a_new_one(new_database):
    with new_database() as url, blobsql.connect(url) as db:
        restore("format-2.sql.xz", url)
        db.connection.execute(
            """
            INSERT INTO blobsql.judgement (round, query, criterion, judge, image_id, rank, ticked)
            SELECT gen_random_uuid(), 'like(b1)', 'looks', 'twice', 1, 1, ticked
            FROM unnest('{true, false}'::boolean[]) ticked
            """
        )
        rows = "SELECT round, image_id, rank, ticked, query, judge FROM blobsql.judgement"
        before = set(db.connection.execute(rows))
        db.init()
        for _ in range(2):
            db.judge("like(b1)", "looks", [1], [1], "twice")
        assert before < set(db.connection.execute(rows))
        assert [x.variant for x in db.judgements() if x.judge == "twice"] == [None, None, ""]


# Columns and privileges come in the order of their history, so each is a row of its own.
DEFINITIONS = """
    WITH ours AS (SELECT * FROM pg_class WHERE relnamespace = 'blobsql'::regnamespace)
    SELECT (relname, relkind, relpersistence, relreplident, relrowsecurity, reloptions)::text
    FROM ours
    UNION SELECT
        (relname, attname, atttypid, attnotnull, attstorage, pg_get_expr(adbin, adrelid))::text
    FROM ours JOIN pg_attribute ON attrelid = ours.oid AND relkind <> 'i'
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION SELECT pg_get_constraintdef(pg_constraint.oid) || relname
    FROM ours JOIN pg_constraint ON conrelid = ours.oid
    UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'blobsql'
    UNION SELECT pg_policies::text FROM pg_policies WHERE schemaname = 'blobsql'
    UNION SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
    UNION SELECT oid::regprocedure::text FROM pg_proc WHERE pronamespace = 'blobsql'::regnamespace
    UNION SELECT (grantee, table_name, column_name, privilege_type)::text
    FROM information_schema.column_privileges WHERE table_schema = 'blobsql'
"""
USERS_PARTS = """
    DROP SCHEMA public CASCADE; DROP POLICY IF EXISTS own ON blobsql.image;
    ALTER TABLE blobsql.image DISABLE ROW LEVEL SECURITY
"""


@pytest.mark.parametrize(
    "name", ["format-1.sql.gz", *(f"format-{x}.sql.xz" for x in RELEASED if x > 1)]
)
def test_an_upgraded_schema_is_that_of_a_new_database(new_database, sql, name):
    with new_database() as url, blobsql.connect(url) as db:
        restore(name, url)
        db.connection.execute(USERS_PARTS)
        db.init()
        for execute in (db.connection.execute, sql):  # The first follow() adds some objects.
            execute("CREATE SCHEMA mine; CREATE TABLE mine.t (id integer PRIMARY KEY, photo bytea)")
            execute("SELECT blobsql.follow('mine.t', 'id', 'photo'); DROP TABLE mine.t")
        assert set(db.connection.execute(DEFINITIONS)) == set(sql(DEFINITIONS))
