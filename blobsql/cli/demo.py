"""`blobsql demo`: ingest some photos, show their blobs, and run a first search."""

from importlib.util import find_spec
from pathlib import Path

import click

from blobsql.cli import ingest
from blobsql.cli.program import connect, database_option, device_option, main
from blobsql.errors import UsageError
from blobsql.paths import absolute, to_text

_SHEET = "blobsql-demo.png"
_RESULTS = 8
_SAMPLE_SEARCH, _FOLDER_SEARCH = "a cup with a spoon, no people", "a person under a tree"
_PHOTOS = (
    "astronaut.png coffee.png chelsea.png rocket.jpg motorcycle_left.png motorcycle_right.png "
    "ihc.png retina.jpg hubble_deep_field.jpg camera.png coins.png brick.png grass.png gravel.png"
)


@main.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False))
@ingest.recipe_option
@device_option
@database_option
def demo(folder: str | None, recipe: str | None) -> None:
    """Ingest FOLDER (or some sample photos) into the collection "demo", and search it.

    With --recipe, the collection is "demo_" and the recipe's name.
    """
    from blobsql import left_of, like
    from blobsql.drawing import sheets, terminal, text_map
    from blobsql.language.tree import literal
    from blobsql.library.pipeline import Settings
    from blobsql.vision import features, recipes

    chosen = recipes.find(recipe or recipes.DEFAULT)
    name = "demo" if chosen.name == recipes.DEFAULT else f"demo_{chosen.name}"
    database = connect()
    paths = [folder] if folder else _samples()
    _heading(f"1. Cutting {'your' if folder else 'some sample'} photos into blobs")
    settings = Settings(name, recipe, isolated=True)
    click.echo(ingest.summary(ingest.run(database, paths, settings, paths)))

    root = to_text(absolute(folder or Path(paths[0]).parent))
    image_ids = [x.id for x in database.images(collection=name) if (x.path or "").startswith(root)]
    if not image_ids:
        raise UsageError(f"found no picture to show in {root}")
    image = max(map(database.image, image_ids[:50]), key=lambda image: min(len(image.blobs), 4))
    if not image.blobs:
        raise UsageError(f"found no picture with a blob in {root}")
    _heading("2. The blobs of one photo")
    click.echo(text_map.title(image.id, image.path, image.width, image.height))
    terminal.segmentation(sheets.photo_of(image), image.labels, image.blobs)

    first, second, *pair = (image.blobs * 4)[:4]
    left, right = sorted(pair, key=lambda blob: blob.x)
    one, other = like(first), like(second)
    if any(features.find(feature).words for feature in chosen.weights):
        function, text = "search", _FOLDER_SEARCH if folder else _SAMPLE_SEARCH
        another, query = "a black and white photo", database.interpret(text, collection=name)
        _heading(f"3. A search: {text}")
        click.echo(f"Read as: {query}")
    else:
        function, another = "query", str(one & ~other)
        text = query = str(one & (other | left_of(left, right)))
        _heading(f"3. A query: {text}")
    results = database.query(query, _RESULTS, collection=name)
    terminal.results(results)
    results.sheet().save(_SHEET)
    click.echo(f"\n{_SHEET} shows which blob matched which term.")

    _heading("Next")
    call = f"blobsql.{function}({literal(text)}, k => 5, collection => '{name}')"
    for line in (
        f"blobsql show i{results[-1].image_id}",
        f'blobsql {function} -c {name} "{another}"',
        f'blobsql psql -c "SELECT rank, path, score FROM {call}"',
        f"blobsql ingest ~/Pictures --recipe {recipe or 'objects'}",
        "blobsql serve",
    ):
        click.echo(f"  {line}")


def _heading(words: str) -> None:
    click.secho(f"\n{words}", bold=True)


def _samples() -> list[str]:
    """Return photos that scikit-image ships, without importing it."""
    spec = find_spec("skimage")
    assert spec and spec.origin
    files = (Path(spec.origin).with_name("data") / name for name in _PHOTOS.split())
    return [str(file) for file in files if file.exists()]
