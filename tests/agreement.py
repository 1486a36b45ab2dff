"""The property that one server and a cluster must both have."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blobsql
import queries
from reference import assert_top


def assert_all_agree(db, reference):
    """Compare `query`, the compiled SQL and `explain` with the reference, on random queries."""
    ids = sorted(reference.images)

    @settings(max_examples=30)
    @given(queries.for_reference(reference), st.integers(1, 12), st.integers(0, 3), st.data())
    def check(query, k, skip, data):
        assert blobsql.parse(str(query)) == query
        expected = reference.scores(query)
        compiled = dict(db.connection.execute(db.compile(query)).fetchall())
        assert compiled == pytest.approx(expected, abs=1e-6)
        assert_top(db.query(query, None), expected)
        assert_top(db.query(query, k, skip=skip), expected, k, skip)

        exclude = data.draw(st.sets(st.sampled_from(ids), max_size=20))
        among = ids[:: data.draw(st.integers(1, 3))]
        chosen = {x: expected[x] for x in among if x not in exclude}
        assert_top(db.query(query, k, among=among, exclude=exclude), chosen, k)

        number = data.draw(st.sampled_from(ids))
        why = db.explain(query, number)
        assert why[0]["image_score"] == pytest.approx(expected[number], abs=1e-6)
        assert any(row["decided"] for row in why)

    check()
