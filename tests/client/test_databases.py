"""Someone else's database: their connection, their search_path, a pooler, versions and `doctor`."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.rows import namedtuple_row

import accounts
import blobsql
import paintings
import waiting
from accounts import answers
from blobsql.cli import main
from blobsql.client.doctor import examine
from blobsql.server import account
from blobsql.store import catalog, schema
from project import EXAMPLES


def faults(target):
    return [f"{text} {remedy}" for verdict, text, remedy in examine(target) if verdict == "fault"]


@pytest.mark.parametrize("in_server", [True, False])
def test_an_applications_connection_is_neither_committed_nor_closed(url, db, in_server):
    factories = {"row_factory": namedtuple_row, "cursor_factory": psycopg.ClientCursor}
    with closing(psycopg.connect(url, **factories)) as own:
        own.execute("SET search_path = mine, public")
        changed = "SELECT name, setting FROM pg_settings WHERE setting <> reset_val"
        settings = own.execute(changed).fetchall()
        with blobsql.connect(own) as borrowed:
            borrowed.session.has_extension = in_server
            ids = paintings.ingest(borrowed, range(3))
            assert borrowed.query(f"like(i{ids[1]})")[0].image_id == ids[1]
            with pytest.raises(blobsql.UsageError):
                borrowed.image_id("absent")
            with pytest.raises(psycopg.errors.UndefinedColumn):
                borrowed.where("absent")
        assert own.info.transaction_status == TransactionStatus.INTRANS
        assert own.execute(changed).fetchall() == settings
        assert db.images() == []

        own.rollback()
        assert borrowed.images() == borrowed.collections() == []
        (kept,) = paintings.ingest(borrowed, [5])
        own.commit()
    assert [row.image_id for row in db.query(f"like(i{kept})")] == [kept]


@pytest.mark.parametrize("in_server", [True, False])
@pytest.mark.parametrize(
    ("encoding", "pipelined", "autocommit"),
    [
        ("sql_ascii", False, False),
        ("latin1", False, True),
        ("utf8", True, True),
        ("latin1", True, False),
    ],
)
def test_any_connection_serves(url, db, in_server, encoding, pipelined, autocommit):
    with psycopg.connect(url, client_encoding=encoding, autocommit=autocommit) as own:
        before = own.info.encoding
        with own.pipeline() if pipelined else nullcontext():
            earlier = own.execute("SELECT 7")
            borrowed = blobsql.connect(own).collection("é猫")
            borrowed.session.has_extension &= in_server
            paintings.ingest(borrowed, range(16))
            (cat,) = borrowed.ingest(blobsql.Source(paintings.png(99), "猫", {"é": "猫"})).ids
            borrowed.attach({"猫": {"ü": "犬"}})
            borrowed.save_example("ñ猫", 1)
            assert borrowed.where("meta ->> 'ü' = '犬'") == [cat]
            assert borrowed.image("猫").meta == '{"é": "猫", "ü": "犬"}'
            with pytest.raises(blobsql.UsageError, match="犬"):
                borrowed.query("like(:犬)")
            with pytest.raises(blobsql.UsageError, match="犬"):
                borrowed.image_id("犬")
            borrowed.remove("p15")
            found = borrowed.query("like(:ñ猫)", None)
            assert earlier.fetchone() == own.execute("SELECT 7").fetchone()
        assert own.info.encoding == before
    assert len(found) == 16
    assert found == db.query("like(:ñ猫)", None)


def test_a_policys_own_error_arrives_as_it_was_raised(url, db, sql):
    paintings.ingest(db, range(2))
    sql(
        """
        CREATE FUNCTION signed_in() RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
            RAISE 'sign in' USING ERRCODE = 'PT401', HINT = 'Send a token.';
        END $$;
        ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON blobsql.image USING (signed_in())
        """
    )
    with accounts.login(url, "IN ROLE blobsql_reader") as login, blobsql.connect(login) as reader:
        in_sql = partial(reader.connection.execute, "SELECT * FROM blobsql.query('like(b1)')")
        for search in (in_sql, partial(reader.query, "like(b1)")):
            with pytest.raises(psycopg.Error) as raised:
                search()
            said = raised.value.diag
            assert (said.sqlstate, said.message_primary) == ("PT401", "sign in")
            assert said.message_hint == "Send a token."


def test_a_failed_transaction_of_the_application_can_still_be_rolled_back(url):
    with psycopg.connect(url) as own:
        with pytest.raises(psycopg.errors.DivisionByZero):
            own.execute("SELECT 1 / 0")
        with pytest.raises(psycopg.errors.InFailedSqlTransaction):
            blobsql.connect(own).images()
        own.rollback()
        assert blobsql.connect(own).images() == []


# Functions, operators, types and tables with the names of those that blobsql uses, which all fail.
DECOYS = """
CREATE SCHEMA decoy;
CREATE FUNCTION decoy.caught() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''decoy''; END';
DO $$ DECLARE type text; name text; BEGIN
    FOREACH type IN ARRAY '{int2, int4, int8, text, bytea, bool, float8}'::text[] LOOP
        EXECUTE format('CREATE FUNCTION decoy.op(%1$s, %1$s) RETURNS bool RETURN decoy.caught()', type);
        FOREACH name IN ARRAY '{=, <, >, <=, >=, <>}'::text[] LOOP
            EXECUTE format('CREATE OPERATOR decoy.%2$s (function = decoy.op, leftarg = %1$s, rightarg = %1$s)', type, name);
        END LOOP;
        FOREACH name IN ARRAY '{unnest, cardinality, array_send}'::text[] LOOP
            EXECUTE format('CREATE FUNCTION decoy.%2$s(%1$s[]) RETURNS bool RETURN decoy.caught()', type, name);
        END LOOP;
        FOREACH name IN ARRAY '{exp, to_regclass, to_regproc, row_security_active}'::text[] LOOP
            EXECUTE format('CREATE FUNCTION decoy.%2$s(%1$s) RETURNS bool RETURN decoy.caught()', type, name);
        END LOOP;
    END LOOP;
