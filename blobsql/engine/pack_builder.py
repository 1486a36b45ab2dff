"""Build the records of a pack from stored descriptors."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from blobsql.engine.pack import BlobAttributes, Borders
from blobsql.engine.proxy_index import Cells, Proxies, RowProxies
from blobsql.engine.quantized_index import Quantized
from blobsql.engine.tuning import DEFAULT_TUNING, CancelCheck, Context, Tuning
from blobsql.engine.word_table import WordList, WordTable
from blobsql.model.arrays import Bytes, Floats, Ints, Mask, Record, offsets_of, reduce_runs
from blobsql.model.distances import EmbeddingColumn, Space, WeightedFeature
from blobsql.model.recipe import Recipe, Scope
from blobsql.vision import features


class ByteStrings(NamedTuple):
    """Byte strings concatenated in `data`, and the size of each."""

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
    blobs: BlobAttributes
    numbers: Ints
    borders: ByteStrings
    descriptors: dict[tuple[Scope, str], ByteStrings]  # by scope and feature


def valid_images(contents: Contents, recipe: Recipe) -> Mask:
    """Return which images have well-formed rows. SQL can put any bytes and numbers in a row."""
    area, x, y, box = contents.blobs.area, contents.blobs.x, contents.blobs.y, contents.blobs.box
    rows: dict[Scope, Mask] = {
        "blob": np.isfinite(np.column_stack([area, x, y, box])).all(axis=1)
        & (contents.numbers > 0),
        "image": (contents.widths > 0) & (contents.heights > 0),
    }
    for (scope, name), values in contents.descriptors.items():
        rows[scope] &= _space(recipe, scope, name).valid(*values)
    blobs = reduce_runs(np.logical_and, rows["blob"], offsets_of(contents.counts), 1)
    return rows["image"] & (blobs > 0)


def build(
    contents: Contents,
    recipe: Recipe,
    indexed: bool = True,
    check_cancel: CancelCheck = lambda: None,
    tuning: Tuning = DEFAULT_TUNING,
    words: Callable[[], WordList | None] = lambda: None,
) -> Iterator[tuple[str, Record]]:
    """Yield a pack's named records. A search of a pack that isn't `indexed` scores every image.

    `words` gives the collection's vocabulary. It is called only if the pack is large.
    """
    yield "images", (contents.ids, contents.widths, contents.heights)
    yield "blobs", contents.blobs
    shares, sizes = contents.borders
    rows = slice(None if len(shares) else 0)
    starts, numbers = offsets_of(sizes[rows]), contents.numbers[rows]
    yield "borders", Borders(shares, starts.astype(np.uint32), numbers.astype(np.int16))

    context = Context(check_cancel, tuning)
    ones = np.ones(len(contents.ids), np.intp)
    tables: dict[Scope, tuple[Ints, Floats, Mask]] = {
        "blob": (contents.counts, contents.blobs.area, contents.blobs.center),
        "image": (ones, ones.astype(np.float32), ones > 0),
    }
    for scope, (counts, area, center) in tables.items():
        owners = np.arange(len(counts), dtype=np.int32).repeat(counts)
        yield f"{scope}/rows", (offsets_of(counts), owners)
        size, weights, proxies = len(owners), recipe.weights_of(scope), {}
        for name in weights:
            space = _space(recipe, scope, name)
            column = space.stack(*contents.descriptors.pop((scope, name)))
            yield f"{scope}/column/{name}", column
            if indexed and space.index == "proxies":
                feature, every_row = WeightedFeature(name, weights[name], space), np.arange(size)
                proxies[name] = RowProxies.of(feature, column, every_row, check_cancel)
            elif (
                indexed
                and isinstance(column, EmbeddingColumn)
                and size >= tuning.min_rows_to_quantize
            ):
                yield f"{scope}/quantized/{name}", Quantized.of(column, check_cancel)
                if scope == "blob" and (listed := words()) and listed.feature == name:
                    table = WordTable.of(listed, column, offsets_of(counts), check_cancel)
                    yield f"{scope}/words/{name}", table
        if indexed:
            cells = Cells.of(list(proxies.values()), owners, area, center, context)
            yield f"{scope}/cells", cells
            for name in list(proxies):
                yield f"{scope}/proxies/{name}", Proxies.of(proxies.pop(name), cells)


def _space(recipe: Recipe, scope: Scope, name: str) -> Space:
    return features.find(name, scope).space.of(recipe.model)
