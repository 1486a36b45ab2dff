"""A collection that follows a table, through each way in which the table can change."""

import io
import json

import psycopg
import pytest
from PIL import Image

import accounts
import blobsql
import listings
import paintings
from blobsql.client.doctor import examine
from blobsql.evaluation import tune
from blobsql.library import worker_task
from listings import RECIPE, found, insert, photo, settle

IDS = "SELECT key, id FROM blobsql.images"
STATUS = "SELECT waiting, failed, problem FROM blobsql.following"
FAILED = "SELECT key, reason, attempts, retry_at IS NOT NULL FROM blobsql.failed_rows ORDER BY 1"


@pytest.fixture
def described(monkeypatch):
    """The keys of the pictures that have been given to a worker process, in order."""
    keys, process = [], worker_task.process

    def noting(items, **options):
        keys.extend(item.key for item in items)
        return process(items, **options)

    monkeypatch.setattr(worker_task, "process", noting)
    return keys


def start(db, table=listings.TABLE, ids=(1, 2, 3)):
    db.connection.execute(table)
    insert(db.connection, ids)
    db.connection.execute(listings.FOLLOW)
    assert settle(db).added == len(ids)


def advice(url):
    return [(x.verdict, x.text) for x in examine(url) if "follow" in x.text or "rows" in x.text]


def test_follow_says_what_to_do_and_doctor_shows_the_backlog(db, sql, url, cli):
    sql(listings.TABLE)
    insert(db.connection, [1, 2])
    sql("INSERT INTO listings VALUES (3, NULL), (4, 'no picture')")
    ((said,),) = sql(listings.FOLLOW)
    assert said.endswith('Rows waiting: 3. In a shell, start "blobsql worker".')
    ((verdict, text),) = advice(url)
    assert verdict == "fault" and "3 waiting" in text and "no worker is running" in text

    report = db.work(jobs=0)
    assert (report.added, [x.path for x in report.failed]) == (2, ["4"])
    assert found(db) == ["1", "2"] and sql(STATUS) == [(0, 1, None)]
    assert sql(FAILED) == [("4", report.failed[0].reason, 1, False)]
    assert ("note", "1 of the rows of public.listings failed") in advice(url)
    assert sql(
        "SELECT workers, worker_seen > now() - '1 min'::interval FROM blobsql.following"
    ) == [(0, True)]
    sql("UPDATE listings SET photo = %s WHERE id = 4", photo(4))
    done = cli("worker", "--once", "-j", "1")
    assert (done.exit_code, done.stdout) == (0, "1 added, 0 removed, 0 failed\n")
    assert found(db) == ["1", "2", "4"] and sql(FAILED) == []
    sql("INSERT INTO listings VALUES (5, 'no picture')")
    done = cli("worker", "--once", "-j", "1")
    assert (done.exit_code, done.stdout) == (1, "0 added, 0 removed, 1 failed\n")


@pytest.mark.parametrize("table", ["TABLE", "PARTITIONED"])
def test_a_change_counts_in_its_own_transaction_and_a_rollback_undoes_it(db, sql, table):
    start(db, getattr(listings, table), [1, 2, 5])
    for change, left in {
        "DELETE FROM listings WHERE id = 2": ["1", "5"],
        "UPDATE listings SET photo = 'a knife' WHERE id = 1": ["2", "5"],
        "UPDATE listings SET photo = NULL WHERE id < 5": ["5"],
        "UPDATE listings SET id = 3 WHERE id = 1": ["2", "3", "5"],
        "MERGE INTO listings USING (SELECT 5) s (n) ON id = n WHEN MATCHED THEN DELETE": ["1", "2"],
        "TRUNCATE listings": [],
    }.items():
        with db.connection.transaction(force_rollback=True):
            sql(change)
            assert found(db) == left, change
            assert sql("SELECT images FROM blobsql.collections") == [(len(left),)]
        assert found(db) == ["1", "2", "5"] and sql(STATUS) == [(0, 0, None)]


