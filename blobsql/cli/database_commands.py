"""The commands `init`, `compact`, `distribute`, `doctor`, `psql` and `server`."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

import click

from blobsql.cli.program import (
    connect,
    database_option,
    db_option_value,
    device_option,
    json_option,
    main,
    note,
)
from blobsql.errors import SetupError
from blobsql.text import printable


@main.command()
@click.option("--reindex", is_flag=True, help="Also rebuild the index from the stored blobs.")
@database_option
def init(reindex: bool) -> None:
    """Set a database up, or upgrade it. The embedded one needs neither."""
    setup = connect().init(reindex)
    click.echo("The schema blobsql is ready.")
    if setup.no_functions:
        from blobsql.store import schema

        names = ", ".join(f"{name}()" for name in schema.public_functions())
        text = (
            f"Its PL/Python functions were not installed, because {setup.no_functions}. "
            f"SQL lacks {names} and the ..._distance() functions. Python and the command line do "
            "that work in the client instead, with the same answers."
        )
        click.echo(textwrap.fill(text, 88))
    if setup.no_roles:
        click.echo(f"The roles blobsql_reader and blobsql_writer were not made: {setup.no_roles}.")


@main.command()
@database_option
def compact() -> None:
    """Merge the index's packs, after many single uploads. Searches and uploads go on meanwhile."""
    connect().compact()
    click.echo("The index is compact.")


@main.command()
@click.option("--shards", type=int, help="How many, for good. Default: citus.shard_count.")
@database_option
def distribute(shards: int | None) -> None:
    """Spread the tables, with what they hold, over the workers of a Citus cluster."""
    click.echo(f"The schema blobsql is distributed over {connect().distribute(shards)} shards.")


@main.command()
@json_option
@device_option
@database_option
def doctor(as_json: bool) -> None:
    """Say what is wrong with the set-up, and the remedy. The exit status is 1 for a fault."""
    from blobsql.client.doctor import examine

    findings = list(examine(db_option_value()))
    if as_json:
        click.echo(json.dumps([finding._asdict() for finding in findings]))
    else:
        for verdict, text, remedy in findings:
            lines = map(printable, f"{text}\n{remedy or ''}".strip().split("\n"))
            click.echo(f"{verdict:<7}" + f"\n{'':<7}".join(lines))
    sys.exit(1 if any(finding.verdict == "fault" for finding in findings) else 0)


@main.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@database_option
def psql(arguments: Sequence[str]) -> None:
    """Open psql on the database. ARGUMENTS go to psql."""
    from psycopg.conninfo import conninfo_to_dict, make_conninfo

    from blobsql.client.database import address
    from blobsql.server import embedded

    url = address(db_option_value())
    program = (url and shutil.which("psql")) or str(embedded.program("psql"))
    parameters: dict[str, Any] = conninfo_to_dict(url or _start_embedded())
    if password := parameters.pop("password", None):  # every account can read a program's arguments
        os.environ["PGPASSWORD"] = password
    os.execv(program, [program, "--dbname", make_conninfo(**parameters), *arguments])


@main.group()
def server() -> None:
    """Control the embedded server, which otherwise starts by itself."""


@server.command()
def start() -> None:
    """Start the embedded server."""
    click.echo(f"Running: {_start_embedded()}")


@server.command()
def stop() -> None:
    """Stop the embedded server, ending its sessions."""
    from blobsql.server import embedded

    click.echo("Stopped." if embedded.stop() else "It was not running.")


@server.command()
def status() -> None:
    """Say whether the embedded server is running. The exit status is 1 if not."""
    from blobsql.server import embedded

    found = embedded.status()
    home, process = found.home, found.pid
    click.echo(f"Running as process {process}, in {home}" if process else f"Stopped, in {home}")
    sys.exit(0 if process else 1)


@server.command()
def url() -> None:
    """Start the embedded server, and print its connection string."""
    click.echo(_start_embedded())


def _start_embedded() -> str:
    """Start the embedded server, set its schema up, and return its connection string."""
    import psycopg

    from blobsql.client.database import connect_embedded
    from blobsql.server import embedded

    found = embedded.url()
    try:
        connect_embedded().close()
    except (SetupError, psycopg.DatabaseError) as error:
        # psql and pg_dump are how such a database is mended or rescued.
        note(f"warning: the schema could not be brought up to date: {error}")
    return found
