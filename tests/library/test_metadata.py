"""Metadata from CSV files, and pictures with their metadata from a SELECT."""

import json
from concurrent.futures import Executor

import numpy as np
import pandas
import psycopg
import pytest

import blobsql
import paintings
from blobsql import Source
from blobsql.library import metadata_csv

ROWS = {"a.png": {"title": "café, noir", "price": "1.50"}, "b.png": {"price": "007"}}
PLAIN = 'path,title,price\na.png,"café, noir",1.50\nb.png,,007\n'


@pytest.fixture
def csv(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "meta.csv").write_bytes(text.encode(encoding))
        return tmp_path / "meta.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "sep=;\nPath;title;price\na.png;café, noir;1.50\nb.png;;007",
        "price\ttitle\tfile\n1.50\tcafé, noir\t./a.png\n007\t\tb.png\n",
        'My photos,,\n\n path , title, price,\na.png, "café, noir", 1.50,\n,,\nb.png,,007,,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(csv, text):
    assert metadata_csv.read(csv(text), None, "utf-8") == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("sku,title\n1,a", "no header"),
        ("path,a,a\nx,1,2", 'line 1: two columns are called "a"'),
        ("path,title\nx,one, two", "line 2: it has 3 cells"),
        ('path,title\nx,"open\ny,b', "line 3"),
        ("path,title\n,a", "line 2"),
        ("path,title\nx,a\nx,b", 'line 3: "x" already has "a"'),
        ("image_id,title\n1.5,a", '"1.5" is not an image id'),
    ],
)
def test_a_doubtful_table_is_refused(csv, text, message):
    with pytest.raises(blobsql.UsageError, match=message):
        metadata_csv.read(csv(text), None, "utf-8")


def test_another_encoding_must_be_named(csv):
    with pytest.raises(blobsql.UsageError, match="is not utf-8"):
        metadata_csv.read(csv(PLAIN, "cp1252"), None, "utf-8")
    assert metadata_csv.read(csv(PLAIN, "utf-16"), None, "utf-16") == ROWS


def test_rows_reach_images_by_path_key_or_id(db, sql, cli, csv, tmp_path):
    files = [tmp_path / "x/0.png", tmp_path / "y/0.png"]
    for seed, file in enumerate(files):
        file.parent.mkdir()
        file.write_bytes(paintings.png(seed))
    db.ingest([*files, Source(paintings.png(2), "17", {"kept": 1})])

    def stored():
        return [meta for (meta,) in sql("SELECT meta FROM blobsql.images ORDER BY id")]

    for name, message in (("0.png", "several images"), (".png", "no image")):
        refused = cli("meta", csv(f"path,a\n17,1\n{name},2"))
        assert refused.exit_code == 2 and message in refused.stderr
    assert stored() == [{}, {}, {"kept": 1}]

    table = csv(f"sku,a\nx/0.png,1\n{files[1]},2\n17,'); --\nabsent,4")
    done = cli("meta", table, "--key", "SKU", "--skip-unknown")
    assert "3 images" in done.stdout and "absent" in done.stderr
    assert db.attach_csv(csv("image_id,b\n2,two")) == (1, [])
    assert stored() == [{"a": "1"}, {"a": "2", "b": "two"}, {"kept": 1, "a": "'); --"}]
    assert db.collection("other").attach({"17": {}, 1: {}}, skip_unknown=True) == (0, ["17", 1])


@pytest.fixture
def products(sql):
    sql("CREATE TABLE products (sku integer, photo bytea, price numeric, added date)")
    for sku, seed in enumerate([0, 1, 0]):
        sql(
            "INSERT INTO products VALUES (%s, %s, %s + 0.5, '2020-01-02')",
            sku,
            paintings.png(seed),
            sku,
        )
    return "SELECT sku AS key, photo, price, added FROM products WHERE 'a' LIKE '%' ORDER BY 1;"


