"""Install blobsql's Python package and PL/Python functions in a server, through a connection.

Afterwards `import site; site.addsitedir("blobsql/python")` lets a PL/Python body import blobsql.
Each function works inside the connection's transaction, or in one of its own if there is none.
"""

import inspect
import json

from blobsql.errors import SetupError
from blobsql.server import deploy_receiver, extension, packages, startup
from blobsql.server.deploy_calls import Connection, call, execute
from blobsql.store import schema

OLDEST_POSTGRESQL = 15
LOCK = 0x626C6F62_6465706C  # "blobdepl", an advisory lock's key


def why_unsupported(connection: Connection) -> str | None:
    """Return why this connection can't install the PL/Python functions, or None if it can."""
    major = connection.info.server_version // 10000
    if major < OLDEST_POSTGRESQL:
        return f"the server is PostgreSQL {major}; blobsql needs {OLDEST_POSTGRESQL} or later"
    with connection.transaction():
        if not execute(
            connection,
            "SELECT true FROM pg_catalog.pg_available_extensions WHERE name = 'plpython3u'",
        ):
            return "plpython3u is not available on the server"
        if execute(connection, "SHOW is_superuser") != "on":
            role = execute(connection, "SELECT current_user")
            return f'role "{role}" is not a superuser'
    return None


def is_current(connection: Connection, script: str) -> bool:
    """Return whether the server has our code, and this database has `script`. Needs a superuser."""
    with connection.transaction():
        current = execute(
            connection,
            "SELECT pg_catalog.pg_read_file(%s, 0, 65536, true)",
            str(deploy_receiver.CURRENT),
        )
        return (
            current is not None
            and json.loads(current)["stamp"] == _stamp(connection, packages.own().name(), script)
            and extension.is_installed(connection, script)
        )


def deploy(connection: Connection, script: str) -> None:
    """Send the packages that the server lacks, and install or update the entry points.

    `script` holds only CREATE OR REPLACE FUNCTION, COMMENT, GRANT and REVOKE statements. The
    packages are used by each of the server's databases once it has this program's schema. A backend
    that has already imported blobsql keeps its version. A replica gets only the files.
    """
    from blobsql.server import wheels  # imported late, since it imports numpy

    if reason := why_unsupported(connection):
        raise SetupError(
            f"can't install blobsql's PL/Python functions: {reason}",
            hint="Connect as a superuser to a server that has PL/Python, or use the embedded one.",
        )
    with connection.transaction():
        if not extension.is_replica(connection):
            execute(connection, "SELECT pg_catalog.pg_advisory_xact_lock(%s)", LOCK)
            execute(connection, "CREATE EXTENSION IF NOT EXISTS plpython3u")
        compiled = wheels.folders_for(
            wheels.Target(**call(connection, deploy_receiver.describe_platform))
        )
        libraries = _send(connection, packages.libraries(compiled))
        own = _send(connection, packages.own())
        # After the script, so that one that fails leaves the old functions with their old code.
        extension.install(connection, script)
        stamp = _stamp(connection, own, script)
        call(
            connection,
            deploy_receiver.activate,
            [own, libraries],
            schema.fingerprint(),
            stamp,
            inspect.getsource(startup),
        )


def _send(connection: Connection, bundle: packages.Bundle) -> str:
    """Send a bundle unless the server has it, and return the name of its folder."""
    name = bundle.name()
    if not call(connection, deploy_receiver.renew, name):
        durable = execute(connection, "SHOW fsync") == "on"
        call(connection, deploy_receiver.unpack, name, bundle.contents(), durable)
    return name


def _stamp(connection: Connection, own: str, script: str) -> str:
    """Return a string that changes whenever a new deployment is needed. It starts no Python."""
    # The embedded server's programs have a folder for each version of Python.
    programs = execute(connection, "SELECT setting FROM pg_catalog.pg_config WHERE name = 'BINDIR'")
    return " ".join([own, *packages.library_versions(), extension.version(script), programs])
