"""A database stored under each released format opens whole. Never regenerate these dumps.

Each holds paintings 0 to 4 in `default`, with p4 then edited, and 0 to 2 in an `obir` collection.
"""

import gzip
from pathlib import Path

import psycopg
import pytest

import blobsql
import paintings
from reference import Reference, assert_top

QUERY = "like(b1) AND (like(:kept) OR left_of(b3, b4))"
SCORES = {1: 1.0, 4: 0.4593142, 2: 0.4532378, 3: 0.4499232, 9: 0.4380300}


@pytest.mark.parametrize("version", [1])
def test_a_stored_database_opens_whole(new_database, version):
    dump = Path(__file__).with_name("stored") / f"format-{version}.sql.gz"
    with new_database() as url:
        with psycopg.connect(url) as connection:
            connection.execute(gzip.decompress(dump.read_bytes()))
        with blobsql.connect(url) as db:
            db.init()
            assert {row.image_id: row.score for row in db.query(QUERY)} == pytest.approx(SCORES)
            whole = blobsql.parse("like(i6) AND like(center(i7))")
            assert_top(db.query(whole), Reference(db.connection, "objects").scores(whole))
            assert db.image("p0", collection="default").meta == '{"shelf": 1}'
            assert [image.id for image in db.remove(retired=True, dry_run=True)] == [5]
            assert [list(judged.ticked) for judged in db.judgements()] == [[1]]

            # What is ingested today is known by its content, and described as it was then.
            assert paintings.ingest(db, [0, 20]) == [1, 10]
            today = db.segment(paintings.paint(1), labels=paintings.label_map(1))
            (best, *_) = db.query(blobsql.like(today.blobs[1], position=1, shape=1, background=1))
            assert (best.image_id, best.score) == (2, pytest.approx(1, abs=1e-3))
