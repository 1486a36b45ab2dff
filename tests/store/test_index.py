"""The index follows transactions, and no state of its cache changes an answer."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import blobsql
import clusters
import paintings
from blobsql import like
from blobsql.store import catalog
from blobsql.store.index.compaction import Compactor, Limits
from blobsql.store.index.tables import Tables
from reference import Reference, assert_top

QUERY = "like(b1) AND (like(b2) OR left_of(b3, b4))"
EDITS = [
    "UPDATE blobsql.blob SET color = background, background = color WHERE image_id = {ids}",
    "UPDATE blobsql.blob SET x = 1 - x WHERE image_id = {ids}",
    "UPDATE blobsql.image SET width = 3 * height WHERE id = {ids}",
]


def packs(sql):
    return [images for (images,) in sql("SELECT images FROM blobsql.pack ORDER BY 1")]


def test_two_connections_always_get_what_brute_force_does(url):
    sides = st.sampled_from([0, 1])
    terms = st.integers(1, 4).map(like)
    queries = terms | st.builds(lambda a, b, c: a & (b | ~c), terms, terms, terms)
    seeds = iter(range(1, 10**6))
    with blobsql.connect(url) as db:
        paintings.ingest(db, [0, 10**6])  # the examples, which stay

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.connections = connections
            self.dbs = [blobsql.connect(connection) for connection in connections]

        @rule(side=sides, count=st.sampled_from([1, 3, 25]))
        def ingest(self, side, count):
            paintings.ingest(self.dbs[side], [next(seeds) for _ in range(count)])

        @rule(side=sides, query=queries, count=st.integers(1, 30), by_sql=st.booleans())
        def delete_the_best(self, side, query, count, by_sql):
            best = [row.image_id for row in self.dbs[side].query(query, count, exclude=[1, 2])]
            free = "SELECT id FROM blobsql.image WHERE id = ANY(%s) FOR UPDATE SKIP LOCKED"
            ids = [x for (x,) in self.connections[side].execute(free, (best,))]
            if by_sql:
                self.connections[side].execute(
                    "DELETE FROM blobsql.images WHERE id = ANY(%s)", (ids,)
                )
            else:
                self.dbs[side].remove(ids)

        @rule(
            side=sides, query=queries, count=st.sampled_from([1, 20]), edit=st.sampled_from(EDITS)
        )
        def edit_the_best(self, side, query, count, edit):
            best = [row.image_id for row in self.dbs[side].query(query, count, exclude=[1, 2])]
            free = "SELECT id FROM blobsql.image WHERE id = ANY(%s) FOR UPDATE SKIP LOCKED"
            self.connections[side].execute(edit.format(ids=f"ANY(ARRAY({free}))"), (best,))

        @rule(side=sides)
        def compact(self, side):
            self.dbs[side].compact()

        @rule(side=sides, keep=st.booleans())
        def end(self, side, keep):
            self.connections[side].commit() if keep else self.connections[side].rollback()

        @rule(side=sides, query=queries, k=st.sampled_from([1, 5, None]))
        def query(self, side, query, k):
            expected = Reference(self.connections[side]).scores(query)
            assert_top(self.dbs[side].query(query, k), expected, k)

        def teardown(self):
            for side in (0, 1):
                self.query(side, like(1), None)
                self.connections[side].commit()

    with psycopg.connect(url) as first, psycopg.connect(url) as second:
        connections = [first, second]
        run_state_machine_as_test(
            Machine, settings=settings(max_examples=8, stateful_step_count=20)
        )


def test_packs_merge_and_shed_deleted_images_by_themselves(db, sql):
    paintings.ingest(db, range(100))
    for seed in range(100, 135):
        paintings.ingest(db, [seed])
    assert sum(packs(sql)) == 132  # and three are pending
    assert len(packs(sql)) <= 2
    assert sql("SELECT last_value FROM blobsql.pack_id_seq")[0][0] <= 5  # not one for each upload

    sql("DELETE FROM blobsql.images WHERE id BETWEEN 2 AND 101")
    assert_top(db.query(like(1), 20), Reference(db.connection).scores(like(1)), 20)
    paintings.ingest(db, [135])
    assert sum(packs(sql)) == 32


def test_a_pack_is_judged_by_a_sample_from_all_over_it(db, sql):
    paintings.ingest(db, range(130))
    db.remove(range(66, 131))  # none of its first 64
    assert packs(sql) == [65]


def compactor(db, **limits):
    return Compactor(Tables(db.session), catalog.find(db.session, "default"), Limits(**limits))


def test_no_merge_passes_the_largest_size(db, sql):
    ids = paintings.ingest(db, range(30))
    before = db.query(QUERY)
    limited = compactor(db, max_pack_bytes=25_000)
    with db.session.transaction():
        limited.rebuild()
        count = len(packs(sql))
        limited.update(written=2**40, last_batch=True)
    assert len(packs(sql)) == count > 2
    assert sum(packs(sql)) == len(ids)
    assert db.query(QUERY) == before


def test_a_large_merge_waits_for_a_large_ingest_or_for_compact(db, sql):
    def upload(ids):
        pending = (
            "INSERT INTO blobsql.pending (collection, image_id) SELECT 'default', unnest(%s::int[])"
        )
        with db.session.transaction():
            sql(pending, ids)
            compactor(db, min_budget=1000, min_images=2).update(len(ids), last_batch=True)

    ids = paintings.ingest(db, range(90))
    sql("DELETE FROM blobsql.pack")
    upload(ids[:60])
    for image in ids[60:]:
        upload([image])
    *small, largest = packs(sql)
    assert largest == 60 and sum(small) == 30 and len(small) < 8
    before = db.query(QUERY, None)
    db.compact()
    assert packs(sql) == [90]
    assert db.query(QUERY, None) == before


def test_a_pack_of_another_version_is_rebuilt_by_init(db, sql):
    paintings.ingest(db, range(16))
    before = db.query(QUERY)
    sql("UPDATE blobsql.pack_part SET data = overlay(data PLACING 'blobsql pack 1' FROM 1)")
    digest = "(SELECT sha256(sha256(data)) FROM blobsql.pack_part)"
    sql(f"UPDATE blobsql.pack SET version = 1, digest = {digest}")
    with pytest.raises(blobsql.Error, match="another version"):
        db.query(QUERY)
    db.init()
    assert db.query(QUERY) == before


def test_a_search_widens_past_any_number_of_deleted_images(db, sql):
    paintings.ingest(db, range(400))
    example = {"q": db.blob(1).to_dict() | {"id": None}}
    ranking = [row.image_id for row in db.query("like(:q)", None, bindings=example)]
    sql("DELETE FROM blobsql.images WHERE id = ANY(%s)", ranking[:-3])
    assert [row.image_id for row in db.query("like(:q)", 1, bindings=example)] == ranking[-3:-2]


def test_paging_through_ties_neither_repeats_nor_skips(db):
    paintings.ingest(db, range(120))
    for padding in range(18):  # other bytes with the same pixels, spread over several packs
        db.ingest(blobsql.Source(paintings.png(0) + bytes(padding), labels=paintings.label_map(0)))
    everything = db.query(QUERY, None)
    assert len({row.score for row in everything[:18]}) == 1
    assert [row for skip in range(0, 140, 7) for row in db.query(QUERY, 7, skip=skip)] == everything


@pytest.fixture(scope="module")
def cluster():
    with clusters.embedded() as cluster:
        with blobsql.connect(cluster.url) as db:
            db.init()
            paintings.ingest(db, range(150))
        yield cluster


def cached(cluster):
    return sorted(cluster.data.glob("base/pgsql_tmp/pgsql_tmp_blobsql*/" + "?" * 64))


def overwrite(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size // 2))


@pytest.mark.parametrize(
    "damage",
    [
        os.unlink,
        lambda path: shutil.rmtree(path.parent.parent),
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 5000),
        overwrite,
    ],
    ids=["deleted", "folder deleted", "emptied", "shortened", "overwritten"],
)
def test_a_damaged_cache_changes_no_answer(cluster, damage):
    with blobsql.connect(cluster.url) as warm:
        expected = warm.query(QUERY)
        damage(cached(cluster)[0])
        assert warm.query(QUERY) == expected
        damage(cached(cluster)[0])
        with blobsql.connect(cluster.url) as fresh:
            assert fresh.query(QUERY) == expected
        assert warm.query(QUERY) == expected


def test_the_cache_may_vanish_at_any_moment(cluster):
    done = threading.Event()

    def vandal():
        while not done.wait(0.002):
            shutil.rmtree(cluster.data / "base/pgsql_tmp", ignore_errors=True)

    with blobsql.connect(cluster.url) as db, ThreadPoolExecutor() as pool:
        expected = db.query(QUERY)
        pool.submit(vandal)
        try:
            assert all(db.query(QUERY) == expected for _ in range(150))
        finally:
            done.set()


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="reads Linux's /proc")
def test_connections_share_one_file(cluster):
    with blobsql.connect(cluster.url) as one, blobsql.connect(cluster.url) as two:
        mapped = []
        for db in (one, two):
            assert db.query(QUERY) == db.query(QUERY)
            (maps,) = db.connection.execute("SELECT pg_read_file('/proc/self/maps')").fetchone()
            mapped.append({x.split()[4] for x in maps.splitlines() if "pgsql_tmp_blobsql" in x})
    assert mapped[0] == mapped[1] == {str(path.stat().st_ino) for path in cached(cluster)}


def test_a_replica_answers(cluster):
    with (
        clusters.embedded(replica_of=cluster) as replica,
        blobsql.connect(cluster.url) as primary,
        blobsql.connect(replica.url) as standby,
    ):
        assert standby.connection.execute("SELECT pg_is_in_recovery()").fetchone() == (True,)
        assert standby.query(QUERY) == primary.query(QUERY)


def test_a_timeout_stops_a_query_and_leaves_the_connection_usable(cluster):
    text = " OR ".join(["above(b1, b2)"] * 50)
    with blobsql.connect(cluster.url) as db:
        db.query(text)
        in_sql = partial(
            db.connection.execute, "SELECT * FROM blobsql.query(%s, k => NULL)", [text]
        )
        for search in (in_sql, partial(db.query, text, None)):
            # Local, since on a busy machine even RESET could run out of time.
            with pytest.raises(psycopg.errors.QueryCanceled), db.connection.transaction():
                db.connection.execute("SET LOCAL statement_timeout = '8ms'")
                search()
        assert len(db.query(text)) == 20


def test_long_work_keeps_asking_whether_to_stop(db, monkeypatch):
    class Cancelled(Exception):
        pass

    def check_cancel():
        raise Cancelled

    paintings.ingest(db, range(3))
    monkeypatch.setattr(db.session, "has_extension", False)
    monkeypatch.setattr(db.session, "check_cancel", check_cancel)
    for call in (
        lambda: db.query(QUERY),
        lambda: db.similar_pairs(0.5),
        lambda: db.similar_blobs(1),
    ):
        with pytest.raises(Cancelled):
            call()
