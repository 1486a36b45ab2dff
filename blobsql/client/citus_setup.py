"""The steps of `init` and `distribute` that are particular to Citus."""

import psycopg
from psycopg.conninfo import make_conninfo

from blobsql.client.connection import ClientSession
from blobsql.errors import SetupError, UsageError
from blobsql.server import deploy
from blobsql.store import citus, schema

MAX_SHARDS = 1024  # so that at least one smallint value hashes to each shard


def check(session: ClientSession, shards: int | None) -> None:
    """Refuse a database that can't be distributed, naming all that stands in the way."""
    if shards is not None and not 1 <= shards <= MAX_SHARDS:
        raise UsageError(f"shards can't be {shards}", hint=f"Use 1 to {MAX_SHARDS}.")
    if not citus.workers(session):
        raise SetupError(
            "this database is not a Citus coordinator with workers",
            hint="Run CREATE EXTENSION citus on each server, and citus_add_node() for each worker.",
        )
    if reason := deploy.why_unsupported(session.connection):
        raise SetupError(f"can't distribute this database: {reason}")
    if citus.is_distributed(session):
        if shards not in (None, count := citus.shard_count(session)):
            raise UsageError(f"this database is distributed already, over {count} shards")
    elif names := citus.unsupported_objects(session):
        raise SetupError(
            "nothing was distributed, since Citus can't keep:",
            "\n".join(f"  {name}" for name in names),
            "Drop those, or stay on one server.",
        )


def prepare(session: ClientSession) -> None:
    """Set Citus up for `init`'s transaction. Workers are involved only after `distribute`."""
    # With one connection to each worker, every statement sees what those before it have made.
    session.execute("SET LOCAL citus.multi_shard_modify_mode = sequential")
    # Citus calls triggers unsafe because they may reach other shards. The index's triggers don't.
    session.execute("SET LOCAL citus.enable_unsafe_triggers = on")
    distributed = citus.is_distributed(session)
    propagate(session, distributed)
    if distributed:
        deploy_to_workers(session)


def propagate(session: ClientSession, on: bool) -> None:
    """Set whether Citus repeats the rest of this transaction's DDL on the workers."""
    session.execute(f"SET LOCAL citus.enable_ddl_propagation = {on}")


def deploy_to_coordinator(session: ClientSession) -> None:
    """Install the extension on this node alone, so that a worker that lacks it can still join."""
    propagate(session, False)
    deploy.deploy(session.connection, schema.extension_script())
    # Citus can't make generic plans. One connection to each worker is enough to look examples up,
    # and the search itself raises that limit.
    for function in ("call", "row_score"):
        session.execute(
            f"""
            ALTER FUNCTION blobsql.{function}
            RESET plan_cache_mode SET citus.max_adaptive_executor_pool_size = 1
            """
        )
    propagate(session, True)


def deploy_to_workers(session: ClientSession) -> None:
    """Send each worker the Python package, connecting as this session did. Needs a superuser."""
    info = session.connection.info
    for host, port in citus.workers(session):
        address = make_conninfo(
            info.dsn, host=host, hostaddr="", port=port, password=info.password or None
        )
        try:
            worker = psycopg.connect(address, autocommit=True)
        except psycopg.OperationalError as error:
            problem = f"can't connect to the Citus worker {host}:{port}"
            raise SetupError(problem, str(error).strip()) from None
        with worker:
            if deploy.is_current(worker, schema.extension_script()):
                continue
            worker.execute("SET citus.enable_ddl_propagation = off")
            deploy.deploy(worker, schema.extension_script())
