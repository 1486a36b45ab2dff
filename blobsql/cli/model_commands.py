"""`blobsql models`."""

from typing import Any

import click

from blobsql.cli.ingest import options_option
from blobsql.cli.program import device_option, main
from blobsql.text import printable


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
