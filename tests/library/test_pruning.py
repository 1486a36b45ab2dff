"""Keeping a collection equal to a table or a folder, and what an application needs at its start."""

import json
import shutil

import psycopg
import pytest

import blobsql
import paintings
from blobsql import Source, UsageError

SELECT = "SELECT sku AS key, photo, version FROM products"


@pytest.fixture
def sync(db, sql):
    """Make a table of four products, and return what ingests a SELECT."""
    sql("CREATE TABLE products (sku text, photo bytea, version integer DEFAULT 1)")
    for seed, sku in enumerate("abcd"):
        sql("INSERT INTO products VALUES (%s, %s)", sku, paintings.png(seed, (24, 16)))
    return lambda select=SELECT, **given: db.ingest(
        blobsql.from_sql(db.connection, select), **given
    )


def keys(db):
    return sorted(x.key.rpartition("/")[2] for x in db.images())


def test_deleted_rows_and_null_photos_go_and_nothing_else_does(db, sql, sync, photos):
    sync()
    sync("SELECT 'other' AS key, photo FROM products WHERE sku = 'a'")
    db.ingest([Source(paintings.png(9), "upload"), photos / "0.png"])
    sql("DELETE FROM products WHERE sku = 'a'")
    sql("UPDATE products SET photo = NULL, version = 2 WHERE sku = 'b'")
    sql("UPDATE products SET photo = 'damaged', version = 2 WHERE sku = 'c'")
    assert len(sync().failed) == 2 and len(db.images()) == 7

    report = sync(f"  {SELECT.replace(' FROM', chr(10) + 'FROM')};\n", prune=True)
    assert (report.removed, [x.path for x in report.failed]) == (2, ["c"])
    assert report.skipped == {"rows without a picture": 1}
    assert keys(db) == ["0.png", "c", "d", "other", "upload"]


def test_a_select_that_goes_empty_prunes_only_by_force(db, sql, cli, sync):
    sync()
    sql("DELETE FROM products")
    refused = cli("ingest", "--from-sql", SELECT, "--prune")
    assert refused.exit_code == 2 and "--force" in refused.stderr and len(db.images()) == 4
    assert "4 removed" in cli("ingest", "--from-sql", SELECT, "--prune", "--force").stdout
    assert db.images() == [] and sync(prune=True).removed == 0


def test_a_row_that_arrives_while_a_prune_runs_stays(url, db, sql, sync):
    sync()
    rows = blobsql.from_sql(db.connection, SELECT)
    with blobsql.connect(url) as other:
        outcomes = other.ingesting(rows, blobsql.library.pipeline.Settings(prune=True))
        next(outcomes)  # by now it has read every row
        sql("INSERT INTO products VALUES ('e', %s)", paintings.png(8))
        sync()
        assert {outcome.status for outcome in outcomes} == {"unchanged"}
    assert keys(db) == list("abcde")


def test_the_picture_of_an_unchanged_version_is_never_read(db, sql, sync):
    sql(
        """
        CREATE SEQUENCE reads;
        CREATE FUNCTION fetched(photo bytea) RETURNS bytea STABLE LANGUAGE plpgsql
            AS $$ BEGIN PERFORM nextval('reads'); RETURN photo; END $$
        """
    )
    select = "SELECT version, sku AS key, fetched(photo) FROM products ORDER BY sku -- a comment"

    def reads():
        before = sql("SELECT nextval('reads')")[0][0]
        report = sync(select)
        assert sorted(report.keys) == list("abcd") and None not in report.ids
        return sql("SELECT nextval('reads')")[0][0] - before - 1, report.added

    assert [reads(), reads()] == [(4, 4), (0, 0)]
    sql("UPDATE products SET photo = %s, version = 2 WHERE sku = 'a'", paintings.png(7))
    sql("UPDATE products SET version = NULL WHERE sku = 'b'")
    assert [reads(), reads()] == [(2, 1), (1, 0)]


