"""In a collection that tenants share, each keeps its own names, whatever images are removed."""

from contextlib import ExitStack
from types import SimpleNamespace

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege

import accounts
import blobsql
import paintings
from blobsql import UsageError
from blobsql.client.doctor import examine

SETTING = "current_setting('app.tenant', true)"
# Each tenant has a role of its own only in the first. The last looks each image up by its id.
POLICIES = {
    "role": "CREATE POLICY own ON blobsql.image USING (meta ->> 'owner' = current_user)",
    "setting": f"""
        ALTER TABLE blobsql.image ADD tenant text DEFAULT {SETTING};
        CREATE POLICY own ON blobsql.image USING (tenant = {SETTING})
    """,
    "table": f"""
        CREATE TABLE private (id bigint REFERENCES blobsql.image ON DELETE CASCADE, tenant text);
        GRANT SELECT ON private TO PUBLIC;
        CREATE POLICY own ON blobsql.image USING (
            NOT EXISTS (SELECT FROM private WHERE private.id = image.id AND tenant <> {SETTING})
        )
    """,
}


@pytest.fixture
def site(request, url, db, sql):
    """Ann and Bob, each with three photos in `default`, and `hers`, a blob of each of Ann's."""
    policy = getattr(request, "param", "setting")
    sql(f"ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY; {POLICIES[policy]}")
    with ExitStack() as stack:

        def login():
            return stack.enter_context(accounts.login(url, "IN ROLE blobsql_writer"))

        def connect(address, tenant):
            connected = stack.enter_context(blobsql.connect(address))
            connected.connection.execute(f"SET app.tenant = {tenant}")
            return connected

        app = login()
        ann, bob = connect(app, "ann"), connect(login() if policy == "role" else app, "bob")
        for tenant, name, seeds in ((ann, "ann", range(3)), (bob, "bob", range(3, 6))):
            ids = paintings.ingest(tenant, seeds, {"owner": tenant.connection.info.user})
            if policy == "table":
                sql("INSERT INTO private SELECT unnest(%s::bigint[]), %s", ids, name)
        hers = [ann.image(f"p{n}").blobs[0].id for n in range(3)]
        yield SimpleNamespace(ann=ann, bob=bob, hers=hers, another=lambda x: connect(login(), x))


def names(db):
    return [x for (x,) in db.connection.execute("SELECT name FROM blobsql.examples ORDER BY 1")]


@pytest.mark.parametrize("site", POLICIES, indirect=True)
def test_removing_photos_neither_locks_a_tenant_out_nor_passes_its_names_on(site):
    ann, bob, hers = site.ann, site.bob, site.hers
    ann.teach("taught", hers[:2], hers[2:])
    ann.save_example("saved", hers[0])
    ann.save_example("uploaded", ann.segment(paintings.paint(9)).blobs[0])

    ann.remove("p2")
    assert len(ann.query(":taught")) == 2
    ann.teach("taught", bad=hers[1])
    ann.remove(["p0", "p1"])
    assert (names(ann), names(bob)) == (["saved", "taught", "uploaded"], [])
    for name in names(ann):
        with pytest.raises(UsageError, match="unbound name"):
            bob.query(f":{name}")
        with pytest.raises(UsageError, match="is taken"):
            bob.teach(name, bob.image("p3").blobs[0].id)

    ann.connection.execute("UPDATE blobsql.examples SET name = 'renamed' WHERE name = 'saved'")
    for name in ("renamed", "taught", "uploaded"):
        ann.forget_example(name)
    assert names(ann) == []


@pytest.mark.parametrize(
    "removal", ["DELETE FROM blobsql.image", "TRUNCATE blobsql.image RESTART IDENTITY CASCADE"]
)
def test_a_name_stays_with_whoever_last_had_its_images(site, db, sql, removal):
    db.teach("made_for_ann", site.hers[0], site.hers[1])
    db.save_example("handed_over", site.hers[2])
    sql("UPDATE blobsql.image SET tenant = 'bob' WHERE key = 'p2'")
    sql(removal)
    paintings.ingest(site.bob, range(3, 6))  # which after TRUNCATE get the ids that Ann's had
    assert names(site.ann) == names(site.another("ann")) == ["made_for_ann"]
    assert names(site.bob) == ["handed_over"]

    db.save_example("made_for_ann", site.bob.image("p3").blobs[0].id)
    assert names(site.ann) == []


def test_a_column_that_a_removed_image_never_had_does_not_count_as_null(site, db, sql):
    db.save_example("hers", site.hers[0])
    db.remove("p0")
    sql(
        "ALTER TABLE blobsql.image ADD team text DEFAULT 'some';"
        "CREATE POLICY unassigned ON blobsql.image USING (team IS NULL)"
    )
    assert (names(site.ann), names(site.bob)) == (["hers"], [])


def test_an_administrator_hands_over_a_name_that_has_no_image(site, db, sql):
    db.save_example("logo", db.segment(paintings.paint(9)).blobs[0])
    assert names(site.ann) == []
    assert [x.verdict for x in examine(db.connection) if ":logo" in x.text] == ["note"]
    (tenant,) = site.ann.connection.execute("SELECT blobsql.tenant()").fetchone()
    sql("UPDATE blobsql.examples SET owner = %s", tenant)
    assert (names(site.ann), names(site.bob)) == (["logo"], [])

    db.save_example("logo", site.bob.image("p3").blobs[0].id)
    assert (names(site.ann), names(site.bob)) == ([], ["logo"])


def test_a_tenant_cannot_put_a_name_among_anothers(site):
    site.ann.save_example("hers", site.hers[0])
    site.ann.save_example("uploaded", site.ann.segment(paintings.paint(9)).blobs[0])
    (bob,) = site.bob.connection.execute("SELECT blobsql.tenant()").fetchone()
    site.ann.connection.execute("UPDATE blobsql.examples SET owner = %s", [bob])
    with pytest.raises(InsufficientPrivilege):
        sql = "UPDATE blobsql.examples SET image_id = %s"
        site.ann.connection.execute(sql, [site.bob.image_id("p3")])
    assert (names(site.ann), names(site.bob)) == (["hers", "uploaded"], [])


def test_debugging_output_does_not_show_the_row_of_a_removed_image(site, db):
    db.save_example("hers", site.hers[0])
    db.attach({"p0": {"note": "~" * 20}})
    db.remove("p0")
    printed = []
    connection = site.bob.connection
    connection.add_notice_handler(lambda notice: printed.append(notice.message_detail or ""))
    connection.execute("SET client_min_messages = log; SET debug_print_plan = on")
    assert names(site.bob) == [] and printed
    assert "126 126 126 126" not in " ".join(" ".join(printed).split())  # the bytes of "~~~~"


def test_a_removal_does_not_wait_for_names_of_other_images(site, db, url):
    site.ann.save_example("hers", site.hers[0])
    with psycopg.connect(url) as writer:
        writer.execute("UPDATE blobsql.examples SET words = 'dog'")
        db.connection.execute("SET lock_timeout = '1s'")
        assert len(db.remove("p1")) == 1
