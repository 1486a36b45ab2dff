"""`init` on a database that is in use: users' own objects stay, and searches go on."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import accounts
import blobsql
import paintings
import waiting
from blobsql.client import setup
from blobsql.server import embedded, extension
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
        WHERE pronamespace = 'blobsql'::regnamespace AND proname ~ '_before_' ORDER BY 1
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


def test_init_gives_up_in_the_end_and_names_who_is_in_its_way(url, db, sql, monkeypatch):
    monkeypatch.setattr(setup, "GIVE_UP_SECONDS", 0)
    with psycopg.connect(url) as idle:
        idle.execute("TABLE blobsql.images")
        with pytest.raises(blobsql.SetupError, match=rf"\b{idle.info.backend_pid}\b"):
            db.init()
    with db.connection.transaction():
        db.init()
        assert sql("SHOW lock_timeout") == [("0",)]
