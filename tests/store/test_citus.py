"""On a Citus cluster the answers are those of one server.

BLOBSQL_TEST_CITUS is a superuser's connection string for a coordinator with two or more workers.
The tests create and drop a database on each node. Most also run on an imitation of a cluster, which
shows that the sharded index is right, though not that Citus can plan its statements.
"""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from uuid import uuid4

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict

import accounts
import agreement
import blobsql
import citus
import coco_files
import crowd
import paintings
import towers
from blobsql import errors
from blobsql.cli import main
from blobsql.engine.pack import Pack
from blobsql.evaluation import evaluate
from blobsql.store import browsing, catalog
from blobsql.store import citus as nodes
from blobsql.store.index import sharded, verification
from blobsql.store.index.packs import StoredPack
from blobsql.store.index.tables import Tables
from reference import Reference, assert_top

SHARDS = 4
UNCHANGED = [
    "SELECT * FROM blobsql.query('like(b1) AND (like(b9) OR left_of(b3, b4))', 7, skip => 2)",
    "SELECT * FROM blobsql.query('like(:kept) AND NOT like(i3)', NULL, min_score => 0.2)",
    """SELECT * FROM blobsql.query('like(b1)', among => ARRAY(
        SELECT id FROM blobsql.images WHERE width > 60 OFFSET 0))""",
    "SELECT * FROM blobsql.query_groups('like(b1)', '{1,2,3,4,5}', '{a,a,b,b,b}', 2)",
    "SELECT * FROM blobsql.explain('like(b1) OR near(b2, b3)', 5)",
    "SELECT * FROM blobsql.similar_blobs(1, 9)",
    "SELECT * FROM blobsql.similar_blobs('near(b1, b2) AND NOT label(''cow'')', 9)",
    "SELECT * FROM blobsql.audit(k => 9)",
    """SELECT * FROM blobsql.classify('{"a": [1], "b": [9]}')""",
    "SELECT blobsql.distance(1, 9), blobsql.blob_at(2, 0.5, 0.5), blobsql.mask(3)",
    "SELECT blobsql.show(blobsql.image_id('p7'))",
    "SELECT id, blobsql.thumbnail(id) FROM blobsql.images ORDER BY id",
    "SELECT * FROM blobsql.blobs ORDER BY id",
    "SELECT id, blobsql.embedding(id) FROM blobsql.blobs ORDER BY id",
    "SELECT * FROM blobsql.query('label(''cow'') OR count(:taught) >= 2', 5)",
    "SELECT * FROM blobsql.query('b1', 5, after => (SELECT cursor FROM blobsql.query('b1', 1, 2)))",
    "SELECT collection, name, image_id FROM blobsql.examples ORDER BY name",
    "SELECT * FROM blobsql.sources ORDER BY key",
    "SELECT * FROM blobsql.collections",
    "SELECT image_id, rank, ticked FROM blobsql.judgement ORDER BY rank",
]


@pytest.fixture(scope="module")
def coordinator():
    return citus.coordinator()


@pytest.fixture(scope="module", params=["imitation", "citus"])
def story(request, new_database):
    """A database that began as one server's, and what it said on its way to the cluster."""
    real = request.param == "citus" and request.getfixturevalue("coordinator")
    with ExitStack() as stack:
        url = stack.enter_context(citus.database(real) if real else new_database())
        db = stack.enter_context(blobsql.connect(url))
        db.init()
        paintings.ingest(db, range(40))
        db.save_example("kept", 5)
        db.teach("taught", good=[1, 9], bad=[2])
        db.set_labels({3: "cow", 20: "cow"})
        db.judge("like(b1)", shown=[1, 2, 3], ticked=[2], criterion="looks")
        before = [citus.run(url, statement) for statement in UNCHANGED]

        if real:
            citus.join(url, real)
        else:
            db.connection.execute(citus.IMITATION.format(shards=SHARDS))
            itself = [(db.connection.info.host, db.connection.info.port)]
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(nodes, "workers", lambda _: itself)
        db.connection.execute(
            """
            CREATE TABLE listing (photo bigint CONSTRAINT shows REFERENCES blobsql.image);
            CREATE POLICY mine ON blobsql.image USING (true);
            CREATE UNIQUE INDEX one_path ON blobsql.image (path);
            CREATE TABLE offers (id integer PRIMARY KEY, photo bytea);
            SELECT blobsql.follow('offers', 'id', 'photo');
            """
        )
        refused = CliRunner().invoke(main, ["--db", url, "distribute"])
        db.unfollow("offers")
        db.connection.execute(
            "DROP TABLE listing; DROP POLICY mine ON blobsql.image; DROP INDEX blobsql.one_path"
        )
        assert db.distribute(SHARDS) == SHARDS
        after = [citus.run(url, statement) for statement in UNCHANGED]
        paintings.ingest(db, range(40, 70))
        yield dict(url=url, db=db, before=before, after=after, refused=refused, real=real)  # noqa: C408


