"""Store a database of the current format in tests/stored, for later releases to upgrade.

    python tests/support/store_database.py

Run it once, when a format is released. The database has rows in every table, and a user's views,
foreign key and policy. Its table `answers` holds statements that select a name and a value, and
what they gave. The extension's functions are dumped as plain ones, or a restore would install
those of the later release.
"""

import json
import lzma
import re
import subprocess
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import blobsql
import clusters
import listings
import paintings
import towers
from blobsql.store import catalog, schema, staging
from project import STORED

USERS_OBJECTS = """
    CREATE VIEW best AS SELECT * FROM blobsql.query('like(:taught)', 5);
    CREATE VIEW typed AS SELECT * FROM blobsql.search('red ball, no dog', collection => 'things');
    CREATE VIEW found AS SELECT * FROM blobsql.detect('ball', 0, collection => 'things');
    CREATE VIEW shown AS SELECT id, blobsql.shows('listings', id, 'like(:listed)') FROM listings;
    CREATE VIEW regions AS SELECT * FROM blobsql.blobs;
    CREATE MATERIALIZED VIEW totals AS SELECT * FROM blobsql.collections;
    CREATE TABLE product (photo bigint REFERENCES blobsql.image ON DELETE CASCADE);
    INSERT INTO product VALUES (1), (2);
    ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON blobsql.image USING (meta ->> 'owner' = current_setting('app.owner'));
    CREATE TABLE answers (statement text, tolerance float8, answer jsonb)
"""
EXACT = [
    "SELECT id, (collection, key, width, height, meta)::text FROM blobsql.images",
    "SELECT collection || key, image_id FROM blobsql.sources",
    "SELECT id, (image_id, number, color_name, label, key, meta)::text FROM regions",
    "SELECT id, md5(blobsql.mask(id)) FROM regions WHERE label IS NOT NULL",
    "SELECT name, (collection, image_id, words, shared, owner)::text FROM blobsql.examples",
    "SELECT rank, (image_id, ticked, query, criterion, judge)::text FROM blobsql.judgement",
    "SELECT name, images FROM blobsql.collections",
    "SELECT collection, (source, waiting, failed)::text FROM blobsql.following",
    "SELECT image_id, annotations FROM blobsql.picture WHERE annotations IS NOT NULL",
    "SELECT image_id, from_original FROM blobsql.staged",
    "SELECT photo, true FROM product",
]
SCORES = [
    "SELECT image_id, score FROM best",
    "SELECT image_id, score FROM typed",
    "SELECT blob_id, score FROM found",
    "SELECT id, shows FROM shown",
    *(
        f"SELECT image_id, score FROM blobsql.query($${text}$$, 10, collection => '{collection}')"
        for collection, text in [
            ("default", "like(b1) AND (like(:kept) OR left_of(b3, b4))"),
            ("default", "label('cow') OR count(:taught) >= 2 AND NOT like(i2)"),
            ("mine", "label('cow') AND like(:cow)"),
            ("things", "blend(scene('a red ball'), :toy)"),
        ]
    ),
]
LEAVE_THE_EXTENSION = """
    SELECT format('ALTER EXTENSION blobsql DROP %s %s', type, identity)
    FROM pg_depend, pg_identify_object(classid, objid, 0)
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'blobsql')
"""


def migrations_digest(version):
    """Return a hash of a format's migrations."""
    scripts = sorted((schema.SQL / "migrations" / str(version)).glob("*.sql"))
    return sha256("".join(x.read_text("utf-8") for x in scripts).encode()).hexdigest()[:16]


def answer(connection, statement):
    """Return what a statement of the table `answers` gives now."""
    sql = f"SELECT jsonb_object_agg(name, value) FROM ({statement}) rows (name, value)"
    return connection.execute(sql).fetchone()[0]


def add_collections(db, folder):
    paintings.ingest(db, range(20), {"owner": "ann"})
    photos = paintings.write(folder / "photos", range(20, 23))
    db.ingest(photos)
    (photos / "21.png").write_bytes(paintings.edited(21))
    db.ingest(photos)
    db.set_labels({3: "cow", 20: "Café"})
    db.save_example("kept", 5)
    db.teach("taught", good=[1, 9], bad=[2])
    db.share_example("taught")
    db.judge("like(b1)", "looks", [1, 2, 3], [2], "ann")

    mine = db.create_collection("mine", "own", {"dimensions": 16})
    mine.ingest([*map(paintings.annotated, range(4))])
    mine.save_example("cow", mine.image("a0").blobs[0])

    coco = {
        "images": [{"id": 1, "file_name": "20.png", "width": 60, "height": 60}],
        "annotations": [{"id": 7, "image_id": 1, "category_id": 3, "bbox": [5, 5, 30, 20]}],
        "categories": [{"id": 3, "name": "cow"}],
    }
    (folder / "coco.json").write_text(json.dumps(coco))
    db.collection("coco").ingest(blobsql.from_coco(photos, folder / "coco.json"), recipe="obir")

    things = db.create_collection("things", "objects", towers.write(folder) | {"boxes": 4})
    first, *_ = things.ingest([*map(paintings.paint, range(4))]).ids
    things.teach("toy", good=things.image(first).blobs[0], words="ball")
    # What a refresh leaves of an image that had no original.
    state = staging.states(db.session, [first])[first]
    version = catalog.find(db.session, "things").recipe.version
    staging.put(db.session, version, staging.Staged(state, False, {}))
    staging.clear(db.session, "things")


def add_followed_table(db):
    """Follow a table that has rows which are described, failed and waiting."""
    sql = db.connection.execute
    sql(listings.PARTITIONED)
    listings.insert(db.connection, range(6))
    sql("INSERT INTO listings VALUES (6, 'no picture')")
    sql(listings.FOLLOW)
    db.work(jobs=0)
    db.save_example("listed", db.image("0", collection="listings").blobs[0])
    listings.insert(db.connection, [7, 8])


def fill(db, folder):
    sql = db.connection.execute
    db.init()
    add_collections(db, folder)
    add_followed_table(db)
    sql(USERS_OBJECTS)
    db.init()
    for tolerance, statements in [(0, EXACT), (1e-3, SCORES)]:
        for statement in statements:
            found = answer(db.connection, statement)
            assert found, statement
            sql(
                "INSERT INTO answers VALUES (%s, %s, %s)", [statement, tolerance, json.dumps(found)]
            )
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'blobsql'"
    empty = [x for (x,) in sql(tables).fetchall() if not sql(f"TABLE blobsql.{x}").fetchone()]
    assert not empty, f"give these tables a row: {empty}"
    for (statement,) in sql(LEAVE_THE_EXTENSION).fetchall():
        sql(statement)
    sql("DROP EXTENSION blobsql")


def main():
    if (path := STORED / f"format-{catalog.FORMAT}.sql.xz").exists():
        raise SystemExit(f"{path} exists, and a released format's dump is never regenerated")
    with clusters.embedded() as cluster, TemporaryDirectory() as folder:
        with blobsql.connect(cluster.url) as db:
            fill(db, Path(folder))
        command = [cluster.programs / "pg_dump", "--no-owner", "--rows-per-insert=100", cluster.url]
        dump = subprocess.check_output(command)
    path.write_bytes(lzma.compress(re.sub(rb"(?m)^\\(un)?restrict .*", b"", dump)))  # psql's lines
    entry = f'{catalog.FORMAT}: "{migrations_digest(catalog.FORMAT)}"'
    print(f"Wrote {path}. Add this to RELEASED in test_stored_formats.py: {entry}")


if __name__ == "__main__":
    main()
