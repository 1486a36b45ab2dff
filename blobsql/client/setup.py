"""`init`: set a database up, or upgrade it."""

import time
from typing import NamedTuple

from psycopg import errors

from blobsql.client.connection import ClientSession
from blobsql.errors import Error, SetupError
from blobsql.store import citus, schema
from blobsql.text import quoted

_LOCK = 0x626C6F62_696E6974  # "blobinit", an advisory lock's key
# Searches queue behind a lock that `init` waits for, so it waits briefly, and comes back later.
_WAIT, _PAUSE, PATIENCE = "100ms", 0.5, 60  # the last two in seconds
_SET_WAIT = "SELECT current_setting('lock_timeout') AS was, set_config('lock_timeout', $1, true)"


class Setup(NamedTuple):
    """What `init` left out, each with its reason: the PL/Python functions, and the two roles."""

    no_functions: str | None
    no_roles: str | None


def init(session: ClientSession, reindex: bool = False) -> Setup:
    from blobsql.server import deploy
    from blobsql.store import index, inventory

    if session.connection.info.server_version // 10000 < deploy.OLDEST_POSTGRESQL:
        raise SetupError(str(deploy.obstacle(session.connection)))
    if session.connection.info.pipeline_status:
        raise SetupError("init can't run in pipeline mode, which allows no scripts")
    deadline = time.monotonic() + PATIENCE
    while (setup := _attempt(session)) is None:
        if time.monotonic() > deadline:
            raise SetupError(
                "nothing was changed, since other transactions keep blobsql's tables in use",
                f"Their server processes are {', '.join(map(str, schema.users(session)))}.",
                'Let them end, and run "blobsql init" again.',
            )
        time.sleep(_PAUSE)
    # In transactions of their own, which hold no lock that a search waits for.
    faults = []
    for row in inventory.collections(session) if reindex else ():
        try:
            with session.transaction():
                index.rebuild(session, row["name"])
        except Error as error:  # one tenant's fault must not keep the others' index as it is
            faults.append(f"{quoted(row['name'])}: {error.message}")
    if faults:
        raise SetupError("the index was rebuilt for all collections but these", "\n".join(faults))
    return setup


def _attempt(session: ClientSession) -> Setup | None:
    """Upgrade in one transaction. If a lock can't be had at once, change nothing."""
    try:
        with session.transaction():
            session.execute("SELECT pg_advisory_xact_lock($1::bigint)", _LOCK)
            (wait,) = session.execute(_SET_WAIT, _WAIT)
            setup = _upgrade(session)
            session.execute(_SET_WAIT, wait["was"])
            return setup
    except (errors.LockNotAvailable, errors.DeadlockDetected):
        return None
    finally:
        vars(session).pop("has_extension", None)


def _upgrade(session: ClientSession) -> Setup:
    from blobsql.client import citus_setup
    from blobsql.server import deploy
    from blobsql.store import index

    no_functions = deploy.obstacle(session.connection)
    if citus.is_installed(session):
        citus_setup.prepare(session)
    for script in schema.upgrade_scripts(session):
        session.run_script(script)
    session.execute("SELECT blobsql.part_copies()")
    for name in index.outdated(session):
        index.rebuild(session, name)
    # Last, because no rollback takes the server's new code back, and it refuses an old format.
    if citus.is_distributed(session):
        citus_setup.deploy_to_coordinator(session)
    elif not no_functions:
        deploy.deploy(session.connection, schema.extension_script())
    return Setup(no_functions, _grant(session))


def distribute(session: ClientSession, shards: int | None) -> int:
    """Spread the tables over a Citus cluster, all or nothing, and return the number of shards."""
    from blobsql.client import citus_setup

    with session.transaction():
        session.execute("SELECT pg_advisory_xact_lock($1::bigint)", _LOCK)
        citus_setup.check(session, shards)
        if not citus.is_distributed(session):
            citus_setup.deploy_to_workers(session)
            init(session)
            citus_setup.propagate(session, True)
            session.run_script(schema.distribute_script(shards))
            init(session, reindex=True)
        return citus.shard_count(session)


def keep_current(session: ClientSession) -> None:
    """Run `init` on the embedded server if this program has changed since it last did."""
    from blobsql.server import deploy

    script = schema.extension_script()
    if not (schema.is_current(session) and deploy.is_current(session.connection, script)):
        init(session)


def _grant(session: ClientSession) -> str | None:
    try:
        with session.transaction():
            session.run_script(schema.roles_script())
    except errors.InsufficientPrivilege as error:
        return error.diag.message_primary
    return None
