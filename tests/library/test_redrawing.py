"""A picture's supplied regions may change, and the next ingest takes that up."""

import numpy as np
import pytest
from PIL import Image

import accounts
import blobsql
import paintings
from blobsql import Region, Source

COW = Region(box=(0.1, 0.1, 0.4, 0.4), label="cow", key=1, meta={"by": "ann"})
DOG = Region(box=(0.5, 0.5, 0.9, 0.9), label="dog", key=2)
PLAIN = Region(box=(0.0, 0.6, 0.3, 0.8))


@pytest.fixture(params=["owner", "writer"])
def db(request, url):
    with (
        accounts.login(url, "IN ROLE blobsql_writer") as writer,
        blobsql.connect(writer if request.param == "writer" else url) as db,
    ):
        yield db


def ingest(db, *regions, key="photo"):
    return db.ingest(Source(paintings.png(0), key, regions=regions))


def blobs(sql):
    rows = sql("SELECT key, id, label, meta, round(x_max::numeric, 2)::float8 FROM blobsql.blobs")
    return {key: tuple(rest) for key, *rest in rows}


def test_a_region_that_keeps_its_key_or_box_keeps_its_id(db, sql):
    (image,) = ingest(db, COW, DOG, PLAIN).ids
    before = blobs(sql)
    assert ingest(db, COW, DOG, PLAIN).unchanged == 1
    wider = Region(box=(0.1, 0.1, 0.95, 0.9), label="bull", key=1)
    report = ingest(db, PLAIN, wider, Region(box=(0, 0, 0.2, 0.2), key=3))
    assert (report.changed, report.ids) == (1, [image])

    after = blobs(sql)
    assert after == {
        "1": (before["1"][0], "bull", None, 0.95),
        None: before[None],
        "3": (4, None, None, 0.2),
    }
    (best,) = db.query(f"like(b{after['1'][0]}, min_area=0.5)")
    assert (best.score, best.matches[0]["blob_id"]) == (pytest.approx(1), after["1"][0])

    assert db.ingest(Source(paintings.png(0), "photo")).unchanged == 1 and blobs(sql) == after


def test_an_updated_label_lasts_until_the_supplied_one_changes(db, sql):
    ingest(db, COW, DOG)
    sql("""UPDATE blobsql.blobs SET label = 'checked', meta = '{"sure": true}'""")
    assert len(db.query("label('checked')", min_score=1)) == 1
    ingest(db, Region(box=(0, 0, 0.5, 0.5), label="cow", key=1), Region(DOG.box, None, "wolf", 2))
    assert [blobs(sql)[key][1:3] for key in "12"] == [("checked", None), ("wolf", {"sure": True})]


@pytest.mark.parametrize(
    ("labels", "kept"),
    [
        (["rider"], ["rider"]),
        (["rider", "person"], ["person", "rider"]),
        (["cyclist", "rider"], ["rider"]),
        (["cyclist"], []),
    ],
)
@pytest.mark.parametrize("db", ["owner"], indirect=True)
def test_regions_with_one_box_and_no_keys_keep_their_own_ids_and_notes(db, sql, labels, kept):
    ingest(db, *(Region(PLAIN.box, label=x) for x in ("person", "rider")))
    sql("UPDATE blobsql.blobs SET meta = jsonb_build_object('on', label)")
    before = sql("SELECT id, label, meta FROM blobsql.blobs ORDER BY id")
    report = ingest(db, *(Region(PLAIN.box, label=x) for x in labels))
    after = sql("SELECT id, label, meta FROM blobsql.blobs WHERE id <= 2 OR meta IS NOT NULL")
    assert sorted(after) == [row for row in before if row[1] in kept]
    assert [x.blob_id for x in report.dropped] == [row[0] for row in before if row[1] not in kept]


def test_one_picture_with_other_regions_is_another_image(db, sql):
    first, second = ingest(db, COW, key="a").ids, ingest(db, DOG, key="b").ids
    assert first != second and ingest(db, COW, key="c").ids == first
    assert ingest(db, COW, DOG, key="c").changed == 1
    counts = "SELECT i.key, count(*) FROM blobsql.images i JOIN blobsql.blobs ON i.id = image_id"
    assert sql(f"{counts} GROUP BY 1 ORDER BY 1") == [("a", 1), ("b", 1), ("c", 2)]


@pytest.mark.parametrize("db", ["owner"], indirect=True)
def test_a_lost_region_that_a_table_refers_to_fails_its_picture_alone(db, sql):
    def both(*regions):
        return db.ingest([Source(paintings.png(n), n, regions=regions) for n in (0, 1)])

    both(COW, DOG)
    sql("CREATE TABLE note (blob bigint REFERENCES blobsql.blob)")
    sql("INSERT INTO note SELECT min(id) FROM blobsql.blobs WHERE label = 'dog'")
    report = both(COW)
    assert report.changed == 1 and [(x.path, "note" in x.reason) for x in report.failed] == [
        ("0", True)
    ]
    sql("DELETE FROM note")
    assert both(COW).changed == 1


@pytest.mark.parametrize("db", ["owner"], indirect=True)
def test_a_corrected_label_map_is_taken_up(db, sql, cli, tmp_path):
    pictures, maps = (
        paintings.write(tmp_path / "pictures", [0]),
        paintings.write(tmp_path / "m", []),
    )
    found = []
    for edge in (18, 54):
        labels = np.full((48, 72), 7, np.uint8)
        labels[:, edge:] = 9
        Image.fromarray(labels).save(maps / "0.png")
        said = cli("ingest", pictures, "--label-maps", maps, "--prune", "-j1").stdout
        found.append(sql("SELECT id, area FROM blobsql.blobs WHERE label = '7'")[0])
    assert "1 changed" in said and found == [(2, 0.25), (2, 0.75)]
