"""Agglomerative merging of 16×16 blocks by their colour correlograms (second paper, section 3).

The importance of merging two neighbouring regions is `pᵉ·L`. `L` is half the L1 distance between
their correlograms, in 0..1, and `p` is the size of the smaller one, in tenths of the picture. The
least important merger is made, again and again, until its importance exceeds the threshold.
"""

import numpy as np

from blobsql.errors import UsageError, suggestion
from blobsql.model.arrays import Floats, Ints
from blobsql.model.recipe import Recipe
from blobsql.pictures.picture import Picture
from blobsql.vision.pixels.correlogram_counts import count_pairs
from blobsql.vision.pixels.kernels import kernel

BLOCK = 16
EXPONENTS = {"linear": 1.0, "sqrt": 0.5, "none": 0.0}
# With this unit of size, the same thresholds suit all three forms of importance.
UNIT = 0.1
HIGHEST_THRESHOLD = 0.5 / UNIT  # No merger is more important, as no smaller region is over half.


def prepare(recipe: Recipe) -> Recipe:
    """Check the options."""
    recipe.check_ranges({"threshold": (0, HIGHEST_THRESHOLD)})
    if (importance := recipe.parameters["importance"]) not in EXPONENTS:
        raise UsageError(f"unknown importance {importance!r}{suggestion(importance, EXPONENTS)}")
    return recipe


def cut(picture: Picture, recipe: Recipe) -> Ints:
    """Return the picture's regions, each made of whole blocks."""
    grid, blocks = _blocks(picture)
    visible = blocks + 1 if picture.opaque is None else (blocks + 1) * picture.opaque
    pairs = count_pairs(picture, visible, grid.size).reshape(grid.size, -1).astype(np.float64)
    pixels = np.bincount(visible.ravel(), minlength=grid.size + 1)[1:]
    sizes = pixels / (UNIT * max(pixels.sum(), 1))

    # A transparent block has no correlogram, and joins nothing.
    edges = _neighbours(grid)
    edges = edges[pairs.sum(axis=1)[edges].min(axis=1) > 0]
    exponent = EXPONENTS[recipe.parameters["importance"]]
    owners = _merge(pairs, sizes, edges, exponent, float(recipe.parameters["threshold"]))
    return (owners + 1).take(blocks)


def _blocks(picture: Picture) -> tuple[Ints, Ints]:
    """Number the blocks, and return their grid and each pixel's block.

    Blocks stretch a little to fill the picture, since a thin last row would be mostly noise.
    """
    rows, columns = picture.rgb.shape[:2]
    down, across = max(round(rows / BLOCK), 1), max(round(columns / BLOCK), 1)
    grid = np.arange(down * across).reshape(down, across)
    band = grid.take(np.arange(columns) * across // columns, axis=1)
    return grid, band.take(np.arange(rows) * down // rows, axis=0)


def _neighbours(grid: Ints) -> Ints:
    """Return the pairs of blocks that share a side, (pairs, 2)."""
    beside = np.stack([grid[:, :-1], grid[:, 1:]], axis=-1)
    below = np.stack([grid[:-1], grid[1:]], axis=-1)
    return np.concatenate([beside.reshape(-1, 2), below.reshape(-1, 2)])


@kernel
def _merge(pairs: Floats, sizes: Floats, edges: Ints, exponent: float, threshold: float) -> Ints:
    """Return, for each block, the index that labels its region. The arrays are changed in place."""
    owners = np.arange(len(sizes))
    importances = np.array([_importance(pairs, sizes, a, b, exponent) for a, b in edges])
    while len(edges) and importances.min() <= threshold:
        kept, absorbed = edges[importances.argmin()]
        pairs[kept] += pairs[absorbed]
        sizes[kept] += sizes[absorbed]
        owners[owners == absorbed] = kept

        # The new region gets one fresh edge to each neighbour of either part.
        joined = owners == kept
        count = 0
        for edge in range(len(edges)):
            a, b, importance = owners[edges[edge, 0]], owners[edges[edge, 1]], importances[edge]
            if a == kept or b == kept:
                other = a + b - kept
                if joined[other]:
                    continue
                joined[other] = True
                importance = _importance(pairs, sizes, a, b, exponent)
            edges[count, 0], edges[count, 1], importances[count] = a, b, importance
            count += 1
        edges, importances = edges[:count], importances[:count]
    return owners


@kernel
def _importance(pairs: Floats, sizes: Floats, a: int, b: int, exponent: float) -> float:
    total_a, total_b = pairs[a].sum(), pairs[b].sum()
    # Cross-multiplied counts are exact, so that equal correlograms are at exactly 0.
    difference = 0.0
    for k in range(pairs.shape[1]):
        difference += abs(pairs[a, k] * total_b - pairs[b, k] * total_a)
    importance: float = min(sizes[a], sizes[b]) ** exponent * difference / (2 * total_a * total_b)
    return importance
