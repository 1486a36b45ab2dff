"""Keeping a collection equal to a table or a folder, and what an application needs at its start."""

import json
import shutil
from hashlib import blake2b
from pathlib import Path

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


@pytest.fixture
def files(sql, tmp_path, monkeypatch):
    """Make a table of three products whose pictures are files, given by relative paths."""
    monkeypatch.chdir(paintings.write(tmp_path / "disk", range(3)))
    sql("CREATE TABLE files (sku text, path text)")
    sql("INSERT INTO files SELECT 's' || n, n || '.png' FROM generate_series(0, 2) n")


@pytest.mark.parametrize("path", ["/not/mounted/0.png", "away.png", ""])
def test_a_row_that_fails_keeps_its_image_and_labels(db, sql, sync, files, path):
    select = "SELECT sku AS key, path FROM files"
    sync(select)
    db.set_labels({db.image("s0").blobs[0].id: "mine"})
    sql("UPDATE files SET path = %s WHERE sku = 's0'", path)
    sql("DELETE FROM files WHERE sku = 's1'")
    report = sync(select, prune=True)
    assert (len(report.failed), report.removed, keys(db)) == (1, 1, ["s0", "s2"])
    assert sql("SELECT count(label) FROM blobsql.descriptors") == [(1,)]


@pytest.mark.parametrize("damaged", [False, True])
def test_a_failed_row_without_a_key_could_be_any_stored_one(db, sql, sync, files, damaged):
    select = "SELECT path FROM files"
    sync(select)
    Path("0.png").unlink()  # this failure is of a known source, so the others can be pruned
    sql("DELETE FROM files WHERE sku = 's1'")
    assert sync(select, prune=True).removed == 1 and keys(db) == ["0.png", "2.png"]

    sql("UPDATE files SET path = 'new.png' WHERE sku = 's0'")
    if damaged:
        Path("new.png").write_bytes(b"damaged")
    with pytest.raises(UsageError, match="rows without a key failed, so 1 stored source was not"):
        sync(select, prune=True)
    assert keys(db) == ["0.png", "2.png"]
    assert sync(select, prune=True, force=True).removed == 1


@pytest.mark.parametrize("key", ["sku", "sku || ''"])
def test_one_select_over_two_schemas_prunes_each_alone(url, db, sql, sync, key):
    sql("CREATE SCHEMA shop; CREATE TABLE shop.products AS SELECT * FROM products")
    sql("UPDATE shop.products SET sku = 'shop-' || sku")
    select = SELECT.replace("sku", key)
    with psycopg.connect(url, options="-c search_path=shop", autocommit=True) as shop:
        sync(select)
        report = db.ingest(blobsql.from_sql(shop, select), prune=True)
        assert (report.removed, report.kept) == (0, [])
        sql("DELETE FROM shop.products WHERE sku = 'shop-a'")
        assert sync(select, prune=True).removed == 0
        assert db.ingest(blobsql.from_sql(shop, select), prune=True).removed == 1


def test_an_edited_select_prunes_deleted_rows_and_names_the_rest(db, sql, cli, sync):
    sync()
    sql("DELETE FROM products WHERE sku = 'a'")
    edited = "SELECT p.sku AS key, photo, version, 1 AS more FROM products p WHERE sku <> 'b'"
    report = sync(edited, prune=True)
    assert (report.removed, report.kept, keys(db)) == (1, ["b"], list("bcd"))
    assert "gave them: b\n" in cli("ingest", "--from-sql", edited, "--prune", "--force").stdout
    db.remove(report.kept)
    assert sync(edited, prune=True).kept == [] and keys(db) == list("cd")


def test_a_select_of_other_rows_is_not_taken_for_an_edit(db, sql, sync):
    sync(f"{SELECT} WHERE sku < 'c'")
    sql("DELETE FROM products WHERE sku < 'c'")
    report = sync(f"{SELECT} WHERE sku >= 'c'", prune=True)
    assert (report.removed, report.kept) == (0, ["a", "b"])


def test_an_edit_of_a_select_with_computed_keys_names_what_it_leaves(db, sql, sync):
    sync("SELECT upper(sku) AS key, photo FROM products")
    sql("DELETE FROM products WHERE sku = 'a'")
    report = sync("SELECT upper(sku) AS key, photo, version FROM products", prune=True)
    assert (report.removed, report.kept) == (0, ["A"])


def test_rows_that_format_2_stored_are_taken_over_but_not_pruned_unasked(db, sql, sync):
    ids = sync().ids
    text = f"{db.connection.info.dbname} {SELECT}".encode()
    origin = f"select:{blake2b(text, digest_size=8).hexdigest()}"
    sql("UPDATE blobsql.source SET origin = %s, stamp = id", origin)
    sql("DELETE FROM products WHERE sku = 'a'")  # or it may be a row of another schema
    report = sync(prune=True)
    assert (report.ids, report.removed, report.kept) == (ids[1:], 0, ["a"])
    sql("DELETE FROM products WHERE sku = 'b'")
    assert sync(prune=True).removed == 1 and keys(db) == list("acd")
    assert sync(prune=True, force=True).removed == 1 and keys(db) == list("cd")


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


@pytest.mark.parametrize("source", ["products", "own_products", "listed()", "inline"])
def test_tenants_who_differ_by_a_setting_prune_only_their_own(url, db, sql, sync, source):
    own = "strpos(current_setting('app.skus'), sku) > 0"
    sql(
        f"""
        CREATE VIEW own_products AS SELECT * FROM products WHERE {own};
        CREATE FUNCTION listed() RETURNS SETOF products LANGUAGE plpgsql
            AS 'BEGIN RETURN QUERY TABLE own_products; END';
        GRANT SELECT ON products, own_products TO blobsql_reader
        """
    )
    if source == "products":
        sql(
            "ALTER TABLE products ENABLE ROW LEVEL SECURITY;"
            f"CREATE POLICY p ON products USING ({own})"
        )
    select = SELECT.replace("products", f"products WHERE {own}" if source == "inline" else source)

    def prune(skus):
        with psycopg.connect(url, options=f"-c role=blobsql_reader -c app.skus={skus}") as tenant:
            report = db.ingest(blobsql.from_sql(tenant, select), prune=True)
        return report.removed, report.kept

    assert [prune("ab"), prune("cd"), prune("ab")] == [(0, [])] * 3
    sql("DELETE FROM products WHERE sku IN ('a', 'c')")
    assert prune("cd") == (1, []) and keys(db) == list("abd")


def test_a_setting_that_cannot_be_named_stops_pruning(db, sql, sync):
    select = f"{SELECT} WHERE strpos(current_setting('app.' || 'skus'), sku) > 0"
    sql("SET app.skus = 'ab'")
    sync(select, prune=True)
    sql("SET app.skus = 'cd'")
    with pytest.raises(UsageError, match="name of a setting, so 2 stored sources were not pruned"):
        sync(select, prune=True)
    assert keys(db) == list("abcd")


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
