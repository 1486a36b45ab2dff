"""Overlapping boxes and masks: their description, storage and drawing, and the recipe `own`."""

import csv
import io
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from skimage import data

import blobsql
import paintings
from blobsql import Blob, Region, Source, UsageError
from blobsql.drawing import palette, sheets, text_map
from blobsql.engine import label_audit
from blobsql.model.run_lengths import Rectangles, Runs
from blobsql.pictures import labelmaps
from blobsql.pictures.picture import Picture
from blobsql.procedures import classification
from blobsql.vision import recipes
from blobsql.vision.models.pooling import pool
from blobsql.vision.regions import Regions

PHOTO = np.ascontiguousarray(data.coffee()[:360:6, :540:6])
Y, X = np.indices((600, 900))
DISC = np.hypot(X - 500, Y - 300) < 150
NESTED = [
    Region((0.5, 0.45, 0.6, 0.55), label="eye", key=3),
    Region((0.1, 0.1, 0.9, 0.9), label="cow", key="a", meta={"by": "model", "sure": 0.5}),
    Region(mask=DISC, label="head"),
    Region((0.0, 0.0, 0.002, 0.002), label="fly"),
]
SIDES = st.integers(1, 12)


def ingest(db, sources, **options):
    with ThreadPoolExecutor(1) as executor:
        return db.ingest(sources, executor=executor, jobs=1, **options)


@settings(max_examples=60)
@given(arrays(bool, st.tuples(SIDES, SIDES)).filter(np.any), st.tuples(SIDES, SIDES))
def test_a_stored_mask_is_sampled_at_the_centres_of_any_grid(mask, shape):
    runs = Runs.decode(Runs.of(mask).encode())
    shapes = Rectangles.of([(0, 0, 1, 1)], [runs])
    assert (shapes.on(mask.shape).paint(mask.shape) == mask).all()
    centres = [
        (2 * np.arange(n) + 1) * m // (2 * n) for m, n in zip(mask.shape, shape, strict=True)
    ]
    expected, painted = mask[np.ix_(*centres)], shapes.on(shape).paint(shape)
    assert (painted == expected).all() if expected.any() else painted.any()


@pytest.mark.parametrize("recipe", ["blobworld", "obir", "obir_grid"])
@pytest.mark.parametrize("transparent", [False, True])
def test_overlapping_regions_are_each_described_as_if_alone(recipe, transparent):
    photo = np.dstack([PHOTO, 255 * (X[::10, ::10] % 70 > 0).astype(np.uint8)])
    found = blobsql.segment(photo if transparent else PHOTO, recipe, regions=NESTED[:3])
    assert [blob.label for blob in found.blobs] == ["cow", "head", "eye"]
    for blob, region in zip(found.blobs, [NESTED[1], NESTED[2], NESTED[0]], strict=True):
        assert blob.descriptors == found.region(region.box, region.mask).descriptors
        assert blob.supplied and blob.borders == b""
        assert Blob.from_json(blob.to_json()) == blob
    assert found.blobs[0].area == pytest.approx(0.64)
    assert found.blobs[1].area == pytest.approx(DISC.mean())
    assert found.at(0.55, 0.5).label == "eye"


def test_coverage_is_the_share_of_each_cell():
    regions = Regions.of(Picture(PHOTO, None, 90, 60), recipes.find("obir"), NESTED[1:3])
    masks = [regions.pixels.take([row]).paint((60, 90)) for row in range(2)]
    blocks = np.reshape(masks, (2, 6, 10, 10, 9)).mean(axis=(2, 4))
    assert regions.coverage(6, 10) == pytest.approx(blocks, abs=1e-6)
    bilinear = [pool(np.eye(28).reshape(4, 7, 28), mask, 1)[0] * 28 / 5400 for mask in masks]
    assert regions.coverage(4, 7, smooth=True).reshape(2, 28) == pytest.approx(
        np.array(bilinear), abs=1e-6
    )