END $$;
CREATE TYPE decoy.text AS (); CREATE TYPE decoy.bytea AS (); CREATE TYPE decoy.jsonb AS ();
CREATE TEMPORARY TABLE image (); CREATE TEMPORARY TABLE pg_class ();
SET search_path = decoy, pg_catalog
"""  # noqa: E501


@pytest.mark.parametrize("in_server", [True, False])
def test_a_changed_search_path_changes_nothing(url, db, sql, in_server):
    paintings.ingest(db, range(4))
    statements = [
        "SELECT * FROM blobsql.query('like(b1)', among => '{1, 2}')",
        "SELECT blobsql.image_id('p1'), blobsql.thumbnail(1), blobsql.distance(1, 2)",
        "SELECT blobsql.fuzzy_and(area, 0.5), blobsql.fuzzy_or(area) FROM blobsql.blobs",
        *(f"TABLE blobsql.{view}" for view in ("blobs", "sources", "collections", "examples")),
    ]
    with blobsql.connect(url) as misled:
        misled.connection.execute(DECOYS)
        with pytest.raises(psycopg.errors.RaiseException, match="decoy"):
            misled.connection.execute("SELECT 1 = 1")
        misled.init()
        misled.session.has_extension &= in_server
        assert paintings.ingest(misled, range(3, 7)) == [4, 5, 6, 7]
        misled.attach({"p2": {"a": 1}})
        misled.save_example("first", 1)
        assert [image.id for image in misled.remove("p6")] == [7]
        assert answers(misled) == answers(db)
        for statement in statements:
            assert misled.connection.execute(statement).fetchall() == sql(statement)
        misled.collection().drop()
    assert db.collections() == []


@pytest.fixture
def pooled(url, db):
    """The same database, through PgBouncer in transaction mode with two server connections."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    if not program:
        pytest.skip("needs PgBouncer (Debian: pgbouncer)")
    info, runner = db.connection.info, account.for_server()
    password = f"password={info.password}" if info.password else ""
    with TemporaryDirectory(dir="/tmp") as folder:
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host={info.host} port={info.port} user={info.user} {password}\n"
            f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
            "server_reset_query_always = 1\n"  # so that anything left in a session is lost at once
        )
        runner.take_ownership(Path(folder))
        ids = {"user": runner.user, "group": runner.group}
        with subprocess.Popen([program, "--quiet", settings], **ids) as pooler:
            socket = Path(folder, ".s.PGSQL.6432")
            waiting.until(lambda: socket.exists() or pooler.poll() is not None, 180)
            assert pooler.poll() is None
            yield make_conninfo(host=folder, port=6432, user=info.user, dbname=info.dbname)
            pooler.kill()


