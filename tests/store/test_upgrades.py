"""`init` on a database that is in use: users' own objects stay, and searches go on."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest

import accounts
import blobsql
import citus
import clusters
import paintings
import waiting
from blobsql.client import setup
from blobsql.server import embedded, extension, packages
from blobsql.store import schema

OLD = """
CREATE OR REPLACE FUNCTION blobsql.counted(text text, k bigint DEFAULT 2)
RETURNS TABLE (rank bigint, path text) LANGUAGE sql STABLE
BEGIN ATOMIC SELECT generate_series(1, k), text; END;
CREATE OR REPLACE FUNCTION blobsql.doubled(x integer) RETURNS integer RETURN 2 * x;
CREATE OR REPLACE FUNCTION blobsql.unused(x integer) RETURNS integer RETURN x;
"""
NEW = """
CREATE OR REPLACE FUNCTION blobsql.counted(text text, k bigint DEFAULT 3, after text DEFAULT '!')
RETURNS TABLE (rank bigint, path text, key text) LANGUAGE sql STABLE
BEGIN ATOMIC SELECT generate_series(1, k), text || after, 'key'; END;
CREATE OR REPLACE FUNCTION blobsql.doubled(x integer, y integer DEFAULT 1) RETURNS integer
RETURN 2 * x + y;
CREATE OR REPLACE FUNCTION blobsql.unused(x text) RETURNS text RETURN x;
"""
USERS = """
CREATE VIEW plain AS SELECT * FROM blobsql.counted('a');
CREATE MATERIALIZED VIEW kept AS SELECT path, blobsql.doubled(4) FROM blobsql.counted('b', k => 1);
CREATE FUNCTION total() RETURNS numeric RETURN (SELECT sum(rank) FROM blobsql.counted('c', 4));
"""
DIE_AT_COMMIT = """
CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END';
CREATE CONSTRAINT TRIGGER die AFTER UPDATE ON blobsql.format INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION die()
"""


def install(connection, script):
    with connection.transaction():
        extension.install(connection, schema.extension_script() + script)


@pytest.fixture
def _extension_restored(url):
    """The extension's files serve the whole server, so put the product's own back afterwards."""
    yield
    with blobsql.connect(url) as db:
        db.init()


@pytest.mark.usefixtures("_extension_restored")
def test_users_objects_outlive_a_change_of_parameters_and_columns(url, db, sql, new_database):
    def check(connection):
        assert connection.execute("TABLE plain").fetchall() == [(1, "a!"), (2, "a!"), (3, "a!")]
        connection.execute("REFRESH MATERIALIZED VIEW kept")
        assert connection.execute("SELECT *, total() FROM kept").fetchall() == [("b!", 9, 10)]

    former = """
        SELECT split_part(proname, '_', 1) FROM pg_proc
        WHERE pronamespace = 'blobsql'::regnamespace AND proname ~ '_before_[0-9a-f]{12}$'
        ORDER BY 1
    """
    install(db.connection, OLD)
    sql(USERS)
    sql("REVOKE EXECUTE ON FUNCTION blobsql.doubled FROM PUBLIC")
    install(db.connection, NEW)
    check(db.connection)
    assert sql("SELECT * FROM blobsql.counted('d', 1)") == [(1, "d!", "key")]
    assert sql(former) == [("counted",), ("doubled",)]
    with accounts.login(url, "IN ROLE blobsql_reader") as reader, psycopg.connect(reader) as theirs:
        assert theirs.execute("SELECT blobsql.unused('x')").fetchone() == ("x",)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            theirs.execute("SELECT blobsql.doubled(1)")

    dump = subprocess.check_output([embedded.program("pg_dump"), url])
    with new_database() as copy:
        restore = [embedded.program("psql"), "-X", "-v", "ON_ERROR_STOP=1", copy]
        subprocess.run(restore, input=dump, check=True, capture_output=True)
        with psycopg.connect(copy) as restored:
            check(restored)

    sql("DROP MATERIALIZED VIEW kept")
    install(db.connection, NEW + "-- a later release")
    assert sql(former) == [("counted",)]


@pytest.mark.usefixtures("_extension_restored")
def test_a_view_on_query_outlives_a_new_parameter_in_any_place(db, sql):
    paintings.ingest(db, range(6))
    sql("CREATE VIEW best AS SELECT * FROM blobsql.query('like(b1)', 3, exclude => '{1}')")
    before = sql("TABLE best")
    script = schema.extension_script()
    for parameter in ("teams", "owners"):  # two releases, one after the other
        exclude = "    exclude bigint[] DEFAULT NULL,"
        script = script.replace(exclude, f"    {parameter} text[] DEFAULT NULL,\n{exclude}")
        with db.connection.transaction():
            extension.install(db.connection, script)
        assert sql(f"SELECT * FROM blobsql.query('like(b1)', {parameter} => '{{}}')")
        assert sql("TABLE best") == before and len(before) == 3


def test_an_upgrade_killed_at_its_commit_leaves_the_old_code_running(monkeypatch, tmp_path):
    """The next release has other SQL, and lacks a module that this one's functions import."""
    (marker := tmp_path / "later.py").touch()
    files = packages.own().files | {"blobsql/later.py": str(marker)}
    del files["blobsql/model/result_pages.py"]
    search = "SELECT image_id, matches FROM blobsql.query('like(b1)')"
    imports = "DO $$ import site; site.addsitedir('blobsql/python'); import blobsql.later $$"
    imports += " LANGUAGE plpython3u"
    with clusters.embedded() as cluster:
        run = partial(citus.run, cluster.url)
        with blobsql.connect(cluster.url) as db:
            db.init()
            paintings.ingest(db, range(4))
        before = run(search)
        run(DIE_AT_COMMIT)

        monkeypatch.setattr(packages, "own", lambda: packages.Bundle(files))
        monkeypatch.setattr(schema, "fingerprint", lambda: "later")
        with blobsql.connect(cluster.url) as db, pytest.raises(psycopg.errors.AdminShutdown):
            db.init()
        assert run(search) == before

        run("DROP TRIGGER die ON blobsql.format")
        with blobsql.connect(cluster.url) as db:
            db.init()
        run(imports)


def test_searches_go_on_while_init_waits_for_an_idle_transaction(url, db, sql):
    paintings.ingest(db, range(4))
    expected = db.query("like(b1)")
    waits = "SELECT count(*) FROM pg_locks WHERE NOT granted AND pid = %s"
    with (
        psycopg.connect(url) as idle,
        blobsql.connect(url) as upgrader,
        ThreadPoolExecutor() as pool,
    ):
        idle.execute("SELECT * FROM blobsql.query('like(b1)')")
        pid = upgrader.connection.info.backend_pid
        upgrading = pool.submit(upgrader.init)
        try:
            waiting.until(lambda: sql(waits, pid) == [(1,)], 60)
            sql("SET lock_timeout = '20s'")
            assert db.query("like(b1)") == expected
            assert not upgrading.done()
        finally:
            idle.rollback()
        upgrading.result()


def test_init_gives_up_in_the_end_and_names_who_is_in_its_way(url, db, sql):
    with psycopg.connect(url) as idle:
        idle.execute("TABLE blobsql.images")
        with pytest.raises(blobsql.SetupError, match=rf"\b{idle.info.backend_pid}\b"):
            setup.init(db.session, timeout=0)
    with db.connection.transaction():
        db.init()
        assert sql("SHOW lock_timeout") == [("0",)]
