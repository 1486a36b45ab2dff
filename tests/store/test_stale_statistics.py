"""No statement reads quadratically many rows when the planner's statistics are out of date."""

from functools import partial

import paintings
from benchmarks.search import stock
from blobsql.store import annotations, browsing, descriptor_arrays

READ = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = %s"
LABEL_READERS = {
    "export": lambda session: annotations.labels(session, "new"),
    "page": lambda session: browsing.labels(session, "new", 10),
    "query": lambda session: descriptor_arrays.ids_with_label(session, "new", "cow"),
    "audit": lambda session: descriptor_arrays.labelled(session, "new", []),
}


def rows_read(db, table, work):
    with db.connection.transaction():
        [(before,)] = db.connection.execute(READ, [table])
        work()
        [(after,)] = db.connection.execute(READ, [table])
    return after - before


def test_packing_after_the_pending_list_was_analysed_empty(db, sql):
    paintings.ingest(db, range(20))
    list_each_50_times = """
        INSERT INTO blobsql.pending (image_id, shard, collection)
        SELECT id, shard, collection FROM blobsql.image, generate_series(1, 50)
    """
    sql("ALTER TABLE blobsql.pending SET (autovacuum_enabled = off, vacuum_truncate = off)")
    sql(list_each_50_times)
    db.compact()
    sql("VACUUM ANALYZE blobsql.pending")
    sql(list_each_50_times)
    assert 1000 <= rows_read(db, "pending", db.compact) < 10 * 1000


def test_reading_the_labels_of_a_collection_that_is_newer_than_the_statistics(db, sql):
    for table in ("image", "blob"):
        sql(f"ALTER TABLE blobsql.{table} SET (autovacuum_enabled = off)")
    paintings.ingest(db, range(100))
    sql("UPDATE blobsql.blobs SET label = NULL")
    sql("VACUUM ANALYZE")
    stock.multiply(db, "default", "new", 1000)
    sql("UPDATE blobsql.blobs SET label = 'cow' WHERE number = 1")
    read = {x: rows_read(db, "image", partial(f, db.session)) for x, f in LABEL_READERS.items()}
    assert all(0 < count < 5000 for count in read.values()), read
