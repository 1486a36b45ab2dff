"""The commands that measure retrieval: `evaluate` and `tune`."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from blobsql.cli.program import (
    collection_option,
    connect,
    database_option,
    jobs_option,
    json_option,
    main,
    option_group,
    parse_value,
)
from blobsql.errors import UsageError
from blobsql.text import quoted

if TYPE_CHECKING:
    from blobsql.client.collection import Collection
    from blobsql.evaluation.ground_truth import Labels

_CSV_OPTIONS = ("column", "separator", "key", "encoding")
_shared_options = option_group(
    collection_option,
    click.option(
        "--labels",
        "table",
        type=click.Path(exists=True, dir_okay=False),
        help="A CSV or TSV file of images and their labels. Default: the names of their folders.",
    ),
    click.option("--labels-sql", "select", metavar="SELECT", help="The same from your own rows."),
    click.option("--column", metavar="NAME", help="The file's column of labels. Default: label."),
    click.option("--separator", metavar="TEXT", help="What separates several labels in one cell."),
    click.option("--key", metavar="COLUMN", help="The file's column that names images."),
    click.option("--encoding", metavar="NAME", help="The file's encoding. Default: utf-8."),
    click.option("--only", metavar="LABEL", multiple=True, help="Query for this label only."),
    click.option(
        "--rule",
        metavar="NAME",
        default="enclosed",
        help="How :blob is chosen: enclosed (default), textured or largest.",
    ),
    click.option("--seed", default=0, help="Another number draws other images."),
    json_option,
    database_option,
)


def _count_option(name: str, default: int, text: str) -> Callable[[Any], Any]:
    return click.option(name, type=click.IntRange(1), default=default, show_default=True, help=text)


def _parse_sets(_context: object, _parameter: object, given: Sequence[str]) -> dict[str, str]:
    sets = {}
    for text in given:
        named = re.fullmatch(r"([^=(]+)=(.*)", text, re.DOTALL)
        name, query = named.groups() if named else (text, text)
        if name in sets:
            raise click.BadParameter(f"{quoted(name)} is given twice")
        sets[name] = query
    return sets


@main.command()
@click.option(
    "--set",
    "sets",
    metavar="SET|NAME=QUERY",
    multiple=True,
    callback=_parse_sets,
    help="whole, blob, background, two-blobs or center (default: all five), or a query over "
    ":image, :blob, :other and :center. The others are compared with the first.",
)
@_count_option("-k", 20, "Measure precision in this many results.")
@_count_option("--depth", 1000, "Read this many results for mAP and recall.")
@_count_option("--queries", 20, "The most query images for each label.")
@click.option("--labelled-only", is_flag=True, help="Don't search images that have no label.")
@click.option("--plot", metavar="FILE", help="Also draw precision against recall: PNG, SVG or PDF.")
@click.option("--judgements", is_flag=True, help="Report on what people judged, not on labels.")
@_shared_options
def evaluate(
    collection: str | None,
    sets: dict[str, str],
    plot: str | None,
    judgements: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure how well queries made from each image find others with the same label."""
    from blobsql import evaluation

    if judgements:
        _report_judgements(collection, as_json)
        return
    if plot:
        from blobsql.evaluation import plots

        plots.check_path(plot)  # before the wait, not after it
    handle, labels = _collection_and_labels(collection, options)
    chosen = sets or evaluation.SETS
    found = evaluation.evaluate(handle, labels, chosen, progress=_progress, **options)
    click.echo(json.dumps(found.to_dict()) if as_json else found)
    if plot:
        found.plot(plot)


@main.command()
@click.argument("option", default="threshold")
@click.argument("values", nargs=-1, metavar="[VALUE]...")
@click.option("--set", "query", metavar="SET|QUERY", default="center", help="Default: center.")
@_count_option("-k", 15, "Measure precision in this many results.")
@_count_option("--images", 50, "The most images of each label to segment and search.")
@jobs_option
@_shared_options
def tune(collection: str | None, values: Sequence[str], as_json: bool, **options: Any) -> None:
    """Find the best value of a recipe's OPTION (default: threshold) for each label.

    A sample is segmented anew with each VALUE, by default five round the present one. Nothing is
    stored: apply the result with `blobsql ingest --option`.
    """
    from blobsql import evaluation

    handle, labels = _collection_and_labels(collection, options)
    tried = [parse_value(text) for text in values]
    found = evaluation.tune(handle, labels, values=tried, progress=_progress, **options)
    click.echo(json.dumps(found.to_dict()) if as_json else found)


def _collection_and_labels(
    name: str | None, options: dict[str, Any]
) -> "tuple[Collection, Labels | None]":
    """Return the collection and its ground truth, popping the options for that from `options`."""
    from blobsql import evaluation
    from blobsql.store import catalog

    table, select = options.pop("table"), options.pop("select")
    layout = {name: value for name in _CSV_OPTIONS if (value := options.pop(name))}
    if table and select:
        raise click.UsageError("choose one of --labels and --labels-sql")
    if layout and not table:
        raise click.UsageError(f"--{next(iter(layout))} goes with --labels")
    collection = connect().collection(name or catalog.DEFAULT)
    if select:
        return collection, evaluation.from_sql(collection, select)
    return collection, evaluation.from_table(table, **layout) if table else None


def _report_judgements(collection: str | None, as_json: bool) -> None:
    from blobsql.evaluation import judged_precision, report

    context = click.get_current_context()
    for parameter in context.command.params:
        source = context.get_parameter_source(parameter.name or "")
        suits = parameter.name in ("judgements", "collection", "as_json", "db")
        if source is click.core.ParameterSource.COMMANDLINE and not suits:
            raise click.UsageError(f"{parameter.opts[0]} does not go with --judgements")
    rows = judged_precision.verdicts(connect().judgements(collection=collection))
    if not rows and not as_json:
        raise UsageError("nothing has been judged", hint='Judge results in "blobsql serve".')
    click.echo(
        json.dumps([report.as_dict(row) for row in rows])
        if as_json
        else judged_precision.table(rows)
    )


def _progress(steps: Sequence[Any]) -> Iterable[Any]:
    from rich.console import Console
    from rich.progress import track

    quiet = not sys.stderr.isatty()
    return track(steps, "Evaluating", console=Console(stderr=True), transient=True, disable=quiet)
