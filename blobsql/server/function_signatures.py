"""Let a script change functions' parameters and result columns, though users' views call them.

CREATE OR REPLACE can't do that, and DROP would take the views along. So the old function gets
another name, which views follow, and then calls the new one. It goes once nothing needs it.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.errors import DependentObjectsStillExist
from psycopg.rows import namedtuple_row

from blobsql.server.deploy_calls import Connection, execute

_DEFINED = re.compile(r"(?:CREATE OR REPLACE FUNCTION|DROP FUNCTION IF EXISTS) blobsql\.(\w+)")
_FORMER = r"(\w+)_before_[0-9a-f]{12}"
_FUNCTIONS = """
    SELECT oid, proname AS name, oid::regprocedure::text AS address,
        pg_get_function_identity_arguments(oid) AS parameters, pronargdefaults AS optional,
        pg_get_function_result(oid) AS result, provolatile = 'v' AS volatile,
        ARRAY(
            SELECT ARRAY[
                quote_ident(proargnames[n]), format_type(proargtypes[n - 1], NULL),
                pg_get_function_arg_default(oid, n)
            ] FROM generate_series(1, pronargs) n
        ) AS inputs,
        ARRAY(SELECT quote_ident(unnest(proargnames[pronargs + 1:]))) AS columns,
        ARRAY(
            SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
            FROM aclexplode(coalesce(proacl, acldefault('f', proowner)))
        ) AS callers,
        EXISTS (
            SELECT FROM pg_depend WHERE (classid, objid, deptype) = (pg_proc.tableoid, oid, 'e')
        ) AS in_extension
    FROM pg_proc
    WHERE pronamespace = to_regnamespace('blobsql') AND proname ~ ('^(' || %s || ')$')
    ORDER BY oid DESC  -- callers before what they call
"""


@contextmanager
def changing(connection: Connection, script: str, version: str) -> Iterator[None]:
    """Make way for a script that the block runs, and then serve the callers of the old forms."""
    names = "|".join(_DEFINED.findall(script))
    outdated = _outdated(connection, script, names)
    for old in outdated:
        if old.in_extension:  # so that a dump holds it, as it holds the views that need it
            execute(connection, f"ALTER EXTENSION blobsql DROP FUNCTION {old.address}")
        execute(connection, f"ALTER FUNCTION {old.address} RENAME TO {old.name}_before_{version}")
    yield
    for old in outdated:
        for new in _functions(connection, old.name):
            execute(connection, f"REVOKE ALL ON FUNCTION {new.address} FROM PUBLIC")
            execute(connection, f"GRANT ALL ON FUNCTION {new.address} TO {', '.join(old.callers)}")
    for former in _functions(connection, _FORMER):
        try:
            with connection.transaction():
                execute(connection, f"DROP FUNCTION {former.address}")
        except DependentObjectsStillExist:
            _forward(connection, former)


def _outdated(connection: Connection, script: str, names: str) -> list[Any]:
    """Return the functions that the script can't replace, which a rehearsal of it shows."""
    if not (present := _functions(connection, names)):
        return []
    with connection.transaction(force_rollback=True):
        for old in present:
            execute(connection, f"ALTER FUNCTION {old.address} RENAME TO aside_{old.oid}")
        execute(connection, script)
        coming = set(map(_signature, _functions(connection, names)))
    return [old for old in present if _signature(old) not in coming]


def _signature(function: Any) -> tuple[object, ...]:
    return function.name, function.parameters, function.optional, function.result


def _forward(connection: Connection, former: Any) -> None:
    """Have a former function call its successor, whose defaults it also takes."""
    name = re.sub(_FORMER, r"\1", former.name)
    successors = _functions(connection, name)
    defaults = {(x, kind): value for new in successors for x, kind, value in new.inputs if value}
    parameters = [
        f"{x} {kind} DEFAULT {defaults.get((x, kind), value)}" if value else f"{x} {kind}"
        for x, kind, value in former.inputs
    ]
    arguments = ", ".join(f"${n}" for n, _ in enumerate(parameters, 1))
    execute(
        connection,
        f"""
        CREATE OR REPLACE FUNCTION blobsql.{former.name}({", ".join(parameters)})
        RETURNS {former.result} LANGUAGE sql {"VOLATILE" if former.volatile else "STABLE"}
        AS 'SELECT {", ".join(former.columns) or "*"} FROM blobsql.{name}({arguments})';
        COMMENT ON FUNCTION {former.address} IS
            'Internal: an earlier form of {name}(), kept while something of yours calls it'
        """,
    )


def _functions(connection: Connection, pattern: str) -> list[Any]:
    with psycopg.Cursor(connection, row_factory=namedtuple_row) as cursor:
        return cursor.execute(_FUNCTIONS, [pattern], prepare=False).fetchall()