def test_regions_come_back_with_their_shapes(db, sql):
    (image,) = ingest(db, [Source(PHOTO, regions=NESTED)]).ids
    assert sql("SELECT label, key, meta FROM blobsql.blobs ORDER BY number") == [
        ("cow", "a", {"by": "model", "sure": 0.5}),
        ("head", None, None),
        ("eye", "3", None),
        ("fly", None, None),
    ]
    stored = db.image(image)
    cow, head, eye, fly = stored.blobs
    assert (labelmaps.mask(stored.labels, head, DISC.shape) == DISC).all()
    assert (stored.labels == blobsql.segment(PHOTO, regions=NESTED).labels).all()
    assert np.asarray(Image.open(io.BytesIO(db.mask(cow.id))))[6:54, 9:81].all()
    points = [(0.55, 0.5), (0.45, 0.5), (0.2, 0.2), (0.001, 0.001), (0.003, 0.003)]
    under = [sql("SELECT blobsql.blob_at(%s, %s, %s)", image, *point)[0][0] for point in points]
    assert under == [eye.id, head.id, cow.id, fly.id, None]
    shown = "\n".join(line for (line,) in sql("SELECT blobsql.show(%s)", image))
    assert all(name in shown for name in ("cow", "head", "eye", "fly"))


def test_no_outline_hides_another():
    boxes = [(0.1, 0.1, 0.7, 0.7), (0.4, 0.4, 0.9, 0.9), (0.4, 0.4, 0.9, 0.9)]
    found = blobsql.segment(np.zeros((60, 60, 3), np.uint8), regions=map(Region, boxes))
    assert text_map.outlines(found.labels, found.blobs[:2], 20)[6] == "  AAAAAABAAAAA···B  "
    sheet = np.asarray(sheets.segmentation(Image.new("RGB", (60, 60)), found.labels, found.blobs))
    picture = sheet[16:656, 16:656]
    assert (picture[300:440, 447] == palette.color(0)).all()  # inside both others
    for place in (1, 2):  # these coincide
        assert (picture[300:560, 575] == palette.color(place)).all(axis=1).mean() > 0.4


def test_a_label_map_keeps_every_region_and_its_value(db, sql, tmp_path):
    labels = np.zeros((600, 900), np.uint16)
    labels[:300], labels[DISC] = 40_000, 3
    Image.fromarray(labels).save(tmp_path / "map.png")
    (image,) = ingest(db, [Source(PHOTO, labels=tmp_path / "map.png")]).ids
    labels[500:502, 100:102] = 9
    stored = db.image(image)
    assert [(blob.label, blob.key) for blob in stored.blobs] == [("40000", "40000"), ("3", "3")]

    Image.fromarray(labels).save(tmp_path / "map.png")
    (image,) = ingest(db, [Source(PHOTO, labels=tmp_path / "map.png")]).ids
    *same, speck = db.image(image).blobs
    assert [blob.id for blob in same] == [blob.id for blob in stored.blobs]
    assert (labelmaps.mask(stored.labels, speck, labels.shape) == (labels == 9)).all()


def test_an_image_may_have_a_thousand_regions(db):
    random = np.random.default_rng(0)
    corners, vectors = random.uniform(0, 0.9, (1000, 2)), random.normal(size=(1000, 8))
    regions = [
        Region((x, y, x + 0.1, y + 0.1), key=n, embedding=vectors[n])
        for n, (x, y) in enumerate(corners)
    ]
    (image,) = ingest(
        db, Source(PHOTO, regions=regions), recipe="own", options={"dimensions": 8}
    ).ids
    stored = db.image(image)
    last = stored.blobs[-1]
    assert (len(stored.blobs), stored.labels.max()) == (1000, 1000)
    (result,) = db.query(f"near(b{last.id}, b{stored.blobs[0].id}) OR like(b{last.id})")
    assert result.matches[1]["blob_id"] == last.id
    assert sheets.segmentation(sheets.photo_of(stored), stored.labels, stored.blobs).height < 2000


