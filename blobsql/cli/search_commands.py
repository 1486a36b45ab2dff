"""The commands `search`, `query`, `compile` and `why`."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from blobsql.cli.image_arguments import (
    bind_option,
    image_id,
    parse_bindings,
    resolve_search_options,
    where_option,
)
from blobsql.cli.output import check_format, csv_option, print_csv
from blobsql.cli.program import (
    collection_option,
    connect,
    database_option,
    device_option,
    json_option,
    main,
    note,
    option_group,
)
from blobsql.text import printable

if TYPE_CHECKING:
    from blobsql.client.database import Database

_text_argument = click.argument("words", metavar="TEXT", nargs=-1, required=True)
_ranking_options = option_group(
    _text_argument,
    click.option(
        "-k", type=click.IntRange(0), help="How many images: 20, or all with --min-score."
    ),
    click.option(
        "--skip", type=click.IntRange(0), default=0, help="Leave out this many of the best."
    ),
    click.option("--min-score", type=click.FloatRange(0, 1), help="Leave out lower scores."),
    click.option("--after", metavar="CURSOR", help="Go on from the result that has this cursor."),
    collection_option,
    bind_option,
    where_option,
    json_option,
    csv_option,
    click.option(
        "--sheet", type=click.Path(dir_okay=False), help="Also draw the results in a PNG."
    ),
    click.option(
        "--explain", "stages", is_flag=True, help="Show what each stage of the search kept."
    ),
    device_option,
    database_option,
)


@main.command()
@_ranking_options
def search(words: Sequence[str], **options: Any) -> None:
    """Find the images that fit any words, such as "two dogs on a beach, no people"."""
    database, typed = connect(), " ".join(words)
    _rank(database, database.interpret(typed, collection=options["collection"]), typed, **options)


@main.command()
@_ranking_options
def query(words: Sequence[str], **options: Any) -> None:
    """Find the images that best match a query, such as "dog and not car" or "near(b2, b3)"."""
    text = " ".join(words)
    _rank(connect(), text, text, **options)


def _rank(
    database: "Database",
    text: str,
    typed: str,
    k: int | None,
    as_json: bool,
    as_csv: bool,
    sheet: str | None,
    stages: bool,
    **options: Any,
) -> None:
    """Run the query `text`, which the user `typed` or meant, and print its results."""
    check_format(as_json, as_csv)
    resolve_search_options(database, text, options)
    if k is not None:
        options["k"] = k
    results = database.query(text, **options)
    _note_interpretation(text, typed)
    if as_json:
        click.echo(json.dumps(results.to_dicts()))
    elif as_csv:
        print_csv(results.to_csv())
    else:
        from blobsql.drawing import terminal

        terminal.results(results)
    if sheet:
        results.sheet().save(sheet, "PNG")
    if stages:
        note(f"\n{'stage':<9}{'images':>10}{'ms':>9}")
        for row in database.profile(text, **options):
            images = "" if row["images"] is None else f"{row['images']:,}"
            note(f"{row['stage']:<9}{images:>10}{row['ms']:9.2f}")


@main.command("compile")
@_text_argument
@collection_option
@bind_option
@database_option
def compile_(words: Sequence[str], collection: str | None, binds: Sequence[str]) -> None:
    """Print the SELECT that defines TEXT's score for every image."""
    database, text = connect(), " ".join(words)
    bindings = parse_bindings(database, text, binds, collection)
    click.echo(database.compile(text, bindings=bindings, collection=collection))


@main.command()
@_text_argument
@click.argument("image")
@collection_option
@bind_option
@json_option
@database_option
def why(
    words: Sequence[str], image: str, collection: str | None, binds: Sequence[str], as_json: bool
) -> None:
    """Show why IMAGE (an id or a name) scores as it does for TEXT."""
    from blobsql.drawing import terminal

    database, text = connect(), " ".join(words)
    number = image_id(database, image, collection)
    bindings = parse_bindings(database, text, binds, collection)
    rows = database.explain(text, number, bindings=bindings, collection=collection)
    _note_interpretation(text, text)
    if as_json:
        click.echo(json.dumps(rows))
        return
    click.echo(f"i{number} scores {rows[0]['image_score']:.4f}")
    for summary, details in groupby(rows, _term_summary):
        click.echo(f"\n{summary}")
        table = [["blob", "example", "score", "feature", "weight", "distance"]]
        table += [_feature_cells(row) for row in details if row["example_score"] is not None]
        lines = terminal.aligned(table) if table[1:] else ["no blob"]
        click.echo("\n".join(f"    {line}" for line in lines))


def _term_summary(row: dict[str, Any]) -> str:
    """Return a line with a term's score, and its value after each NOT or WEIGHT around it."""
    steps = [f"{printable(row['term'])} scores {row['score']:.4f}"]
    steps += [f"{x['score']:.4f} after {x['step']}" for x in row["steps"]]
    return ", ".join(steps) + "  (decided)" * bool(row["decided"])


def _feature_cells(row: dict[str, Any]) -> list[str]:
    blob = f"b{row['blob_id']}" if row["blob_id"] else "-"
    cells = [blob, printable(row["example"]), f"{row['example_score']:.4f}"]
    if not row["feature"]:
        return [*cells, "-", "-", "-"]
    return [*cells, row["feature"], f"{row['weight']:g}", f"{row['distance']:.4f}"]


def _note_interpretation(text: str, typed: str) -> None:
    """Print how the query `text` was read, if that differs from what was `typed`."""
    from blobsql.language import parser

    if (read := str(parser.parse(text))) != typed:
        note(f"Read as: {printable(read)}")