@pytest.fixture
def real(story):
    """The coordinator's connection string, for a test of what Citus itself does."""
    return story["real"] or pytest.skip("an imitation can't show this")


@pytest.fixture
def url(story):
    return story["url"]


@pytest.fixture
def db(story):
    return story["db"]


@pytest.fixture
def shop(db):
    """A new collection, which is dropped afterwards."""
    collection = db.collection(f"shop {uuid4().hex}")
    yield collection
    collection.drop()


def test_one_server_is_told_what_it_lacks(new_database):
    with new_database() as url:
        result = CliRunner().invoke(main, ["--db", url, "distribute"])
    assert result.exit_code == 1
    assert "not a Citus coordinator" in result.stderr


def test_an_empty_database_can_begin_on_the_cluster(coordinator):
    with citus.database(coordinator) as url:
        citus.join(url, coordinator)
        with blobsql.connect(url) as db:
            assert db.distribute(2) == 2
            ids = paintings.ingest(db, range(6))
            assert db.query(f"like(i{ids[3]})")[0].image_id == ids[3]


def test_pending_images_of_several_shards_are_verified(db, shop):
    paintings.ingest(shop, range(12))
    assert not any(verification.verify(db.session, catalog.find(db.session, shop.name)))


def test_what_citus_cannot_keep_is_refused_by_name(story):
    assert story["refused"].exit_code == 1
    assert story["refused"].stderr.splitlines()[1:-1] == [
        "  foreign key shows on public.listing",
        "  policy mine on blobsql.image",
        "  unique index blobsql.one_path",
        '  collection "offers", which has the grants of public.offers',
    ]


def test_following_a_table_is_refused(db):
    with pytest.raises(blobsql.UsageError, match="Citus can't follow tables"):
        db.follow("offers", "id", "photo")


@pytest.mark.parametrize("place", range(len(UNCHANGED)))
def test_distributing_changes_no_answer(story, place):
    assert story["before"][place]
    assert story["after"][place] == story["before"][place], UNCHANGED[place]


def test_each_image_is_in_the_shard_of_its_hash_and_in_one_pack_there(db, sql):
    keys = [key for (key,) in sql("SELECT shard FROM blobsql.shard ORDER BY 1")]
    images = sql("SELECT id, shard, hash FROM blobsql.image")
    assert all(shard == keys[int.from_bytes(digest[:2]) % SHARDS] for _, shard, digest in images)
    db.compact()
    packed = sql("SELECT unnest(image_ids), shard FROM blobsql.pack")
    assert sorted(packed) == sorted(image[:2] for image in images)
    assert {shard for _, shard in packed} == set(keys)
    assert not any(verification.verify(db.session, catalog.find(db.session, "default")))


def test_query_compiled_sql_and_reference_agree(db):
    agreement.assert_all_agree(db, Reference(db.connection))


def test_an_evaluation_draws_and_scores_as_on_one_server(shop, new_database):
    def precisions(collection):
        paintings.ingest(collection, range(16))
        found = evaluate(collection, {f"p{n}": n % 2 for n in range(16)}, "blob", queries=3)
        return [trial.average_precision for trial in found.trials]

    with new_database() as url, blobsql.connect(url) as single:
        single.init()
        assert precisions(shop) == precisions(single.collection())


