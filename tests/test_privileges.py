"""Readers, writers, and row-level security, with the engine in the server and in the client."""

from contextlib import ExitStack
from types import SimpleNamespace

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege

import accounts
import blobsql
import paintings
from accounts import answers
from blobsql import Source
from blobsql.client.doctor import examine

POLICY = """
    ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON blobsql.image USING (meta ->> 'owner' = current_user)
"""
ABSENT = 987654


@pytest.fixture(params=["server", "managed"])
def site(request, new_database):
    """The schema's `owner`, a superuser's connection as `admin`, and `user(role)` to add a user."""
    with ExitStack() as stack:
        if request.param == "server":
            url = owner_url = request.getfixturevalue("url")
        else:
            url = stack.enter_context(new_database())
            owner_url = stack.enter_context(accounts.owner(url))
        owner = stack.enter_context(blobsql.connect(owner_url))
        if request.param == "managed":
            owner.init()
        admin = stack.enter_context(psycopg.connect(url, autocommit=True))

        def user(role=None):
            login = stack.enter_context(accounts.login(url, f"IN ROLE {role}" if role else ""))
            return stack.enter_context(blobsql.connect(login))

        yield SimpleNamespace(owner=owner, admin=admin, user=user)


def role(db):
    return db.connection.info.user


def outcome(db, statement):
    """Return a statement's rows, or all that its error says."""
    try:
        return db.connection.execute(statement).fetchall()
    except psycopg.Error as error:
        return f"{error.sqlstate} {error}"


def relations(site, kinds):
    sql = """
        SELECT relname::text FROM pg_class
        WHERE relnamespace = 'blobsql'::regnamespace AND relkind::text = ANY(%s) ORDER BY 1
    """
    return [name for (name,) in site.admin.execute(sql, [list(kinds)])]


def test_a_writer_writes_a_reader_reads_and_a_stranger_does_neither(site):
    writer, reader, stranger = map(site.user, ["blobsql_writer", "blobsql_reader", None])
    paintings.ingest(writer, range(4))
    paintings.ingest(writer, range(4, 7))
    writer.attach({"p0": {"a": 1}})
    writer.save_example("first", 1)
    writer.remove("p6")
    assert answers(reader) == answers(writer) == answers(site.owner)
    assert reader.query("like(:first)")[0].image_id == 1

    for write in (
        lambda: paintings.ingest(reader, [9]),
        lambda: reader.remove(1),
        lambda: reader.attach({1: {"b": 2}}),
        lambda: reader.save_example("second", 2),
        reader.collection().drop,
        writer.init,
    ):
        with pytest.raises(InsufficientPrivilege):
            write()
    for table in relations(site, "r"):
        assert outcome(reader, f"DELETE FROM blobsql.{table}").startswith("42501")

    found = {
        x: [f for f in examine(x.connection) if f.verdict != "ok"]
        for x in (writer, reader, stranger)
    }
    assert [finding.verdict for finding in found[stranger]] == ["fault"]
    assert found[stranger][0].remedy.startswith(f"GRANT blobsql_reader TO {role(stranger)}")
    assert {finding.verdict for finding in found[writer] + found[reader]} == {"note"}

    site.admin.execute(f"GRANT USAGE ON SCHEMA blobsql TO {role(stranger)}")
    for name in relations(site, "rv"):
        assert name == "color_bins" or outcome(stranger, f"TABLE blobsql.{name}").startswith(
            "42501"
        )
    with pytest.raises(InsufficientPrivilege):
        stranger.query("like(b1)")
    writer.collection().drop()
    assert site.owner.collections() == []


def test_without_the_right_to_read_images_nothing_of_them_is_readable(site):
    paintings.ingest(site.owner, range(4))
    site.owner.save_example("first", 1)
    reader = site.user("blobsql_reader")
    answers(reader)  # fills its cache
    site.admin.execute("REVOKE SELECT ON blobsql.image FROM blobsql_reader")
    for name in set(relations(site, "rv")) - {"format", "collection", "color_bins"}:
        found = outcome(reader, f"TABLE blobsql.{name}")
        assert not found or found.startswith("42501"), name
    with pytest.raises(InsufficientPrivilege):
        reader.query("like(sketch(color='red'))")


def test_writers_under_a_policy_share_nothing(site):
    site.owner.connection.execute(POLICY)
    site.admin.execute(f"REVOKE TEMPORARY ON DATABASE {site.admin.info.dbname} FROM PUBLIC")
    ann, bob = site.user("blobsql_writer"), site.user("blobsql_writer")
    hers, his = (paintings.ingest(x, range(3), {"owner": role(x)}) for x in (ann, bob))
    assert not set(hers) & set(his)
    assert paintings.ingest(bob, range(3), {"owner": role(bob)}) == his
    assert bob.image(his[0]).blobs[0].descriptors == ann.image(hers[0]).blobs[0].descriptors

    for image in (hers[0], ABSENT):
        with pytest.raises(blobsql.UsageError, match=f"^unknown image i{image}$"):
            bob.remove(image)
    with pytest.raises(InsufficientPrivilege):
        paintings.ingest(bob, [8], {"owner": role(ann)})
    bob.attach({"p0": {"title": "his"}})
    assert ann.where("meta ? 'title'") == []
    for table in relations(site, "rv"):
        outcome(bob, f"DELETE FROM blobsql.{table}")
    bob.collection().drop()

    assert bob.images() == []
    for db in (ann, site.owner):
        assert {row.image_id for row in db.query(f"like(i{hers[0]})")} == set(hers)


def test_tenants_of_one_role_may_store_the_same_picture_under_the_same_key(site):
    site.owner.connection.execute(
        """
        ALTER TABLE blobsql.image ADD tenant text DEFAULT current_setting('app.tenant', true),
            ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON blobsql.image USING (tenant = current_setting('app.tenant', true))
        """
    )
    app, ids = site.user("blobsql_writer"), set()
    for tenant, seed in (("ann", 0), ("bob", 0), ("cy", 1)):
        app.connection.execute(f"SET app.tenant = {tenant}")
        report = app.ingest(Source(paintings.png(seed), "avatar"))
        assert report.added == 1
        assert [row.image_id for row in app.query("like(sketch(color='red'))")] == report.ids
        ids.update(report.ids)
    assert len(ids) == len(site.owner.images()) == 3
