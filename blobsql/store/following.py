"""The followed tables, and the queue of their rows. sql/objects/9-follow*.sql describe the rest.

A worker claims a row by writing its id in `followed_row.worker`. The claim ends when the row is
changed, which clears that column, or when the worker's connection does, which frees its lock.
"""

import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from blobsql.errors import SetupError, UsageError
from blobsql.store.session import Row, Session, Writer
from blobsql.text import quoted

CHANNEL = "blobsql"  # on which workers are notified
BULK_ROWS = 100  # a statement that changes more rows than this is served after the others
# The settings that decide the text of a key or of metadata.
KEY_SETTINGS = {
    "DateStyle": "ISO",
    "TimeZone": "UTC",
    "IntervalStyle": "postgres",
    "extra_float_digits": "1",
    "bytea_output": "hex",
    "lc_monetary": "C",
}
# The first halves of advisory locks' keys. The second is a collection's hash, or a worker's id.
SERVING_LOCK = 0x626C6F73
_WORKER_LOCK = 0x626C6F77

_LONGEST_RETRY_SECONDS = 3600


class FollowedTable(NamedTuple):
    """A followed table, with SQL expressions on its row `r`."""

    collection: str
    recipe: str
    source: str
    key: str
    key_equals: str
    picture: str
    is_bytea: bool
    stamp: str
    meta: str


class TableRow(NamedTuple):
    """A row that has a picture. `stamp` is a hash of the picture column, and `meta` is JSON."""

    key: str
    stamp: int
    meta: str
    size: int
    location: str | None  # the path or URL, unless the picture is in the row


def follow(
    session: Writer,
    table: str,
    key: str,
    picture: str,
    collection: str | None,
    recipe: str | None,
    meta: Sequence[str],
) -> str:
    """Call the SQL function `follow`, and return the collection's name."""
    with _as_usage_errors(), session.transaction():
        sql = "SELECT $1::pg_catalog.text::pg_catalog.regclass::pg_catalog.oid AS oid"
        oid = session.execute_as_user(sql, table)[0]["oid"]
        sql = """
            SELECT coalesce($4::text, relname::text) AS name,
                blobsql.follow(oid, $2::text, $3::text, $4::text, $5::text, $6::text[])
            FROM pg_class WHERE oid = $1::bigint::oid
        """
        (row,) = session.execute(sql, oid, key, picture, collection, recipe, list(meta))
    return str(row["name"])


def unfollow(session: Session, collection: str) -> None:
    with _as_usage_errors():
        session.execute("SELECT blobsql.unfollow($1::text)", collection)


@contextmanager
def _as_usage_errors() -> Iterator[None]:
    import psycopg

    try:
        yield
    except (
        psycopg.DataError,
        psycopg.ProgrammingError,
        psycopg.NotSupportedError,
        psycopg.errors.ObjectNotInPrerequisiteState,
    ) as error:
        report = error.diag
        raise UsageError(
            str(report.message_primary), report.message_detail, report.message_hint
        ) from None


def is_followed(session: Session, collection: str) -> bool:
    return bool(session.execute("SELECT true WHERE blobsql.is_followed($1::text)", collection))


def was_followed(session: Session, collection: str) -> bool:
    """Return whether a collection follows a table, or once did."""
    sql = "SELECT true FROM blobsql.followed_table WHERE collection = $1::text"
    return bool(session.execute(sql, collection))


def awaits_first_worker(session: Session, collection: str) -> bool:
    """Return whether a collection follows a table that the caller reads, but isn't made yet."""
    sql = """
        SELECT true WHERE blobsql.is_followed($1::text)
            AND NOT EXISTS (SELECT FROM blobsql.named_collection($1::text))
            AND blobsql.may_read_source(current_user, $1::text)
    """
    return bool(session.execute(sql, collection))


def row_test(session: Session, collection: str) -> str | None:
    """Return a SELECT that gives a row if the caller can read the row whose stored key is $1.

    Return None unless the followed table's policies, and no others, decide what the caller sees.
    """
    sql = """
        SELECT format(
            'SELECT true FROM %s r WHERE %s $1::text::%s',
            source, key_equals, format_type(blobsql.base_type(atttypid), -1)
        ) AS test
        FROM blobsql.row_expressions($1::text) JOIN pg_attribute
            ON (attrelid, attname) = (source, (blobsql.followed_columns($1::text))[1])
        WHERE $1::text = ANY(blobsql.filtered_collections()) AND NOT blobsql.has_user_policies()
    """
    return next((row["test"] for row in session.execute(sql, collection)), None)


def refuse_if_followed(session: Session, collection: str) -> None:
    """Raise UsageError if a collection's images are those of a table's rows."""
    if is_followed(session, collection):
        raise UsageError(
            f"collection {quoted(collection)} follows a table",
            hint="Change the table instead, or call unfollow() first.",
        )


