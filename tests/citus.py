"""Throwaway databases on a Citus cluster that is running already."""

from contextlib import contextmanager
from uuid import uuid4

import psycopg
from psycopg.conninfo import make_conninfo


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