@pytest.mark.parametrize("dimensions", [1, 5, 4096])
def test_own_compares_embeddings_by_cosine_and_gives_them_back(db, sql, dimensions):
    vectors = (
        np.random.default_rng(1).normal(size=(6, dimensions)) * np.logspace(-30, 30, 6)[:, None]
    )
    sources = [
        Source(paintings.paint(n), regions=[Region((0, 0, 1, 1), embedding=vector)])
        for n, vector in enumerate(vectors)
    ]
    ingest(db, sources, recipe="own", options={"dimensions": dimensions})
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    ids, found = db.embeddings()
    assert (found * units).sum(axis=1).min() > 0.9999
    assert db.embeddings(ids[::-1]).vectors.tolist() == found[::-1].tolist()
    in_sql = [x for (x,) in sql("SELECT blobsql.embedding(id) FROM blobsql.blobs ORDER BY id")]
    assert np.array(in_sql) == pytest.approx(found, abs=1e-6)
    distances = [db.distance(int(ids[0]), int(other)) for other in ids]
    assert distances == pytest.approx(2.5 * (1 - units @ units[0]), abs=0.02)
    unstored = db.segment(PHOTO, regions=[]).region((0, 0, 1, 1), embedding=vectors[0])
    assert db.query("like(:x)", bindings={"x": unstored})[0].score == pytest.approx(
        db.query(f"like(b{ids[0]})")[0].score
    )


def test_only_learned_recipes_have_embeddings(db, sql):
    paintings.ingest(db, [0])
    assert sql("SELECT blobsql.embedding(1), blobsql.embedding(999)") == [(None, None)]
    with pytest.raises(UsageError, match="no learned descriptor"):
        db.embeddings()
    for dimensions in ({}, {"dimensions": 4097}):
        with pytest.raises(UsageError, match='needs the option "dimensions"'):
            db.ingest(PHOTO, collection="other", recipe="own", options=dimensions)


def test_a_wrong_region_fails_its_picture_alone(db):
    box, good = (0, 0, 1, 1), [1, 2]
    cases = [
        ([Region(box, embedding=[1, 2, 3])], "have 3 numbers, but the collection's have 2"),
        ([Region(box, embedding=good), Region(box, embedding=[1])], "region 1: .* has 1 numbers"),
        ([Region(box, key="k", embedding=[1, np.nan])], 'region "k": .*NaN'),
        ([Region(box, embedding=[0, 0])], "all zeros"),
        ([Region(box, embedding="ab")], "not a list of numbers"),
        ([Region(box, embedding=good), Region(box)], "region 1: it has no embedding"),
        ([Region(box)], "needs an embedding of 2 numbers"),
        (None, "finds no regions"),
        ([Region((10, 10, 50, 50), embedding=good)], r"in 0\.\.1"),
        ([Region(embedding=good)], "needs a box or a mask"),
        ([Region(mask=X < 0, embedding=good)], "mask is empty"),
        ([Region(box, label="a\0", embedding=good)], "a label is"),
        ([Region(box, meta=[1], embedding=good)], "must be a mapping"),
        ([Region(box, key=1, embedding=good), Region(box, key="1", embedding=good)], "two regions"),
        ([box], "expected a Region, not a tuple"),
        ([Region(box, embedding=good)] * 5001, "over the limit of 5,000"),
    ]
    sources = [Source(paintings.paint(n), n, regions=x) for n, (x, _) in enumerate(cases)]
    fine = [Source(PHOTO, regions=[Region((-0.01, 0, 1.02, 1), embedding=good)])]
    empty = [Source(PHOTO[::-1], regions=[])]
    report = ingest(db, sources + fine + empty, recipe="own", options={"dimensions": 2})
    for failure, (_, message) in zip(report.failed, cases, strict=True):
        assert re.search(message, failure.reason)
    assert [[blob.box for blob in db.image(x).blobs] for x in report.ids[-2:]] == [[box], []]


def clusters(db, labels):
    """Ingest one blob for each label, in three clusters by turns. Return their ids."""
    noise = np.random.default_rng(2).normal(0, 0.1, (len(labels), 3))
    regions = [
        Region((0, 0, 1, 1), label=label, embedding=np.eye(3)[n % 3] + noise[n])
        for n, label in enumerate(labels)
    ]
    sources = [
        Source(paintings.paint(n), regions=regions[n : n + 30]) for n in range(0, len(labels), 30)
    ]
    report = ingest(db, sources, recipe="own", options={"dimensions": 3})
    return [blob.id for image in report.ids for blob in db.image(image).blobs]


