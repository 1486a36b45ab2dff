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
        cursor = db.connection.execute(statement)
        return cursor.fetchall() if cursor.description else cursor.rowcount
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


def seen(db):
    """Return a role's images and sources, each by key with its metadata."""
    rows = [
        db.connection.execute(f"SELECT key, meta FROM blobsql.{view} ORDER BY 1").fetchall()
        for view in ("images", "sources")
    ]
    assert len(db.query("sketch(color='red')", None)) == len(rows[0])
    return rows


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_same_bytes_under_two_owners_by_metadata(site, when):
    ann, bob = site.user("blobsql_reader"), site.user("blobsql_reader")
    metas = {x: {"owner": role(x), f"note of {role(x)}": 1} for x in (ann, bob)}
    if when == "before":
        site.owner.connection.execute(POLICY)
    for db, meta in metas.items():
        site.owner.ingest(Source(paintings.png(0), role(db), meta))
    site.owner.ingest({f"{role(x)} late": paintings.png(1) for x in metas})
    site.owner.attach({f"{role(x)} late": meta for x, meta in metas.items()})
    if when == "after":
        site.owner.connection.execute(POLICY)

    for db, meta in metas.items():
        images, sources = seen(db)
        assert images == [(role(db), meta), (f"{role(db)} late", meta)]
        assert sources == [(role(db), meta), (f"{role(db)} late", {})]


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_same_bytes_under_two_owners_by_path(site, tmp_path, when):
    policy = """
        ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON blobsql.image USING (path LIKE '%/' || current_user || '/%')
    """
    users = [site.user("blobsql_reader") for _ in range(3)]
    files = {x: str(paintings.write(tmp_path / role(x), [0]) / "0.png") for x in users}
    if when == "before":
        site.owner.connection.execute(policy)
    assert site.owner.ingest(tmp_path).added == (3 if when == "before" else 1)
    site.owner.attach({files[x]: {"note": role(x), role(x): 1} for x in users[:2]})
    if when == "after":
        site.owner.connection.execute(policy)
        if not site.owner.session.has_extension:
            assert [seen(db) for db in users] == [[[], []]] * 3
            site.owner.init()

    for db in users:
        meta = {"note": role(db), role(db): 1} if db in users[:2] else {}
        assert seen(db) == [[(files[db], meta)], [(files[db], {})]]
    assert site.owner.ingest(tmp_path).unchanged == len(site.owner.images()) == 3


def test_sources_that_format_1_merged_are_parted_with_their_own_metadata(db, sql):
    db.ingest({key: paintings.png(0) for key in ("ann", "bob", "cy")})
    sql(
        """
        UPDATE blobsql.source SET meta = jsonb_build_object('owner', key, key, 'note');
        UPDATE blobsql.image
        SET meta = '{"owner": "cy", "ann": "note", "bob": "note", "cy": "note"}'
        """
    )
    db.remove("cy")
    assert sql("SELECT meta FROM blobsql.image") == [
        ({"owner": "bob", "ann": "note", "bob": "note"},)
    ]
    sql(POLICY)
    assert sql("SELECT key, meta FROM blobsql.image ORDER BY id") == [
        (key, {"owner": key, key: "note"}) for key in ("ann", "bob")
    ]


BY_COLLECTION = """
    ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON blobsql.image USING (collection = current_user);
    CREATE POLICY stock ON blobsql.image FOR SELECT USING (collection = 'stock')
"""


