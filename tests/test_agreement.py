"""`query()`, the compiled SQL and a plain reading of the language agree, for every recipe."""

from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agreement
import blobsql
import paintings
import queries
from blobsql import Source
from blobsql.engine import proxies, search
from blobsql.vision import plugins
from reference import Reference


@pytest.fixture(scope="module", params=plugins.names("blobsql.vision.recipes"))
def stocked(request, new_database):
    """Two packs of pictures, among them one with no blob and two that tie."""
    if request.param == "semantic" and not find_spec("transformers"):
        pytest.skip("needs the semantic extra")
    count = 24 if request.param == "semantic" else 130
    with new_database() as url, blobsql.connect(url) as db:
        db.init()
        paintings.ingest(db, range(count), recipe=request.param)
        picture = paintings.paint(1)
        twins = [Source(x, labels=paintings.label_map(1)) for x in (picture, paintings.png(1))]
        db.ingest([*twins, np.zeros((9, 9, 4), np.uint8), paintings.paint(count)])
        yield db, Reference(db.connection)


def test_query_compiled_sql_and_reference_agree(stocked):
    agreement.assert_all_agree(*stocked)


def test_the_index_rules_out_no_answer(stocked, monkeypatch):
    """With tiny cells and no short cuts, a small collection goes through every stage."""
    from blobsql.engine import scanner
    from blobsql.server import procedures
    from blobsql.store.index import contents, packs

    db, reference = stocked
    monkeypatch.setattr(proxies, "CELL", 4)
    monkeypatch.setattr(search, "_FEW", 2)
    monkeypatch.setattr(scanner, "_FIRST_SLOTS", 2)
    monkeypatch.setattr(search, "_GUESSES", 2)
    monkeypatch.setattr(search, "_WORTH", 4)
    recipe = blobsql.model.recipe.Recipe(**reference.recipe)
    halves = np.array_split(sorted(reference.images), 2)
    small = [pack for ids in halves for pack in contents.transient(db.session, recipe, ids)]
    monkeypatch.setattr(packs, "of", lambda *_: small)

    def run(name, **arguments):
        with db.session.transaction():
            return list(procedures.run(db.session, name, arguments, None))

    @settings(max_examples=150)
    @given(queries.for_reference(reference), st.integers(1, 5), st.sampled_from([0, 0, 0.5, 0.9]))
    def check(query, k, min_score):
        everything = run("query", text=str(query), k=None)
        expected = [row for row in everything if row["score"] >= min_score][:k]
        assert run("query", text=str(query), k=k, min_score=min_score) == expected

    check()
    stages = {x["stage"]: x["images"] for x in run("profile", text="like(b1)", k=1)}
    assert stages["scored"] < len(reference.images) / 2

    blobs = sorted(reference.blobs.values(), key=lambda blob: blob["id"])[:120]
    among = sorted({blob["image_id"] for blob in blobs})[:-1]
    blobs = [blob for blob in blobs if blob["image_id"] in among]
    for weights in ({}, {"position": 2, "color": 0.5}):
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
