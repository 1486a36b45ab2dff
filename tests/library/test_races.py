"""Writers on several connections end as some order of their calls would."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from hashlib import sha256
from itertools import permutations
from threading import Barrier

import psycopg
import pytest
from psycopg import IsolationLevel

import blobsql
import paintings
import waiting
from blobsql import Source

PHOTOS = [paintings.png(seed, (24, 16)) for seed in range(4)]
HASHES = {sha256(photo).digest(): number for number, photo in enumerate(PHOTOS)}
WRITERS = 4


def upload(key, photo, meta=None):
    return lambda db: db.ingest(Source(PHOTOS[photo], key, meta))


def stored(sql):
    """Return each key's photo and metadata, having checked what must hold of any state."""
    assert not sql(
        """
        SELECT * FROM blobsql.image, LATERAL (
            SELECT count(*), bool_or(source.key = image.key) AS shown
            FROM blobsql.source WHERE image_id = image.id
        ) sources
        WHERE retired <> (count = 0) OR shared <> (count > 1) OR NOT shown
            OR retired AND NOT EXISTS (SELECT FROM blobsql.source WHERE source.id = former)
            OR NOT EXISTS (SELECT FROM blobsql.picture WHERE image_id = image.id)
        """
    )
    rows = sql(
        "SELECT s.key, hash, i.meta FROM blobsql.sources s JOIN blobsql.image i ON id = image_id"
    )
    assert len({key for key, *_ in rows}) == len(rows)
    return {key: (HASHES[digest], meta) for key, digest, meta in rows}


@pytest.fixture
def race(url, db):
    """Run one call in an open transaction, and commit it once a second call has had to wait."""

    def run(first, second):
        with psycopg.connect(url) as held, ThreadPoolExecutor(1) as pool:
            first(blobsql.connect(held))
            late = pool.submit(second, db)
            with psycopg.connect(url, autocommit=True) as watcher:
                blocked = "SELECT true FROM pg_locks WHERE NOT granted AND pid = %s"
                pid = (db.connection.info.backend_pid,)
                waiting.until(lambda: late.done() or watcher.execute(blocked, pid).fetchone(), 180)
            assert not late.done(), late.result()
            held.commit()
            return late.result()

    return run


def test_removing_a_key_spares_another_that_is_just_getting_its_photo(db, sql, race):
    upload("A", 0)(db)
    assert [x.kept for x in race(upload("B", 0), lambda db: db.remove("A"))] == [True]
    assert stored(sql) == {"B": (0, {})}


def test_a_photo_that_is_just_being_removed_is_stored_again(db, sql, race):
    upload("old", 0)(db)
    batch = {"new": PHOTOS[0], "other": PHOTOS[1]}
    assert race(lambda db: db.remove("old"), lambda db: db.ingest(batch)).added == 2
    assert stored(sql) == {"new": (0, {}), "other": (1, {})}


def test_a_picture_that_is_removed_while_new_bytes_of_it_are_decoded_is_stored_again(db, sql, race):
    upload("doc", 0)(db)
    padded = Source(PHOTOS[0] + b"\0", "doc")  # the worker finds the picture unchanged
    assert race(lambda db: db.remove("doc"), lambda db: db.ingest(padded)).added == 1
    assert db.image("doc").blobs


def test_an_edit_that_is_being_undone_is_not_removed_as_retired(db, sql, race):
    first, second = (upload("doc", n, {"caption": "x"})(db).ids[0] for n in (0, 1))
    gone = race(upload("doc", 0), lambda db: db.remove(retired=True))
    assert [x.id for x in gone] == [second] and db.image_id("doc") == first
    assert stored(sql) == {"doc": (0, {"caption": "x"})}


@pytest.mark.parametrize("known", [True, False])
def test_of_two_uploads_to_one_key_the_later_stays(db, sql, race, known):
    upload("avatar" if known else "other", 2)(db)
    race(upload("avatar", 0, {"a": 1}), upload("avatar", 1))
    assert stored(sql)["avatar"] == (1, {"a": 1})
    db.remove("avatar")
    assert sql("SELECT count(*) FROM blobsql.image") == [(0 if known else 1,)]


def test_metadata_attached_during_an_edit_reaches_the_new_image(db, sql, race):
    upload("doc", 0)(db)
    race(upload("doc", 1), lambda db: db.attach({"doc": {"a": 1}}))
    race(lambda db: db.attach({"doc": {"b": 2}}), upload("doc", 2))
    assert stored(sql) == {"doc": (2, {"a": 1, "b": 2})}


def test_a_drop_and_an_ingest_in_either_order(db, sql, race):
    upload("A", 0)(db)
    race(upload("B", 1), lambda db: db.collection().drop())
    assert db.collections() == []
    upload("A", 0)(db)
    assert race(lambda db: db.collection().drop(), upload("B", 0)).added == 1
    assert stored(sql) == {"B": (0, {})}


