"""pgspot finds no way for another role's objects to be run by the SQL that `init` runs."""

import subprocess
import sys
from pathlib import Path

import pglast
import psycopg

from blobsql.client.connection import ClientSession
from blobsql.store import schema

PINNED = "SET search_path = pg_catalog, pg_temp"  # as a session has it while `init` runs
# The scripts replace what an earlier release made, in a schema where others can create nothing.
REPLACING = ["--ignore=PS002", "--ignore=PS015"]


def spotted(scripts):
    # pgspot can't read a RETURN or BEGIN ATOMIC body, whose names are bound as it is created.
    statements = [
        text
        for text in pglast.split(";\n".join(scripts))
        if not getattr(pglast.parse_sql(text)[0].stmt, "sql_body", None)
    ]
    command = [Path(sys.executable).with_name("pgspot"), "--ignore-lang=plpython3u", *REPLACING]
    done = subprocess.run(
        [*command, "/dev/stdin"], input=";\n".join(statements), capture_output=True, text=True
    )
    return done.stdout if done.returncode else None


def test_the_scripts_are_safe(new_database):
    with new_database() as url, psycopg.connect(url) as connection:
        upgrade = schema.upgrade_scripts(ClientSession(connection))
    cluster = [schema.distribute_script(None), schema.citus_script()]
    assert spotted([PINNED, *upgrade, *cluster, schema.roles_script()]) is None
    assert spotted([schema.extension_script()]) is None  # which CREATE EXTENSION can also run


def test_an_unsafe_function_would_be_found():
    unsafe = "CREATE FUNCTION blobsql.f() RETURNS int LANGUAGE sql SECURITY DEFINER AS 'SELECT g()'"
    assert "PS003" in spotted([PINNED, unsafe])