def test_the_audit_puts_wrong_labels_first(db, sql, cli, monkeypatch):
    labels = ["cow", "sheep", "dog"] * 40
    labels[0], labels[4], labels[8], labels[9], labels[10] = "dog", "shep", "Dog ", None, "Sheep"
    ids = clusters(db, labels)
    expected = [(ids[0], "dog", "cow"), (ids[4], "shep", "sheep")]
    assert sql("SELECT blob_id, label, suggested FROM blobsql.audit() ORDER BY rank") == expected
    (worst,) = db.audit(1)
    assert db.blob(worst["nearest_blob_id"]).label == "cow"
    assert "shep " in cli("audit").stdout

    sampling = partial(label_audit.audit_labels, exhaustive_up_to=30)
    monkeypatch.setattr(label_audit, "audit_labels", sampling)
    assert [row["blob_id"] for row in classification.audit(db.session, None, None)] == [
        ids[0],
        ids[4],
    ]

    db.set_labels({row["blob_id"]: row["suggested"] for row in db.audit()})
    assert db.audit() == []
    with pytest.raises(UsageError, match="unknown blob b999"):
        db.set_labels({ids[0]: "goat", 999: "goat"})
    assert db.blob(ids[0]).label == "cow"


def test_the_audits_findings_lead_back_to_the_annotation_and_its_file(db, sql, cli, photos):
    assert db.create_collection("default", "own", {"dimensions": 2}).audit() == []
    assert "fewer than two different labels" in cli("audit").stdout
    regions = [
        Region((0, 0, 1, 1), label=["cow", "=sheep"][n % 2], key=n, embedding=[n % 2, 1 - n % 2])
        for n in range(12)
    ]
    regions.append(Region((0, 0, 0.5, 0.5), label="cow", key="a7", embedding=[1, 0]))
    ingest(db, [Source(photos / "0.png", regions=regions)])
    expected = ("a7", str(photos / "0.png"))
    assert sql("SELECT key, path FROM blobsql.audit()") == [expected]
    assert tuple(cli("audit").stdout.split()[-2:]) == expected

    output = cli("audit", "--csv", "--sheet", photos / "doubts.png").stdout
    (row,) = csv.DictReader(io.StringIO(output))
    assert (row["key"], row["path"], row["suggested"]) == (*expected, "'=sheep")
    assert palette.color(0) in {x for _, x in Image.open(photos / "doubts.png").getcolors(10**6)}


@pytest.mark.parametrize("recipe", ["blobworld", "obir"])
def test_the_audit_measures_as_the_recipe_does(db, recipe):
    images = paintings.ingest(db, range(4), recipe=recipe)
    ids = [blob.id for image in images for blob in db.image(image).blobs]
    labels = {blob: "ab"[n % 2] for n, blob in enumerate(ids)}
    db.set_labels(labels)
    rows = db.audit()
    assert rows
    for row in rows:
        away = {other: db.distance(row["blob_id"], other) for other in ids}
        own, rival = (
            sorted((away[x], x) for x in ids if labels[x] == label and x != row["blob_id"])[:5]
            for label in (row["label"], row["suggested"])
        )
        margin = np.mean(own, axis=0)[0] - np.mean(rival, axis=0)[0]
        assert row["score"] == pytest.approx(margin / np.mean(list(away.values())), abs=1e-3)
        assert row["nearest_blob_id"] == rival[0][1]


def test_classify_takes_many_examples_and_writes_missing_labels(db, sql):
    ids = clusters(db, ["mine"] + [None] * 299)
    examples = {name: ids[n:270:3] for n, name in enumerate(["cow", "sheep", "dog"])}
    rows = db.classify(examples, write=True)
    expected = dict(zip(ids, ["cow", "sheep", "dog"] * 100, strict=True))
    assert {row["blob_id"]: row["label"] for row in rows} == expected
    assert dict(sql("SELECT id, label FROM blobsql.blobs")) == expected | {ids[0]: "mine"}


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGB", "RGBA"])
def test_a_grey_label_map_reads_the_same_however_it_was_saved(db, tmp_path, mode):
    grey = Image.fromarray(np.where(DISC, 200, X < 90).astype(np.uint8))
    grey.convert(mode).save(tmp_path / "grey.png")
    Image.fromarray(PHOTO).save(tmp_path / "color.png")
    report = db.ingest([Source(PHOTO, x, labels=tmp_path / f"{x}.png") for x in ("grey", "color")])
    assert [blob.label for blob in db.image(report.ids[0]).blobs] == ["200", "1"]
    assert "in colour" in report.failed[0].reason
