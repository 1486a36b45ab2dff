"""`shows` gives each row's score, however it is called, and never one that is out of date."""

from datetime import UTC, date, datetime
from uuid import UUID

import psycopg
import pytest

import accounts
import blobsql
import listings
import paintings
from blobsql import Source
from blobsql.errors import QueryError, UsageError
from blobsql.procedures import row_scores
from blobsql.procedures.query_preparation import Request

KEYS = [str(n) for n in range(12)]
BLEND = "blend(b1, i2 weight 0.3) and not named('7') and not taken('2021')"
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
    for text in ("b1", "b2 and not near(b1, b5)", "count(b3) >= 2 or like(i2)", BLEND):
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


@pytest.mark.parametrize("text", ["sketch(color='red')", "label('cow')", "named('1')"])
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


def test_a_followed_row_is_null_until_a_worker_has_described_its_photo(db, sql):
    sql(listings.TABLE)
    listings.insert(db.connection, range(6))
    sql(listings.FOLLOW)
    known = """
        SELECT array_agg(id ORDER BY id) FROM listings WHERE blobsql.shows('listings', id, %s) >= 0
    """
    assert sql(known, "b1") == [(None,)] and db.shows(1, "b1", collection="listings") is None
    with pytest.raises(psycopg.errors.SyntaxError):
        sql(known, "b1 and")
    with pytest.raises(UsageError, match="no worker has run"):
        db.search("cow", collection="listings")

    listings.settle(db)
    assert sql(known, "sketch(color='red')") == [([0, 1, 2, 3, 4, 5],)]
    sql("UPDATE listings SET photo = %s WHERE id = 4", listings.photo(9))
    sql("UPDATE listings SET photo = 'no picture' WHERE id = 5")
    assert sql(known, "sketch(color='red')") == [([0, 1, 2, 3],)]
    db.work(jobs=0)
    assert sql(known, "sketch(color='red')") == [([0, 1, 2, 3, 4],)]


def test_a_followed_key_is_found_in_any_time_zone(db, sql):
    noon = datetime(2021, 8, 14, 12, tzinfo=UTC)
    sql("CREATE TABLE frames (time timestamptz PRIMARY KEY, photo bytea)")
    sql("INSERT INTO frames VALUES (%s, %s)", noon, listings.photo(0))
    db.follow("frames", key="time", picture="photo", recipe=listings.RECIPE)
    db.work(jobs=0)
    sql("SET TimeZone = 'Asia/Tokyo'")
    assert sql("SELECT blobsql.shows('frames', time, 'b1') FROM frames") == [(1,)]
    assert db.shows(noon, "b1", collection="frames") == 1
    assert len(db.query("b1", keys=[noon, None])) == 1


def test_under_a_tables_policy_only_its_readable_rows_score_and_none_lists_the_table(db, url, sql):
    sql(listings.TABLE)
    listings.insert(db.connection, range(12))
    sql(listings.FOLLOW.replace("NULL", "'default'"))
    db.work(jobs=0)
    sql("ALTER TABLE listings ENABLE ROW LEVEL SECURITY")
    sql("CREATE POLICY own ON listings USING ((id % 2)::text = current_setting('app.me'))")
    sql("GRANT SELECT ON listings TO blobsql_reader")
    text = "sketch(color='red')"
    everything = searched(db, text)
    own = [[x if n % 2 == me else None for n, x in enumerate(everything)] for me in (0, 1)]
    with accounts.login(url, "IN ROLE blobsql_reader") as reader, blobsql.connect(reader) as other:
        steps = "SET app.me = 0; SEE; SET app.me = 1; SEE;"
        assert within_one_message(other.connection, steps, text) == own
        assert [other.shows(key, text) for key in (2, 3, "no number")] == [None, own[1][3], None]

        fetched = """
            SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
            WHERE relname = 'listings'
        """
        with other.connection.transaction():
            (before,) = other.connection.execute(fetched).fetchone()
            other.shows(3, text)
            assert other.connection.execute(fetched).fetchone() == (before + 1,)


def test_a_timeout_among_known_scores_ends_the_statement_without_a_traceback(db, sql):
    fill(db)
    endless = """
        SELECT sum(blobsql.shows('default', mod(a + b, 12), 'b1'))
        FROM generate_series(1, {0}) a, generate_series(1, {0}) b
    """
    sql(endless.format(5))
    sql("SET statement_timeout = 50")
    for _ in range(5):
        with pytest.raises(psycopg.errors.QueryCanceled) as raised:
            sql(endless.format(10_000))
        assert "Traceback" not in str(raised.value)
    sql("RESET statement_timeout")
    assert sql("SELECT blobsql.shows('default', 0, 'b1')") == [(1,)]