def test_of_two_first_saves_of_a_name_the_later_stays(db, race):
    ids = paintings.ingest(db, range(2))
    first, second = (db.image(image).blobs[0].id for image in ids)
    race(lambda db: db.save_example("e", first), lambda db: db.save_example("e", second))
    assert db.query(":e")[0].image_id == ids[1]
    with pytest.raises(blobsql.UsageError, match="unknown"):
        race(lambda db: db.collection().drop(), lambda db: db.save_example("f", first))


def test_judging_an_image_that_is_being_removed_finds_it_unknown(db, race):
    (image,) = upload("A", 0)(db).ids
    with pytest.raises(blobsql.UsageError, match="unknown image"):
        race(lambda db: db.remove("A"), lambda db: db.judge("b1", "looks", [image], []))


def test_writers_of_other_keys_and_photos_do_not_wait(url, db):
    upload("A", 0)(db)
    with psycopg.connect(url) as held:
        upload("B", 1)(blobsql.connect(held))
        db.connection.execute("SET lock_timeout = '20s'")
        assert upload("C", 2)(db).added == 1 and len(db.remove("A")) == 1
    assert [row["images"] for row in db.collections()] == [2]


def modelled(state, call):
    """Return the state after a call, and whether the call succeeds.

    A state is None without a collection. Else it gives each key's photo, its image's metadata,
    and the metadata that it last came with.
    """
    match call:
        case "ingest", key, photo, meta:
            before = (state or {}).get(key, (None, {}, None))
            if (before[0], before[2]) == (photo, meta):
                return state, True
            return (state or {}) | {key: (photo, before[1] | meta, meta)}, True
        case "attach", key, meta if key in (state or {}):
            photo, before, given = state[key]
            return state | {key: (photo, before | meta, given)}, True
        case "remove", key if key in (state or {}):
            return {other: x for other, x in state.items() if other != key}, True
        case ("clear",):
            return state, True
        case ("drop",) if state is not None:
            return None, True
    return state, False


def perform(db, call):
    match call:
        case "ingest", key, photo, meta:
            assert not upload(key, photo, meta)(db).failed
        case "attach", key, meta:
            assert db.attach({key: meta}).images == 1
        case "remove", key:
            assert db.remove(key)
        case ("clear",):
            db.remove(retired=True)
        case ("drop",):
            db.collection().drop()


def draw(chance):
    key, photo = chance.choice("ABC"), chance.randrange(3)
    meta = {chance.choice("xy"): chance.randrange(2)}
    calls = [("ingest", key, photo, {}), ("ingest", key, photo, meta), ("attach", key, meta)]
    return chance.choices([*calls, ("remove", key), ("clear",), ("drop",)], [8, 3, 3, 4, 1, 1])[0]


@pytest.mark.parametrize(
    ("seed", "isolation"),
    [(1, None), (2, None), (3, IsolationLevel.REPEATABLE_READ)],
    ids=["one", "two", "repeatable read"],
)
def test_racing_calls_end_as_some_order_of_them_would(url, db, sql, seed, isolation):
    chance, start = random.Random(seed), Barrier(WRITERS)

    def attempt(connection, call, pause):
        """Make a call in a transaction that lingers, as an application's does."""
        start.wait()
        while True:
            try:
                with connection.transaction():
                    perform(blobsql.connect(connection), call)
                    time.sleep(pause)
                return True
            except blobsql.UsageError:
                return False
            except psycopg.errors.SerializationFailure:
                assert isolation

    with ExitStack() as stack, ThreadPoolExecutor(WRITERS) as pool:
        connections = [stack.enter_context(psycopg.connect(url)) for _ in range(WRITERS)]
        for connection in connections:
            connection.isolation_level = isolation
        state = None
        for _ in range(25):
            calls = [draw(chance) for _ in connections]
            pauses = [chance.uniform(0, 0.03) for _ in connections]
            results = list(pool.map(attempt, connections, calls, pauses))

            found = stored(sql) if (collections := db.collections()) else None
            given = dict(sql("SELECT key, meta FROM blobsql.sources"))
            found = found and {key: (*x, given[key]) for key, x in found.items()}
            assert found in endings(state, calls, results), json.dumps([state, calls, results])
            state = found
            if collections:
                live = {x.id for x in db.images()}
                assert collections[0]["images"] == len(live)
                assert {x.image_id for x in db.query("sketch(color='red')", None)} == live


def endings(state, calls, results):
    """Yield the last state of each order of the calls in which they have these results."""
    for order in permutations(zip(calls, results, strict=True)):
        now, fits = state, True
        for call, result in order:
            now, expected = modelled(now, call)
            fits &= expected == result
        if fits:
            yield now
