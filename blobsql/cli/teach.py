"""`blobsql teach`."""

from collections.abc import Sequence

import click

from blobsql.cli.program import collection_option, connect, database_option, main
from blobsql.cli.searching import bindings_of
from blobsql.text import printable


@main.command()
@click.argument("name")
@click.option("--good", metavar="BLOB", multiple=True, help="One that is it, as --bind takes it.")
@click.option("--bad", metavar="BLOB", multiple=True, help="One that is not.")
@click.option("--words", metavar="PHRASE", help="Words to start from.")
@collection_option
@database_option
def teach(
    name: str, good: Sequence[str], bad: Sequence[str], words: str | None, collection: str | None
) -> None:
    """Learn :NAME from blobs that are it, blobs that are not, and words. Calls add up."""
    database = connect()
    binds = [f"{place}={value}" for place, value in enumerate([*good, *bad])]
    marks = [*bindings_of(database, "", binds, collection).values()]
    database.teach(name, marks[: len(good)], marks[len(good) :], words, collection=collection)
    click.echo(f"Taught :{printable(name.removeprefix(':'))}.")
