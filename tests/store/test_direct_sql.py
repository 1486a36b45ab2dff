"""SQL that changes the tables behind blobsql's back keeps answers right, or is refused."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import psycopg
import pytest

import accounts
import blobsql
import citus
import paintings
import waiting
from blobsql.client.doctor import examine
from reference import assert_top

QUERIES = ["like(b1)", "above(b1, b2) OR like(i2)", "like(b3, position=1) AND NOT like(b1)"]
POLICY = """
    ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON blobsql.image USING (meta ->> 'owner' = current_user)
"""
COLUMNS = "area, x, y, x_min, y_min, x_max, y_max, center, names, color, texture, position"
COPY_OF_B1 = f"""
    INSERT INTO blobsql.blob (image_id, shard, number, borders, shape, background, {COLUMNS})
    SELECT 9, (SELECT shard FROM blobsql.image WHERE id = 9 LIMIT 1),
        (SELECT max(number) + 1 FROM blobsql.blob WHERE image_id = 9), '', shape, background,
        {COLUMNS}
    FROM blobsql.blob WHERE id = 1
"""
MOVE_A_SHARD = """
    SELECT citus_move_shard_placement(shardid, source.nodeid, target.nodeid, 'block_writes')
    FROM pg_dist_shard JOIN pg_dist_placement USING (shardid)
    JOIN pg_dist_node source USING (groupid)
    JOIN pg_dist_node target ON target.groupid NOT IN (0, source.groupid)
    WHERE logicalrelid = 'blobsql.image'::regclass LIMIT 1
"""


def assert_right(db):
    for query in QUERIES:
        expected = dict(db.connection.execute(db.compile(query)).fetchall())
        for k in (3, None):
            assert_top(db.query(query, k), expected, k)


def faults(db):
    return [x.text for x in examine(db.connection) if x.verdict == "fault"]


@pytest.fixture(params=["server", "citus"])
def anywhere(request):
    """A database on one server or on a Citus cluster, and a function that runs SQL in it."""
    if request.param == "server":
        yield request.getfixturevalue("db"), request.getfixturevalue("sql")
        return
    coordinator = citus.coordinator()
    with citus.database(coordinator) as url:
        citus.join(url, coordinator)
        with blobsql.connect(url) as db:
            db.distribute(2)
            citus.run(url, MOVE_A_SHARD)  # which gets its triggers in another way
            yield db, partial(citus.run, url)


def test_each_change_shows_at_once_and_once_it_is_packed(anywhere):
    db, sql = anywhere
    paintings.ingest(db, range(20))
    db.compact()
    ((neighbour,),) = sql(  # Citus can't move a row to another shard
        "SELECT min(id) FROM blobsql.image"
        " WHERE id > 2 AND shard = (SELECT shard FROM blobsql.blob WHERE id = 2)"
    )
    for statement in [
        "UPDATE blobsql.image SET width = height * 9",
        "UPDATE blobsql.blob SET color = background, x = 1 - x WHERE id % 2 = 0",
        "UPDATE blobsql.scene SET color = (SELECT color FROM blobsql.blob WHERE id = 5 LIMIT 1)",
        "DELETE FROM blobsql.blob WHERE id > 10 AND id % 3 = 0",
        f"UPDATE blobsql.blob SET image_id = {neighbour}, number = 8, borders = '' WHERE id = 2",
        COPY_OF_B1,
    ]:
        before = [db.query(query, None) for query in QUERIES]
        sql(statement)
        assert [db.query(query, None) for query in QUERIES] != before, statement
        assert_right(db)
        db.compact()
        assert not sql("TABLE blobsql.pending")
        assert_right(db)
    assert faults(db) == []


def test_deleted_and_truncated_rows_leave_the_answers_at_once(anywhere):
    db, sql = anywhere
    paintings.ingest(db, range(20))
    db.save_example("kept", 1)
    sql("CREATE TABLE saved AS SELECT * FROM blobsql.scene")

    def check(query):
        expected = dict(db.connection.execute(db.compile(query)).fetchall())
        assert_top(db.query(query, None), expected, None)
        return expected

    for emptying in ("DELETE FROM blobsql.scene WHERE image_id > 5", "TRUNCATE blobsql.scene"):
        db.compact()
        sql(emptying)
        assert all(row.image_id <= 5 for row in db.query("like(:kept)", None))
        sql("INSERT INTO blobsql.scene SELECT * FROM saved ON CONFLICT DO NOTHING")
        assert len(check("like(i2)")) == 20
    db.compact()
    sql("TRUNCATE blobsql.blob")
    assert not any(check("like(:kept)").values())

    sql("TRUNCATE blobsql.image RESTART IDENTITY CASCADE")
    assert not sql("SELECT id FROM blobsql.pack") and not sql("TABLE blobsql.pending")
    assert paintings.ingest(db, range(100, 120))[0] == 1
    assert_right(db)


def test_a_change_that_is_rolled_back_leaves_no_trace(anywhere):
    db, _ = anywhere
    paintings.ingest(db, range(3))
    before = db.query("like(b1)")
    for statement in (
        "UPDATE blobsql.blob SET color = background",
        "DELETE FROM blobsql.image WHERE id = 2",
    ):
        with db.connection.transaction(force_rollback=True):
            db.connection.execute(statement)
            assert db.query("like(b1)") != before
        assert db.query("like(b1)") == before


@pytest.mark.parametrize(
    "emptying",
    [
        "TRUNCATE blobsql.image RESTART IDENTITY CASCADE",
        "DELETE FROM blobsql.image; ALTER TABLE blobsql.image ALTER id RESTART;"
        "ALTER TABLE blobsql.blob ALTER id RESTART",
    ],
)
def test_ids_may_be_used_again(db, sql, emptying):
    paintings.ingest(db, range(20))
    db.query("like(b1)")
    sql(emptying)
    for seeds in (range(100, 104), range(104, 120)):
        assert paintings.ingest(db, seeds)[0] <= 5
        assert_right(db)
    assert faults(db) == []


def test_an_image_cannot_be_moved_to_another_collection(anywhere):
    db, sql = anywhere
    paintings.ingest(db, [0])
    paintings.ingest(db, [1], collection="other")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="i1 can't move"):
        sql("UPDATE blobsql.image SET collection = 'other'")


@pytest.fixture(params=["server", "managed"])
def tenants(request, new_database):
    """The schema's owner, and two writers under a policy."""
    with ExitStack() as stack:
        url = owner_url = stack.enter_context(new_database())
        if request.param == "managed":
            owner_url = stack.enter_context(accounts.owner(url))
        owner = stack.enter_context(blobsql.connect(owner_url))
        owner.init()
        owner.connection.execute(POLICY)
        logins = [stack.enter_context(accounts.login(url, "IN ROLE blobsql_writer")) for _ in "ab"]
        yield owner, *(stack.enter_context(blobsql.connect(login)) for login in logins)