def test_behind_pgbouncer_in_transaction_mode(db, pooled, photos):
    def search(in_server):
        with blobsql.connect(pooled) as client:
            client.session.has_extension = in_server
            return [answers(client) for _ in range(7)]  # psycopg prepares a statement after five

    with blobsql.connect(pooled) as client, blobsql.connect(pooled) as reader:
        client.init()
        assert client.ingest(photos).added == 6
        rows = blobsql.from_sql(reader.connection, "SELECT id AS key, path FROM blobsql.images")
        assert client.ingest(rows, collection="rows").added == 6
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(search, [True, False] * 2)) == [[answers(db)] * 7] * 4
    assert faults(pooled) == []


def test_the_examples_of_a_pool_an_async_application_and_sqlalchemy(url, db, sql, photos):
    def run(name, *arguments):
        command = [sys.executable, EXAMPLES / name, url, *arguments]
        return subprocess.check_output(command, text=True).splitlines()

    db.ingest(photos)
    best = {
        color: [row.image_id for row in db.query(f"like(sketch(color='{color}'))", 3)]
        for color in ("red", "green", "blue", "yellow")
    }
    assert run("pool.py") == [f"{color} {ids}" for color, ids in best.items()]
    assert run("async_app.py") == [f"{color} {ids} {ids}" for color, ids in best.items()]
    assert run("with_sqlalchemy.py", photos) == [str([str(x - 1) for x in best["red"]])]
    assert sql("SELECT count(*) FROM example_products") == [(6,)]


def test_a_newer_schema_is_refused_everywhere(url, sql, cli, photos):
    sql("UPDATE blobsql.format SET version = version + 1")
    for command in (
        ["init"],
        ["ingest", photos],
        ["query", "like(b1)"],
        ["collections"],
        ["doctor"],
    ):
        result = cli(*command)
        assert result.exit_code == 1 and "Upgrade the blobsql package" in result.output
    with pytest.raises(psycopg.Error, match="this program knows only"):
        sql("SELECT blobsql.query('like(b1)')")


def test_each_migration_runs_once_and_a_failed_one_changes_nothing(
    new_database, tmp_path, monkeypatch
):
    with new_database() as url, accounts.owner(url) as owner, blobsql.connect(owner) as db:
        db.init()
        paintings.ingest(db, range(4))
        before = answers(db)
        monkeypatch.setattr(schema, "SQL", Path(shutil.copytree(schema.SQL, tmp_path / "sql")))
        monkeypatch.setattr(catalog, "FORMAT", catalog.FORMAT + 1)
        with pytest.raises(blobsql.SetupError, match="older format"):
            blobsql.connect(db.connection).images()

        migration = tmp_path / f"sql/migrations/{catalog.FORMAT}/novelty.sql"
        migration.parent.mkdir()
        migration.write_text("CREATE TABLE blobsql.novelty (); SELECT 1 / 0")
        with pytest.raises(psycopg.errors.DivisionByZero):
            db.init()
        migration.write_text("CREATE TABLE blobsql.novelty ()")
        db.init()
        db.init()
        assert catalog.version(db.session) == catalog.FORMAT
        assert answers(db) == before


