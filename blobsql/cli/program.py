"""The root `blobsql` command, the options that its commands share, and their exit statuses."""

import ast
import atexit
import gc
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from blobsql import errors
from blobsql.text import printable
from blobsql.vision.models import devices

if TYPE_CHECKING:
    from blobsql.client.database import Database


def _store_db_option(
    context: click.Context, _parameter: click.Parameter, value: str | None
) -> None:
    if value is not None:
        context.meta["db"] = value


def _store_device_option(
    context: click.Context, _parameter: click.Parameter, value: str | None
) -> None:
    if value is not None:
        context.with_resource(devices.chosen(value))


device_option = click.option(
    "--device",
    type=click.Choice(devices.CHOICES),
    callback=_store_device_option,
    expose_value=False,
    help=f"Where models run. Default: {devices.VARIABLE}, or else auto.",
)
database_option = click.option(
    "--db",
    metavar="URL",
    callback=_store_db_option,
    expose_value=False,
    help="A libpq connection string. Default: BLOBSQL_DB, or else the embedded server.",
)
roots_option = click.option(
    "--root",
    "roots",
    metavar="FOLDER_OR_URL",
    multiple=True,
    help="Read a followed table's paths and URLs only under this. Repeat it for several.",
)
collection_option = click.option("--collection", "-c", metavar="NAME", help="The collection.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
jobs_option = click.option(
    "--jobs", "-j", type=click.IntRange(1), help="Workers. Default: by cores and memory."
)


def option_group(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return one decorator that adds several options to a command, in this order."""
    return lambda command: reduce(lambda x, add: add(x), reversed(decorators), command)


def db_option_value() -> str | None:
    """Return the connection string given with --db, or None."""
    address: str | None = click.get_current_context().meta.get("db")
    return address


def connect() -> "Database":
    """Connect to the database. The connection is closed when the command ends."""
    from blobsql.client.database import connect

    return click.get_current_context().with_resource(connect(db_option_value()))


def parse_value(text: str) -> Any:
    """Parse an option's value as JSON or a Python literal, such as true or .7, or else as text."""
    for read in (json.loads, ast.literal_eval):
        with suppress(SyntaxError, ValueError):
            return read(text)
    return text


def note(text: str) -> None:
    """Print a message on standard error, with control characters escaped."""
    click.echo("\n".join(map(printable, text.split("\n"))), err=True)


class _Program(click.Group):
    """The root command, which prints expected errors without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly on it
        except Exception as error:
            if (status := _exit_status(error)) is None:
                raise
            note(f"error: {error}")
            ctx.exit(status)


def _exit_status(error: Exception) -> int | None:
    """Return the exit status for an error, or None for a bug, whose traceback should show."""
    import psycopg

    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return 1
    if isinstance(error, errors.UsageError | psycopg.ProgrammingError | psycopg.DataError):
        return 2
    return 1 if isinstance(error, errors.Error | psycopg.Error | OSError) else None


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"]})
@database_option
@device_option
@click.version_option(package_name="blobsql")
def main() -> None:
    """Search for images by the things in them, inside PostgreSQL. Start with `blobsql demo`."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # threads slow small products down
    # Libraries' objects last as long as the process. Looking for garbage among them, as they load
    # and again at the end, would take a third of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
