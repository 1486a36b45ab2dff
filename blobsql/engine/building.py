"""Build the arrays of a pack from stored descriptors."""

from collections.abc import Generator, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from blobsql.engine import proxies
from blobsql.model.arrays import Array, Bytes, Floats, Ints, Mask, offsets_of
from blobsql.model.recipe import Recipe, Scope
from blobsql.model.spaces import Column
from blobsql.vision import features

CELL = 128  # slots in a cell
_SAMPLE = 8192  # rows that principal axes are fitted to
_SPLIT_SAMPLE = 512  # rows that choose a split's axis
_CHUNK = 512


class Contents(NamedTuple):
    """What goes into a pack: images by rising id, and their blobs by image, then number.

    `blobs` has id, area, x, y and center. `descriptors` gives, for each scope and feature, the
    descriptors end to end and their sizes. Building empties it, to free memory as it goes.
    """

    ids: Ints
    widths: Ints
    heights: Ints
    counts: Ints
    blobs: Mapping[str, Array]
    borders: Bytes
    descriptors: dict[tuple[Scope, str], tuple[Bytes, Ints]]


def build(contents: Contents, recipe: Recipe) -> Iterator[tuple[str, Array]]:
    """Yield a pack's arrays, each with its path."""
    yield "ids", contents.ids
    yield "widths", contents.widths
    yield "heights", contents.heights
    yield "borders", contents.borders
    yield "border_starts", offsets_of(contents.counts**2)
    ones = np.ones(len(contents.ids), np.intp)
    wholes = {"area": ones.astype(np.float32), "center": ones.astype(bool)}
    yield from _table("blob", contents.counts, contents.blobs, contents, recipe)
    yield from _table("image", ones, wholes, contents, recipe)


def _table(
    scope: Scope, counts: Ints, facts: Column, contents: Contents, recipe: Recipe
) -> Iterator[tuple[str, Array]]:
    yield f"{scope}/starts", offsets_of(counts)
    yield from _under(f"{scope}/facts", facts)

    # The features that count by default decide the cells, so they go first.
    weights = recipe.weights_of(scope)
    leading, scales = {}, []
    for name in filter(weights.__getitem__, weights):
        leading[name] = yield from _feature(scope, name, contents)
        scales.append(weights[name] ** (1 / features.find(name, scope).space.power))
    rows = _cells(
        np.hstack([x * scale for x, scale in zip(leading.values(), scales, strict=True)]),
        facts["center"],
    )
    yield from _under(f"{scope}/cells", _directory(rows, counts, facts))
    for name in weights:
        reduced = (
            leading.pop(name) if weights[name] else (yield from _feature(scope, name, contents))
        )
        yield from _under(f"{scope}/proxies/{name}", proxies.store(reduced, rows))


def _feature(
    scope: Scope, name: str, contents: Contents
) -> Generator[tuple[str, Array], None, Floats]:
    """Yield a feature's column and reduction, and return its proxies."""
    space = features.find(name, scope).space
    data, sizes = contents.descriptors.pop((scope, name))
    column, size = space.stack(data, sizes), len(sizes)
    del data
    yield from _under(f"{scope}/columns/{name}", column)
    reduction = proxies.fit(space, space.points(column, np.arange(0, size, size // _SAMPLE + 1)))
    yield from _under(f"{scope}/proxies/{name}", reduction)
    chunks = np.array_split(np.arange(size), size // _CHUNK + 1)
    reduced = (proxies.project(space.points(column, rows), reduction) for rows in chunks)
    return np.concatenate([chunk.astype(np.float32) for chunk in reduced])


def _under(folder: str, arrays: Column) -> Iterator[tuple[str, Array]]:
    return ((f"{folder}/{name}", array) for name, array in arrays.items())


def _cells(points: Floats, center: Mask) -> Ints:
    """Return (cells, CELL) rows: the leaves of a k-d tree, the last filled up with repeats.

    Centre blobs have a tree of their own, since a query can ask for them alone.
    """
    leaves = [np.empty((0, CELL), np.intp)]
    waiting = [rows for rows in (np.flatnonzero(center), np.flatnonzero(~center)) if len(rows)]
    while waiting:
        rows = waiting.pop()
        if len(rows) <= CELL:
            leaves.append(np.resize(rows, (1, CELL)))
            continue
        sample = points.take(rows[:: len(rows) // _SPLIT_SAMPLE + 1], axis=0)
        half = CELL * ((len(rows) + CELL - 1) // CELL // 2)
        rows = rows[points[rows, sample.var(axis=0).argmax()].argpartition(half)]
        waiting += [rows[half:], rows[:half]]
    return np.concatenate(leaves)


def _directory(rows: Ints, counts: Ints, facts: Column) -> Column:
    slots = np.empty(int(counts.sum()), np.int32)
    slots[rows.ravel()] = np.arange(rows.size)
    return {
        "rows": rows.astype(np.int32),  # by cell and slot
        "images": np.arange(len(counts), dtype=np.int32).repeat(counts)[rows],
        "slots": slots,  # by row
        "area": facts["area"][rows].max(axis=1),  # by cell
        "center": facts["center"][rows[:, 0]],
    }