@pytest.mark.parametrize("kind", ["pipeline", "sql_ascii"])
def test_rows_come_through_any_connection(url, db, sql, sync, kind):
    sql("UPDATE products SET sku = 'é' || sku")
    encoding = {"client_encoding": kind} if kind == "sql_ascii" else {}
    with psycopg.connect(url, **encoding) as own:
        for expected in (4, 0):
            with own.pipeline() if kind == "pipeline" else own.transaction():
                assert db.ingest(blobsql.from_sql(own, SELECT)).added == expected
    assert keys(db) == ["éa", "éb", "éc", "éd"]


def test_a_folder_prunes_its_own_files_and_no_others(db, tmp_path):
    root = paintings.write(tmp_path / "root", range(3))
    others = [paintings.write(tmp_path / x, [n]) for n, x in ((3, "root2"), (4, "root/.hidden"))]
    album = paintings.write(root / "album", [5, 6])
    db.ingest([root, *others, Source(root / "0.png", "mine", {"a": 1})])
    db.ingest(album)
    db.attach({"2.png": {"caption": "x"}})
    (root / "2.png").rename(root / "moved.png")
    (root / "1.png").write_bytes(b"damaged")
    for file in (root / "0.png", album / "5.png", others[0] / "3.png"):
        file.unlink()

    report = db.ingest(root, prune=True)
    assert (report.removed, report.moved, len(report.failed)) == (2, 1, 1)
    assert keys(db) == ["1.png", "3.png", "4.png", "6.png", "mine", "moved.png"]
    assert json.loads(db.image("moved.png").meta) == {"caption": "x"}


def test_a_folder_that_goes_empty_or_absent_prunes_nothing(db, photos):
    db.ingest(photos)
    shutil.rmtree(photos)
    assert len(db.ingest(photos, prune=True).failed) == 1
    photos.mkdir()
    with pytest.raises(UsageError, match=r"(?s)6 stored sources were not pruned.*force=True"):
        db.ingest(photos, prune=True)
    assert len(db.images()) == 6
    assert db.ingest(photos, prune=True, force=True).removed == 6


def test_loose_pictures_cannot_prune(db):
    with pytest.raises(UsageError, match="no folder or SELECT"):
        db.ingest({"a": paintings.png(0)}, prune=True)


def test_keys_are_shown(db, cli):
    db.ingest({"sku-1": paintings.png(0)})
    assert [(x.key, x.path) for x in db.images()] == [("sku-1", None)]
    assert cli("remove", "--dry-run", "i1").stdout == "i1  sku-1\n"


def test_a_created_collection_is_empty_until_it_is_filled(db, cli, photos):
    for _ in range(2):
        tenant = db.create_collection("new", "obir", {"threshold": 0.5})
    assert tenant.query("sketch(color='red')") == []
    assert [(x["recipe"], x["images"]) for x in db.collections()] == [("obir", 0)]
    with pytest.raises(UsageError, match="uses the recipe obir"):
        db.create_collection("new", "blobworld")
    with pytest.raises(UsageError, match="threshold"):
        db.create_collection("wrong", "obir", {"threshold": -1})

    said = [cli("ingest", photos / "0.png", "-j1", "-c", x).stderr for x in ("new", "other")]
    assert ["--recipe objects" in x for x in said] == [False, True]


def test_the_counts_of_images_follow_any_sql(db, sql):
    paintings.ingest(db, range(5))
    paintings.ingest(db, range(2), collection="other")
    for change in (
        "UPDATE blobsql.image SET retired = true WHERE id IN (1, 2, 6)",
        "UPDATE blobsql.image SET retired = NOT retired",
        "DELETE FROM blobsql.image WHERE id IN (1, 3)",
        "TRUNCATE blobsql.image CASCADE",
    ):
        sql(change)
        counted = dict(sql("SELECT collection, count(*) FROM blobsql.images GROUP BY 1"))
        assert {x["name"]: x["images"] for x in db.collections() if x["images"]} == counted


def test_every_table_can_be_published(db, sql):
    sql("CREATE PUBLICATION everything FOR ALL TABLES")
    db.init()
    paintings.ingest(db, range(20))
    db.collection().drop()
    assert not sql(
        """
        SELECT tablename FROM pg_publication_tables
        JOIN pg_class ON oid = format('%I.%I', schemaname, tablename)::regclass
        WHERE relreplident <> 'f'
            AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
        """
    )
