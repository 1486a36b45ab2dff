"""Set a database up, upgrade it, or distribute it over a Citus cluster."""

import time
from typing import NamedTuple

from psycopg import errors

from blobsql.client.connection import ClientSession
from blobsql.errors import Error, SetupError
from blobsql.store import citus, schema
from blobsql.text import quoted

_INIT_LOCK = 0x626C6F62_696E6974  # "blobinit", an advisory lock's key
# While `init` waits for a table's lock, searches queue behind it. So it gives up soon, and retries.
_LOCK_TIMEOUT = "100ms"
_RETRY_SECONDS = 0.5
_SET_LOCK_TIMEOUT = """
    SELECT current_setting('lock_timeout') AS was, set_config('lock_timeout', $1, true)
"""


class Setup(NamedTuple):
    """Why `init` couldn't install the PL/Python functions or the roles, or None where it could."""

    no_functions: str | None
    no_roles: str | None


def init(session: ClientSession, reindex: bool = False, timeout: float = 60) -> Setup:
    """Create or upgrade the schema in one transaction, and with `reindex` rebuild each index.

    Raise SetupError if other transactions keep the tables locked for `timeout` seconds.
    """
    from blobsql.server import deploy
    from blobsql.store import index, inventory

    if session.connection.info.server_version // 10000 < deploy.OLDEST_POSTGRESQL:
        raise SetupError(str(deploy.why_unsupported(session.connection)))
    if session.connection.info.pipeline_status:
        raise SetupError("init can't run in pipeline mode, which allows no scripts")
    deadline = time.monotonic() + timeout
    while (setup := _try_upgrade(session)) is None:
        if time.monotonic() > deadline:
            raise SetupError(
                "nothing was changed, since other transactions keep blobsql's tables in use",
                f"Their server processes are {', '.join(map(str, schema.blocking_pids(session)))}.",
                'Let them end, and run "blobsql init" again.',
            )
        time.sleep(_RETRY_SECONDS)
    # In transactions of their own, which hold no lock that a search waits for.
    failures = []
    for row in inventory.collections(session) if reindex else ():
        try:
            with session.transaction():
                index.rebuild(session, row["name"])
        except Error as error:  # one tenant's fault must not keep the others' index as it is
            failures.append(f"{quoted(row['name'])}: {error.message}")
    if failures:
        raise SetupError("the index was rebuilt for all collections but these", "\n".join(failures))
    return setup


def _try_upgrade(session: ClientSession) -> Setup | None:
    """Upgrade in one transaction. Roll back and return None if a lock is not granted in time."""
    try:
        with session.transaction():
            session.execute("SELECT pg_advisory_xact_lock($1::bigint)", _INIT_LOCK)
            (wait,) = session.execute(_SET_LOCK_TIMEOUT, _LOCK_TIMEOUT)
            setup = _upgrade(session)
            session.execute(_SET_LOCK_TIMEOUT, wait["was"])
            return setup
    except (errors.LockNotAvailable, errors.DeadlockDetected):
        return None
    finally:
        vars(session).pop("has_extension", None)


def _upgrade(session: ClientSession) -> Setup:
    from blobsql.client import citus_setup
    from blobsql.server import deploy
    from blobsql.store import index

    no_functions = deploy.why_unsupported(session.connection)
    if citus.is_installed(session):
        citus_setup.prepare(session)
    for script in schema.upgrade_scripts(session):
        session.run_script(script)
    session.execute("SELECT blobsql.part_copies()")
    for name in index.outdated_collections(session):
        index.rebuild(session, name)
    if citus.is_distributed(session):
        citus_setup.deploy_to_coordinator(session)
    elif not no_functions:
        deploy.deploy(session.connection, schema.extension_script())
    return Setup(no_functions, _create_roles(session))


def distribute(session: ClientSession, shards: int | None) -> int:
    """Spread the tables over a Citus cluster, all or nothing, and return the number of shards."""
    from blobsql.client import citus_setup

    with session.transaction():
        session.execute("SELECT pg_advisory_xact_lock($1::bigint)", _INIT_LOCK)
        citus_setup.check(session, shards)
        if not citus.is_distributed(session):
            citus_setup.deploy_to_workers(session)
            init(session)
            citus_setup.propagate(session, True)
            session.run_script(schema.distribute_script(shards))
            init(session, reindex=True)
        return citus.shard_count(session)


def keep_current(session: ClientSession) -> None:
    """Run `init` unless the schema and the server's code are already this program's."""
    from blobsql.server import deploy

    script = schema.extension_script()
    if not (schema.is_current(session) and deploy.is_current(session.connection, script)):
        init(session)


def _create_roles(session: ClientSession) -> str | None:
    """Create the two roles and their grants. Return the reason if this role may not."""
    try:
        with session.transaction():
            session.run_script(schema.roles_script())
    except errors.InsufficientPrivilege as error:
        return error.diag.message_primary
    return None
