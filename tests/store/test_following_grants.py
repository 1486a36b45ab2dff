"""Nobody learns through a collection what they can't read in the table that it follows."""

from contextlib import ExitStack

import psycopg
import pytest

import accounts
import blobsql
import listings
import paintings
from blobsql.client.doctor import examine
from listings import found, insert, photo, settle

POLICY = """
    ALTER TABLE listings ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON listings USING (title LIKE current_setting('app.title') || '%')
"""
SECRET = 987654  # the key of a row that no tenant can read. It is in that row's title too


@pytest.fixture
def login(url, sql):
    """Return a new role's name, and its connection."""
    with ExitStack() as stack:

        def connect(attributes):
            address = stack.enter_context(accounts.login(url, attributes))
            return accounts.name_of(address), stack.enter_context(blobsql.connect(address))

        yield connect


@pytest.fixture
def followed(db, sql):
    """Rows 1 and 2, and the secret one, with a name and a judgement. A fourth row has failed."""
    sql(listings.TABLE)
    insert(db.connection, [1, 2, SECRET])
    sql("UPDATE listings SET title = 'ann' WHERE id < 3")
    sql(listings.FOLLOW)
    settle(db)
    image = db.image(str(SECRET))
    db.save_example(f"like_{SECRET}", image.blobs[0].id)
    db.judge(f"like(i{image.id})", "looks", [image.id], [image.id], f"judge {SECRET}")
    sql(f"INSERT INTO listings VALUES ({SECRET}1, 'no picture', 'bob')")
    db.work(jobs=0)
    sql(f"INSERT INTO listings VALUES ({SECRET}2, 'waiting', 'bob')")
    return image


def readable(db):
    """Return, by name, the text of all that a role can read in each table and view."""
    names = """
        SELECT relname FROM pg_class WHERE relnamespace = 'blobsql'::regnamespace
            AND relkind IN ('r', 'v') AND has_table_privilege(oid, 'SELECT')
    """
    return {
        name: str(db.connection.execute(f"SELECT t::text FROM blobsql.{name} t").fetchall())
        for (name,) in db.connection.execute(names).fetchall()
    }


def assert_hidden(db, image):
    tables = readable(db)
    assert [name for name, text in tables.items() if str(SECRET) in text] == []
    assert {tables[name] for name in ("pack", "pack_part", "pending", "tally")} == {"[]"}
    for name in ("blob", "scene", "picture", "judgement"):
        sql = f"SELECT 1 FROM blobsql.{name} WHERE image_id = {image.id}"
        assert db.connection.execute(sql).fetchall() == []
    for text in (f"like(i{image.id})", f"like(b{image.blobs[0].id})", f"like(:like_{SECRET})"):
        with pytest.raises(blobsql.UsageError, match=r"unknown|unbound"):
            db.query(text, collection="listings")


@pytest.mark.parametrize("group", ["blobsql_reader", "blobsql_writer"])
def test_the_tables_grants_decide_at_once(db, sql, followed, login, group):
    name, role = login(f"IN ROLE {group}")
    everything = ["1", "2", str(SECRET)]
    assert_hidden(role, followed)
    assert role.collections() == []
    for change, expected in [
        ("GRANT SELECT (id, photo) ON listings TO {}", []),
        ("GRANT SELECT (title) ON listings TO {}", everything),
        ("REVOKE ALL ON listings FROM {}", []),
        ("GRANT SELECT ON listings TO {}", everything),
        ("REVOKE USAGE ON SCHEMA public FROM PUBLIC", []),
    ]:
        sql(change.format(name))
        assert found(role) == expected, change
    db.unfollow("listings")
    assert_hidden(role, followed)

    paintings.ingest(db, [1, 2])  # other collections are as open as they were
    assert found(role, "default") == ["p1", "p2"]


@pytest.mark.parametrize("group", ["blobsql_reader", "blobsql_writer"])
def test_the_tables_policies_decide_row_by_row(db, sql, followed, login, group):
    name, role = login(f"IN ROLE {group}")
    sql(f"GRANT SELECT ON listings TO {name}")
    assert len(found(role)) == 3  # which fills its caches
    sql(POLICY)
    role.connection.execute("SET app.title = 'ann'")
    assert found(role) == ["1", "2"] and role.collections()[0]["images"] == 2
    assert_hidden(role, followed)
    shows = "SELECT blobsql.shows('listings', %s::integer, 'like(i' || %s::text || ')') IS NULL"
    hidden = [
        role.connection.execute(shows, [x, role.image_id("1")]).fetchone() for x in (2, SECRET)
    ]
    assert hidden == [(False,), (True,)]
    sql("UPDATE listings SET title = 'bob' WHERE id = 2")
    assert found(role) == ["1"]
    role.connection.execute("SET app.title = 'bob'")
    assert found(role) == ["2"]