def test_rows_become_sources_and_a_rerun_does_only_what_changed(sql, cli, products):
    def run():
        return json.loads(cli("ingest", "--from-sql", products, "--json", "-j", 1).stdout)

    versions = "SELECT key, xmin::text FROM blobsql.source ORDER BY key"
    assert [run()[count] for count in ("added", "unchanged")] == [3, 3]
    joined = """
        SELECT sku, sources.meta FROM blobsql.query('like(i1)', 2)
        JOIN blobsql.sources USING (image_id)
        JOIN products ON sku::text = sources.key ORDER BY sku
    """
    assert sql(joined) == [(n, {"price": n + 0.5, "added": "2020-01-02"}) for n in (0, 2)]

    before = sql(versions)
    sql("UPDATE products SET price = 9 WHERE sku = 1")
    assert run()["added"] == 0
    assert [x == y for x, y in zip(before, sql(versions), strict=True)] == [True, False, True]
    assert sql("SELECT meta -> 'price' FROM blobsql.images WHERE id = 2") == [(9,)]


def test_a_new_photo_replaces_only_its_own_products(db, sql, products):
    first, second, third = db.ingest(blobsql.from_sql(db.connection, products)).ids
    sql("UPDATE products SET photo = %s WHERE sku < 2", paintings.png(7))
    *new, kept = db.ingest(blobsql.from_sql(db.connection, products)).ids
    assert kept == third and not {first, second} & set(new)
    assert [(x.id, x.key) for x in db.images()] == [(third, "2"), (new[0], "0"), (new[1], "1")]


def test_rows_may_hold_paths_and_bad_ones_fail_alone(db, sql, photos):
    sql("CREATE TABLE files (key text, title text, path text)")
    for key, path in [("a", "0.png"), ("b", "absent.png"), (None, "1.png")]:
        sql("INSERT INTO files VALUES (%s, 'T', %s)", key, str(photos / path))
    sql("INSERT INTO files VALUES ('c', 'T', NULL)")

    report = db.ingest(blobsql.from_sql(db.connection, "TABLE files"))
    assert report.ids == [1, None, None, None]
    assert sql("SELECT key, path, meta FROM blobsql.sources") == [
        ("a", str(photos / "0.png"), {"title": "T"})
    ]


def test_rows_are_streamed(db, sql):
    sql("CREATE SEQUENCE made")
    select = "SELECT nextval('made') AS key, ''::bytea AS photo FROM generate_series(1, 10000)"
    rows = blobsql.from_sql(db.connection, select)
    assert next(rows).key == 1
    assert sql("SELECT last_value < 100 FROM made") == [(True,)]
    rows.close()


def test_a_failed_ingest_of_rows_leaves_no_transaction_open(db, products):
    class Failing(Executor):
        def submit(self, *_):
            raise KeyboardInterrupt

    many = "SELECT n AS key, photo FROM products, generate_series(1, 5000) n WHERE sku = 0"
    rows = blobsql.from_sql(db.connection, many)
    with pytest.raises(KeyboardInterrupt):
        db.ingest(rows, executor=Failing())
    assert db.connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE


def test_a_wrong_select_is_a_usage_error(cli):
    for select in ("SELEC 1", "SELECT 1 AS key", "SELECT photo FROM absent"):
        assert cli("ingest", "--from-sql", select).exit_code == 2


def test_a_data_frame_gives_paths_dates_and_empty_cells(db, sql, photos):
    frame = pandas.DataFrame({"path": [str(photos / "0.png"), str(photos / "1.png")]})
    assert db.ingest(frame["path"].to_numpy()).added == 2
    sold = np.datetime64("2020-05-17T10:30", "ns")
    db.attach({"0.png": {"sold": sold, "returned": pandas.NaT, "stock": pandas.NA}})
    expected = {"sold": "2020-05-17 10:30:00", "returned": None, "stock": None}
    assert sql("SELECT meta FROM blobsql.images ORDER BY id") == [(expected,), ({},)]


def test_another_librarys_array_fails_alone(db, photos):
    report = db.ingest([pandas.Series([1, 2]), photos / "0.png"])
    assert report.added == 1
    assert "a numpy array" in report.failed[0].reason
