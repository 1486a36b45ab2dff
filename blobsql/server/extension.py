"""Install the PL/Python functions as the extension `blobsql`, or else as a plain script.

The extension's version is the script's hash. The script only creates or replaces, so it is also
the update from any other version. A dump names no version, so it restores into any later one.
"""

import hashlib
from contextlib import suppress
from importlib.resources import files

from psycopg.errors import ObjectNotInPrerequisiteState

from blobsql.server import deploy_receiver, function_signatures
from blobsql.server.deploy_calls import Connection, call, execute

# Says which script a database has, whether or not it came as an extension.
_VERSION_FUNCTION = """
;
CREATE OR REPLACE FUNCTION blobsql.entry_points_version() RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$SELECT '{version}'$$;
COMMENT ON FUNCTION blobsql.entry_points_version() IS
'A hash of the script that defined the PL/Python entry points.';
"""


def version(script: str) -> str:
    """Return the extension's version for a script."""
    return hashlib.sha256(script.encode()).hexdigest()[:12]


def is_installed(connection: Connection, script: str) -> bool:
    """Return whether this database has the functions of exactly this script."""
    source = execute(
        connection,
        "SELECT prosrc FROM pg_catalog.pg_proc"
        " WHERE oid = pg_catalog.to_regprocedure('blobsql.entry_points_version()')",
    )
    return version(script) in (source or "")


def install(connection: Connection, script: str) -> None:
    """Make the extension available to the server, and create or update it in this database."""
    new = version(script)
    old = execute(
        connection, "SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'blobsql'"
    )
    text = script + _VERSION_FUNCTION.format(version=new)
    contents = {f"blobsql--{new}.sql": text}
    if old not in (None, new):
        contents[f"blobsql--{old}--{new}.sql"] = text
    control = files("blobsql").joinpath("sql/blobsql.control").read_text()
    contents["blobsql.control"] = f"{control}default_version = '{new}'\n"
    is_available = any(
        _write_files(connection, folder, contents) for folder in _folders(connection)
    )

    if is_replica(connection) or is_installed(connection, script):
        return
    execute(connection, "CREATE SCHEMA IF NOT EXISTS blobsql")
    with function_signatures.keeping_dependents(connection, script, new):
        if is_available and old != new:
            statement = (
                "ALTER EXTENSION blobsql UPDATE TO" if old else "CREATE EXTENSION blobsql VERSION"
            )
            # An extension may not replace the functions of an earlier plain script.
            with suppress(ObjectNotInPrerequisiteState), connection.transaction():
                execute(connection, f"{statement} '{new}'")
                return
        execute(connection, text)


def is_replica(connection: Connection) -> bool:
    """Return whether the server is a read-only standby."""
    return bool(execute(connection, "SELECT pg_catalog.pg_is_in_recovery()"))


def _folders(connection: Connection) -> list[str]:
    """Return the folders in which the server looks for extensions, in its order."""
    share = execute(connection, "SELECT setting FROM pg_catalog.pg_config WHERE name = 'SHAREDIR'")
    path = execute(
        connection,
        "SELECT setting FROM pg_catalog.pg_settings WHERE name = 'extension_control_path'",
    )
    return [f"{entry.replace('$system', share)}/extension" for entry in (path or share).split(":")]


def _write_files(connection: Connection, folder: str, contents: dict[str, str]) -> bool:
    """Write the files with the server's rights, or with ours if we see the same folder."""
    if call(connection, deploy_receiver.write_files, folder, contents):
        return True
    ours = deploy_receiver.file_identity(folder)
    is_shared = ours is not None and ours == call(connection, deploy_receiver.file_identity, folder)
    return is_shared and deploy_receiver.write_files(folder, contents)