def test_shows_lists_the_keys_a_few_times_and_keeps_no_example_for_another_tenant(
    db, sql, followed, login
):
    name, role = login("IN ROLE blobsql_reader")
    sql(f"{POLICY}; GRANT SELECT ON listings TO {name}; SET track_functions = pl")
    shows = f"blobsql.shows('listings', 2, 'like(i{db.image_id('1')})')"
    calls = "SELECT pg_stat_get_xact_function_calls('blobsql.filtered_rows'::regproc)"
    with db.connection.transaction():
        sql(f"SET LOCAL ROLE {name}; SET LOCAL app.title = 'ann'")
        assert sql(f"SELECT count({shows}) FROM generate_series(1, 50)") == [(50,)]
        assert sql(calls)[0][0] < 25
    with pytest.raises(psycopg.Error, match="unknown image"):
        role.connection.execute(
            f"""
            SELECT set_config('app.title', title, true), {shows}
            FROM unnest('{{ann, bob}}'::text[]) title
            """
        )


def test_a_tenant_gains_nothing_by_taking_anothers_key(db, sql, followed, login):
    name, role = login("IN ROLE blobsql_reader")
    sql(f"{POLICY}; GRANT SELECT, INSERT ON listings TO {name}")
    sql(f"DELETE FROM listings WHERE id = {SECRET}")
    role.connection.execute("SET app.title = 'ann'")
    role.connection.execute("INSERT INTO listings VALUES (%s, %s, 'ann')", [SECRET, photo(5)])
    assert_hidden(role, followed)
    db.work(jobs=0)
    assert found(role) == ["1", "2", str(SECRET)]
    assert role.image(str(SECRET)).meta == '{"title": "ann"}'
    assert readable(role)["examples"] == readable(role)["judgement"] == "[]"

    sql("ALTER TABLE listings DROP CONSTRAINT listings_pkey, ADD UNIQUE (id) DEFERRABLE")
    assert found(role) == []
    assert "not unique" in sql("SELECT problem FROM blobsql.following")[0][0]
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="unique at all times"):
        sql(listings.FOLLOW)


def test_a_policy_on_the_images_holds_as_well(sql, followed, login):
    name, role = login("IN ROLE blobsql_reader")
    sql("CREATE POLICY not_one ON blobsql.image USING (key <> '1')")
    assert found(role) == []
    sql(f"GRANT SELECT ON listings TO {name}")
    assert found(role) == ["2", str(SECRET)]


def test_the_tables_writers_need_no_rights_in_blobsql(db, sql, followed, login):
    name, role = login("")
    sql(f"GRANT ALL ON listings TO {name}")
    role.connection.execute("DELETE FROM listings WHERE id > 1; UPDATE listings SET id = 5")
    insert(role.connection, [6])
    settle(db)
    assert found(db) == ["5", "6"]


def test_only_a_tables_owner_follows_it_or_stops_that(db, sql, followed, login):
    name, role = login("IN ROLE blobsql_writer")
    sql(f"GRANT ALL ON listings TO {name}; CREATE SCHEMA AUTHORIZATION {name}")
    role.connection.execute(f"CREATE TABLE mine ({listings.COLUMNS})")
    for call in (
        "follow('listings', 'id', 'photo', 'copy')",
        "follow('mine', 'id', 'photo', 'listings')",
        "unfollow('listings')",
        "start_following('copy', 'listings', '{id, photo}', 'obir', false)",
        "start_following('listings', 'mine', '{id, photo}', 'obir', true)",
    ):
        with pytest.raises(psycopg.Error, match=r"own|already follows"):
            role.connection.execute(f"SELECT blobsql.{call}")
    role.follow("mine", "id", "photo", recipe=listings.RECIPE)
    insert(role.connection, [7], "mine")
    role.work(jobs=0)
    assert found(role, "mine") == ["7"] and len(found(db)) == 3


def test_a_worker_that_sees_only_some_rows_removes_none(db, sql, followed, login):
    name, role = login("IN ROLE blobsql_writer")
    sql(f"{POLICY}; GRANT SELECT ON listings TO {name}; ALTER ROLE {name} SET app.title = 'ann'")
    sql(f"UPDATE listings SET id = 3 WHERE id = {SECRET}")
    assert role.work(jobs=0).removed == 0 and found(db) == ["1", "2", "3"]


def test_a_role_that_no_policy_binds_must_read_the_table(sql, url, followed, login):
    name, _ = login("BYPASSRLS IN ROLE blobsql_reader")
    assert any(name in x.text and x.verdict == "fault" for x in examine(url))
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match=f"{name} can't read all"):
        sql(listings.FOLLOW)
    sql(f"GRANT SELECT ON listings TO {name}")
    sql(listings.FOLLOW)
