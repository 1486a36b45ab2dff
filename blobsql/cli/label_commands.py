"""The commands `export`, `audit` and `teach`."""

import json
import sys
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import click

from blobsql.cli.image_arguments import (
    bind_option,
    parse_bindings,
    resolve_search_options,
    where_option,
)
from blobsql.cli.output import Columns, check_format, csv_option, print_csv, print_table
from blobsql.cli.program import (
    collection_option,
    connect,
    database_option,
    json_option,
    main,
    note,
    roots_option,
)
from blobsql.model.result import Result
from blobsql.text import counted, printable

_AUDIT_COLUMNS: Columns = {
    "rank": itemgetter("rank"),
    "score": lambda row: f"{row['score']:.3f}",
    "blob": lambda row: f"b{row['blob_id']}",
    "image": lambda row: f"i{row['image_id']}",
    "label": itemgetter("label"),
    "suggested": itemgetter("suggested"),
    "like": lambda row: f"b{row['nearest_blob_id']}",
    "key": itemgetter("key"),
    "path": itemgetter("path"),
}
_NO_DOUBT = "No label disagrees, or this collection has fewer than two different labels."


def _parse_names(
    _context: click.Context, _parameter: object, given: Sequence[str]
) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("expected OLD=NEW")
    return {old: new for old, _, new in (pair.rpartition("=") for pair in given)}


@main.command()
@click.argument("words", metavar="[QUERY]", nargs=-1)
@click.option(
    "-k", type=click.IntRange(0), help="How many images. Default: 20, or all with --min-score."
)
@click.option("--min-score", type=click.FloatRange(0, 1), help="Take every blob that reaches this.")
@click.option("--coco", type=click.Path(dir_okay=False), help="Write a COCO file.")
@click.option(
    "--yolo", type=click.Path(file_okay=False), help="Write a YOLO set into a new folder."
)
@click.option("--crops", type=click.Path(file_okay=False), help="Write crops into this folder.")
@click.option("--all-blobs", is_flag=True, help="Also take the images' blobs that didn't match.")
@click.option(
    "--name",
    "names",
    metavar="OLD=NEW",
    multiple=True,
    callback=_parse_names,
    help="Give a label, or what a term found, another name.",
)
@click.option(
    "--shape",
    type=click.Choice(["box", "polygon", "rotated"]),
    help="The kind of every YOLO row. For COCO, polygon turns masks into polygons.",
)
@click.option("--verbatim", is_flag=True, help="Don't repair or turn a COCO file's annotations.")
@roots_option
@collection_option
@bind_option
@where_option
@database_option
def export(words: Sequence[str], **options: Any) -> None:
    """Write the blobs that match QUERY, or else all blobs, as COCO, as YOLO or as crops."""
    if not (options["coco"] or options["yolo"] or options["crops"]):
        raise click.UsageError("give --coco FILE, --yolo FOLDER or --crops FOLDER")
    database, text = connect(), " ".join(words) if words else None
    resolve_search_options(database, text or "", options)
    done = database.export(text, **options)
    for failure in done.failed:
        lacking = "not in the YOLO set" if options["yolo"] else "no crops"
        note(f"{lacking}: {printable(failure.path)}: {printable(failure.reason)}")
    counts = {"image": done.images, "blob": done.blobs, "crop": done.crops}
    click.echo(", ".join(counted(count, noun) for noun, count in counts.items()))
    if words and options["k"] is None and options["min_score"] is None:
        note("These are the best images, however low they score. --min-score takes only matches.")
    sys.exit(1 if done.failed else 0)


@main.command()
@click.option("-k", type=click.IntRange(0), default=50, show_default=True, help="How many blobs.")
@collection_option
@json_option
@csv_option
@click.option("--sheet", type=click.Path(dir_okay=False), help="Also draw the blobs in a PNG.")
@database_option
def audit(k: int, collection: str | None, as_json: bool, as_csv: bool, sheet: str | None) -> None:
    """List the blobs whose label disagrees with their nearest neighbours', worst first."""
    from blobsql.client import results

    check_format(as_json, as_csv)
    database = connect()
    rows = database.audit(k, collection=collection)
    if as_json:
        click.echo(json.dumps(rows))
    elif as_csv:
        table = [row.keys() for row in rows[:1]] + [row.values() for row in rows]
        print_csv(results.as_csv(table))
    else:
        print_table(rows, _AUDIT_COLUMNS, _NO_DOUBT)
    if sheet:
        from blobsql.drawing import sheets

        shown = [_as_result(row) for row in rows[: results.MOST_IN_SHEET]]
        images = [database.image(row.image_id) for row in shown]
        sheets.results("Doubtful labels", shown, images).save(sheet, "PNG")


def _as_result(row: dict[str, Any]) -> Result:
    """Return a row of an audit as a query's result, so that it can be drawn on a sheet."""
    match = {"term": f"{row['label']}, or {row['suggested']}?"} | row
    return Result(row["rank"], row["image_id"], row["path"], row["score"], [match], None, {}, "")


@main.command()
@click.argument("name")
@click.option(
    "--good", metavar="BLOB", multiple=True, help="A positive example, as --bind takes it."
)
@click.option("--bad", metavar="BLOB", multiple=True, help="A negative example.")
@click.option("--words", metavar="PHRASE", help="Words to start from.")
@collection_option
@database_option
def teach(
    name: str, good: Sequence[str], bad: Sequence[str], words: str | None, collection: str | None
) -> None:
    """Learn :NAME from good and bad example blobs, and words. Another call adds examples."""
    database = connect()
    binds = [f"{place}={value}" for place, value in enumerate([*good, *bad])]
    marks = [*parse_bindings(database, "", binds, collection).values()]
    database.teach(name, marks[: len(good)], marks[len(good) :], words, collection=collection)
    click.echo(f"Taught :{printable(name.removeprefix(':'))}.")
