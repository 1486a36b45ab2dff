"""The property that one server and a cluster must both have."""

import json

import pytest

import blobsql
import queries
from blobsql.language import plan_json
from blobsql.procedures.query_preparation import Request, prepare
from reference import assert_top


def assert_all_agree(db, reference, count=30):
    """Compare `query`, the compiled SQL and `explain` with the reference, on random queries."""
    maker = queries.Maker(reference)
    for query in (maker.query() for _ in range(count)):
        print(query)
        assert_agree(db, reference, query, maker)


def assert_agree(db, reference, query, random):
    ids, expected = sorted(reference.images), reference.scores(query)
    assert blobsql.parse(str(query)) == query
    sent = json.dumps(plan_json.encode(prepare(db.session, Request(query))[0]))
    assert json.dumps(plan_json.encode(plan_json.decode(json.loads(sent)))) == sent

    compiled = dict(db.connection.execute(db.compile(query)).fetchall())
    assert compiled == pytest.approx(expected, abs=1e-6)
    k, skip = random.randint(1, 12), random.randint(0, 3)
    assert_top(db.query(query, None), expected)
    assert_top(db.query(query, k, skip=skip), expected, k, skip)

    exclude, among = random.sample(ids, len(ids) // 6), ids[:: random.randint(1, 3)]
    chosen = {x: expected[x] for x in among if x not in exclude}
    assert_top(db.query(query, k, among=among, exclude=exclude), chosen, k)

    number = random.choice(ids)
    why = db.explain(query, number)
    assert why[0]["image_score"] == pytest.approx(expected[number], abs=1e-6)
    decided = [row["contribution"] for row in why if row["decided"]]
    assert decided[0] == pytest.approx(expected[number], abs=1e-6)
