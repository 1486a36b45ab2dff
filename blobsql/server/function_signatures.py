"""Let a script change functions' parameters and result columns, though users' views call them.

CREATE OR REPLACE can't do that, and DROP would drop the views too. So the old function is renamed,
which its views follow, and becomes a wrapper of the new one. It is dropped once nothing uses it.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.errors import DependentObjectsStillExist
from psycopg.rows import namedtuple_row

from blobsql.server.deploy_calls import Connection, execute

_DEFINED = re.compile(r"CREATE OR REPLACE FUNCTION blobsql\.(\w+)")
_RENAMED = r"(\w+)_before_[0-9a-f]{12}"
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
def keeping_dependents(connection: Connection, script: str, version: str) -> Iterator[None]:
    """Wrap the block that runs `script`, so that views on functions that it changes keep working.

    Before the block, those functions are renamed. After it, their successors get their grants,
    and each is dropped or, if something depends on it, made to call its successor.
    """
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
    for former in _functions(connection, _RENAMED):
        try:
            with connection.transaction():
                execute(connection, f"DROP FUNCTION {former.address}")
        except DependentObjectsStillExist:
            _forward(connection, former)


def _outdated(connection: Connection, script: str, names: str) -> list[Any]:
    """Find the functions whose signatures the script changes, by running it and rolling back."""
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
    """Redefine a renamed function to call its successor, and to have the successor's defaults."""
    name = re.sub(_RENAMED, r"\1", former.name)
    successors = _functions(connection, name)
    defaults = {(x, kind): value for new in successors for x, kind, value in new.inputs if value}
    parameters = [
        f"{x} {kind} DEFAULT {defaults.get((x, kind), value)}" if value else f"{x} {kind}"
        for x, kind, value in former.inputs
    ]
    # Passing by name lets the successor have new parameters anywhere, not only at the end.
    new_names = {x for new in successors for x, _, _ in new.inputs}
    by_name = all(x in new_names for x, _, _ in former.inputs)
    arguments = ", ".join(
        f"{x} => ${n}" if by_name else f"${n}" for n, (x, _, _) in enumerate(former.inputs, 1)
    )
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
