"""Parsing of the IMAGE argument and the options --bind and --where, which several commands take."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from blobsql import paths
from blobsql.cli.program import note
from blobsql.errors import PictureError, UsageError
from blobsql.language import tree
from blobsql.text import printable, quoted

if TYPE_CHECKING:
    from blobsql.client.database import Database

bind_option = click.option(
    "--bind",
    "binds",
    metavar="NAME=ID|FILE[@X,Y]",
    multiple=True,
    help="Bind :NAME to a blob id, an image such as i42, a picture, its blob at a point (0..1), "
    "or its box @LEFT,TOP,RIGHT,BOTTOM.",
)
where_option = click.option("--where", metavar="SQL", help="A condition on the images view.")


def image_id(database: "Database", image: str, collection: str | None) -> int:
    """Return the id of the stored image that an IMAGE argument refers to."""
    found = id_or_name(database, image, collection)
    return database.image_id(found, collection=collection) if isinstance(found, str) else found.id


def id_or_name(database: "Database", image: str, collection: str | None) -> str | tree.ImageId:
    """Read an IMAGE argument: 42 or i42, a file's path, the end of a stored path, or a key."""
    from blobsql.library import name_lookup
    from blobsql.store import catalog

    name = paths.to_text(paths.absolute(image) if Path(image).is_file() else image)
    if not isinstance(found := tree.reference(image, tree.ImageId), tree.ImageId):
        return name
    if image.isdecimal():  # keys are often numbers too
        catalog.check_version(database.session)
        named = name_lookup.find_images(database.session, collection, {name})
        if others := named.get(name, set()) - {found.id}:
            raise UsageError(
                f"{image} could be an id, but is also a name of image i{min(others)}",
                hint=f"Write i{found.id} or i{min(others)}.",
            )
    return found


def resolve_search_options(database: "Database", text: str, options: dict[str, Any]) -> None:
    """Replace the values of --bind and --where in `options` by `bindings` and `among`."""
    collection = options["collection"]
    options["bindings"] = parse_bindings(database, text, options.pop("binds"), collection)
    if where := options.pop("where"):
        options["among"] = database.where(where, collection=collection)


def parse_bindings(
    database: "Database", text: str, binds: Sequence[str], collection: str | None
) -> dict[str, Any]:
    """Return the bindings that --bind options give for the query `text`. Files are segmented."""
    bindings: dict[str, Any] = {}
    for bind in binds:
        name, _, value = bind.partition("=")
        if not name or not value or name in bindings:
            raise click.BadParameter(f"{quoted(bind)}; give NAME=VALUE once", param_hint="--bind")
        bindings[name] = tree.reference(value, tree.BlobId)
        if bindings[name] is None:
            bindings[name] = _example_from_file(
                database, value, collection or _collection_of_query(database, text)
            )
    return bindings


def _collection_of_query(database: "Database", text: str) -> str | None:
    """Return the collection of a query's first stored example."""
    from blobsql.language import parser

    with suppress(UsageError):  # the query itself will say what is wrong, and where
        for node in parser.parse(text).walk():
            if isinstance(node, tree.BlobId):
                return database.collection_of(node.id)
            if isinstance(node, tree.ImageId):
                return database.image(node.id).collection
    return None


def _example_from_file(database: "Database", value: str, collection: str | None) -> object:
    """Segment FILE[@X,Y], and return the whole picture, its blob at a point, or a box of it."""
    from blobsql.drawing import text_map

    match = re.fullmatch(r"(.+)@([-+0-9., ]+)", value, re.DOTALL)
    path = Path(match[1] if match else value).expanduser()
    try:
        numbers = [float(x) for x in match[2].split(",")] if match else []
    except ValueError:
        numbers = [0]
    if len(numbers) not in (0, 2, 4):
        raise click.BadParameter(f"{quoted(value)}; end it like @0.5,0.4", param_hint="--bind")
    try:
        found = database.segment(path, collection=collection)
    except PictureError as error:
        raise UsageError(f"can't read {quoted(path, 500)}: {error.message}") from None
    if len(numbers) == 4:
        return found.region(box=numbers)
    if not numbers:
        return found
    blob = found.at(*numbers)
    box = ",".join(f"{edge:.2f}" for edge in blob.box)
    note(f"Picked from {printable(path.name)}: {text_map.legend(blob).strip()}, in the box {box}")
    return blob
