"""Two sessions get the same cache scope only if the policies can't tell them apart."""

import pytest

import accounts
import blobsql
from blobsql.store import cache_scope, catalog

SETUP = """
    ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
    CREATE TABLE member (login text, team text);
    CREATE VIEW mine AS SELECT team FROM member WHERE login = current_setting('app.tenant');
    GRANT SELECT ON member, mine TO PUBLIC;
    CREATE FUNCTION me() RETURNS text LANGUAGE plpgsql
        AS $$ BEGIN RETURN current_setting('app.tenant'); END $$;
    CREATE FUNCTION failing() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
    CREATE FUNCTION is_mine(key text) RETURNS boolean LANGUAGE sql IMMUTABLE
        RETURN key = current_setting('app.tenant')
"""
TRANSPARENT = [
    "collection = 'default' AND key = current_setting('app.tenant')",
    "(meta ->> 'until')::timestamptz > now() AND key = current_setting('app.tenant', true)",
    "key IN (SELECT team FROM member WHERE login = current_setting('app.tenant'))",
    "key = (SELECT me())",
]
OPAQUE = [
    "is_mine(key)",
    "key IN (SELECT team FROM mine)",
    "key = current_setting('app.' || 'tenant')",
    "key = failing()",
]


def scope(db, tenant, collection="default"):
    db.connection.execute(f"SET app.tenant = {tenant}")
    return cache_scope.of(db.session, catalog.find(db.session, collection))


@pytest.fixture
def roles(url, db):
    db.create_collection("default")
    with (
        accounts.login(url, "IN ROLE blobsql_reader") as first,
        accounts.login(url, "IN ROLE blobsql_reader") as second,
        blobsql.connect(first) as app,
        blobsql.connect(second) as other,
    ):
        yield app, other


def test_without_a_policy_each_collection_has_one_scope(db, roles):
    db.create_collection("another")
    assert scope(roles[0], "ann") == scope(roles[1], "bob") != scope(roles[1], "bob", "another")


def test_under_a_policy_the_scope_follows_the_role_and_what_the_policy_reads(db, sql, roles):
    app, other = roles
    sql(f"{SETUP}; CREATE POLICY own ON blobsql.image USING (true)")
    for condition in TRANSPARENT:
        sql(f"ALTER POLICY own ON blobsql.image USING ({condition})")
        ann = scope(app, "ann")
        others = {scope(app, "bob"), scope(other, "ann"), scope(db, "ann"), None}
        assert len(others) == 4 and ann not in others, condition
        assert scope(app, "ann") == ann

        sql(f"SET ROLE {app.connection.info.user}")
        assert scope(db, "ann") == ann
        sql("RESET ROLE")

    for condition in OPAQUE:
        sql(f"ALTER POLICY own ON blobsql.image USING ({condition})")
        assert scope(app, "ann") is None, condition


def test_a_scope_cannot_be_worked_out_without_the_folders_secret(db, roles):
    before = scope(db, "ann")
    (db.session.cache_folder() / "secret").unlink()
    assert scope(db, "ann") != before