def followed_collections(session: Session) -> list[str]:
    """Return the names of the collections that follow a table, hidden ones included."""
    sql = "SELECT collection FROM blobsql.followed_table WHERE active ORDER BY 1"
    return [row["collection"] for row in session.execute(sql)]


def status(session: Session) -> Sequence[Row]:
    """Return the rows of the view `following`, with the roles that each is `exposed_to`."""
    sql = """
        SELECT collection, source::text, waiting, failed, oldest_wait, workers, worker_seen,
            problem, blobsql.exposed_to(collection)::text[] AS exposed_to
        FROM blobsql.following ORDER BY collection
    """
    return session.execute(sql)


def grants_are_enforced(session: Session) -> bool:
    """Return whether the policy that hides followed collections is in force."""
    sql = "SELECT true FROM pg_class WHERE oid = 'blobsql.image'::regclass AND relrowsecurity"
    return bool(session.execute(sql))


def servable(session: Session) -> dict[str, FollowedTable | None]:
    """Return, by collection, the tables that this role may serve. None is for one that is gone."""
    sql = """
        SELECT collection, recipe, sql.source::text, key, key_equals, picture, is_bytea, stamp, meta
        FROM blobsql.followed_table, blobsql.row_expressions(collection) sql
        WHERE active AND NOT blobsql.is_restricted(collection) ORDER BY collection
    """
    rows = session.execute(sql)
    return {row["collection"]: FollowedTable(**row) if row["source"] else None for row in rows}


def register_worker(session: Session) -> int:
    """Return an id that is this connection's until it closes."""
    sql = "SELECT true WHERE pg_try_advisory_lock($1::integer, $2::integer)"
    while not session.execute(sql, _WORKER_LOCK, worker := secrets.randbits(31)):
        pass
    return worker


def start_serving(session: Session, collection: str) -> None:
    """Look for rows that were missed, and retry the failures: this worker may have other roots."""
    session.execute("SELECT blobsql.sync_table($1::text, every_key => true)", collection)
    _queue_failed(session, collection, "'infinity'")
    sql = "SELECT pg_advisory_lock_shared($1::integer, hashtext($2::text))"
    session.execute(sql, SERVING_LOCK, collection)


def keep_serving(session: Session, collection: str) -> None:
    """Notice changed partitions, queue the failures that are due, and record that a worker runs."""
    session.execute("SELECT blobsql.sync_table($1::text)", collection)
    _queue_failed(session, collection, "now()")
    sql = """
        UPDATE blobsql.followed_table SET worker_seen = now() WHERE collection IN (
            SELECT collection FROM blobsql.followed_table
            WHERE collection = $1::text AND (worker_seen > now() - interval '10 s') IS NOT TRUE
            FOR UPDATE SKIP LOCKED
        )
    """
    session.execute(sql, collection)


def _queue_failed(session: Session, collection: str, due_by: str) -> None:
    sql = f"""
        UPDATE blobsql.followed_row SET (queued_at, bulk) = (retry_at - interval '1 day', true)
        WHERE collection = $1::text AND key = ANY(ARRAY(
            SELECT key FROM blobsql.followed_row
            WHERE collection = $1::text AND error IS NOT NULL AND retry_at <= {due_by}
                AND queued_at IS NULL
            FOR UPDATE SKIP LOCKED
        ))
    """
    session.execute(sql, collection)


def unpack_batches(session: Session, collection: str) -> bool:
    """Make some inserted rows ready to be claimed. Return False if there was none."""
    return bool(session.execute("SELECT true WHERE blobsql.unpack_batches($1::text)", collection))


def lock_waiting(
    session: Session, collection: str, worker: int, in_progress: Collection[str], limit: int
) -> dict[str, bool]:
    """Lock the most urgent rows that no living worker has claimed. Return `bulk` by key."""
    sql = """
        SELECT key, bulk FROM blobsql.followed_row
        WHERE collection = $1::text AND queued_at IS NOT NULL AND key <> ALL($3::text[]) AND (
            worker IS NULL OR worker = $2::integer OR worker <> ALL(ARRAY(
                SELECT objid::integer FROM pg_locks
                WHERE (locktype, classid, objsubid) = ('advisory', $4::integer::oid, 2)
            ))
        )
        ORDER BY bulk, queued_at DESC LIMIT $5::integer FOR UPDATE SKIP LOCKED
    """
    rows = session.execute(sql, collection, worker, list(in_progress), _WORKER_LOCK, limit)
    return {row["key"]: row["bulk"] for row in rows}


def claim(session: Session, collection: str, worker: int, keys: Collection[str]) -> None:
    """Claim rows that `lock_waiting` has locked."""
    _update(session, collection, keys, "worker = $3::integer", worker)


def lock_claimed(session: Session, collection: str, worker: int, keys: Collection[str]) -> set[str]:
    """Lock and return those of a worker's rows that nobody has changed, or is changing."""
    sql = """
        SELECT key FROM blobsql.followed_row
        WHERE collection = $1::text AND key = ANY($2::text[]) AND worker = $3::integer
        FOR UPDATE SKIP LOCKED
    """
    return {row["key"] for row in session.execute(sql, collection, list(keys), worker)}


