"""Build the records of a pack from stored descriptors."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from blobsql.engine.pack import BlobFacts, Borders
from blobsql.engine.proxies import Cells, Proxies, Reduced
from blobsql.model.arrays import Bytes, Floats, Ints, Mask, Record, offsets_of
from blobsql.model.recipe import Recipe, Scope
from blobsql.vision import features


class Packed(NamedTuple):
    """Values of bytes, end to end."""

    data: Bytes
    sizes: Ints


class Contents(NamedTuple):
    """What goes into a pack: images by rising id, and their blobs by image, then number.

    Building empties `descriptors`, to free memory as it goes.
    """

    ids: Ints
    widths: Ints
    heights: Ints
    counts: Ints  # of each image's blobs
    blobs: BlobFacts
    numbers: Ints
    borders: Packed
    descriptors: dict[tuple[Scope, str], Packed]  # by scope and feature


def build(contents: Contents, recipe: Recipe) -> Iterator[tuple[str, Record]]:
    """Yield a pack's records, each with its name."""
    yield "images", (contents.ids, contents.widths, contents.heights)
    yield "blobs", contents.blobs
    shares, sizes = contents.borders
    rows = slice(None if len(shares) else 0)
    starts, numbers = offsets_of(sizes[rows]), contents.numbers[rows]
    yield "borders", Borders(shares, starts.astype(np.uint32), numbers.astype(np.int16))
    blobs, ones = contents.blobs, np.ones(len(contents.ids), np.intp)
    yield from _table("blob", contents.counts, blobs.area, blobs.center, contents, recipe)
    yield from _table("image", ones, ones.astype(np.float32), ones > 0, contents, recipe)


def _table(
    scope: Scope, counts: Ints, area: Floats, center: Mask, contents: Contents, recipe: Recipe
) -> Iterator[tuple[str, Record]]:
    owners = np.arange(len(counts), dtype=np.int32).repeat(counts)
    yield f"{scope}/rows", (offsets_of(counts), owners)

    # The features that count by default decide the cells, so they go first.
    weights = recipe.weights_of(scope)
    leading, scaled = {}, []
    for name in filter(weights.__getitem__, weights):
        leading[name] = yield from _column(scope, name, contents)
        scale = weights[name] ** (1 / features.find(name, scope).space.power)
        scaled.append(leading[name].proxies * scale)
    cells = Cells.of(np.hstack(scaled), owners, area, center)
    del scaled
    yield f"{scope}/cells", cells
    for name in weights:
        reduced = (
            leading.pop(name) if weights[name] else (yield from _column(scope, name, contents))
        )
        yield f"{scope}/proxies/{name}", Proxies.of(reduced, cells)


def _column(
    scope: Scope, name: str, contents: Contents
) -> Generator[tuple[str, Record], None, Reduced]:
    """Yield a feature's column, and return its proxies."""
    space = features.find(name, scope).space
    data, sizes = contents.descriptors.pop((scope, name))
    column = space.stack(data, sizes)
    del data
    yield f"{scope}/column/{name}", column
    return Reduced.of(space, column, len(sizes))
