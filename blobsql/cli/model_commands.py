"""The commands `models` and `refresh`."""

import json
from typing import TYPE_CHECKING, Any

import click

from blobsql.cli.ingest import options_option
from blobsql.cli.program import (
    collection_option,
    connect,
    database_option,
    device_option,
    jobs_option,
    json_option,
    main,
    roots_option,
)
from blobsql.text import first_few_images, printable, quoted

if TYPE_CHECKING:
    from blobsql.library.refresh import Refreshed


@main.command()
@click.option("--recipe", default="objects", metavar="NAME", help="objects (default) or semantic.")
@options_option
@device_option
def models(recipe: str, options: dict[str, Any]) -> None:
    """Fetch, check and prepare a recipe's models, for a container image or an offline machine."""
    from blobsql.vision import recipes, segmenters
    from blobsql.vision.models.checkpoint import ROLES, Checkpoint
    from blobsql.vision.segmentation import warm_up

    chosen = recipes.find(recipe).with_options(options)
    if not (roles := [role for role in ROLES if role in chosen.model]):
        click.echo(f"The recipe {chosen.name} needs no model.")
        return
    chosen = segmenters.prepare(chosen)
    for role in roles:
        checkpoint = Checkpoint.pinned(chosen.model, role)
        click.echo(printable(f"{role}: {checkpoint.name}, in {checkpoint.folder}"))
    needs = segmenters.requirements(chosen)
    warm_up(chosen)
    place = f", on the {needs.device.upper()}" if needs and needs.device else ""
    click.echo(f"The recipe {chosen.name} is ready{place}.")


@main.command()
@collection_option
@roots_option
@jobs_option
@json_option
@device_option
@database_option
def refresh(
    collection: str | None, roots: tuple[str, ...], jobs: int | None, as_json: bool
) -> None:
    """Bring every collection, or one, to this release's version of its recipe."""
    reports = connect().refresh(collection, jobs=jobs, roots=roots)
    if as_json:
        click.echo(json.dumps([report._asdict() for report in reports]))
    else:
        click.echo("\n".join(map(_summary, reports)) or "There is no collection.")


def _summary(report: "Refreshed") -> str:
    text = f"{printable(quoted(report.collection))} has version {report.version} of {report.recipe}"
    if report.images:
        text += f": {report.images:,} images described, {report.names:,} names learned again"
    if missing := report.without_original:
        text += (
            f"\n  {len(missing):,} without a readable original kept their descriptors, and got any"
            f" new one from the thumbnail: {first_few_images(missing)}"
            "\n  Refresh again if their files come back. A followed table's need --root."
        )
    return text
