"""`init`: set a database up, or upgrade it."""

from typing import NamedTuple

from psycopg import errors

from blobsql.client.connection import ClientSession
from blobsql.errors import SetupError
from blobsql.store import citus, schema

_LOCK = 0x626C6F62_696E6974  # "blobinit", an advisory lock's key


class Setup(NamedTuple):
    """What `init` left out, each with its reason: the PL/Python functions, and the two roles."""

    no_functions: str | None
    no_roles: str | None


def init(session: ClientSession, reindex: bool = False) -> Setup:
    from blobsql.client import distributing
    from blobsql.server import deploy

    connection = session.connection
    if connection.info.server_version // 10000 < deploy.OLDEST_POSTGRESQL:
        raise SetupError(str(deploy.obstacle(connection)))
    with session.transaction():
        session.execute("SELECT pg_advisory_xact_lock($1::bigint)", _LOCK)
        no_functions = deploy.obstacle(connection)
        if citus.is_installed(session):
            distributing.prepare(session)
        for script in schema.upgrade_scripts(session):
            session.run_script(script)
        if citus.is_distributed(session):
            distributing.deploy_to_coordinator(session)
        elif not no_functions:
            deploy.deploy(connection, schema.extension_script())
        no_roles = _grant(session)
        vars(session).pop("has_extension", None)
        if reindex:
            from blobsql.store import index, inventory

            for row in inventory.collections(session):
                index.rebuild(session, row["name"])
    return Setup(no_functions, no_roles)


def distribute(session: ClientSession, shards: int | None) -> int:
    """Spread the tables over a Citus cluster, all or nothing, and return the number of shards."""
    from blobsql.client import distributing

    with session.transaction():
        session.execute("SELECT pg_advisory_xact_lock($1::bigint)", _LOCK)
        distributing.check(session, shards)
        if not citus.is_distributed(session):
            distributing.deploy_to_workers(session)
            init(session)
            distributing.propagate(session, True)
            session.run_script(schema.distribute_script(shards))
            init(session, reindex=True)
        return citus.shard_count(session)


def keep_current(session: ClientSession) -> None:
    """Run `init` on the embedded server if this program has changed since it last did."""
    from blobsql.server import deploy

    if not schema.is_current(session):
        init(session)
    elif not deploy.is_current(session.connection, schema.extension_script()):
        with session.transaction():
            deploy.deploy(session.connection, schema.extension_script())
            _grant(session)


def _grant(session: ClientSession) -> str | None:
    try:
        with session.transaction():
            session.run_script(schema.roles_script())
    except errors.InsufficientPrivilege as error:
        return error.diag.message_primary
    return None
