"""`query()`, the compiled SQL and a plain reading of the language agree, for every recipe."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

import agreement
import blobsql
import paintings
import queries
import towers
from blobsql import Source, procedures
from blobsql.engine.pack_builder import build
from blobsql.engine.search import search
from blobsql.engine.tuning import Tuning
from blobsql.model import result_pages
from blobsql.model.region import Region
from blobsql.procedures import phrases
from blobsql.store import catalog
from blobsql.store.index import contents, local, packs
from blobsql.store.index.tables import Tables
from blobsql.vision import plugins
from reference import Reference

WITH_MODELS = {"semantic": 24, "objects": 40}  # and how many pictures they get


def boxed(seed, embedded):
    """A picture with up to 14 boxes that overlap, many of them round the same few things."""
    random = np.random.default_rng(seed)
    kinds = np.random.default_rng(0).normal(size=(4, 24))
    corners, sizes = random.uniform(0, 0.6, (5, 2)), random.uniform(0.1, 0.4, (5, 2))
    things = zip(np.hstack([corners, corners + sizes]), random.integers(4, size=5), strict=True)
    regions = [
        Region(
            box=(box + random.uniform(-0.04, 0.04, 4)).clip(0, 1),
            embedding=kinds[kind] + random.normal(0, 0.7, 24) if embedded else None,
        )
        for box, kind in things
        for _ in range(random.integers(4))
    ]
    return Source(paintings.paint(seed), f"boxed{seed}", regions=regions[:14])


@pytest.fixture(scope="module", params=plugins.names("blobsql.vision.recipes"))
def stocked(request, new_database, tmp_path_factory):
    """Partitions and overlapping regions, a picture with no blob, and two that tie.

    A quarter of the pictures have a user's regions, and the rest are made to pass for a
    segmenter's.
    """
    recipe = request.param
    if recipe in WITH_MODELS and not find_spec("transformers"):
        pytest.skip("needs the semantic extra")
    count, own = WITH_MODELS.get(recipe, 80), recipe == "own"
    with new_database() as url, blobsql.connect(url) as db:
        db.init()
        if own:
            sources = [boxed(seed, True) for seed in range(count)]
            twin = Source(paintings.png(1), regions=boxed(1, True).regions)
            report = db.ingest([*sources, twin], recipe=recipe, options={"dimensions": 24}, jobs=1)
        else:
            small = recipe == "objects"  # it gets small models with random weights
            options = towers.write(tmp_path_factory.mktemp("towers")) if small else {}
            paintings.ingest(db, range(count), recipe=recipe, options=options)
            picture = paintings.paint(1)
            twins = [Source(x, labels=paintings.label_map(1)) for x in (picture, paintings.png(1))]
            boxes = [boxed(seed, False) for seed in range(count + 1, count * 5 // 4 + 1)]
            more = [*twins, *boxes, np.zeros((9, 9, 4), np.uint8), paintings.paint(count)]
            with ThreadPoolExecutor(1) as executor:
                report = db.ingest(more, executor=executor, jobs=1)
        assert not report.failed
        db.connection.execute(
            """
            UPDATE blobsql.blob
            SET supplied = image_id %% 4 = 0,
                label = (%s::text[])[get_byte(sha256(int8send(id)), 0) %% 6]
            """,
            [queries.LABELS],
        )
        if own:  # some also pass for partitions
            db.connection.execute(
                """
                UPDATE blobsql.blob SET borders = (
                    SELECT string_agg(set_byte('0', 0, (id * n * 37 % 256 * (n % 4 / 3))::int), '')
                    FROM generate_series(1, 14) n
                ) WHERE image_id % 3 = 0
                """
            )
        db.connection.execute(
            """
            UPDATE blobsql.images SET meta = jsonb_build_object(
                'taken', to_char(date '2019-06-01' + id::int * 19, 'YYYY-MM-DD"T12:00:00"'),
                'place', CASE WHEN id % 2 = 0 THEN 'Top shelf' END
            ) WHERE id % 5 > 0
            """
        )
        db.init(reindex=True)
        db.teach("taught", good=[1, 9], bad=[2, 4, 12])
        texts = ["red ball", "it's 犬"] if recipe == "objects" else []
        collection = catalog.find(db.session, "default")
        words, scenes = (
            zip(texts, phrases.descriptors(db.session, collection, texts, scope), strict=True)
            for scope in ("blob", "image")
        )
        yield db, Reference(db.connection, phrases=words, scenes=scenes)


def test_query_compiled_sql_and_reference_agree(stocked):
    agreement.assert_all_agree(*stocked)


def test_the_index_rules_out_no_answer(stocked, monkeypatch):
    """With tiny cells and no short cuts, a small collection goes through every stage."""
    db, reference = stocked
    tuning = Tuning(
        cell_size=4,
        few_rows=8,
        seeds_per_result=2,
        seed_cost=4,
        chunk_growth=2,
        min_rows_to_quantize=20,
        min_rows_for_rounds=0,
        min_nearest_slots=2,
        few_slots=8,
        nearest_rows_growth=2,
        few_blobs=2,
        pairs_per_step=500,
    )
    monkeypatch.setattr(contents, "build", partial(build, tuning=tuning))
    monkeypatch.setattr(local, "search", partial(search, tuning=tuning))
    recipe = catalog.find(db.session, "default").recipe
    halves = np.array_split(sorted(reference.images), 2)
    small = [
        x
        for ids in halves
        for x in contents.packs_from_rows(Tables(db.session), recipe, ids, indexed=True)
    ]
    for number, pack in enumerate(small):  # so that each query finds what earlier ones have learned
        pack.digest = b"half %d" % number
    monkeypatch.setattr(packs, "open_packs", lambda *_: small)

    def run(name, **arguments):
        with db.session.transaction():
            rows = procedures.run(db.session, name, arguments, None)
            return result_pages.rows(rows) if name in procedures.PAGED else list(rows)

    maker = queries.Maker(reference, seed=1)
    for _ in range(120):
        text, k, min_score = str(maker.query()), maker.randint(1, 5), maker.choice([0, 0, 0.5, 0.9])
        expected = [row for row in run("query", text=text, k=None) if row["score"] >= min_score][:k]
        assert run("query", text=text, k=k, min_score=min_score) == expected, text

    ids = sorted(reference.images)
    for _ in range(60):
        whole = f"like(i{maker.choice(maker.centered)})"
        text = whole if maker.random() < 0.15 else str(maker.simple())
        k, min_score = maker.choice([1, 2, 4, None]), maker.choice([0, 0, 0.6])
        options = {"text": text, "exclude": maker.sample(ids, maker.choice([0, len(ids) // 3]))}
        expected = [row for row in run("query", k=None, **options) if row["score"] >= min_score][:k]
        assert run("query", k=k, min_score=min_score, **options) == expected, text

    for _ in range(15):
        query, k = maker.operand(2), maker.randint(1, 9)
        expected = {}
        for image in reference.images:
            expected |= reference.each(query, image)
        options = {"blob": str(query), "weights": None, "min_score": 0}
        everything = run("similar_blobs", k=None, **options)
        scores = {x["blob_id"]: x["score"] for x in everything}
        assert scores == pytest.approx(expected, abs=1e-6), str(query)
        assert run("similar_blobs", k=k, **options) == everything[:k], str(query)

    stages = {x["stage"]: x["images"] for x in run("profile", text="like(b1)", k=1)}
    assert stages["scored"] < len(reference.images) / 2

    blobs = sorted(reference.blobs.values(), key=lambda blob: blob["id"])[:120]
    among = sorted({blob["image_id"] for blob in blobs})[:-1]
    blobs = [blob for blob in blobs if blob["image_id"] in among]
    other = next(x for x in ("color", "categories", "names") if x in recipe.weights)
    for weights in ({}, {"position": 2, other: 0.5}):
        distances = {
            (a["id"], b["id"]): reference.distance(a, b, reference.recipe["weights"] | weights)
            for place, a in enumerate(blobs)
            for b in blobs[place + 1 :]
            if a["image_id"] != b["image_id"]
        }
        limit = np.mean(sorted(distances.values())[40:42])
        options = {"collection": None, "weights": weights, "min_area": 0, "among": np.array(among)}
        found = run("similar_pairs", min_score=float(np.exp(-limit / 2)), **options)
        assert {(x["blob_id"], x["other_blob_id"]): x["score"] for x in found} == pytest.approx(
            {pair: np.exp(-d / 2) for pair, d in distances.items() if d <= limit}
        )
