"""Writers, rollbacks and killed workers, interleaved at random on one followed table.

At every step, no transaction finds an image that differs from the table as it sees it. Once the
queue is empty, the collection equals the table. BLOBSQL_TEST_SEEDS=50 makes the test longer.
"""

import os
from contextlib import ExitStack, closing, suppress
from random import Random

import psycopg
import pytest

import blobsql
import listings
from blobsql.client.connection import ClientSession
from blobsql.library.follow_worker import FollowWorker
from blobsql.library.roots import Roots

STEPS, KEYS, PICTURES = 250, 8, 5
# Each with its weight. `a` and `b` are keys.
STATEMENTS = {
    "INSERT INTO listings VALUES (%(a)s, %(photo)s, %(title)s)": 5,
    "INSERT INTO listings SELECT n, %(photo)s FROM generate_series(%(a)s::int, %(b)s) n "
    "ON CONFLICT DO NOTHING": 4,
    "INSERT INTO listings VALUES (%(a)s, %(photo)s) "
    "ON CONFLICT (id) DO UPDATE SET photo = excluded.photo": 2,
    "UPDATE listings SET photo = %(photo)s WHERE id = %(a)s": 4,
    "UPDATE listings SET photo = NULL WHERE id = %(a)s": 1,
    "UPDATE listings SET title = %(title)s WHERE id IN (%(a)s, %(b)s)": 3,
    "UPDATE listings SET price = %(b)s": 1,
    "UPDATE listings SET id = %(b)s WHERE id = %(a)s": 4,
    "UPDATE listings SET id = %(b)s, title = %(title)s WHERE id = %(a)s": 2,
    "UPDATE listings SET id = %(b)s, photo = %(photo)s WHERE id = %(a)s": 2,
    "UPDATE listings SET id = id - 1 WHERE id > %(a)s": 1,
    "DELETE FROM listings WHERE id = %(a)s": 4,
    "DELETE FROM listings WHERE id BETWEEN %(a)s AND %(b)s": 1,
    "TRUNCATE listings": 0.4,
    "BEGIN": 6,
    "BEGIN ISOLATION LEVEL REPEATABLE READ": 2,
    "COMMIT": 8,
    "ROLLBACK": 4,
}
GAVE_WAY = (
    psycopg.errors.UniqueViolation,
    psycopg.errors.LockNotAvailable,
    psycopg.errors.SerializationFailure,
)


def connect(url):
    """Return a connection that gives up on a lock, whose holder can't move meanwhile."""
    return psycopg.connect(url, autocommit=True, options="-c lock_timeout=2ms")


class Worker:
    """A worker that moves one stage at a time, and can be killed between any two."""

    def __init__(self, url):
        self.url = url
        self.start()

    def start(self):
        self.connection = connect(self.url)
        self.worker = FollowWorker(Roots([]), jobs=0, once=True, wake=lambda: None)
        self.worker.connected(ClientSession(self.connection))

    def step(self):
        with suppress(psycopg.errors.LockNotAvailable):
            self.worker.step()
        assert not self.worker.errors

    def close(self):
        self.connection.close()


@pytest.mark.parametrize("seed", range(int(os.environ.get("BLOBSQL_TEST_SEEDS", 1))))
@pytest.mark.parametrize("table", ["TABLE", "PARTITIONED"])
def test_the_collection_is_never_stale_and_catches_up(db, sql, url, table, seed, monkeypatch):
    monkeypatch.setattr("blobsql.library.follow_worker._LOCK_PAUSE_SECONDS", 0)
    random, searchable = Random(f"{table} {seed}"), 0
    sql(getattr(listings, table))
    listings.insert(db.connection, range(4))
    sql(listings.FOLLOW)
    listings.settle(db)
    with ExitStack() as stack:
        writers = [stack.enter_context(connect(url)) for _ in range(2)]
        workers = [stack.enter_context(closing(Worker(url))) for _ in range(2)]
        for step in range(STEPS):
            writer, worker, chance = random.choice(writers), random.choice(workers), random.random()
            if chance < 0.04:
                worker.close()
                worker.start()
            elif chance < 0.45:
                worker.step()
            else:
                (statement,) = random.choices(list(STATEMENTS), STATEMENTS.values())
                values = {"a": random.randrange(KEYS), "b": random.randrange(KEYS)}
                values |= {"photo": listings.photo(random.randrange(PICTURES)), "title": f"t{step}"}
                try:
                    writer.execute(statement, values)
                except (*GAVE_WAY, psycopg.errors.ActiveSqlTransaction):
                    writer.execute("ROLLBACK")
            for connection in writers:
                try:
                    assert listings.stale(connection) == [], step
                except psycopg.errors.LockNotAvailable:  # behind a TRUNCATE
                    connection.execute("ROLLBACK")
            if step % 10 == 0:
                with suppress(psycopg.errors.LockNotAvailable):
                    keys = writer.execute("SELECT key FROM blobsql.images ORDER BY 1").fetchall()
                    assert listings.found(blobsql.connect(writer)) == [key for (key,) in keys]
                    searchable += len(keys)
    assert searchable > STEPS / 25  # or nothing could have been stale
    listings.settle(db)
    assert listings.found(db) == sorted(
        key for (key,) in sql("SELECT id::text FROM listings WHERE photo IS NOT NULL")
    )
    assert sql("SELECT images FROM blobsql.collections") == [(len(listings.found(db)),)]
    assert sql("SELECT count(*) FROM blobsql.source") == [(len(listings.found(db)),)]
