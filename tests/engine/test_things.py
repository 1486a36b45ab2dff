"""Counts, relations and `same` on regions whose answers are known."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image

import blobsql
from blobsql import Region, Source
from blobsql.engine import scoring
from blobsql.engine.batch import Batch
from blobsql.engine.tuning import Context
from blobsql.model.distances import Embedding
from blobsql.procedures.query_preparation import Request, prepare
from blobsql.store.index import contents
from blobsql.store.index.tables import Tables

KINDS = ["cow", "dog", "ball", "fence"]


def thing(kind, box, likeness=1.0, key=None):
    """A region whose embedding has a given cosine with that of its kind."""
    embedding = np.zeros(8)
    embedding[[KINDS.index(kind), 7]] = likeness, np.sqrt(1 - likeness**2)
    return Region(box, label=kind, key=key, embedding=embedding)


COW, HEAD = (0.3, 0.3, 0.7, 0.7), (0.3, 0.3, 0.4, 0.45)
SCENES = {
    "kinds": [thing(kind, (0.4, 0.4, 0.6, 0.6), key=kind) for kind in KINDS],
    "one cow": [
        thing("cow", COW),
        thing("cow", HEAD, 0.99),
        thing("cow", (0.35, 0.3, 0.75, 0.7), 0.98),
    ],
    "two cows": [thing("cow", (0.1, 0.4, 0.4, 0.6)), thing("cow", (0.6, 0.4, 0.9, 0.6), 0.99)],
    "herd": [thing("cow", (n / 4, 0.1, n / 4 + 0.2, 0.3 + n / 50)) for n in range(4)],
    "dog with ball": [
        thing("dog", (0.1, 0.5, 0.5, 0.9), key="dog"),
        thing("ball", (0.15, 0.55, 0.25, 0.65), key="ball"),
        thing("fence", (0.5, 0.5, 0.6, 0.9), key="fence"),
    ],
    "ball far off": [thing("dog", (0, 0.8, 0.2, 1)), thing("ball", (0.9, 0, 1, 0.1))],
}


@pytest.fixture(scope="module")
def shared(new_database):
    """Each scene as a detector's regions, and "one cow" also as a user's."""
    with new_database() as url, blobsql.connect(url) as db:
        db.init()
        scenes = {**SCENES, "supplied": SCENES["one cow"]}
        sources = [
            Source(Image.new("RGB", (100, 100), (n, 0, 0)), key, regions=regions)
            for n, (key, regions) in enumerate(scenes.items())
        ]
        db.ingest(sources, recipe="own", options={"dimensions": 8}, jobs=1)
        db.connection.execute(
            "UPDATE blobsql.blob SET supplied = image_id = %s", [db.image_id("supplied")]
        )
        for blob in db.image("kinds").blobs:
            db.save_example(blob.key, blob.id)
        db.remove("kinds")
        yield db


def found(db, text):
    """The keys of the images that surely match, which compiled SQL must confirm."""
    rows = db.query(text, None)
    compiled = dict(db.connection.execute(db.compile(text)).fetchall())
    assert compiled == pytest.approx({row.image_id: row.score for row in rows}, abs=1e-6)
    return {row.key for row in rows if row.score > 0.6}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("count(:cow) >= 2", {"two cows", "herd", "supplied"}),
        ("count(:cow) = 1", {"one cow"}),
        ("count(:cow) > 3", {"herd"}),
        ("count(:cow) <= 2 AND :cow", {"one cow", "two cows"}),
        ("count(label('Cow')) < 1", {"dog with ball", "ball far off"}),
        ("count(:dog OR :fence) = 2", {"dog with ball"}),
        ("count(left_of(:cow, :cow)) = 3", {"herd"}),
        ("left_of(:cow, :cow)", {"two cows", "herd", "supplied"}),
        ("inside(:ball, :dog)", {"dog with ball"}),
        ("inside(:dog, :ball)", set()),
        ("touches(:dog, :fence)", {"dog with ball"}),
        ("touches(:ball, :fence)", set()),
        ("inside(:ball, left_of(:dog, :fence))", {"dog with ball"}),
        ("inside(:ball, right_of(:dog, :fence))", set()),
        ("same(:ball AND NOT near(:ball, :dog))", {"ball far off"}),
        ("same(:dog AND :ball)", set()),
        (":dog AND :ball", {"dog with ball", "ball far off"}),
        ("like(:dog, max_area=0.04)", {"ball far off"}),
        ("same(label(cow) AND NOT like(:cow, min_area=0.05))", {"one cow", "herd", "supplied"}),
    ],
)
def test_a_query_finds_its_scenes(shared, text, expected):
    assert found(shared, text) == expected


def test_matches_name_every_blob_and_step(shared):
    image = shared.image("dog with ball")
    dog, ball, fence = ({x.key: x.id for x in image.blobs}[key] for key in ("dog", "ball", "fence"))
    text = "inside(:ball, left_of(:dog, :fence)) and not label(ball) weight 0.25"
    (row,) = shared.query(text, 1)
    sql = "SELECT id, ARRAY[x_min, y_min, x_max, y_max] FROM blobsql.blobs"
    box = dict(shared.connection.execute(sql).fetchall())
    assert row.matches == [
        {
            "term": "inside(:ball, left_of(:dog, :fence))",
            "score": pytest.approx(1, abs=0.01),
            "blob_id": ball,
            "other_blob_id": dog,
            "blob_ids": [ball, dog, fence],
            "box": box[ball],
            "other_box": box[dog],
            "boxes": [box[ball], box[dog], box[fence]],
        },
        {
            "term": "label('ball')",
            "score": 1,
            "blob_id": ball,
            "box": box[ball],
            "steps": [{"step": "NOT", "score": 0}, {"step": "WEIGHT 0.25", "score": 0.75}],
        },
    ]
    assert row.score == 0.75
    why = shared.explain(text, image.id)
    assert [(x["example"], x["blob_id"], x["decided"]) for x in why] == [
        (":ball", ball, False),
        (":dog", dog, False),
        (":fence", fence, False),
        ("label('ball')", ball, True),
    ]
    assert (why[-1]["steps"], why[-1]["contribution"]) == (row.matches[1]["steps"], 0.75)

    (herd,) = shared.query("count(:cow) >= 4", 1)
    assert sorted(herd.matches[0]["blob_ids"]) == sorted(x.id for x in shared.image("herd").blobs)


def test_a_changed_label_counts_at_once(shared):
    with shared.connection.transaction(force_rollback=True):
        shared.connection.execute("UPDATE blobsql.blobs SET label = 'Café  X' WHERE key = 'ball'")
        assert found(shared, "label(cafe\u0301\u00a0x)") == {"dog with ball"}
        assert found(shared, "label(ball)") == {"ball far off"}


def test_text_in_a_label_stays_text(shared):
    assert found(shared, "label('*/ /* ''; -- :score %s \\')") == set()


def score(db, text, check_cancel=lambda: None):
    """Score every image in this process."""
    step, collection = prepare(db.session, Request(text))
    ids = np.array([image.id for image in db.images()])
    (pack,) = contents.packs_from_rows(Tables(db.session), collection.recipe, ids)
    return scoring.score(step, Batch(pack, np.arange(len(pack))), Context(check_cancel))


def test_matches_read_descriptors_once_whatever_their_areas(shared, monkeypatch):
    reads, gather = [], Embedding.gather
    monkeypatch.setattr(Embedding, "gather", lambda *given: reads.append(1) or gather(*given))
    score(shared, " AND ".join(f"NOT like(:cow, min_area={n}e-9)" for n in range(1, 101)))
    assert len(reads) == 1


def test_a_binding_is_read_once_however_often_it_is_named(shared, monkeypatch):
    blob = shared.image("herd").blobs[0].to_dict()
    reads, read = [], blobsql.Blob.from_json
    monkeypatch.setattr(blobsql.Blob, "from_json", lambda given: reads.append(1) or read(given))
    text = " OR ".join(f"like(:q, min_area={n}e-9)" for n in range(100))
    prepare(shared.session, Request(text, {"q": blob}))
    assert len(reads) == 1


def test_a_crowd_is_counted_and_related_in_little_memory_with_many_chances_to_cancel(db):
    corners = [(x / 50, y / 20) for x in range(50) for y in range(20)]
    crowd = [thing("cow", (x, y, x + 0.015, y + 0.02)) for x, y in corners]
    source = Source(Image.new("RGB", (100, 100)), regions=crowd)
    db.ingest(source, recipe="own", options={"dimensions": 8}, jobs=1)
    db.connection.execute("UPDATE blobsql.blob SET supplied = false")
    (row,) = db.query("count(label(cow)) = 1000")
    assert (row.score, len(row.matches[0]["blob_ids"])) == (1, 1000)

    checks = []
    tracemalloc.start()
    try:
        scored = score(db, "same(near(b1, b2))", lambda: checks.append(1))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert scored.scores[0] == pytest.approx(1, abs=1e-3)
    assert peak < 20e6  # an array of the million pairs would take 8 MB, and it needs dozens
    assert len(checks) > 30
