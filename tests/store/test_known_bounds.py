"""Word tables and the cache of bounds save work, and change no answer."""

import re
import shutil

import numpy as np
import pytest

import accounts
import blobsql
import crowd
from blobsql.engine import known_bounds, word_scores
from blobsql.store import catalog, index, vocabularies
from blobsql.store.index import packs
from blobsql.store.index.bounds_cache import BoundsCache
from blobsql.store.index.tables import Tables

# It overwrites the start of every entry's value.
DAMAGE = """
import os
with cache.open("r+b") as file:
    for offset in range(0, cache.stat().st_size, 4096):
        if any(os.pread(file.fileno(), 8, offset)):
            os.pwrite(file.fileno(), bytes(1200), offset + 32)
"""


@pytest.fixture(scope="module")
def url(new_database, tmp_path_factory):
    with new_database() as url:
        with blobsql.connect(url) as db:
            db.init()
            crowd.fill(db, tmp_path_factory.mktemp("towers"))
        yield url


@pytest.fixture
def client(url):
    """A connection that searches in this process, with an empty cache."""
    with blobsql.connect(url) as db:
        db.session.has_extension = False
        (db.session.cache_folder() / "bounds").unlink(missing_ok=True)
        yield db


@pytest.fixture
def compared(monkeypatch):
    """A list of how many rows each step of tightening has compared in full."""
    counts, compare = [], known_bounds.BestCosines._best_of
    monkeypatch.setattr(
        known_bounds.BestCosines, "_best_of", lambda *x: counts.append(len(x[1])) or compare(*x)
    )
    return counts


def in_server(sql, code):
    """Run Python in the backend, with `cache` as the path of its cache of bounds."""
    start = "from blobsql.server import plpython; cache = plpython._cache_folder() / 'bounds'"
    sql(f"DO $$\n{start}\n{code}\n$$ LANGUAGE plpython3u")


def test_answers_are_exact_when_the_cache_is_cold_warm_damaged_or_gone(db, sql):
    crowd.assert_exact(db)
    crowd.assert_exact(db)
    in_server(sql, DAMAGE)
    crowd.assert_exact(db, crowd.QUERIES[1::3])
    in_server(sql, "cache.unlink()")
    crowd.assert_exact(db, crowd.QUERIES[2::3])


def test_answers_are_exact_when_entries_evict_each_other(client, monkeypatch):
    monkeypatch.setattr(BoundsCache.__new__, "__defaults__", (2**13,))
    crowd.assert_exact(client)
    assert (client.session.cache_folder() / "bounds").stat().st_size <= 2**13


def test_a_word_or_a_term_that_any_connection_searched_for_is_not_compared_again(
    client, url, compared
):
    def scored(db, query):
        return {x["stage"]: x["images"] for x in db.profile(query, 3)}["scored"]

    assert scored(client, "'dog' AND NOT 'cat'") < 20 and not compared
    counted = scored(client, "count(b70) >= 3")
    client.query("b200", 3)
    assert sum(compared)
    compared.clear()
    with blobsql.connect(url) as other:
        other.session.has_extension = False
        assert scored(other, "b200") < 20
        assert scored(other, "count(b70) >= 3") <= min(counted, 40)
    assert sum(compared) < 10 * crowd.BLOBS


@pytest.mark.parametrize("query", ["label('x')", "NOT label('x')", "'dog' AND named('x.jpg')"])
def test_images_that_all_tie_are_not_all_scored(client, query):
    assert [x.image_id for x in client.query(query, 3)] == [1, 2, 3]
    stages = {x["stage"]: x["images"] for x in client.profile(query, 3)}
    assert stages["scored"] < crowd.IMAGES / 4


def test_a_changed_image_is_scored_afresh(client):
    last = client.query("b200", None)[-1].image_id
    assert last != client.query("b200", 2)[1].image_id
    with client.connection.transaction(force_rollback=True):
        client.connection.execute(
            "UPDATE blobsql.blob SET objects = (SELECT objects FROM blobsql.blob WHERE id = 200) "
            "WHERE image_id = %s",
            [last],
        )
        assert last in [x.image_id for x in client.query("b200", 2)]
        index.compact(client.session, "default")
        assert last in [x.image_id for x in client.query("b200", 2)]


