"""Dumps and restores, and PostgreSQL 15 with and without PL/Python or a superuser."""

import shutil
import subprocess

import psycopg
import pytest
from click.testing import CliRunner

import accounts
import blobsql
import clusters
import listings
import paintings
from accounts import answers
from blobsql.cli import main
from blobsql.client.doctor import examine
from blobsql.server import embedded
from waiting import until

RESTORERS = {"plain": ["psql", "-X", "-q", "-f"], "custom": ["pg_restore"]}
STRICT = {"plain": "--set=ON_ERROR_STOP=1", "custom": "--exit-on-error"}


def fill(url):
    with blobsql.connect(url) as db:
        setup = db.init()
        paintings.ingest(db, range(7), {"a": 1})
        db.save_example("first", 1)
        db.remove("p6")
        return setup, contents(db)


def contents(db):
    saved = [row.image_id for row in db.query("like(:first)")]
    return answers(db), saved, sorted(db.where("meta ? 'a'")), db.image("p0").thumbnail


def dump(programs, url, form, file):
    subprocess.run([programs / "pg_dump", "-d", url, "-F", form, "-f", file], check=True)


def restore(programs, url, form, file, strict=True):
    program, *options = RESTORERS[form]
    command = [programs / program, "-d", url, *[STRICT[form]] * strict, *options, file]
    subprocess.run(command, check=strict, stdout=subprocess.DEVNULL)


def verdicts(url):
    return {finding.text: finding.verdict for finding in examine(url) if finding.verdict != "ok"}


@pytest.fixture(scope="module")
def original(new_database):
    """A filled database on the tests' own server, and what it answers."""
    with new_database() as url:
        yield url, fill(url)[1]


@pytest.fixture(scope="module")
def fifteen():
    """PostgreSQL 15 with PL/Python, whose database `postgres` is filled."""
    with clusters.debian() as cluster:
        assert fill(cluster.url)[0] == (None, None)
        yield cluster


@pytest.fixture(scope="module")
def managed():
    """PostgreSQL 15 without PL/Python."""
    with clusters.debian(plpython=False, wal_level="logical") as cluster:
        yield cluster


def database(cluster, name, options=""):
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
    return f"{cluster.url} dbname={name}"


@pytest.mark.parametrize("form", RESTORERS)
def test_a_restore_gives_the_same_answers_and_goes_on(original, new_database, form, tmp_path):
    (url, expected), programs = original, embedded.program("pg_dump").parent
    dump(programs, url, form, tmp_path / "dump")
    with new_database() as copy, accounts.login(copy, "IN ROLE blobsql_writer") as writer:
        restore(programs, copy, form, tmp_path / "dump")
        with blobsql.connect(writer) as db:
            assert db.session.has_extension and contents(db) == expected
            assert paintings.ingest(db, [0, 6]) == [1, 8]  # the removed image's id is not reused
        assert verdicts(copy) == {}


@pytest.mark.parametrize("table", ["TABLE", "PARTITIONED"])
def test_a_restored_table_is_still_followed(db, sql, url, new_database, table, tmp_path):
    programs = embedded.program("pg_dump").parent
    # A restore numbers the columns afresh, without the dropped one.
    sql(getattr(listings, table).replace("(id integer", "(gone text, id integer"))
    sql("ALTER TABLE listings DROP gone")
    sql(listings.FOLLOW)
    listings.insert(db.connection, [1, 2, 5])
    listings.settle(db)
    listings.insert(db.connection, [6])
    dump(programs, url, "custom", tmp_path / "dump")
    with new_database() as copy, accounts.login(copy, "IN ROLE blobsql_reader") as reader:
        restore(programs, copy, "custom", tmp_path / "dump")
        with blobsql.connect(copy) as restored, blobsql.connect(reader) as stranger:
            restored.connection.execute("DELETE FROM listings WHERE id = 2")
            assert listings.found(restored) == ["1", "5"] and listings.found(stranger) == []
            report = listings.settle(restored)
            assert (report.added, report.removed) == (1, 1)


def test_a_table_that_logical_replication_writes_is_followed(managed):
    source_url = database(managed, "publisher")
    with (
        psycopg.connect(source_url, autocommit=True) as source,
        blobsql.connect(database(managed, "subscriber")) as db,
    ):

        def replicate(keys):
            sql = "SELECT coalesce(array_agg(id ORDER BY id), '{}') FROM listings"
            until(lambda: db.connection.execute(sql).fetchone() == (keys,), 60)
            assert listings.stale(db.connection) == []
            listings.settle(db)
            assert db.collections()[0]["images"] == len(listings.found(db)) == len(keys)

        source.execute(f"{listings.TABLE}; CREATE PUBLICATION shop FOR TABLE listings")
        source.execute("SELECT pg_create_logical_replication_slot('shop', 'pgoutput')")
        listings.insert(source, [1, 2, 3])
        db.init()
        db.connection.execute(f"{listings.TABLE}; {listings.FOLLOW}")
        db.connection.execute(
            f"CREATE SUBSCRIPTION shop CONNECTION $${source_url}$$ PUBLICATION shop "
            "WITH (create_slot = false)"
        )
        replicate([1, 2, 3])
        with source.transaction():
            source.execute("DELETE FROM listings WHERE id = 1")
            source.execute("UPDATE listings SET photo = %s WHERE id = 2", [listings.photo(9)])
            source.execute("UPDATE listings SET id = 4, title = 'new' WHERE id = 3")
            listings.insert(source, [5])
        replicate([2, 4, 5])
        source.execute("TRUNCATE listings")
        replicate([])
        db.connection.execute("DROP SUBSCRIPTION shop")


