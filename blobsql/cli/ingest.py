"""`blobsql ingest`."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

import click

from blobsql.cli.program import (
    collection_option,
    connect,
    database_option,
    json_option,
    json_or_text,
    main,
    note,
)
from blobsql.text import printable

if TYPE_CHECKING:
    from blobsql.client.database import Database
    from blobsql.client.results import Report
    from blobsql.library.pipeline import Outcome, Settings
    from blobsql.library.sources import Ingestible, Source


def _options(_context: click.Context, _parameter: object, given: Sequence[str]) -> dict[str, Any]:
    parts = (option.partition("=") for option in given)
    return {name: json_or_text(value) for name, _, value in parts}


recipe_option = click.option(
    "--recipe",
    metavar="NAME",
    help="For a new collection: blobworld (default), obir, obir_grid or semantic.",
)
options_option = click.option(
    "--option",
    "options",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_options,
    help="Replace one of the recipe's parameters, such as threshold=0.7.",
)


@main.command()
@click.argument("paths", nargs=-1, metavar="PATH...")
@collection_option
@recipe_option
@options_option
@click.option("--from-sql", metavar="SELECT", help="Read pictures or paths from your own rows.")
@click.option(
    "--label-maps",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Take regions from PNG label maps in this folder, named as the pictures are.",
)
@click.option("--gps", is_flag=True, help="Also store where each photo was taken.")
@click.option("--jobs", "-j", type=click.IntRange(1), help="Worker processes. Default: all cores.")
@click.option("--scheduler", metavar="ADDRESS", help="Segment on this Dask cluster's workers.")
@json_option
@database_option
def ingest(
    paths: Sequence[str],
    collection: str | None,
    from_sql: str | None,
    label_maps: Path | None,
    scheduler: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Segment and store pictures, and those in folders. What is stored already is skipped."""
    from blobsql.library.pipeline import Settings
    from blobsql.library.urls import is_url

    if label_maps and any(map(is_url, paths)):
        raise click.UsageError("--label-maps goes with local paths, not URLs")
    if bool(paths) == bool(from_sql) or (label_maps and from_sql):
        raise click.UsageError("give either paths or --from-sql; --label-maps goes with paths")
    database = connect()
    pictures: Iterable[Ingestible] = _with_maps(paths, label_maps) if label_maps else paths
    if from_sql:
        from blobsql.client import rows

        pictures = rows.from_sql(connect().connection, from_sql)
    if scheduler:
        from blobsql.library.scheduler import client

        settings["executor"] = click.get_current_context().with_resource(client(scheduler))
    chosen = Settings(collection or "default", isolated=True, **settings)
    report = run(database, pictures, chosen, paths)
    click.echo(json.dumps(report.to_dict()) if as_json else summary(report))
    sys.exit(1 if report.failed else 0)


def run(
    database: "Database",
    pictures: "Iterable[Ingestible]",
    settings: "Settings",
    paths: Sequence[str],
) -> "Report":
    """Ingest, showing progress and each failure on standard error."""
    from blobsql.client.results import Report

    with closing(database.ingesting(pictures, settings)) as outcomes:
        return Report.of(_watched(outcomes, paths), keep_ids=False)


def summary(report: "Report") -> str:
    counts = report.to_dict() | {"failed": len(report.failed)}
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def _watched(outcomes: "Iterator[Outcome]", paths: Sequence[str]) -> "Iterator[Outcome]":
    with ExitStack() as stack:
        progress, counting = None, False
        if sys.stderr.isatty():
            from rich import progress as bars
            from rich.console import Console

            columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn())
            bar = bars.Progress(*columns, console=Console(stderr=True), transient=True)
            progress = stack.enter_context(bar)
            task = progress.add_task("Ingesting", total=None)
        for done, outcome in enumerate(outcomes, 1):
            if failure := outcome.failure:
                note(f"failed: {printable(failure.path)}: {printable(failure.reason)}")
            if progress and (outcome.status != "unchanged" or done % 512 == 0):
                progress.update(task, completed=done)
                # Counting walks the folders again, which a plain rescan should not pay for.
                if paths and not counting and outcome.status == "added":
                    counting = True
                    Thread(target=_count, args=(bar, task, paths), daemon=True).start()
            yield outcome


def _count(progress: Any, task: int, paths: Sequence[str]) -> None:
    from blobsql.library.sources import items

    progress.update(task, total=sum(1 for _ in items(paths)))


def _with_maps(paths: Sequence[str], folder: Path) -> "Iterator[Source]":
    """Pair each picture with the map at the same place under `folder`."""
    from blobsql.library.sources import Source
    from blobsql.library.walking import Skipped, files

    for root in map(Path, paths):
        found = (Path(x.path) for x in files(str(root)) if not isinstance(x, Skipped))
        for path in found if root.is_dir() else [root]:
            place = Path(path.name) if path == root else path.relative_to(root)
            yield Source(path, labels=folder / place.with_suffix(".png"))
