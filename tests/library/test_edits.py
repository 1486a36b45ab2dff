"""Ids, regions, labels and corrections survive ratings, edits and copies, or are reported."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import accounts
import blobsql
import paintings
from blobsql import Region, Source
from blobsql.vision import segmenters

RATING, DATE = 0x4746, 0x9003
MASK = np.hypot(*(np.mgrid[:48, :72] - [[[24]], [[24]]])) < 10
REGIONS = [
    Region((0.1, 0.1, 0.4, 0.6), label="cow", key="a", meta={"age": 3}),
    Region(mask=MASK, label="ball"),
    Region((0.8, 0.1, 0.95, 0.3), label="bird", key="c"),
]
PICTURE = Image.fromarray(paintings.paint(3, (144, 96)))


def save(path, picture=PICTURE, stars=1, taken=None):
    exif = Image.Exif()
    exif[RATING] = stars
    if taken:
        exif.get_ifd(0x8769)[DATE] = taken
    picture.save(path, exif=exif.tobytes())
    return path


@pytest.fixture
def photo(tmp_path):
    return save(paintings.write(tmp_path / "album", []) / "p.jpg")


@pytest.fixture
def drawn(db, photo):
    """The photo, stored with REGIONS and metadata, and with its cow corrected to a bull."""
    db.ingest(Source(photo, meta={"set": "train"}, regions=REGIONS))
    db.ingest(photo.parent)
    db.set_labels({x.id: "bull" for x in db.image("p.jpg").blobs if x.label == "cow"})
    return photo


def boxes(db, name="p.jpg"):
    return {blob.label: blob.box for blob in db.image(name).blobs}


def everything(sql):
    return sql("SELECT id, meta FROM blobsql.image"), sql("SELECT * FROM blobsql.blobs ORDER BY id")


@pytest.mark.parametrize("format_2", [False, True])
@pytest.mark.parametrize("regions", [None, REGIONS])
def test_a_rating_changes_nothing_and_runs_no_model(db, sql, drawn, monkeypatch, regions, format_2):
    if format_2:
        sql("UPDATE blobsql.image SET file_meta = NULL")
    before = everything(sql)
    monkeypatch.setattr(segmenters, "precompute", None)
    report = db.ingest(Source(save(drawn, stars=5), regions=regions))
    assert (report.unchanged, report.dropped) == (1, []) and everything(sql) == before


def test_a_rated_file_can_be_moved_cropped_from_edited_and_restored(db, url, drawn, tmp_path):
    image = db.image_id("p.jpg")
    with accounts.login(url, "IN ROLE blobsql_writer") as writer, blobsql.connect(writer) as db:
        rated = save(drawn, stars=5).read_bytes()
        db.ingest(drawn)
        moved = drawn.rename(drawn.with_name("q.jpg"))
        assert db.ingest(moved).moved == 1
        db.export(crops=tmp_path / "crops")
        assert len(list(tmp_path.glob("crops/*/*.jpg"))) == len(REGIONS)
        assert db.ingest(save(moved, PICTURE.convert("L"))).added == 1
        moved.write_bytes(rated)
        assert db.ingest(moved).ids == [image]


def test_a_file_that_is_rated_and_renamed_at_once_keeps_its_ids(db, sql, drawn):
    before = everything(sql)
    save(drawn, stars=5).rename(drawn.with_name("best.jpg"))
    assert db.ingest(drawn.parent, prune=True).moved == 1 and everything(sql) == before


def test_one_of_two_copies_may_be_rated(db, sql, drawn):
    copy = shutil.copy(drawn, drawn.with_name("copy.jpg"))
    before = everything(sql)
    db.ingest(drawn.parent)
    assert db.ingest(save(copy, stars=5)).unchanged == 1 and everything(sql) == before


def test_a_files_date_follows_its_exif_until_it_is_corrected(db, sql, photo):
    def taken(date):
        assert db.ingest(save(photo, taken=date)).ids == [1]
        return json.loads(db.image(1).meta).get("taken")

    assert taken("2020:01:01 10:00:00") == "2020-01-01T10:00:00"
    assert taken("2021:01:01 10:00:00") == "2021-01-01T10:00:00"
    assert taken(None) is None
    db.attach({1: {"taken": "1999"}})
    assert taken("2022:01:01 10:00:00") == "1999"
    db.ingest(save(photo, PICTURE.convert("L"), taken="2022:01:01 10:00:00"))
    assert sql("SELECT id, meta ->> 'taken' FROM blobsql.images") == [(2, "1999")]


def test_a_date_that_an_earlier_format_may_have_had_from_a_user_is_reported(db, sql, photo):
    db.ingest(save(photo, taken="2020:01:01 10:00:00"))
    sql("""UPDATE blobsql.image SET file_meta = NULL, meta = '{"taken": "1999"}'""")
    (dropped,) = db.ingest(save(photo, stars=5, taken="2020:01:01 10:00:00")).dropped
    assert '"1999"' in dropped.reason


@pytest.mark.parametrize(
    ("edit", "bull", "lost"),
    [
        (PICTURE.point(lambda x: x * 0.7), (0.1, 0.1, 0.4, 0.6), []),
        (PICTURE.resize((96, 64)), (0.1, 0.1, 0.4, 0.6), []),
        (PICTURE.rotate(90, expand=True), (0.1, 0.6, 0.6, 0.9), []),
        (PICTURE.transpose(Image.Transpose.FLIP_LEFT_RIGHT), (0.6, 0.1, 0.9, 0.6), []),
        (PICTURE.crop((0, 0, 96, 96)), (0.15, 0.1, 0.6, 0.6), ["bird"]),
    ],
    ids=["darker", "smaller", "turned", "mirrored", "cropped"],
)
def test_an_edit_keeps_the_regions_that_fit_and_names_the_others(db, drawn, edit, bull, lost):
    old = db.image("p.jpg")
    report = db.ingest(save(drawn, edit))
    new = db.image("p.jpg")
    assert new.id != old.id and json.loads(new.meta) == {"set": "train"}
    assert set(boxes(db)) == {"bull", "ball", "bird"} - set(lost)
    assert boxes(db)["bull"] == pytest.approx(bull, abs=0.015)
    assert [x.blob_id for x in report.dropped] == [x.id for x in old.blobs if x.label in lost]
    ball = next(x for x in new.blobs if x.label == "ball")
    left, top, right, bottom = ball.box  # its mask has moved with its box
    assert (ball.x, ball.y) == pytest.approx([(left + right) / 2, (top + bottom) / 2], abs=0.02)
    assert ball.area / (right - left) / (bottom - top) == pytest.approx(np.pi / 4, abs=0.08)

    db.ingest(Source(drawn, regions=REGIONS[:1]))
    assert list(boxes(db)) == ["bull"]  # it is still known to be a correction


def test_corrections_survive_an_edit_that_comes_with_the_same_regions(db, drawn):
    report = db.ingest(Source(save(drawn, PICTURE.convert("L")), regions=REGIONS))
    assert (report.added, report.dropped) == (1, []) and "bull" in boxes(db)


def test_undoing_a_crop_restores_its_regions_with_later_corrections(db, drawn):
    image = db.image_id("p.jpg")
    db.ingest(save(drawn, PICTURE.crop((0, 0, 96, 96))))
    db.set_labels({x.id: "moon" for x in db.image("p.jpg").blobs if x.label == "ball"})
    assert db.ingest(save(drawn)).ids == [image] and set(boxes(db)) == {"bull", "moon", "bird"}


def test_an_export_renamed_over_its_original_takes_its_regions(db, drawn):
    export = save(drawn.with_name("export.jpg"), PICTURE.convert("L"))
    ids = db.ingest(export).ids
    assert db.ingest(export.rename(drawn)).ids == ids and set(boxes(db)) == {"bull", "ball", "bird"}


def test_an_unrelated_photo_takes_nothing_and_the_command_says_so(db, cli, drawn):
    save(drawn, Image.fromarray(paintings.paint(4, (144, 96))))
    result = cli("ingest", drawn, "--json", "-j1")
    assert db.image("p.jpg").meta == "{}" and set(boxes(db)) == {None}
    assert len(json.loads(result.stdout)["dropped"]) == 3 and '"bull"' in result.stderr


def test_a_label_passes_to_the_segment_at_the_same_place(db, photo):
    db.ingest(photo)
    old = db.image("p.jpg").blobs[1]
    db.set_labels({old.id: "mine"})
    assert not db.ingest(save(photo, PICTURE.rotate(180))).dropped
    (new,) = (x for x in db.image("p.jpg").blobs if x.label == "mine")
    assert (new.x, new.y) == pytest.approx((1 - old.x, 1 - old.y), abs=0.05)


def test_an_edit_keeps_supplied_embeddings_and_label_maps(db, photo):
    own, maps = db.collection("own"), db.collection("maps")
    regions = [Region(REGIONS[0].box, embedding=[1, 2, 3, 4])]
    own.ingest(Source(photo, regions=regions), recipe="own", options={"dimensions": 4})
    maps.ingest(Source(photo, labels=paintings.label_map(3)))
    vectors, areas = own.embeddings()[1], {x.key: x.area for x in maps.image("p.jpg").blobs}
    save(photo, PICTURE.rotate(90, expand=True))
    assert own.ingest(photo).added == maps.ingest(photo).added == 1
    assert np.array_equal(own.embeddings()[1], vectors)
    assert {x.key: x.area for x in maps.image("p.jpg").blobs if x.borders} == pytest.approx(areas)


def test_a_sidecar_that_turns_a_photo_turns_its_regions(db, drawn):
    drawn.with_suffix(".jpg.xmp").write_text(
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="8"/>'
        "</rdf:RDF></x:xmpmeta>"
    )
    assert db.ingest(drawn.parent).added == 1 and db.image("p.jpg").width == 96
    assert boxes(db)["bull"] == pytest.approx((0.1, 0.6, 0.6, 0.9))


@pytest.mark.parametrize("ingest_between", [False, True])
def test_a_folder_copied_without_its_times_keeps_everything(db, sql, drawn, ingest_between):
    root, before = drawn.parents[1], everything(sql)
    db.ingest(root)
    shutil.copytree(drawn.parent, root / "new", copy_function=shutil.copy)
    if ingest_between:
        db.ingest(root)
    shutil.rmtree(drawn.parent)
    db.ingest(root, prune=True)
    assert everything(sql) == before and db.image(1).path == str(root / "new/p.jpg")