def test_each_shard_sends_only_its_top_k(story, db, monkeypatch):
    from blobsql import procedures

    sent, execute = [], db.session.execute

    def watched(statement, *parameters):
        rows = execute(statement, *parameters)
        if statement == sharded.SEARCH:
            plan = execute(f"EXPLAIN (VERBOSE) {statement}", *parameters)
            sent.append((rows, "\n".join(row["QUERY PLAN"] for row in plan)))
        return rows

    monkeypatch.setattr(db.session, "execute", watched)
    procedures.run(db.session, "query", {"text": "like(b1)", "k": 3}, None)
    ((replies, plan),) = sent
    assert [len(json.loads(row["reply"])["columns"][0]) for row in replies] == [3] * SHARDS
    if story["real"]:
        assert f"Task Count: {SHARDS}" in plan
        assert "Query: SELECT blobsql.search_shard(" in plan


def test_deleted_and_retired_images_stay_invisible(shop, sql):
    ids = paintings.ingest(shop, range(100, 130))
    query = blobsql.like(blobsql.image(ids[0]))
    ranked = [row.image_id for row in shop.query(query, None)]
    sql("DELETE FROM blobsql.image WHERE id = ANY(%s)", ranked[1:15])
    sql("UPDATE blobsql.image SET retired = true WHERE id = ANY(%s)", ranked[15:22])
    assert [row.image_id for row in shop.query(query, 3)] == [ranked[0], *ranked[22:24]]
    assert set(dict(sql(shop.compile(query)))) == {ranked[0], *ranked[22:]}


def test_files_are_followed_through_copies_moves_and_edits(shop, photos):
    first = shop.ingest(photos)
    assert (first.added, shop.ingest(photos).unchanged) == (6, 6)
    shop.attach({"2.png": {"price": 3}})

    shutil.copy(photos / "0.png", photos / "copy.png")
    (photos / "1.png").rename(photos / "moved.png")
    (photos / "2.png").write_bytes(paintings.edited(2))
    (photos / "3.png").unlink()
    report = shop.ingest(photos)
    assert (report.added, report.moved, report.unchanged) == (1, 1, 4)
    assert shop.image_id("copy.png") == first.ids[0]
    assert shop.image(first.ids[1]).path == str(photos / "moved.png")
    assert shop.where("meta ->> 'price' = '3'") == [shop.image_id("2.png")] != [first.ids[2]]
    edited = shop.image_id("2.png")
    (photos / "2.png").write_bytes(paintings.png(2))
    shop.ingest(photos)
    assert shop.where("meta ->> 'price' = '3'") == [first.ids[2]]
    assert [x.id for x in shop.remove(missing=True, retired=True)] == [first.ids[3], edited]
    assert len(shop.query("like(sketch(color='blue'))")) == 5


def test_changed_regions_replace_those_that_a_shard_has_packed(shop, sql):
    def ingest(seeds, shift):
        regions = [blobsql.Region((shift, 0, shift + 0.4, 0.5), key="a")]
        return shop.ingest(
            [blobsql.Source(paintings.png(n), f"p{n}", regions=regions) for n in seeds]
        )

    ids = ingest(range(16), 0).ids
    for seeds, shift in ((range(2), 0.3), (range(16), 0.6)):  # left pending, and packed
        ingest(seeds, shift)
        query = f"like(b{shop.image(ids[0]).blobs[0].id}, position=1)"
        assert_top(shop.query(query, None), dict(sql(shop.compile(query))), None)


def test_a_coco_file_comes_back(shop, photos, sql):
    images = [{"id": n, "file_name": f"{n}.png", "width": 72, "height": 48} for n in (0, 3)]
    boxes = [{"id": n, "image_id": n, "category_id": 18, "bbox": [5, 5, 30, 20]} for n in (0, 3)]
    for year in (2020, 2021):
        content = {"info": {"year": year}, "images": images, "annotations": boxes}
        content["categories"] = [{"id": 18, "name": "dog"}]
        coco_files.load(shop, photos, content)
        assert coco_files.exported(shop, photos, yolo=photos.with_name(str(year))) == content
    assert sql("SELECT count(*) FROM blobsql.annotation_file") == [(1,)]


