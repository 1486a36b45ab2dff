"""`shows` gives each row's score, however it is called, and never one that is out of date."""

from datetime import date
from uuid import UUID

import psycopg
import pytest

import accounts
import blobsql
import paintings
from blobsql import Source
from blobsql.errors import QueryError
from blobsql.procedures import row_scores
from blobsql.procedures.query_preparation import Request

KEYS = [str(n) for n in range(12)]
# Each row's score, in enough calls that the later ones are answered from one search.
ALL = """(
    SELECT array_agg(blobsql.shows('default', n, $q${}$q$) ORDER BY n) FROM generate_series(0, 11) n
)"""


def fill(db, keys=KEYS):
    sources = [
        Source(paintings.png(n), key, {"owner": n % 2}, labels=paintings.label_map(n))
        for n, key in enumerate(keys)
    ]
    assert not db.ingest(sources, jobs=1).failed


def searched(db, text):
    scores = {row.key: row.score for row in db.query(text, None)}
    return [scores.get(key) for key in KEYS]


def within_one_message(connection, steps, text):
    """Run `steps`, where each SEE notes every row's score, as a single DO block."""
    note = f"seen := seen || jsonb_build_array({ALL.format(text)})"
    connection.execute(
        f"""
        DO $$ DECLARE seen jsonb := '[]'; BEGIN
            {steps.replace("SEE", note)}
            PERFORM set_config('test.seen', seen::text, false);
        END $$
        """
    )
    return connection.execute("SELECT current_setting('test.seen')::jsonb").fetchone()[0]


def test_a_row_scores_as_in_a_search(db, sql):
    fill(db)
    for text in ("b1", "b2 and not near(b1, b5)", "count(b3) >= 2 or like(i2)"):
        expected = searched(db, text)
        assert sql(f"SELECT {ALL.format(text)}") == [(expected,)]
        assert [db.shows(n, text) for n in (0, 7)] == [expected[0], expected[7]]
    ((bound,),) = sql("""SELECT blobsql.shows('default', 3, ':a', '{"a": 1}')""")
    assert bound == db.shows(3, "b1") == db.shows("3", ":a", bindings={"a": 1})


def test_a_key_may_be_of_any_type(db, sql):
    uuid = UUID(int=7)
    fill(db, ["7", str(uuid), "2021-08-14", "it's"])
    typed = ["7", "7::bigint", f"'{uuid}'::uuid", "date '2021-08-14'", "'it''s'", "'7'::varchar"]
    scores = [sql(f"SELECT blobsql.shows('default', {key}, 'b1')")[0][0] for key in typed]
    assert scores == [db.shows(key, "b1") for key in (7, 7, uuid, date(2021, 8, 14), "it's", "7")]
    assert None not in scores and len(set(scores)) == 4


def test_an_unknown_row_is_null_and_a_wrong_query_is_an_error(db, sql):
    fill(db, KEYS[:2])
    sql("UPDATE blobsql.image SET retired = true WHERE key = '1'")
    for arguments in ("'default', 9, 'b1'", "'default', 1, 'b1'", "'default', NULL, 'b1'"):
        assert sql(f"SELECT blobsql.shows({arguments})") == [(None,)]
    assert db.shows(9, "b1") is None
    with pytest.raises(psycopg.errors.SyntaxError, match="query ends early") as raised:
        sql("SELECT blobsql.shows('default', 9, 'b1 and')")
    assert "Traceback" not in str(raised.value)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="unknown collection"):
        sql("SELECT blobsql.shows('other', 0, 'b1')")
    with pytest.raises(QueryError):
        db.shows(0, "b1 and")


def test_a_few_rows_need_no_search_and_many_need_one(db, monkeypatch):
    fill(db)
    searches, rank = [], row_scores.index.LocalIndex.rank
    monkeypatch.setattr(
        row_scores.index.LocalIndex, "rank", lambda *given: searches.append(1) or rank(*given)
    )
    scorer, counts = row_scores._Scorer(db.session, Request("b1"), by_key=True), []
    for key in KEYS:
        scorer.score(db.session, key)
        counts.append(len(searches))
    assert counts == [0] * 3 + [1] * 9


def test_writes_and_rollbacks_within_one_message_are_seen(db):
    fill(db)
    db.save_example("it", 1)
    steps = """
        SEE;
        BEGIN
            PERFORM blobsql.save_example('it', 9);
            SEE;
            RAISE division_by_zero;
        EXCEPTION WHEN division_by_zero THEN SEE;
        END;
        DELETE FROM blobsql.images WHERE key = '11';
        SEE;
    """
    first, second = searched(db, "b1"), searched(db, "b9")
    assert first != second
    seen = within_one_message(db.connection, steps, ":it")
    assert seen == [first, second, first, [*first[:-1], None]]


@pytest.mark.parametrize("text", ["sketch(color='red')", "label('cow')"])
def test_a_change_of_role_or_tenant_within_one_message_is_seen(db, url, sql, text):
    fill(db)
    db.set_labels({db.image(key).blobs[0].id: "cow" for key in KEYS[4:]})
    sql("ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY")
    sql("CREATE POLICY own ON blobsql.image USING (meta ->> 'owner' = current_setting('app.me'))")
    everything = searched(db, text)
    with accounts.login(url, "IN ROLE blobsql_reader") as reader, blobsql.connect(url) as other:
        steps = f"""
            SEE;
            SET LOCAL ROLE {accounts.name_of(reader)};
            SET LOCAL app.me = 0; SEE;
            SET LOCAL app.me = 1; SEE;
        """
        seen = within_one_message(other.connection, steps, text)
    own = [[x if n % 2 == me else None for n, x in enumerate(everything)] for me in (0, 1)]
    assert seen == [everything, *own]