@pytest.mark.parametrize("table", ["TABLE", "PARTITIONED"])
def test_only_a_new_picture_is_described_and_labels_stay(db, sql, table, monkeypatch):
    start(db, getattr(listings, table))
    sql("UPDATE blobsql.blobs SET label = 'mine'")
    sql("""UPDATE blobsql.images SET meta = meta || '{"checked": true}'""")
    ids = dict(sql(IDS))
    monkeypatch.delattr(worker_task, "_describe")
    sql("UPDATE listings SET price = 5, photo = photo, title = upper(title)")
    assert sql(STATUS) == [(0, 0, None)]
    assert json.loads(db.image("1").meta) == {"title": "ITEM 1", "checked": True}
    sql("UPDATE listings SET id = id + 10")  # which moves the rows to another partition
    settle(db)
    assert dict(sql(IDS)) == {f"1{key}": id for key, id in ids.items()}
    monkeypatch.undo()

    with db.connection.transaction():  # a reload
        sql("TRUNCATE listings")
        with db.connection.cursor().copy("COPY listings (id, photo) FROM STDIN") as copy:
            for row in [(11, photo(1)), (12, photo(7)), (14, photo(4))]:
                copy.write_row(row)
    report = settle(db)
    assert (report.added, report.removed) == (2, 1) and dict(sql(IDS))["11"] == ids["1"]
    assert sql("SELECT DISTINCT image_id FROM blobsql.blobs WHERE label = 'mine'") == [(ids["1"],)]


def test_a_new_picture_takes_nothing_from_the_file_before_it(db, sql):
    start(db, ids=[1])
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0110] = "Secret camera"
    Image.fromarray(paintings.paint(2)).save(file, "JPEG", exif=exif)
    sql("UPDATE listings SET photo = %s", file.getvalue())
    settle(db)
    assert "Secret camera" in db.image("1").meta
    sql("UPDATE listings SET photo = %s", photo(3))
    settle(db)
    assert json.loads(db.image("1").meta) == {"title": "item 1"}


def test_keys_may_be_swapped_and_pictures_repeated(db, sql, described):
    start(db, listings.TABLE.replace("PRIMARY KEY", "PRIMARY KEY DEFERRABLE"), [1, 2])
    ids = dict(sql(IDS))
    sql("UPDATE listings SET id = 3 - id")
    assert dict(sql(IDS)) == {"1": ids["2"], "2": ids["1"]}
    described.clear()
    sql("INSERT INTO listings SELECT n, %s FROM generate_series(10, 39) n", photo(9))
    settle(db)
    assert len(found(db)) == 32 and len(described) < 10


def test_a_before_trigger_that_changes_the_picture_is_noticed(db, sql):
    start(db)
    sql(
        """
        CREATE FUNCTION blank() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.photo := NULL; RETURN NEW; END';
        CREATE TRIGGER blank BEFORE UPDATE ON listings FOR EACH ROW EXECUTE FUNCTION blank();
        UPDATE listings SET price = 0 WHERE id = 2
        """
    )
    assert found(db) == ["1", "3"]


def test_a_truncate_takes_the_rows_that_its_snapshot_lacks(db, sql, url):
    start(db)
    with psycopg.connect(url) as late:
        late.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        insert(db.connection, [4])
        settle(db)
        late.execute("TRUNCATE listings")
    sql("SELECT blobsql.sync_table('listings')")  # as a running worker does every two seconds
    assert found(db) == []


def test_partitions_come_and_go(db, sql):
    start(db, listings.PARTITIONED, [1, 5])
    sql("CREATE TABLE higher PARTITION OF listings FOR VALUES FROM (100) TO (200)")
    insert(db.connection, [100], "higher")
    sql("CREATE TABLE ready (title text, price numeric, id integer NOT NULL, photo bytea)")
    sql("INSERT INTO ready (id, photo) VALUES (200, %s)", photo(200))
    sql("ALTER TABLE listings ATTACH PARTITION ready DEFAULT")
    settle(db)
    assert found(db) == ["1", "100", "200", "5"]
    for change, left in {
        "TRUNCATE higher": ["1", "200", "5"],
        "ALTER TABLE listings DETACH PARTITION low": ["200", "5"],
        "DELETE FROM ready": ["5"],
        "DROP TABLE high": [],
    }.items():
        sql(change)
        assert found(db) == left, change
    insert(db.connection, [2], "low")
    assert settle(db).removed == 4