def test_keys_that_share_an_image_can_part_and_be_pruned(shop, photos):
    shop.ingest([blobsql.Source(paintings.png(9), key) for key in "ab"])
    assert shop.image_id("a") == shop.image_id("b")
    shop.ingest(blobsql.Source(paintings.png(9), "b", {"price": 1}))
    first, second = shop.query(f"like(i{shop.image_id('a')})")
    assert {first.key, second.key} == {"a", "b"} and first.score == second.score

    blob = shop.image("b").blobs[0].id
    shop.set_labels({blob: "cow"})
    shop.teach("cow", good=[blob])
    assert [row.key for row in shop.query("label('cow') AND :cow", min_score=0.5)] == ["b"]

    shop.ingest(photos)
    (photos / "0.png").unlink()
    assert shop.ingest(photos, prune=True).removed == 1
    assert len(shop.query(":cow", None)) == 7


def test_photos_labels_and_names_are_found(shop):
    ids = paintings.ingest(shop, range(8))
    shop.attach({"p3": {"Place": "Zürich"}, "p5": {"place": "Bern"}})
    blobs = [blob.id for x in ids for blob in shop.image(x).blobs]
    shop.set_labels(dict(zip_longest(blobs, ["ox", "Cow", "cow"])))  # and clear the others
    shop.teach("herd", good=blobs[:3])
    where = shop.session, shop.name
    assert browsing.images(*where, "place=zürich P3") == [ids[3]]
    assert browsing.labels(*where, 5) == ["Cow", "ox"]
    assert [x["name"] for x in browsing.names(*where, "blobworld/1")] == ["herd"]
    shop.rename_example("herd", "cattle")
    for shown in (ids[:5], ids[3:]):
        shop.judge(":cattle", "looks", shown, shown[:1])
    assert [(x.shown, x.ticked) for x in shop.judgements()] == [(ids[3:], [ids[3]])]
    assert set(browsing.sample(*where, 100)) == set(ids)


def test_rows_things_and_keys_score_as_in_a_search(shop, sql):
    paintings.ingest(shop, range(8))
    text = "sketch(color='red')"
    rows = shop.query(text, None)
    each = "SELECT blobsql.shows(%s, key, %s) FROM unnest(%s::text[]) key"
    assert sql(each, shop.name, text, [row.key for row in rows]) == [(row.score,) for row in rows]
    best = shop.detect(text, 0, keys=[rows[2].key])[0]
    assert (best["key"], best["score"]) == (rows[2].key, rows[2].score)
    assert rows[2].matches[0]["box"] == [best[x] for x in ("x_min", "y_min", "x_max", "y_max")]
    assert shop.query(text, 1, keys=[row.key for row in rows[3:]])[0].key == rows[3].key
    assert {x["image_id"] for x in shop.similar_blobs(text, keys=[best["key"]])} == {
        best["image_id"]
    }


def test_two_writers_store_each_image_once(db, url, shop):
    paintings.ingest(shop, [300])

    def write(seeds):
        with blobsql.connect(url) as own:
            return sorted(paintings.ingest(own.collection(shop.name), seeds))

    with ThreadPoolExecutor(2) as pool:
        forward, backward = pool.map(write, [range(300, 320), range(319, 299, -1)])
    found = shop.query("like(sketch(color='blue'))", None)
    assert forward == backward == sorted(row.image_id for row in found)
    assert not verification.verify(db.session, catalog.find(db.session, shop.name)).absent


def test_an_ingest_rolls_back_with_the_application(db, url):
    with psycopg.connect(url) as connection:
        undone = blobsql.connect(connection).collection("undone")
        ids = paintings.ingest(undone, range(5))
        assert len(undone.query(f"like(i{ids[0]})")) == 5
        connection.rollback()
    for table in ("image", "pack", "pending"):
        assert not citus.run(url, f"SELECT 1 FROM blobsql.{table} WHERE collection = 'undone'")


