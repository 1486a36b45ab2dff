"""Phrases in a database: the same everywhere, stored once, and out of other tenants' reach."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

import accounts
import blobsql
import clusters
import paintings
import towers
from blobsql import disk_cache
from blobsql.errors import Error, UsageError
from blobsql.procedures import phrases
from blobsql.server import embedded
from blobsql.store import catalog, text_models
from blobsql.vision import features
from blobsql.vision.words.conversion import converted
from blobsql.vision.words.text_encoder import TextEncoder
from waiting import until

QUERY = "'red ball' AND NOT '犬'"


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return towers.write(tmp_path_factory.mktemp("towers"))


def create(db, name, options):
    return db.create_collection(name, "objects", options)


def fill(db, options):
    things = create(db, "things", options)
    with ThreadPoolExecutor(1) as executor:
        assert not things.ingest(map(paintings.png, range(3)), executor=executor, jobs=1).failed
    return things


def described(db, *texts, collection="things"):
    """Return descriptors as a client computes them."""
    found = phrases.descriptors(db.session, catalog.find(db.session, collection), texts)
    return [descriptors["objects"] for descriptors in found]


def searched(url, query=QUERY):
    """Return what plain SQL finds, on a new connection."""
    with psycopg.connect(url) as connection:
        sql = "SELECT image_id, score FROM blobsql.query(%s, collection => 'things')"
        return connection.execute(sql, [query]).fetchall()


def stored_bytes(db):
    sql = "SELECT coalesce(sum(length(data)), 0) FROM blobsql.words_part"
    return db.connection.execute(sql).fetchone()[0]


def test_a_descriptor_is_the_recipes_function_of_the_towers_that_have_room(db, options):
    create(db, "things", options)
    recipe, feature = catalog.stored_recipe(db.session, "things"), features.find("objects")

    def expected(phrase, roles):
        outputs = {}
        for role in roles:
            tower = TextEncoder(dict(converted(Path(options[role]))))
            tokens = tower.tokens(feature.words.prompts(recipe)[role].format(phrase))
            outputs[role] = tower.output(tokens)[None]
        return feature.space.encode(feature.words.describe(recipe, outputs)[0])

    long = "red " * 20 + "ball"
    assert described(db, long, " Red  BALL", "{0}", long) == [
        expected(long, ["model"]),
        expected("red ball", options),
        expected("{0}", options),
        expected(long, ["model"]),
    ]


def test_a_phrase_is_read_to_its_end_or_refused(db, options):
    create(db, "things", options)
    dog, cat = described(db, "red " * 57 + "dog", "red " * 57 + "cat")
    assert dog != cat
    with pytest.raises(UsageError, match=r"column 9; the phrase is too long \(59 words.*is 58\)"):
        db.collection("things").query("dog and " + "red " * 58 + "dog")


def test_a_recipe_without_words_names_one_with_them(db):
    db.create_collection("things", "blobworld")
    assert described(db) == [] and stored_bytes(db) == 0
    with pytest.raises(UsageError, match=r"blobworld can't search by words\n.*objects"):
        described(db, "dog")


def test_sql_the_client_and_a_restored_dump_agree(db, url, options, new_database):
    things = fill(db, options)
    expected = searched(url)
    assert len({score for _, score in expected}) == 3
    compiled = db.connection.execute(things.compile(QUERY)).fetchall()
    assert dict(compiled) == pytest.approx(dict(expected), rel=1e-4)

    db.session.has_extension = False
    found = [(row.image_id, row.score) for row in things.query(QUERY)]
    assert found == [pytest.approx(row) for row in expected]

    script = subprocess.check_output([embedded.program("pg_dump"), "-d", url])
    with new_database() as copy:
        command = [embedded.program("psql"), "-Xq", "--set=ON_ERROR_STOP=1", "-d", copy]
        subprocess.run(command, input=script, check=True, stdout=subprocess.DEVNULL)
        with accounts.login(copy, "IN ROLE blobsql_reader") as reader:
            assert searched(reader) == expected


def test_a_replica_reads_new_phrases_without_torch(options):
    with clusters.embedded() as primary:
        with blobsql.connect(primary.url) as db:
            db.init()
            fill(db, options)
            db.connection.execute(
                "CREATE FUNCTION modules() RETURNS text[] LANGUAGE plpython3u "
                "AS 'import sys; return list(sys.modules)'"
            )
        with clusters.embedded(replica_of=primary) as replica:
            assert searched(replica.url) == searched(primary.url)
            with psycopg.connect(replica.url) as connection:
                connection.execute("SELECT blobsql.query('red sky', collection => 'things')")
                (loaded,) = connection.execute("SELECT modules()").fetchone()
    assert "blobsql.vision.words.text_encoder" in loaded
    assert not {"torch", "transformers", "tokenizers", "safetensors", "PIL"} & set(loaded)


def test_a_phrase_is_computed_once_for_all_connections(db, url, options):
    create(db, "things", options)
    expected = described(db, "a dog")
    shutil.rmtree(model := db.session.cache_folder() / "words")
    with blobsql.connect(url) as other:
        assert described(other, "A DOG ") == expected and not model.exists()
        assert described(other, "a cat") != expected and model.exists()


def test_a_word_of_the_vocabulary_needs_no_model_and_means_what_the_model_says(db, options):
    create(db, "things", options)
    (listed,) = described(db, " Dog")
    assert not (db.session.cache_folder() / "words").exists()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(phrases.vocabularies, "descriptors", lambda *_: {})
        shutil.rmtree(db.session.cache_folder())
        (read,) = described(db, "dog")
    space = features.find("objects").space
    assert space.decode(listed) @ space.decode(read) > 0.99


def test_one_tenants_phrase_is_not_cached_for_another(db, url, sql, options):
    def runs_the_model(tenant, collection="things"):
        shutil.rmtree(model := db.session.cache_folder() / "words", ignore_errors=True)
        app.connection.execute(f"SET app.tenant = {tenant}")
        described(app, "a dog", collection=collection)
        return model.exists()

    create(db, "things", options)
    create(db, "others", options)
    with accounts.login(url, "IN ROLE blobsql_reader") as login, blobsql.connect(login) as app:
        assert [runs_the_model("ann", x) for x in ("things", "others", "things")] == [1, 1, 0]
        sql(
            "ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;"
            "CREATE POLICY own ON blobsql.image USING (key = current_setting('app.tenant'))"
        )
        assert [runs_the_model(x) for x in ("ann", "bob", "ann", "bob")] == [1, 1, 0, 0]
        sql("ALTER POLICY own ON blobsql.image USING (key = current_setting(collection, true))")
        assert [runs_the_model("ann") for _ in range(2)] == [1, 1]


def test_a_damaged_cache_is_made_again(db, options):
    create(db, "things", options)
    expected = described(db, "a dog", "a cat")
    for path in db.session.cache_folder().glob("*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert described(db, "a dog", "a cat") == expected


def test_a_cancel_stops_a_pass_and_keeps_the_finished_ones(db, options, monkeypatch):
    create(db, "things", options)
    texts = [f"dog {n}" for n in range(40)]
    checks = iter(range(len(texts) + 100))
    monkeypatch.setattr(db.session, "check_cancel", lambda: next(checks))
    with pytest.raises(RuntimeError, match="StopIteration"):
        described(db, *texts)
    assert len(set(described(db, *texts[:16]))) > 1  # computing them would run out of checks


def test_a_model_is_stored_once_and_goes_with_its_last_collection(db, options, tmp_path):
    first = create(db, "first", options)
    once = stored_bytes(db)
    second = create(db, "second", options)
    assert stored_bytes(db) == once > 0
    described(db, "a dog", collection="first")
    (file,) = db.session.cache_folder().glob("words/" + "?" * 64)

    create(db, "things", towers.write(tmp_path, seed=1))
    both = stored_bytes(db)
    first.drop()
    assert stored_bytes(db) == both > 1.5 * once
    second.drop()
    assert once <= stored_bytes(db) * 1.01 < 1.1 * once
    assert described(db, "a dog") and not file.exists()
    db.connection.execute("TRUNCATE blobsql.collection CASCADE")
    assert stored_bytes(db) == 0


@pytest.mark.parametrize("order", ["create drop", "drop create", "drop drop"])
def test_racing_creates_and_drops_neither_lose_a_model_nor_leave_one(db, url, options, order):
    create(db, "first", options)
    expected = described(db, "a dog", collection="first")
    if "create" not in order:
        create(db, "second", options)
    dropped = iter(["first", "second"])

    def act(verb, db):
        create(db, "things", options) if verb == "create" else db.collection(next(dropped)).drop()

    waiting = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND pid = %s"
    with blobsql.connect(url) as a, blobsql.connect(url) as b, ThreadPoolExecutor(1) as thread:
        pid = b.connection.info.backend_pid
        with a.connection.transaction():
            act(order.split()[0], a)
            late = thread.submit(act, order.split()[1], b)
            until(lambda: late.done() or db.connection.execute(waiting, [pid]).rowcount, 60)
        late.result()
    shutil.rmtree(db.session.cache_folder())
    assert described(db, "a dog") == expected if "create" in order else stored_bytes(db) == 0


def test_a_tenant_cannot_change_what_anothers_phrases_mean(db, url, options, tmp_path):
    with accounts.login(url, "IN ROLE blobsql_writer") as login, blobsql.connect(login) as tenant:
        fill(db, options)
        # A collection that claims the same recipe, but has other weights, asks first.
        create(tenant, "other", towers.write(tmp_path, seed=1))
        tenant.connection.execute(
            """
            INSERT INTO blobsql.collection (name, recipe, frozen, words)
            SELECT 'forged', theirs.recipe, theirs.frozen, mine.words
            FROM blobsql.collection theirs, blobsql.collection mine
            WHERE (theirs.name, mine.name) = ('things', 'other')
            """
        )
        forged = tenant.collection("forged").compile("'a dog'").replace("forged", "things")
        (honest,) = described(db, "a dog")
        assert honest.hex() in db.collection("things").compile("'a dog'")
        assert honest.hex() not in forged

        for statement, error in [
            ("INSERT INTO blobsql.words_part VALUES (sha256('a'), NULL, 'b')", "check constraint"),
            ("UPDATE blobsql.collection SET words = NULL", "permission denied"),
            ("DELETE FROM blobsql.words_part", "permission denied"),
            ("SELECT digest FROM blobsql.words_part", "permission denied"),
        ]:
            with pytest.raises(psycopg.Error, match=error):
                tenant.connection.execute(statement)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE blobsql.collection SET words = NULL", "created without its text model"),
        (
            "INSERT INTO blobsql.words_part VALUES (sha256(sha256('') || 'x'), NULL, 'x');"
            "UPDATE blobsql.collection SET words = sha256(sha256('') || 'x')",
            "missing or damaged",
        ),
        (
            "SET session_replication_role = replica;"
            "DELETE FROM blobsql.words_part WHERE previous IS NULL",
            "missing or damaged",
        ),
    ],
)
def test_a_broken_model_is_named(db, options, statement, message):
    create(db, "things", options)
    db.connection.execute(statement)
    with pytest.raises(Error, match=message):
        described(db, "a dog")


def test_a_model_in_parts_is_read_whole_and_deleted_whole(db, sql):
    parts = [bytes([n]) * (100 + n) for n in range(5)]
    db.create_collection("things", "blobworld")
    digest = text_models.insert(db.session, parts)
    sql("UPDATE blobsql.collection SET words = %s", digest)
    assert text_models.mapped(db.session, digest)[:] == b"".join(parts)

    shutil.rmtree(db.session.cache_folder())
    sql("SET session_replication_role = replica")
    sql("DELETE FROM blobsql.words_part WHERE previous IS NULL")
    sql("RESET session_replication_role")
    with pytest.raises(Error, match="missing or damaged"):
        text_models.mapped(db.session, digest)
    db.collection("things").drop()
    assert stored_bytes(db) == 0


def test_the_disk_cache_is_bounded_and_keeps_the_newest(tmp_path):
    values = {b"%d" % n: n.to_bytes(8192) for n in range(5000)}  # 80 MB, as it is written
    for key, value in values.items():
        disk_cache.put(tmp_path, key, value)
        assert disk_cache.get(tmp_path, key) == value
    sizes = [path.stat().st_size for path in tmp_path.iterdir()]
    assert len(sizes) <= disk_cache.FILES and max(sizes) < disk_cache.FILE_BYTES + 17_000
    assert all(disk_cache.get(tmp_path, key) in (None, value) for key, value in values.items())
