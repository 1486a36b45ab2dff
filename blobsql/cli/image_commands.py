"""The commands `show`, `collections`, `drop`, `meta` and `remove`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from blobsql.cli.image_arguments import id_or_name, image_id
from blobsql.cli.program import (
    collection_option,
    connect,
    database_option,
    device_option,
    json_option,
    main,
    note,
)
from blobsql.errors import PictureError, UsageError
from blobsql.language.tree import ImageId
from blobsql.text import counted, printable, quoted


@main.command()
@click.argument("image")
@collection_option
@click.option("--sheet", type=click.Path(dir_okay=False), help="Also draw the blobs in a PNG.")
@device_option
@database_option
def show(image: str, collection: str | None, sheet: str | None) -> None:
    """Draw IMAGE's blobs with their ids. IMAGE is an id, a name, or any picture file."""
    from PIL import Image

    import blobsql
    from blobsql.drawing import sheets, terminal, text_map

    database = connect()
    try:
        stored = database.image(image_id(database, image, collection), collection=collection)
        click.echo(text_map.title(stored.id, stored.path, stored.width, stored.height))
        parts = (sheets.photo_of(stored), stored.labels, stored.blobs)
    except UsageError as error:
        if error.detail or not Path(image).is_file():  # a detail lists several of that name
            raise
        try:
            found = (
                database.collection(collection).segment(image)
                if collection
                else blobsql.segment(image)
            )
        except PictureError as cause:
            raise PictureError(f"can't read {quoted(image, 500)}: {cause.message}") from None
        note("This picture is not stored, so its blobs have no ids. Use --bind NAME=FILE@X,Y.")
        parts = (Image.fromarray(found.picture.rgb), found.labels, found.blobs)
    terminal.segmentation(*parts)
    if sheet:
        sheets.segmentation(*parts).save(sheet, "PNG")


@main.command()
@json_option
@database_option
def collections(as_json: bool) -> None:
    """List the collections."""
    from blobsql.drawing import terminal

    rows = connect().collections()
    table = [[row["name"], row["recipe"], f"{row['images']:,}"] for row in rows]
    lines = terminal.aligned([["collection", "recipe", "images"], *table])
    click.echo(json.dumps(rows) if as_json else "\n".join(lines))


@main.command()
@click.argument("name")
@click.option("--yes", "-y", is_flag=True, help="Don't ask.")
@database_option
def drop(name: str, yes: bool) -> None:
    """Remove a collection, with its images and saved examples. No file is touched."""
    from blobsql.store import catalog

    database = connect()
    counts = {row["name"]: row["images"] for row in database.collections()}
    if name not in counts:
        raise catalog.unknown(name)
    if not yes:
        click.confirm(f"Drop {quoted(name)} and its {counts[name]:,} images?", abort=True, err=True)
    database.collection(name).drop()
    click.echo(f"Dropped {quoted(name)}.")


@main.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@collection_option
@click.option(
    "--key", metavar="COLUMN", help="The column that names images. Default: key, path, ..."
)
@click.option("--encoding", default="utf-8", show_default=True, help="Such as cp1252 or utf-16.")
@click.option("--skip-unknown", is_flag=True, help="Pass over rows that name no image.")
@database_option
def meta(file: str, **options: Any) -> None:
    """Attach the rows of a CSV FILE to images, as their metadata."""
    images, unknown = connect().attach_csv(file, **options)
    for name in unknown:
        note(f"skipped: no image is called {quoted(name, 500)}")
    click.echo(f"Attached metadata to {counted(images, 'image')}.")


@main.command()
@click.argument("images", nargs=-1, metavar="[IMAGE]...")
@collection_option
@click.option("--where", metavar="SQL", help="Those that meet a condition on the images view.")
@click.option("--missing", is_flag=True, help="Those whose files are all absent.")
@click.option("--force", is_flag=True, help="With --missing: even if their disk seems unplugged.")
@click.option("--retired", is_flag=True, help="Those that an edit of their file replaced.")
@click.option("--dry-run", "-n", is_flag=True, help="Only list what would go.")
@json_option
@database_option
def remove(
    images: Sequence[str], collection: str | None, where: str | None, as_json: bool, **options: bool
) -> None:
    """Remove images from the database, and list them. No file is touched."""
    if not (images or where or options["missing"] or options["retired"]):
        raise click.UsageError("name some images, or give --where, --missing or --retired")
    database = connect()
    given = [id_or_name(database, image, collection) for image in images]
    given += map(ImageId, database.where(where, collection=collection) if where else ())
    gone = database.remove(given, collection=collection, **options)
    if as_json:
        click.echo(json.dumps([image._asdict() for image in gone]))
    else:
        for x in gone:
            names = dict.fromkeys(filter(None, (x.key, x.path)))
            stays = "  (only this name: the image has others)" * x.kept
            click.echo(f"i{x.id}  {'  '.join(map(printable, names))}{stays}")
    count = sum(not x.kept for x in gone)
    note(f"{'Would remove' if options['dry_run'] else 'Removed'} {counted(count, 'image')}.")
    for folder, count in gone.unplugged.items():
        note(
            f"Kept {counted(count, 'absent file')} of {quoted(folder, 500)}, whose disk"
            " may be unplugged. If it is gone for good, add --force."
        )