def test_a_collection_with_images_cannot_be_deleted(sql):
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        sql("DELETE FROM blobsql.collection")


def test_init_and_distribute_can_be_run_again(db, sql, cli):
    before = db.query("like(b1)", None)
    assert cli("init", "--reindex").exit_code == 0
    assert f"over {SHARDS} shards" in cli("distribute").stdout
    assert cli("distribute", "--shards", 9).exit_code == 2
    assert cli("doctor").exit_code == 0
    assert db.query("like(b1)", None) == before
    assert not sql("SELECT 1 FROM pg_policies WHERE schemaname = 'blobsql'")


@contextmanager
def member_of(group, url):
    with accounts.login(url, f"IN ROLE {group}") as theirs, blobsql.connect(theirs) as db:
        yield db


def test_readers_read_and_writers_write(db, url):
    with member_of("blobsql_writer", url) as writer:
        for seeds in (range(3), range(3, 9)):
            paintings.ingest(writer.collection("theirs"), seeds)
        writer.collection("theirs").drop()
    with member_of("blobsql_reader", url) as reader:
        assert reader.query("like(:kept)") == db.query("like(:kept)")
        assert len(reader.connection.execute(reader.compile("like(b1)")).fetchall()) == 70
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader.remove([1])


def test_what_cannot_work_is_refused(db):
    with pytest.raises(errors.Error, match="not available on a Citus cluster"):
        db.similar_pairs(0.9)


def test_a_function_that_citus_sends_to_a_worker_says_what_to_do(real, sql):
    with pytest.raises(psycopg.Error, match="OFFSET 0"):
        sql(
            "SELECT * FROM blobsql.query('like(b1)', among => ARRAY(SELECT id FROM blobsql.images))"
        )


def test_a_worker_that_is_down_gives_an_error(real, url):
    worker, name = citus.workers(real)[0], conninfo_to_dict(url)["dbname"]
    allow = f"SET citus.enable_ddl_propagation = off; ALTER DATABASE {name} ALLOW_CONNECTIONS "
    citus.run(worker, allow + "false")
    try:
        with blobsql.connect(url) as db, pytest.raises(psycopg.OperationalError):
            db.query("like(sketch(color='blue'))")
    finally:
        citus.run(worker, allow + "true")


def test_phrases_are_read_on_the_coordinator(db, sql, tmp_path):
    things = db.create_collection("things", "objects", towers.write(tmp_path))
    with ThreadPoolExecutor(1) as executor:
        things.ingest(map(paintings.png, range(4)), executor=executor, jobs=1)
    for text in ["red ball and not sky", "blend(scene('a red ball'), ball) and not taken('2021')"]:
        found = {row.image_id: row.score for row in things.query(text)}
        assert len(found) == 4
        assert found == pytest.approx(dict(sql(things.compile(text))), rel=1e-4)
    things.drop()
    assert not sql("SELECT 1 FROM blobsql.words_part")


def test_shards_have_word_tables_and_keep_their_bounds(story, new_database, tmp_path):
    real = story["real"]
    with citus.database(real) if real else new_database() as url, blobsql.connect(url) as db:
        db.init()
        crowd.fill(db, tmp_path)
        if real:
            citus.join(url, real)
        else:
            db.connection.execute(citus.IMITATION.format(shards=2))
        db.distribute(2)
        for _ in ("cold", "warm"):
            crowd.assert_exact(db, crowd.QUERIES[1::2])
        stored = db.connection.execute("SELECT digest FROM blobsql.pack").fetchall()
        assert len(stored) == 2
        for (digest,) in stored:
            rows = StoredPack(Tables(db.session), digest)
            pack = Pack(b"".join(map(rows.read_part, range(len(rows.part_sizes())))))
            assert pack.tables["blob"].words
        assert not any(verification.verify(db.session, catalog.find(db.session, "default")))
