"""Throwaway databases on a Citus cluster that is running already, and an imitation of one."""

import os
from contextlib import contextmanager
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

# The Citus functions that blobsql calls, for one plain server. A shard is a view of a table's rows.
IMITATION = """
CREATE SCHEMA shards;
GRANT USAGE ON SCHEMA shards TO PUBLIC;
CREATE FUNCTION pg_catalog.get_shard_id_for_distribution_column(regclass, smallint) RETURNS bigint
    IMMUTABLE RETURN $2 % {shards};
CREATE FUNCTION pg_catalog.shard_name(regclass, bigint) RETURNS text
    RETURN (SELECT format('shards.%s_%s', relname, $2) FROM pg_class WHERE oid = $1);
CREATE FUNCTION pg_catalog.truncate_local_data_after_distributing_table(regclass) RETURNS void
    LANGUAGE sql AS '';
CREATE FUNCTION pg_catalog.create_distributed_table(
    regclass, text, shard_count integer DEFAULT NULL, colocate_with text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    FOR n IN 0..{shards} - 1 LOOP
        EXECUTE format(
            'CREATE VIEW %1$s WITH (security_invoker) AS SELECT * FROM %2$s WHERE %3$I = %4$s '
            'WITH CHECK OPTION; GRANT ALL ON %1$s TO PUBLIC', shard_name($1, n), $1, $2, n
        );
    END LOOP;
END $$;
DO $$ BEGIN
    EXECUTE format(
        'ALTER DATABASE %I SET citus.max_cached_conns_per_worker = 1', current_database()
    );
END $$;
SET citus.max_cached_conns_per_worker = 1
"""


def coordinator():
    """Return the coordinator's connection string, or skip the test."""
    return os.environ.get("BLOBSQL_TEST_CITUS") or pytest.skip(
        "needs a Citus coordinator's connection string in BLOBSQL_TEST_CITUS"
    )


def run(url, statement, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None


def workers(url):
    """Return a connection string for the same database on each worker."""
    nodes = run(url, "SELECT nodename, nodeport FROM pg_dist_node WHERE groupid <> 0 ORDER BY 1, 2")
    return [make_conninfo(url, host=host, port=port) for host, port in nodes]


@contextmanager
def database(coordinator):
    """Yield the connection string of a new database on every node, which has no Citus yet."""
    name, nodes = f"blobsql_test_{uuid4().hex[:12]}", [coordinator, *workers(coordinator)]
    try:
        for node in nodes:
            run(node, f"CREATE DATABASE {name}")
        yield make_conninfo(coordinator, dbname=name)
    finally:
        for node in nodes:
            run(node, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


def join(url, coordinator):
    """Give a database Citus, with the same nodes as the one that `coordinator` names."""
    name = psycopg.conninfo.conninfo_to_dict(url)["dbname"]
    for node in [url, *workers(coordinator)]:
        run(make_conninfo(node, dbname=name), "CREATE EXTENSION citus")
    for host, port, group in run(
        coordinator, "SELECT nodename, nodeport, groupid FROM pg_dist_node ORDER BY groupid"
    ):
        function = "citus_add_node" if group else "citus_set_coordinator_host"
        run(url, f"SELECT {function}(%s, %s)", host, port)
