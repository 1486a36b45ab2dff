"""Names, keys and arguments that could be taken for something else."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from PIL import Image

import blobsql
import paintings
import waiting
from blobsql import Source, UsageError, like
from paintings import png


def test_a_picture_that_moves_between_keys_in_two_ingests_stays_live(db, url, sql):
    db.ingest({"A": png(0)})
    with psycopg.connect(url) as first, ThreadPoolExecutor() as pool:
        blobsql.connect(first).ingest({"B": png(0)})
        second = pool.submit(db.ingest, {"A": png(1)})
        with psycopg.connect(url, autocommit=True) as watcher:
            blocked = "SELECT true FROM pg_locks WHERE NOT granted AND pid = %s"
            pid = (db.connection.info.backend_pid,)
            waiting.until(lambda: second.done() or watcher.execute(blocked, pid).fetchone(), 180)
        first.commit()
        second.result()
    assert sql(
        "SELECT sources.key FROM blobsql.sources JOIN blobsql.images ON id = image_id ORDER BY 1"
    ) == [("A",), ("B",)]


def test_a_numeric_key_is_never_taken_for_an_id(db):
    db.ingest({3: png(0), 2: png(1), 1: png(2)})
    for attempt in (
        lambda: db.remove(3),
        lambda: db.attach({3: {"a": 1}}),
        lambda: db.remove(b"\1"),
    ):
        with pytest.raises(UsageError):
            attempt()
    assert [x.id for x in db.remove("3")] == [1]
    assert [x.id for x in db.remove(blobsql.image(3))] == [3]


def test_removing_one_product_keeps_another_that_shares_its_photo(db, cli, sql):
    db.ingest({"A": png(0), "B": png(0)})
    assert "only this name" in cli("remove", "A").stdout
    assert sql("SELECT key FROM blobsql.sources") == [("B",)]
    assert db.remove("B") == [(1, "default", None, False, "B")]
    assert db.images() == []


def test_a_tables_own_image_id_is_not_taken_for_ours(db, photos, tmp_path):
    db.ingest(photos)
    (table := tmp_path / "titles.csv").write_text("image_id,file,title\n1,3.png,Three\n")
    with pytest.raises(UsageError, match="could name the images"):
        db.attach_csv(table)
    db.attach_csv(table, key="file")
    assert json.loads(db.image("3.png").meta) == {"image_id": "1", "title": "Three"}


def test_an_edit_keeps_metadata_though_a_copy_was_once_seen(db, photos):
    (photos / "copy.png").write_bytes(png(0))
    db.ingest(photos)
    db.attach({"0.png": {"title": "mine"}})
    (photos / "copy.png").unlink()
    (photos / "0.png").write_bytes(paintings.edited(0))
    db.ingest(photos)
    assert json.loads(db.image("0.png").meta) == {"title": "mine"}


def test_rows_without_keys_that_share_a_photo_settle(db, sql):
    for _ in range(2):
        db.ingest([Source(png(0), meta={"name": name}) for name in "ab"])
        assert sql("SELECT meta ->> 'name' FROM blobsql.sources ORDER BY 1") == [("a",), ("b",)]
        assert sql("SELECT meta ->> 'name' FROM blobsql.images ORDER BY id") == [("a",), ("b",)]


def test_files_and_sources_in_any_container(db):
    closed = Image.open(io.BytesIO(png(2)))
    closed.close()
    assert db.ingest(io.BytesIO(png(0))).added == 1
    report = db.ingest({"one": Source(png(1), meta={"a": 1}), "closed": closed})
    assert (report.added, [x.path for x in report.failed]) == (1, ["closed"])


def test_an_ingest_that_wholly_fails_decides_no_recipe(db):
    assert db.ingest(b"not a picture").failed
    assert db.ingest(png(0), recipe="obir").added == 1


def test_an_image_of_another_collection_is_never_a_result(db, sql):
    paintings.ingest(db, range(2))
    paintings.ingest(db, [2], collection="other")
    sql("SELECT blobsql.index_images('default', 16, false)")
    assert [row.image_id for row in db.query("like(b1)")] == [1, 2]


def test_a_saved_name_means_one_collection_or_is_refused(db):
    paintings.ingest(db, [0], collection="shop")
    paintings.ingest(db, [1])
    db.save_example("suit", 1)
    assert db.query("like(:suit)")[0].image_id == 1
    db.save_example("suit", db.segment(png(1)).blobs[0].to_json())
    with pytest.raises(UsageError, match="several collections"):
        db.query("like(:suit)")
    db.forget_example("suit", collection="default")
    db.forget_example(":Suit")
    with pytest.raises(UsageError, match="unbound"):
        db.query("like(:suit)")


def test_a_bound_file_follows_the_querys_collection(db, cli, photos):
    db.ingest(photos, collection="shop", recipe="obir")
    assert cli("query", "like(b1) AND like(:q)", "--bind", f"q={photos}/1.png@.5,.5").exit_code == 0


def test_wrong_python_arguments_are_named(db, sql):
    paintings.ingest(db, range(2))
    found = db.segment(png(0))
    db.save_example("whole", found.whole)
    assert db.query(like("b1"), exclude=None) == db.query("like(b1)")
    assert db.query(like(found))[0].image_id == 1
    for attempt in (
        lambda: db.classify({"a": ":whole"}),
        lambda: db.query("like(b1)", exclude=["1"]),
        lambda: db.query("like(b1)", among=["1"]),
        lambda: db.query_groups("like(b1)", [("1", "a")]),
        lambda: db.query_groups("like(b1)", [(1, "a"), (2, 3)]),
        lambda: db.save_example("empty", found.blobs[0].to_dict() | {"descriptors": {}}),
    ):
        with pytest.raises(UsageError):
            attempt()
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="confined"):
        sql("SELECT * FROM blobsql.query('like(b1)', confined => NULL)")


def test_a_made_up_recipe_spoils_no_other_collection(db, sql, cli):
    paintings.ingest(db, range(20), collection="sound")
    insert = "INSERT INTO blobsql.collection (name, recipe, frozen) VALUES ('junk', %s, '')"
    for recipe in ("{}", "[]", '{"cutoff": "x"}', '{"cutoff": 1e-999}', '{"cutoff": [0.5]}'):
        with pytest.raises(psycopg.errors.CheckViolation):
            sql(insert, recipe)
    sql(insert, '{"cutoff": 0.5}')
    assert [row["name"] for row in db.collections()] == ["junk", "sound"]
    before = sql("SELECT id FROM blobsql.pack")
    with pytest.raises(blobsql.SetupError, match=r'"junk": the collection.s recipe is malformed'):
        db.init(reindex=True)
    assert before and sql("SELECT id FROM blobsql.pack") not in ([], before)
    assert 'collection "junk"' in cli("doctor").stdout
    with pytest.raises(blobsql.SetupError, match="recipe is malformed"):
        db.ingest(png(0), collection="junk")
    db.collection("junk").drop()
    assert cli("doctor").exit_code == 0
