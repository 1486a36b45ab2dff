"""Rounds of judgements, through the Python client."""

import pytest

import paintings
from blobsql import UsageError, like
from blobsql.evaluation import verdicts


def test_rounds_come_back_in_rank_order_and_go_with_their_images(db):
    a, b, c = paintings.ingest(db, range(3))
    (other,) = paintings.ingest(db.collection("shop"), [4])
    db.judge("LIKE( b1 ) -- a comment", "meaning", [c, a, b], {b, c}, judge="first judge")
    db.judge(like(1), "looks", [a], [])
    db.collection("shop").judge("like(b2)", "looks", [other], [other])

    assert db.judgements(collection="default") == [
        ("like(b1)", "meaning", "first judge", [c, a, b], [c, b], "default", [a], ""),
        ("like(b1)", "looks", "", [a], [], "default", [a], ""),
    ]
    assert [x.shown for x in db.collection("shop").judgements()] == [[other]]
    db.remove(a)
    assert [x.shown for x in db.judgements()] == [[c, b], [other]]


def test_a_wrong_round_stores_nothing(db):
    a, b = paintings.ingest(db, range(2))
    (other,) = paintings.ingest(db.collection("shop"), [4])
    for message, arguments in {
        'did you mean "looks"': ("like(b1)", "look", [a], []),
        "at least one image": ("like(b1)", "looks", [], []),
        "each image once": ("like(b1)", "looks", [a, a], []),
        "ticked but not shown": ("like(b1)", "looks", [a], [b]),
        "unknown image i99": ("like(b1)", "looks", [a, 99], []),
        "one collection": ("like(b1)", "looks", [a, other], []),
        "can't name a judge": ("like(b1)", "looks", [a], [], "\0"),
        "ends early": ("like(", "looks", [a], []),
    }.items():
        with pytest.raises(UsageError, match=message):
            db.judge(*arguments)
    with pytest.raises(UsageError, match=f"unknown image i{a}"):
        db.judge("like(b1)", "looks", [a], [], collection="shop")
    assert db.judgements() == []


def test_judgements_follow_the_policy_on_images(db, sql):
    seen, hidden = paintings.ingest(db, range(2))
    db.judge("like(b1)", "looks", [hidden, seen], [hidden])
    sql("ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY")
    sql(f"CREATE POLICY some_images ON blobsql.image USING (id = {seen})")
    sql("SET ROLE blobsql_writer")
    db.judge("like(b2)", "looks", [seen], [seen])
    assert [(x.shown, x.ticked) for x in db.judgements()] == [([seen], []), ([seen], [seen])]
    assert sql("SELECT DISTINCT image_id FROM blobsql.judgement") == [(seen,)]


def test_a_round_is_corrected_and_reported_by_collection_without_its_own_image(db):
    own, a, b = paintings.ingest(db, range(3))
    (other,) = paintings.ingest(db.collection("shop"), [3])
    db.judge("like(b1)", "looks", [own, a, b], [own, a, b])
    db.judge("b1", "looks", [own, a, b], [own, a])
    db.judge("like(b1)", "looks", [other], [])
    db.judge(f"center(i{a})", "looks", [a, b], [b])
    assert [(x.collection, x.rounds, x.shown, x.ticked) for x in verdicts(db.judgements())] == [
        ("default", 1, 2, 1),
        ("shop", 1, 1, 0),
        ("default", 1, 1, 1),
        (None, 3, 4 / 3, 2 / 3),
    ]


def test_a_round_is_one_judges_verdict_on_one_search_by_one_criterion(db):
    a, b, c = paintings.ingest(db, range(3))
    marks = {"q": {"good": [1, 2]}}
    db.save_example("q", 1)
    rounds = [
        {},
        {"judge": "bob"},
        {"criterion": "meaning"},
        {"only": "trip/"},
        {"bindings": marks},
        {"bindings": {"q": {"good": [1], "bad": [2]}}},
        {"bindings": {"q": db.blob(2)}},
    ]
    usual = {"query_text": "NOT (:q OR b2)", "criterion": "looks", "judge": "ann"}
    for shown, ticked in (([a, b], [b]), ([c, a], [c])):
        for changes in rounds:
            db.judge(**usual | changes, shown=shown, ticked=ticked)
    respelt = {"query_text": "not (like(:Q) or like(b2))", "bindings": {"q": {"good": [2, "b1"]}}}
    db.judge(**usual | respelt, shown=[c, a], ticked=[c])
    assert [(x.shown, x.ticked) for x in db.judgements()] == [([c, a], [c])] * len(rounds)

    db.teach("q", bad=2)  # which makes it another search
    db.judge(**usual, shown=[c], ticked=[])
    looks = [x.rounds for x in verdicts(db.judgements()) if x.criterion == "looks"]
    assert looks == [2, 1, 1, 1, 1, 1, 7]


def test_the_images_that_names_and_marks_came_from_are_not_counted(db):
    saved, marked, other = ids = paintings.ingest(db, range(3))
    db.save_example("kept", db.image(saved).blobs[0].id)
    marks = {"base": "kept", "bad": [db.image(marked).blobs[0].id]}
    db.judge(":q", "looks", ids, [saved, other], bindings={"q": marks})
    assert db.judgements()[0].examples == [saved, marked]
    assert verdicts(db.judgements())[0][4:6] == (1, 1)
