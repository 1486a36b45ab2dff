"""Through a collection handle, nothing reaches another collection."""

import re

import pytest

import blobsql
import paintings
from blobsql import Source, UsageError, image

ABSENT = 987_654


@pytest.fixture
def tenants(db):
    ours, theirs = db.collection("ours"), db.collection("theirs")
    paintings.ingest(theirs, range(4))  # so b1 and i1 are theirs
    paintings.ingest(ours, range(2, 6))
    theirs.save_example("secret", 1)
    return ours, theirs


def test_their_ids_are_as_unknown_as_ids_that_do_not_exist(tenants):
    ours, _ = tenants
    mine = ours.image("p2").blobs[0].id
    for attempt in (
        lambda n: ours.query(f"like(b{n})"),
        lambda n: ours.query(f"like(i{n})"),
        lambda n: ours.query(f"like(center(i{n}))"),
        lambda n: ours.query(f"above(b{mine}, b{n})"),
        lambda n: ours.query("like(:q)", bindings={"q": n}),
        lambda n: ours.query("like(center(:q))", bindings={"q": image(n)}),
        lambda n: ours.compile(f"like(b{n})"),
        lambda n: ours.profile(f"like(b{n})"),
        lambda n: ours.query_groups(f"like(b{n})", []),
        lambda n: ours.explain(f"like(b{mine})", n),
        lambda n: ours.distance(mine, n),
        lambda n: ours.similarity(n, mine),
        lambda n: ours.similar_blobs(n),
        lambda n: ours.classify({"x": n}),
        lambda n: ours.save_example("stolen", n),
        lambda n: ours.attach({n: {"a": 1}}),
        ours.blob,
        ours.mask,
        ours.image,
        ours.remove,
    ):
        messages = set()
        for number in (1, ABSENT):
            with pytest.raises(UsageError) as caught:
                attempt(number)
            messages.add(re.sub(rf'(?<=[bi"]){number}\b', "N", caught.value.message))
        assert len(messages) == 1


def test_results_and_saved_examples_stay_inside(tenants):
    ours, theirs = tenants
    own = {listed.id for listed in ours.images()}
    text = "like(sketch(color='orange'))"
    assert {row.image_id for row in ours.query(text, None)} == own
    assert ours.query(text, among=[1, 2]) == []
    assert ours.query_groups(text, [(1, "a")]) == {}
    assert {x["other_image_id"] for x in ours.similar_pairs(0.5)} <= own
    assert set(ours.where("true")) == own
    with pytest.raises(UsageError, match="unbound name :secret"):
        ours.query("like(:secret)")
    with pytest.raises(TypeError, match="collection"):
        ours.query(text, collection="theirs")
    ours.save_example("secret", ours.image("p5").blobs[0])
    assert theirs.query("like(:secret)")[0].image_id == 1
    assert ours.query("like(:secret)")[0].image_id == ours.image_id("p5")


def test_identical_uploads_share_nothing(db, sql):
    one, two = db.collection("one"), db.collection("two")
    for handle in (one, two):
        handle.ingest(Source(paintings.png(0), "logo", {"owner": handle.name}))
    one.remove("logo")
    assert sql("SELECT collection, meta FROM blobsql.images") == [("two", {"owner": "two"})]


def test_without_a_handle_examples_choose_the_collection(db, tenants):
    ours, _ = tenants
    mine = ours.image("p2").blobs[0].id
    assert {row.image_id for row in db.query("like(b1)")} == {1, 2, 3, 4}
    assert db.query("like(:secret)")[0].image_id == 1
    assert {row.image_id for row in db.query("like(b1)", collection="ours")} == {5, 6, 7, 8}
    with pytest.raises(UsageError, match="name the collection to search"):
        db.query(f"like(b1) AND like(b{mine})")


def test_foreign_and_malformed_bindings_are_refused(db, tenants):
    ours, _ = tenants
    good = ours.segment(paintings.png(7)).at(0.5, 0.5).to_dict()
    assert len(ours.query("like(:q)", bindings={"q": good})) == 4
    assert len(ours.images()) == 4

    foreign = blobsql.segment(paintings.png(7), "obir").blobs[0]
    with pytest.raises(blobsql.QueryError, match='is of recipe "obir/1"'):
        ours.query("like(:q)", bindings={"q": foreign})
    paintings.ingest(db, [0], collection="other", recipe="obir")
    with pytest.raises(blobsql.QueryError, match='is of recipe "obir/1"'):
        db.query(blobsql.like(db.image("p0", collection="other").blobs[0]), collection="ours")

    def damaged(**descriptors):
        return good | {"descriptors": good["descriptors"] | descriptors}

    for value in (
        *(None, True, -1, 1.5, [], {}, "", "tiger.jpg", "[" * 9999, {"whole": 1}, {"whole": {}}),
        *(good | {"descriptors": {}}, good | {"descriptors": 1}, good | {"extra": 1}),
        *(damaged(color="!"), damaged(color="AA=="), damaged(color="/wEA"), damaged(color=1)),
        *(damaged(texture=""), damaged(texture="AACAfwAAgH8="), damaged(color="AQEA" * 9999)),
    ):
        with pytest.raises(blobsql.QueryError, match="malformed"):
            ours.query("like(:q)", bindings={"q": value})