def test_what_a_writer_may_only_read_it_cannot_change(site):
    stock = site.owner.collection("stock")
    ids = paintings.ingest(stock, range(3), {"price": 1})
    stock.ingest(Source(paintings.png(9), "p0"))  # which retires an image
    stock.save_example("logo", stock.image("p1").blobs[0].id)
    stock.judge("like(b1)", "looks", ids, ids[:1])
    site.owner.connection.execute(BY_COLLECTION)
    tables = ["image", "source", "blob", "scene", "picture", "judgement", "example", "collection"]

    def contents():
        return [sorted(site.admin.execute(f"SELECT t::text FROM blobsql.{x} t")) for x in tables]

    before, writer = contents(), site.user("blobsql_writer")
    theirs = writer.collection("stock")
    for change in (
        lambda: theirs.remove("p1"),
        lambda: theirs.remove(ids[1]),
        lambda: theirs.attach({"p1": {"price": 0}}),
        lambda: theirs.judge("like(b1)", "looks", ids[1:], []),
        lambda: theirs.save_example("logo", stock.image("p2").blobs[0].id),
        lambda: theirs.forget_example("logo"),
        lambda: theirs.ingest(Source(paintings.png(1), "new")),
        theirs.drop,
    ):
        with pytest.raises((blobsql.UsageError, InsufficientPrivilege), match="row-level"):
            change()
    (failure,) = theirs.ingest(Source(paintings.png(9), "p1")).failed
    assert "row-level" in failure.reason and theirs.remove(retired=True) == []
    for statement in (
        *(f"DELETE FROM blobsql.{x}" for x in [*tables, "examples"]),
        f"UPDATE blobsql.source SET image_id = {ids[2]}",
        "UPDATE blobsql.blobs SET label = 'mine'",
        "UPDATE blobsql.picture SET labels = ''",
        "UPDATE blobsql.examples SET name = 'other'",
        "INSERT INTO blobsql.source (id, image_id, stamp, collection, key, name)"
        f" VALUES (99, {ids[1]}, 0, 'stock', 'mine', 'mine')",
        f"SELECT blobsql.split_sources('{{{ids[1]}}}', NULL)",
    ):
        outcome(writer, statement)
    assert contents() == before


def test_a_role_that_may_only_add_can_ingest(site):
    site.owner.connection.execute(
        """
        ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
        CREATE POLICY see ON blobsql.image FOR SELECT USING (true);
        CREATE POLICY add ON blobsql.image FOR INSERT WITH CHECK (true)
        """
    )
    writer = site.user("blobsql_writer")
    assert writer.ingest({"a": paintings.png(0), "b": paintings.png(0)}).ids == [1, 1]
    assert writer.ingest({"c": paintings.png(0)}).added == 1
    assert len(writer.query("like(b1)")) == 2


def test_a_tenant_learns_no_other_collections_name(site):
    site.owner.connection.execute(BY_COLLECTION)
    ann, bob = site.user("blobsql_writer"), site.user("blobsql_writer")
    paintings.ingest(ann.collection(role(ann)), [0])
    assert bob.create_collection(role(bob)).query("sketch(color='red')") == []
    assert [(x["name"], x["images"]) for x in bob.collections()] == [(role(bob), 0)]
    assert outcome(bob, "SELECT name FROM blobsql.collection") == [(role(bob),)]
    for name in (role(ann), "absent"):
        with pytest.raises(blobsql.UsageError, match="unknown collection"):
            bob.collection(name).query("sketch(color='red')")
        with pytest.raises(InsufficientPrivilege):
            bob.create_collection(name)
        assert outcome(bob, f"SELECT blobsql.shared_collection('{name}')") == []
    bob.collection(role(bob)).drop()
    assert [x["name"] for x in site.owner.collections()] == [role(ann)]


def test_a_newcomer_can_search_a_shared_collection_that_it_cannot_list(site):
    paintings.ingest(site.owner, [0], {"owner": "another"})
    site.owner.connection.execute(POLICY)
    newcomer = site.user("blobsql_writer")
    assert newcomer.collections() == [] and newcomer.query("sketch(color='red')") == []
    paintings.ingest(newcomer, [0], {"owner": role(newcomer)})
    assert [(x["name"], x["images"]) for x in newcomer.collections()] == [("default", 1)]


def test_a_policy_may_read_the_table_of_collections(site):
    paintings.ingest(site.owner, [0])
    site.owner.connection.execute(
        """
        ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON blobsql.image
            USING (collection IN (SELECT name FROM blobsql.collection))
        """
    )
    assert len(site.user("blobsql_reader").query("like(b1)")) == 1