def test_dropping_the_extension_loses_no_data(url, db, sql):
    paintings.ingest(db, range(4))
    db.save_example("first", 1)
    before = answers(db), db.query("like(:first)")
    if not sql("SELECT true FROM pg_extension WHERE extname = 'blobsql'"):
        pytest.skip("this server got the functions as a plain script")
    sql("DROP EXTENSION blobsql")

    with blobsql.connect(url) as without:
        assert not without.session.has_extension
        assert answers(without) == before[0]
        (fault,) = faults(url)
        assert "could have them" in fault
        without.init()
    assert (answers(db), db.query("like(:first)")) == before


def test_doctor_on_a_server_that_is_absent_or_not_set_up(new_database, tmp_path):
    result = CliRunner().invoke(main, ["doctor", "--json", "--db", f"host={tmp_path} hostaddr=''"])
    (finding,) = json.loads(result.stdout)
    assert result.exit_code == 1 and "can't connect" in finding["text"] and finding["remedy"]
    with new_database() as url:
        (fault,) = faults(url)
    assert "not set up" in fault and "blobsql init" in fault


# No trigger fires in this role, which a superuser can take.
UNSEEN = "SET session_replication_role = replica; {}; RESET session_replication_role"
RECOLOURED = "UPDATE blobsql.blob SET background = color WHERE image_id = 2"


def test_doctor_names_each_fault_and_its_remedy_mends_it(url, db, sql, cli):
    paintings.ingest(db, range(16))
    before = db.query("like(b1)", None)
    stale = "CREATE OR REPLACE FUNCTION blobsql.entry_points_version() RETURNS text RETURN 'old'"
    for harm, text, remedy in [
        ("DELETE FROM blobsql.pack", "lacks 16 of its images", "init --reindex"),
        (
            UNSEEN.format("UPDATE blobsql.image SET width = 9 WHERE id = 16"),
            "of i16\n",
            "init --reindex",
        ),
        (UNSEEN.format(RECOLOURED), "the rows of i2\n", "init --reindex"),
        ("UPDATE blobsql.pack_part SET data = 'x'", "is damaged", "init --reindex"),
        ("UPDATE blobsql.format SET scripts = ''", "views are those of another", "init"),
        (stale, "functions are those of another", "init"),
    ]:
        sql(harm)
        result = cli("doctor")
        assert result.exit_code == 1 and text in result.stdout
        assert f'"blobsql {remedy}"' in result.stdout
        cli(*remedy.split())
    assert cli("doctor").exit_code == 0
    assert db.query("like(b1)", None) == before


@pytest.mark.parametrize(
    ("harm", "text"),
    [
        (
            "ALTER TABLE blobsql.blob DISABLE ROW LEVEL SECURITY",
            "would not hide their rows in blob",
        ),
        ("CREATE POLICY mine ON blobsql.image USING (false)", "not enforced"),
        ("ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY", "no policy"),
        ("ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", "forced"),
    ],
)
def test_doctor_finds_row_level_security_that_is_half_set_up(db, sql, harm, text):
    sql(harm)
    (fault,) = faults(db.connection)
    assert text in fault


def test_a_client_removes_the_caches_that_have_long_been_unused(url, db):
    own = db.session.cache_folder()
    folders = {own: 100, own.with_name("old"): 15, own.with_name("recent"): 13}
    for folder, days in folders.items():
        (folder / "words").mkdir(parents=True)
        os.utime(folder, (0, time.time() - days * 86400))
    with blobsql.connect(url) as later:
        later.session.cache_folder()
    assert [folder.exists() for folder in folders] == [True, False, True]