def upload(db, seeds):
    return paintings.ingest(db, seeds, {"owner": db.connection.info.user})


def test_a_tenant_cannot_spoil_anothers_index(tenants):
    owner, ann, bob = tenants
    upload(ann, range(16))
    his, *_ = upload(bob, range(16, 32))
    owner.compact()
    before = ann.query("like(b1)", None), ann.similar_pairs(0.5)

    if bob.session.has_extension:
        bob.connection.execute("SELECT blobsql.index_images('default', 16, true)")
        bob.connection.execute("SELECT blobsql.read_as_owner(), blobsql.write_as_owner()")
    for statement in (
        "INSERT INTO blobsql.pack (images, blobs, collection, digest, sample, image_ids)"
        "VALUES (1, 1, 'default', 'x', '{1}', '{1}')",
        "INSERT INTO blobsql.pack_part VALUES (1, 1, 0, 'x')",
        "INSERT INTO blobsql.pending (image_id, collection) VALUES (1, 'default')",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            bob.connection.execute(statement)
    bob.connection.execute(
        """
        INSERT INTO blobsql.blob
            (image_id, area, x, y, x_min, y_min, x_max, y_max, number, center, names, borders)
        VALUES (%s, 'NaN', 0, 0, 0, 0, 0, 0, 99, false, '11 of these', '')
        """,
        [his],
    )
    assert (ann.query("like(b1)", None), ann.similar_pairs(0.5)) == before

    ann.remove(upload(ann, range(40, 56)))
    owner.init(reindex=True)
    assert (ann.query("like(b1)", None), ann.similar_pairs(0.5)) == before
    assert len(owner.query("like(b1)", None)) == 31
    (fault,) = faults(owner)
    assert f"leaves out i{his}, whose rows are malformed" in fault


def test_set_labels_locks_images_in_order_before_it_touches_a_blob(url, db, sql):
    """So it waits for a writer that holds a lower image, and holds nothing that that one needs."""
    first, second = paintings.ingest(db, range(2))
    sql("UPDATE blobsql.image SET meta = '{\"a\": 1}' WHERE id = %s", first)  # now last in the heap
    labels = {blob: "cow" for (blob,) in sql("SELECT id FROM blobsql.blob")}
    waits = "SELECT count(*) FROM pg_locks WHERE NOT granted AND pid = %s"
    with (
        ThreadPoolExecutor(1) as pool,
        blobsql.connect(url) as labeller,
        psycopg.connect(url) as writer,
    ):
        labeller.connection.execute("SET enable_indexscan = off")  # a plan in the heap's order
        writer.execute("SELECT blobsql.lock_images(%s)", [[first]])
        labelling = pool.submit(labeller.set_labels, labels)
        waiting.until(lambda: sql(waits, labeller.connection.info.backend_pid) == [(1,)], 20)
        writer.execute("SELECT FROM blobsql.image WHERE id = %s FOR UPDATE NOWAIT", [second])
        writer.execute("SELECT FROM blobsql.blob FOR UPDATE NOWAIT")
        writer.commit()
        labelling.result()
    assert sql("SELECT DISTINCT label FROM blobsql.blob") == [("cow",)]


def test_uploads_under_a_policy_leave_few_packs(tenants):
    owner, ann, _ = tenants
    ids = [upload(ann, [seed])[0] for seed in range(40)]
    assert owner.connection.execute("SELECT count(*) FROM blobsql.pack").fetchone()[0] <= 1
    found = owner.query("like(b1)", None)
    assert sorted(row.image_id for row in found) == ids
    assert ann.query("like(b1)", None) == found
    owner.compact()
    assert not owner.connection.execute("TABLE blobsql.pending").fetchall()
    assert owner.query("like(b1)", None) == found


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("first_keeps", [True, False])
def test_two_writers_may_change_one_image_and_pack_it_at_once(url, db, sql, packed, first_keeps):
    paintings.ingest(db, range(16 if packed else 4))
    with psycopg.connect(url) as first, psycopg.connect(url) as second:
        first.execute("UPDATE blobsql.blob SET color = background WHERE id = 2")
        second.execute("UPDATE blobsql.blob SET x = 1 - x, color = background WHERE id = 3")
        for connection in (first, second):
            connection.execute("SET lock_timeout = '10s'")  # neither may wait for the other
            blobsql.connect(connection).compact()
        first.commit() if first_keeps else first.rollback()
    assert_right(db)
    db.compact()
    assert_right(db)
    held = sql("SELECT sum(images - cardinality(stale)) FROM blobsql.pack")
    assert held == sql("SELECT count(*) FROM blobsql.image")
