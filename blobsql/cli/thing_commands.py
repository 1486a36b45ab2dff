"""The commands `tags` and `detect`."""

import json
from collections.abc import Sequence
from typing import Any

import click

from blobsql.cli.image_arguments import (
    bind_option,
    image_id,
    resolve_search_options,
    where_option,
)
from blobsql.cli.output import Columns, Row, check_format, csv_option, print_csv, print_table
from blobsql.cli.program import collection_option, connect, database_option, json_option, main
from blobsql.model.blob import BOX_COLUMNS

_min_score_option = click.option(
    "--min-score",
    type=click.FloatRange(0, 1),
    default=0.5,
    show_default=True,
    help="Leave out lower scores.",
)


@main.command()
@click.argument("image")
@click.argument("words", metavar="[WORD]...", nargs=-1)
@click.option("-k", type=click.IntRange(0), default=10, show_default=True, help="How many words.")
@_min_score_option
@collection_option
@json_option
@csv_option
@database_option
def tags(image: str, words: Sequence[str], as_json: bool, as_csv: bool, **options: Any) -> None:
    """Say what IMAGE (an id or a name) shows, in the built-in vocabulary or in your WORDs."""
    check_format(as_json, as_csv)
    database = connect()
    number = image_id(database, image, options["collection"])
    rows = database.tags(number, words=words or None, **options)
    if as_json or as_csv:
        _print_data(rows, ["word", "score", "blob_id"], as_json)
    else:
        print_table(rows, {"score": _score, "blob": _blob, "word": lambda row: row["word"]})


@main.command()
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@click.option("-k", type=click.IntRange(0), help="Look only in this many of the best images.")
@_min_score_option
@collection_option
@bind_option
@where_option
@json_option
@csv_option
@database_option
def detect(words: Sequence[str], as_json: bool, as_csv: bool, **options: Any) -> None:
    """List each thing that matches TEXT, such as "knife or bottle", with its box."""
    check_format(as_json, as_csv)
    database, text = connect(), " ".join(words)
    resolve_search_options(database, text, options)
    rows = database.detect(text, **options)
    if as_json or as_csv:
        _print_data(
            rows, ["image_id", "key", "path", "blob_id", "label", "score", *BOX_COLUMNS], as_json
        )
        return
    columns: Columns = {
        "image": lambda row: f"i{row['image_id']}",
        "blob": _blob,
        "score": _score,
        "label": lambda row: row["label"],
        "box": lambda row: ",".join(f"{row[edge]:.2f}" for edge in BOX_COLUMNS),
        "path": lambda row: row["path"] or row["key"],
    }
    print_table(rows, columns)


def _print_data(rows: list[dict[str, Any]], names: list[str], as_json: bool) -> None:
    """Print rows as JSON, or else as CSV with these columns."""
    from blobsql.client.results import as_csv

    if as_json:
        click.echo(json.dumps(rows))
    else:
        table = [names, *([row[name] for name in names] for row in rows)]
        print_csv(as_csv(table))


def _score(row: Row) -> str:
    return f"{row['score']:.4f}"


def _blob(row: Row) -> str:
    return f"b{row['blob_id']}"