def test_facets_from_the_word_table_count_what_queries_find(client):
    collection = catalog.find(client.session, "default")
    (pack,) = packs.open_packs(Tables(client.session), collection)
    words = vocabularies.word_list(client.session, collection)
    table = pack.tables["blob"].words["objects"]
    assert table.shown(words)[0].all() and table.levels.shape == (len(words.codes), crowd.IMAGES)
    for among in (None, list(range(1, crowd.IMAGES, 3))):
        given = client.facets(words=["dog", "red ball", "sky"], among=among)
        for row in [*client.facets(k=8, among=among), *given]:
            found = client.query(f"'{row['word']}'", min_score=0.5, among=among)
            assert row["images"] == len(found)
    # A release may change a word's curve, and with it the cosine of its cutoff.
    moved = type(words)(words.feature, words.codes, words.cutoffs + 0.001)
    assert not table.shown(moved)[0].any()


def test_other_words_are_counted_by_a_scan_as_by_comparing_every_blob(client, monkeypatch):
    collection = catalog.find(client.session, "default")
    (pack,) = packs.open_packs(Tables(client.session), collection)
    blobs = pack.tables["blob"].columns["objects"].codes[69:2000:345]
    words = {str(n): x.tobytes() for n, x in enumerate(blobs)}
    vocabulary = word_scores.Vocabulary.of(collection.recipe, "objects", words)
    images = np.arange(0, len(pack), 2)
    scanned = vocabulary.shown(pack, images, lambda: None)
    monkeypatch.setattr(word_scores, "_MAX_SCANNED", 0)
    assert np.array_equal(scanned, vocabulary.shown(pack, images, lambda: None))
    assert np.bitwise_count(scanned).sum() > 20


def test_each_tenant_has_its_own_entries(url, db, sql):
    def entries():
        in_server(sql, "plpy.execute(f'SET app.filled = {cache.stat().st_blocks}')")
        return int(sql("SHOW app.filled")[0][0])

    db.query("'red ball'", 3)
    policy = "ALTER POLICY own ON blobsql.image USING ({})".format
    sql(
        """
        ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON blobsql.image USING (key = current_setting('app.tenant'));
        CREATE FUNCTION is_mine(key text) RETURNS boolean LANGUAGE sql IMMUTABLE
            RETURN key = current_setting('app.tenant')
        """
    )
    try:
        with accounts.login(url, "IN ROLE blobsql_reader") as login, blobsql.connect(login) as app:

            def adds_entries(tenant, query):
                app.connection.execute(f"SET app.tenant = {tenant}")
                before, found = entries(), app.query(query, 3)
                assert {x.key for x in found} == {str(tenant)}
                return entries() > before

            assert [adds_entries(x, "'red ball'") for x in (0, 0, 1, 1)] == [True, False] * 2
            crowd.assert_exact(app, [x for x in crowd.QUERIES if not re.search(r"b\d", x)])
            crowd.assert_exact(app, ["'red ball' AND NOT 'dog'"] * 2)
            sql(policy("is_mine(key)"))  # which gives no way to tell tenants apart
            assert not adds_entries(0, "'green square'")
    finally:
        sql(
            "ALTER TABLE blobsql.image DISABLE ROW LEVEL SECURITY; DROP POLICY own ON blobsql.image"
        )


def test_the_cache_is_bounded_and_gives_back_only_what_was_put(tmp_path):
    cache, random = BoundsCache(tmp_path, b"scope", 2**20), np.random.default_rng(0)
    values = {b"%d" % n: random.bytes(int(2 ** random.uniform(0, 17))) for n in range(400)}
    for key, value in values.items():
        cache.put(key, value)
        assert cache.get(key, len(value)) == value
        assert cache._replace(scope=b"other").get(key, len(value)) is None
    found = [cache.get(key, len(value)) for key, value in values.items()]
    assert all(x in (None, value) for x, value in zip(found, values.values(), strict=True))
    assert 10 < sum(map(bool, found)) < 300
    cache.put(b"too large", bytes(2**20))
    assert (tmp_path / "bounds").stat().st_size <= 2**20

    shutil.rmtree(tmp_path)
    cache.put(b"0", b"lost")
    assert cache.get(b"0", 4) is None