def test_postgresql_15_answers_as_the_tests_server_does(fifteen, original):
    with blobsql.connect(fifteen.url) as db:
        assert db.session.has_extension and contents(db) == original[1]
        sql = "SELECT image_id FROM blobsql.query('like(:first)')"
        assert [image for (image,) in db.connection.execute(sql)] == original[1][1]
    assert verdicts(fifteen.url) == {}


def test_a_restore_into_a_fresh_cluster(fifteen, original, tmp_path):
    for form in RESTORERS:
        dump(fifteen.programs, fifteen.url, form, tmp_path / form)
    with clusters.debian() as fresh:
        # Without the extension's files and the roles, the data arrive; init adds the rest.
        first = database(fresh, "first")
        restore(fresh.programs, first, "custom", tmp_path / "custom", strict=False)
        assert "fault" in verdicts(first).values()
        with blobsql.connect(first) as db:
            db.init()
            assert db.session.has_extension and contents(db) == original[1]

        second = database(fresh, "second")
        restore(fresh.programs, second, "plain", tmp_path / "plain")
        with blobsql.connect(second) as db:
            assert contents(db) == original[1]

        shutil.rmtree(fresh.data / "blobsql")
        ((text, verdict),) = verdicts(second).items()
        assert verdict == "fault" and "can't load blobsql's Python package" in text
        with blobsql.connect(second) as db:
            db.init()
        assert verdicts(second) == {}


def test_a_dump_restores_where_there_is_no_plpython(fifteen, managed, original, tmp_path):
    dump(fifteen.programs, fifteen.url, "custom", tmp_path / "dump")
    url = database(managed, "restored")
    restore(managed.programs, url, "custom", tmp_path / "dump", strict=False)
    with blobsql.connect(url) as db:
        db.init()
        assert contents(db) == original[1]


@pytest.mark.parametrize(
    ("cluster", "reason"),
    [("managed", "plpython3u is not available"), ("fifteen", "not a superuser")],
)
def test_without_a_superuser_the_client_gives_the_same_answers(request, original, cluster, reason):
    url = database(request.getfixturevalue(cluster), "photos")
    with accounts.owner(url) as owner:
        said = CliRunner().invoke(main, ["init", "--db", owner])
        assert said.exit_code == 0 and reason in said.stdout
        assert fill(owner)[1] == original[1]
        assert list(verdicts(owner).values()) == ["note"]
        found = CliRunner().invoke(main, ["query", "like(b1)", "--csv", "--db", owner])
        assert found.stdout.splitlines()[1].startswith("1,1,")

        public = """
            SELECT proname::text FROM pg_proc WHERE pronamespace = 'blobsql'::regnamespace
                AND obj_description(oid) NOT LIKE 'Internal%' AND proname !~ '.+_distance$'
                AND proname <> 'entry_points_version'
        """
        with psycopg.connect(owner) as lesser, psycopg.connect(original[0]) as full:
            missing = set(full.execute(public)) - set(lesser.execute(public))
            total = lesser.execute("SELECT blobsql.fuzzy_or(area) = max(area) FROM blobsql.blobs")
            assert total.fetchone() == (True,)
        assert missing and all(
            f" {name}()" in said.stdout.replace("\n", " ") for (name,) in missing
        )


def test_a_database_in_sql_ascii_takes_any_text(managed):
    with blobsql.connect(database(managed, "ascii", "ENCODING SQL_ASCII LOCALE 'C'")) as db:
        db.init()
        db.ingest(blobsql.Source(paintings.png(0), "猫", {"é": "ü"}))
        db.attach({"猫": {"b": "ñ"}})
        assert db.image("猫").meta == '{"b": "ñ", "é": "ü"}'


def test_a_schema_made_for_a_role_is_all_that_init_needs(managed):
    url = database(managed, "lent")
    with accounts.login(url) as owner:
        with psycopg.connect(url) as admin:
            admin.execute(f"CREATE SCHEMA blobsql AUTHORIZATION {accounts.name_of(owner)}")
        assert fill(owner)[1][1][0] == 1
