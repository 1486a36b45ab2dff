"""Ask a Citus coordinator about its workers, its shards, and what it can't distribute."""

from blobsql.store.session import Session

_TABLES = [
    *("image", "source", "blob", "scene", "picture", "judgement", "staged"),
    *("pack", "pack_part", "pending"),
]


def is_distributed(session: Session) -> bool:
    """Return whether `blobsql distribute` has been run on this database."""
    return bool(session.execute("SELECT true WHERE to_regclass('blobsql.shard') IS NOT NULL"))


def is_installed(session: Session) -> bool:
    """Return whether this database has the Citus extension."""
    return bool(session.execute("SELECT true FROM pg_extension WHERE extname = 'citus'"))


def shard_count(session: Session) -> int:
    count: int = session.execute("SELECT count(*) FROM blobsql.shard")[0]["count"]
    return count


def workers(session: Session) -> list[tuple[str, int]]:
    """Return each worker's host and port. A server without Citus has none."""
    if not is_installed(session):
        return []
    rows = session.execute(
        """
        SELECT nodename, nodeport FROM pg_dist_node
        WHERE isactive AND noderole = 'primary' AND groupid <> 0 ORDER BY nodeid
        """
    )
    return [(row["nodename"], row["nodeport"]) for row in rows]


def unsupported_objects(session: Session) -> list[str]:
    """Name users' foreign keys, policies, triggers and indexes that Citus can't distribute."""
    rows = session.execute(
        """
        WITH ours AS (SELECT to_regclass('blobsql.' || unnest($1::text[])) AS relation)
        SELECT format('foreign key %I on %s', conname, conrelid::regclass) AS name
        FROM pg_constraint JOIN ours ON relation IN (conrelid, confrelid)
        WHERE contype = 'f' AND conname <> ALL($2::text[])
            OR contype = 'f' AND conrelid NOT IN (SELECT relation FROM ours)
        UNION
        SELECT format('policy %I on %s', polname, relation)
        FROM pg_policy JOIN ours ON relation = polrelid
        WHERE NOT starts_with(polname, 'follow_')
        UNION
        SELECT format('policy %I on blobsql.collection', polname) FROM pg_policy
        WHERE polrelid = to_regclass('blobsql.collection')
            AND NOT starts_with(polname, 'follow_')
        UNION
        SELECT 'row-level security on blobsql.image' FROM pg_class
        WHERE oid = to_regclass('blobsql.image') AND relrowsecurity AND NOT EXISTS (
            SELECT FROM pg_policy WHERE (polrelid, polname) = (pg_class.oid, 'follow_open')
        )
        UNION
        SELECT format('trigger %I on %s', tgname, relation)
        FROM pg_trigger JOIN ours ON relation = tgrelid WHERE NOT tgisinternal AND tgfoid NOT IN (
            SELECT oid FROM pg_proc WHERE pronamespace = to_regnamespace('blobsql')
        )
        UNION
        SELECT format('unique index %s', indexrelid::regclass)
        FROM pg_index JOIN ours ON relation = indrelid
        JOIN pg_attribute ON (attrelid, attname) = (indrelid, 'shard')
        WHERE (indisunique OR indisexclusion) AND NOT indisprimary AND attnum <> ALL(indkey)
        ORDER BY 1
        """,
        _TABLES,
        [
            f"{table}_{column}_fkey"
            for table in _TABLES
            for column in ("image_id", "pack_id", "collection")
        ],
    )
    if session.execute("SELECT true WHERE to_regclass('blobsql.followed_table') IS NOT NULL"):
        sql = """
            SELECT format('collection %s, which has the grants of %s', to_json(collection), source)
            AS name FROM blobsql.followed_table ORDER BY 1
        """
        rows = [*rows, *session.execute(sql)]
    return [row["name"] for row in rows]