def test_renames_are_followed_and_what_breaks_following_is_reported(db, sql, url):
    start(db)
    sql("ALTER TABLE listings RENAME photo TO picture; ALTER TABLE listings RENAME TO offers")
    sql("ALTER TABLE offers DROP price, ADD note text; DELETE FROM offers WHERE id = 3")
    insert(db.connection, [4], "offers")
    db.work(jobs=0)
    assert found(db) == ["1", "2", "4"]
    sql("ALTER TABLE offers RENAME picture TO photo; ALTER TABLE offers RENAME TO listings")
    for change in ("DROP photo", "ALTER id TYPE bigint"):
        with pytest.raises(psycopg.Error, match="trigger"):
            sql(f"ALTER TABLE listings {change}")

    sql("ALTER TABLE listings DISABLE TRIGGER USER")
    sql("UPDATE listings SET photo = %s WHERE id = 1", photo(8))
    sql("DELETE FROM listings WHERE id = 2")
    assert sql(STATUS) == [(0, 0, "its triggers are disabled")] and advice(url)[0][0] == "fault"
    sql(listings.FOLLOW)
    assert listings.stale(db.connection) == []
    settle(db)

    sql("DROP TABLE listings")
    assert found(db) == [] and sql(STATUS) == [(0, 0, "the table was dropped")]
    db.work(jobs=0)
    sql(listings.TABLE)
    insert(db.connection, [4])
    sql(listings.FOLLOW)
    assert settle(db).added == 0


def test_unfollow_leaves_the_collection_and_the_table_as_they_were(db, sql):
    start(db)
    collection = db.collection("listings")
    for change in (collection.drop, lambda: collection.ingest(photo(9))):
        with pytest.raises(blobsql.UsageError, match="follows a table"):
            change()
    ids = dict(sql(IDS))
    db.unfollow("listings")
    assert sql("SELECT 1 FROM pg_trigger WHERE tgrelid = 'listings'::regclass") == sql(STATUS) == []
    sql("ALTER TABLE listings ALTER id TYPE bigint; DELETE FROM listings WHERE id = 3")
    assert found(db) == ["1", "2", "3"]
    with pytest.raises(blobsql.UsageError, match="follows no table"):
        db.unfollow("listings")

    assert db.follow("listings", "id", "photo", meta="title").name == "listings"
    settle(db)
    assert dict(sql(IDS)) == {"1": ids["1"], "2": ids["2"]}
    db.unfollow("listings")
    collection.drop()
    assert sql("SELECT 1 FROM blobsql.followed_table") == []


def test_an_image_that_is_removed_by_hand_comes_back(db):
    start(db)
    db.remove("2")
    assert settle(db).added == 1


def test_a_key_has_one_text_whatever_the_writers_settings(db, sql):
    name = 'Odd "name"; %'
    sql('CREATE TABLE "Odd ""name""; %" ("at %s" timestamptz PRIMARY KEY, "the photo" bytea)')
    db.follow('"Odd ""name""; %"', "at %s", "the photo", recipe=RECIPE)
    sql("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German")
    sql('INSERT INTO "Odd ""name""; %%" VALUES (%s, %s)', "2021-08-14 09:00", photo(1))
    db.work(jobs=0)
    ((key,),) = sql("SELECT blobsql.key_text(timestamptz '2021-08-14 09:00')")
    assert found(db, name) == [key] == ["2021-08-14 00:00:00+00"]
    sql('SET TimeZone = \'America/Lima\'; DELETE FROM "Odd ""name""; %"')
    assert found(db, name) == []


def test_what_cannot_be_followed_is_refused(db, sql):
    sql(listings.PARTITIONED)
    sql(
        """
        CREATE VIEW a_view AS TABLE listings; CREATE UNLOGGED TABLE unlogged (LIKE listings);
        CREATE TABLE keyless (LIKE listings); CREATE TABLE parent (LIKE listings INCLUDING ALL);
        CREATE TABLE child () INHERITS (parent); CREATE TABLE other (LIKE listings INCLUDING ALL)
        """
    )
    paintings.ingest(db, [1], collection="full")
    db.follow("other", "id", "photo")
    for change, message in [
        ({"table": "nothing"}, "does not exist"),
        ({"table": "a_view"}, "not an ordinary table"),
        ({"table": "unlogged"}, "unlogged"),
        ({"table": "low"}, "partition of"),
        ({"table": "parent"}, "inheritance"),
        ({"table": "keyless"}, "unique index"),
        ({"key": "ID"}, "Its columns are id, photo"),
        ({"picture": "price"}, "can't be of type numeric"),
        ({"meta": ["colour"]}, "no column"),
        ({"recipe": "best"}, "unknown recipe"),
        ({"collection": ""}, "can't name a collection"),
        ({"collection": "other"}, "already follows"),
        ({"collection": "full"}, "not rows of"),
        ({"collection": "full", "recipe": RECIPE}, "uses the recipe"),
    ]:
        with pytest.raises(blobsql.UsageError, match=message):
            db.follow(**{"table": "listings", "key": "id", "picture": "photo"} | change)
    assert sql("SELECT collection FROM blobsql.following") == [("other",)]


