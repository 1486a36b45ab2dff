"""`blobsql ingest`, with its progress bar and its summary."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

import click

from blobsql.cli.program import (
    collection_option,
    connect,
    database_option,
    device_option,
    jobs_option,
    json_option,
    main,
    note,
    parse_value,
)
from blobsql.text import first_few, printable

if TYPE_CHECKING:
    from blobsql.client.database import Database
    from blobsql.client.results import Report
    from blobsql.library.inputs import Ingestible
    from blobsql.library.outcomes import Outcome
    from blobsql.library.pipeline import Settings


_DEFAULT_RECIPE_NOTE = (
    "A new collection takes the recipe blobworld, which goes by colour and texture. To search in"
    ' words, use "--recipe objects".'
)


def _parse_options(
    _context: click.Context, _parameter: object, given: Sequence[str]
) -> dict[str, Any]:
    parts = (option.partition("=") for option in given)
    return {name: parse_value(value) for name, _, value in parts}


recipe_option = click.option(
    "--recipe",
    metavar="NAME",
    help="For a new collection: blobworld (default), objects, semantic, own, obir or obir_grid.",
)
options_option = click.option(
    "--option",
    "options",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse_options,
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
@click.option(
    "--coco",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE",
    help="Take a folder's pictures, and their regions, from this COCO file.",
)
@click.option(
    "--yolo",
    type=click.Path(exists=True),
    help="Take regions from a YOLO set: its data.yaml, or a folder of label files.",
)
@click.option("--prune", is_flag=True, help="Remove what the folder or SELECT no longer gives.")
@click.option("--force", is_flag=True, help="With --prune: also what may not be gone.")
@click.option("--gps", is_flag=True, help="Also store where each photo was taken.")
@jobs_option
@click.option("--scheduler", metavar="ADDRESS", help="Segment on this Dask cluster's workers.")
@json_option
@device_option
@database_option
def ingest(
    paths: Sequence[str],
    collection: str | None,
    from_sql: str | None,
    label_maps: Path | None,
    coco: str | None,
    yolo: str | None,
    scheduler: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Segment and store pictures, and those in folders. What is stored already is skipped."""
    from blobsql.library.pipeline import Settings
    from blobsql.store import catalog

    if bool(paths) == bool(from_sql):
        raise click.UsageError("give either paths or --from-sql")
    if settings["force"] and not settings["prune"]:
        raise click.UsageError("--force goes with --prune")
    pictures = _with_regions(paths, label_maps, coco, yolo) if label_maps or coco or yolo else paths
    database, name = connect(), collection or catalog.DEFAULT
    catalog.check_version(database.session)
    if from_sql:
        from blobsql.client import table_rows

        pictures = table_rows.from_sql(connect().connection, from_sql)
    if scheduler:
        from blobsql.library.dask_executor import client

        settings["executor"] = click.get_current_context().with_resource(client(scheduler))
    if not settings["recipe"] and not catalog.stored_recipe(database.session, name, frozen=False):
        note(_DEFAULT_RECIPE_NOTE)
    report = run(
        database, pictures, Settings(name, isolated=True, **settings), () if coco else paths
    )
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
        return Report.of(_with_progress(outcomes, paths), keep_ids=False)


def summary(report: "Report") -> str:
    """Return the text that an ingest prints at its end."""
    counts = {name: x for name, x in report.to_dict().items() if isinstance(x, int)}
    counts["failed"] = len(report.failed)
    lines = [", ".join(f"{count:,} {status}" for status, count in counts.items())]
    lines += [f"passed over: {reason}: {count:,}" for reason, count in report.skipped.items()]
    if report.kept:
        keys = first_few([printable(key) for key in report.kept])
        lines.append(
            f"not pruned, since another SELECT or an earlier version gave them: {keys}\n"
            'If they are no longer wanted, give their keys to "blobsql remove". --json lists all.'
        )
    return "\n".join(lines)


def _with_progress(outcomes: "Iterator[Outcome]", paths: Sequence[str]) -> "Iterator[Outcome]":
    """Yield the outcomes, printing each failure and, in a terminal, a progress bar."""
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
            for dropped in outcome.dropped:
                note(f"dropped: {printable(dropped.path)}: {printable(dropped.reason)}")
            if progress and (outcome.status != "unchanged" or done % 512 == 0):
                progress.update(task, completed=done)
                # Counting walks the folders again, which a plain rescan should not pay for.
                if paths and not counting and outcome.status == "added":
                    counting = True
                    Thread(target=_count_files, args=(bar, task, paths), daemon=True).start()
            yield outcome


def _count_files(progress: Any, task: int, paths: Sequence[str]) -> None:
    from blobsql.library.inputs import Origin, items

    progress.update(task, total=sum(not isinstance(x, Origin) for x in items(paths)))


def _with_regions(
    paths: Sequence[str], label_maps: Path | None, coco: str | None, yolo: str | None
) -> "Iterable[Ingestible]":
    """Return the input for an ingest whose regions come from label maps, COCO or YOLO."""
    from blobsql.library.inputs import Origin
    from blobsql.library.urls import is_url

    if not paths or any(map(is_url, paths)) or sum(map(bool, (label_maps, coco, yolo))) > 1:
        raise click.UsageError("give one of --label-maps, --coco and --yolo, with local paths")
    if label_maps:
        return _with_label_maps(paths, label_maps)
    if len(paths) > 1:
        raise click.UsageError("--coco and --yolo go with one folder")
    from blobsql.library.coco import from_coco
    from blobsql.library.yolo import from_yolo

    sources = from_coco(paths[0], coco) if coco else from_yolo(paths[0], str(yolo))
    return chain([Origin.of_folder(paths[0])], sources)


def _with_label_maps(paths: Sequence[str], folder: Path) -> "Iterator[Ingestible]":
    """Pair each picture with the label map that has its relative path under `folder`."""
    from blobsql.library.inputs import Item, Source, items
    from blobsql.paths import absolute

    # Files first, or they would count as part of the folder before them.
    for root in sorted(map(absolute, paths), key=os.path.isdir):
        for entry in items(root):
            if isinstance(entry, Item):
                path = Path(entry.data)
                place = path.relative_to(root if os.path.isdir(root) else path.parent)
                yield Source(path, labels=folder / place.with_suffix(".png"))
            else:
                yield entry