def mark_done(session: Session, collection: str, keys: Collection[str]) -> None:
    done = "(queued_at, worker, attempts, error, retry_at) = (NULL, NULL, 0, NULL, NULL)"
    _update(session, collection, keys, done)


def mark_failed(session: Session, collection: str, key: str, reason: str, retry: bool) -> None:
    """Record why a row failed. With `retry`, it is tried again after a pause that doubles."""
    pause = f"least(2 ^ least(attempts + 1, 20), {_LONGEST_RETRY_SECONDS}) * interval '1 s'"
    failed = f"""(queued_at, worker, attempts, error, retry_at)
        = (NULL, NULL, attempts + 1, $3::text, CASE WHEN $4::boolean THEN now() + {pause} END)"""
    _update(session, collection, [key], failed, reason, retry)
    retire(session, collection, [key])


def forget(session: Session, collection: str, keys: Collection[str]) -> None:
    """Take keys that have no picture, and no image, off the queue."""
    sql = "DELETE FROM blobsql.followed_row WHERE collection = $1::text AND key = ANY($2::text[])"
    if keys:
        session.execute(sql, collection, list(keys))


def retire(session: Session, collection: str, keys: Collection[str]) -> None:
    """Take rows' images out of searches."""
    if keys:
        sql = "SELECT blobsql.set_retired($1::text, $2::text[], true)"
        session.execute(sql, collection, list(keys))


def set_meta(session: Session, collection: str, rows: Sequence[TableRow]) -> None:
    """Bring the metadata of rows' images up to date."""
    sql = """
        SELECT count(blobsql.set_row_meta($1::text, key, meta::jsonb))
        FROM unnest($2::text[], $3::text[]) given (key, meta)
    """
    if rows:
        session.execute(sql, collection, [x.key for x in rows], [x.meta for x in rows])


def read_rows(session: Writer, table: FollowedTable, keys: Collection[str]) -> list[TableRow]:
    """Return the rows that have these keys and a picture. A partitioned table may repeat a key."""
    columns = f"""
        {table.stamp} AS stamp, ({table.meta})::text AS meta, octet_length({table.picture}) AS size,
        {"NULL::text" if table.is_bytea else table.picture} AS location
    """
    return [TableRow(**row) for row in _select(session, table, columns, keys)]


def read_pictures(session: Writer, table: FollowedTable, keys: Collection[str]) -> dict[str, bytes]:
    """Return, by key, the pictures that are in these rows."""
    rows = _select(session, table, f"{table.picture} AS picture", keys)
    return {row["key"]: row["picture"] for row in rows}


def originals(session: Writer, collection: str, images: Collection[int]) -> dict[int, bytes]:
    """Return, by image id, the pictures that are now in the rows of a followed table's images."""
    from psycopg import Rollback  # the server has no psycopg

    sql = "SELECT id, key FROM blobsql.image WHERE id = ANY($1::bigint[])"
    if not ((table := servable(session).get(collection)) and table.is_bytea):
        return {}
    keys = {row["id"]: row["key"] for row in session.execute(sql, list(images))}
    with session.transaction():
        for setting in KEY_SETTINGS.items():
            session.execute("SELECT set_config($1::text, $2::text, true)", *setting)
        pictures = read_pictures(session, table, keys.values())
        raise Rollback  # which restores the settings
    return {image: pictures[key] for image, key in keys.items() if key in pictures}


def _select(
    session: Writer, table: FollowedTable, columns: str, keys: Collection[str]
) -> list[Row]:
    from psycopg import DataError  # the server has no psycopg

    if not keys:
        return []
    sql = f"""
        SELECT {table.key} AS key, {columns} FROM {table.source} r
        WHERE {table.key} = ANY($1::text[]) AND {table.picture} IS NOT NULL
    """
    # An array literal takes the key's own type without a cast, and so lets its index be used.
    (quoted_keys,) = session.execute("SELECT quote_literal($1::text[]) AS sql", list(keys))
    try:
        with session.transaction():
            by_index = f"{sql} AND {table.key_equals} ANY({quoted_keys['sql']})"
            rows = session.execute(by_index, list(keys))
    except DataError:  # a key from when the collection followed a column of another type
        rows = session.execute(sql, list(keys))
    if session.execute("SELECT true WHERE row_security_active($1::text)", table.source):
        raise SetupError(f"a row-level policy hides rows of {table.source} from the worker's role")
    return list(rows)


def _update(
    session: Session, collection: str, keys: Collection[str], assignments: str, *values: object
) -> None:
    sql = f"""
        UPDATE blobsql.followed_row SET {assignments}
        WHERE collection = $1::text AND key = ANY($2::text[])
    """
    if keys:
        session.execute(sql, collection, list(keys), *values)