def test_new_rows_do_not_wait_behind_a_backlog(db, sql, described):
    start(db, ids=[1])
    described.clear()
    insert(db.connection, [2])
    sql("INSERT INTO listings SELECT n, 'no picture' FROM generate_series(100, 249) n")
    insert(db.connection, [3])
    assert len(db.work(jobs=0).failed) == 150
    assert set(described[:2]) == {"2", "3"}


def test_paths_are_read_under_the_roots_and_a_missing_file_is_tried_again(db, sql, photos):
    sql("CREATE TABLE files (name text PRIMARY KEY, path text)")
    paths = ["0.png", f"{photos}/1.png", "late.png", f"{photos}/../outside.png"]
    (photos.parent / "outside.png").write_bytes(photo(9))
    sql("INSERT INTO files SELECT * FROM unnest('{a, b, c, d}'::text[], %s::text[])", paths)
    db.follow("files", "name", "path", recipe=RECIPE)
    assert {"--root" in failure.reason for failure in db.work(jobs=0).failed} == {True}
    db.work(roots=[photos], jobs=0)
    assert found(db, "files") == ["a", "b"] and db.image("a").path == str(photos / "0.png")
    late, outside = sql(FAILED)
    assert late[2:] == (2, True) and outside[:2] == ("d", "it is outside the worker's roots")
    (photos / "late.png").write_bytes(photo(8))
    db.work(roots=[photos], jobs=0)
    assert found(db, "files") == ["a", "b", "c"]
    with pytest.raises(blobsql.UsageError, match="a followed table's"):  # it would open the paths
        tune(db.collection("files"), {"a": "one", "b": "one", "c": "two"}, "cells", [1, 2])


def test_the_path_may_be_the_key(db, sql, photos):
    def paths():
        db.work(roots=[photos], jobs=0)
        assert found(db, "files") == [x for (x,) in sql("SELECT path FROM files ORDER BY 1")]
        assert sql("SELECT key FROM blobsql.images WHERE key <> path") == sql(FAILED) == []

    (photos / "copy.png").write_bytes(photo(0))
    sql("CREATE TABLE files (path text PRIMARY KEY)")
    db.follow("files", "path", "path", recipe=RECIPE)
    sql("INSERT INTO files SELECT %s || unnest('{/0.png, /copy.png, /1.png}'::text[])", str(photos))
    paths()
    ids = sorted(dict(sql(IDS)).values())
    (photos / "1.png").rename(photos / "9.png")
    sql("UPDATE files SET path = replace(path, '/1.png', '/9.png')")
    paths()
    assert sorted(dict(sql(IDS)).values()) == ids
    (photos / "0.png").rename(photos / "8.png")
    sql("INSERT INTO files VALUES (%s)", str(photos / "8.png"))
    paths()


def test_a_users_constraint_fails_one_row(db, sql):
    start(db)
    sql("CREATE TABLE review AS SELECT id FROM blobsql.images WHERE key = '1'")
    sql("ALTER TABLE review ADD FOREIGN KEY (id) REFERENCES blobsql.image")
    sql("ALTER TABLE blobsql.image ADD CHECK (key <> '5'); DELETE FROM listings WHERE id < 3")
    insert(db.connection, [4, 5])
    db.work(jobs=0)
    assert found(db) == ["3", "4"] and [row[0] for row in sql(FAILED)] == ["1", "5"]
    sql("DROP TABLE review; ALTER TABLE blobsql.image DROP CONSTRAINT image_key_check")
    settle(db)


def test_a_managed_server_needs_no_superuser(new_database):
    with new_database() as url, accounts.owner(url) as owner, blobsql.connect(owner) as db:
        db.init()
        assert not db.session.has_extension
        db.connection.execute("CREATE SCHEMA AUTHORIZATION CURRENT_ROLE")
        start(db, listings.PARTITIONED, [1, 2, 5])
        db.connection.execute("DELETE FROM listings WHERE id = 1")
        assert found(db) == ["2", "5"]
        db.connection.execute("DROP TABLE high; CREATE TABLE rest PARTITION OF listings DEFAULT")
        insert(db.connection, [6], "rest")
        settle(db)
        assert found(db) == ["2", "6"]
