"""Greedy merging on a region adjacency graph, cheapest pair first, up to a threshold."""

from typing import NamedTuple

import numpy as np

from blobsql.model.arrays import Floats, Ints
from blobsql.vision.pixels.kernels import kernel

# The cost of merging two regions is the product of their token distance, size, colour distance
# and edge strength, the last three raised to these powers. The floors stop a factor reaching 0.
SIZE_POWER = 0.4
COLOR_POWER, COLOR_FLOOR = 0.5, 5.0
EDGE_POWER, EDGE_FLOOR = 0.75, 1.0
LIGHTNESS = 0.5  # the weight of ΔL² against Δa² and Δb²

_NEVER = 1e30


class Graph(NamedTuple):
    """Sums over n regions and over their shared borders, all of which add up when two merge.

    `products` (n, n) holds the dot products of the regions' token sums. `areas` (n,) are fractions
    of the picture, and `colors` (n, 3) are mean L, a and b times area. `borders` (n, n) are lengths
    in pixels, and `edges` (n, n) the edge strength summed along them.
    """

    products: Floats
    areas: Floats
    colors: Floats
    borders: Floats
    edges: Floats

    @classmethod
    def of(cls, pieces: Ints, sums: Floats, planes: Floats, strength: Floats) -> "Graph":
        """Build the graph of the pieces 1..n, given the sum of tokens over each."""
        flat, length = pieces.ravel(), len(sums) + 1
        areas = np.bincount(flat, minlength=length)[1:] / flat.size
        colors = [np.bincount(flat, plane.ravel(), length)[1:] / flat.size for plane in planes]
        borders, edges = _borders(pieces, strength, len(sums))
        products = (sums @ sums.T).astype(np.float64)
        return cls(products, areas, np.stack(colors, axis=1), borders, edges)


@kernel
def _borders(pieces: Ints, strength: Floats, count: int) -> tuple[Floats, Floats]:
    rows, columns = pieces.shape
    borders, edges = np.zeros((count, count)), np.zeros((count, count))
    for y in range(rows):
        for x in range(columns):
            for v, u in ((min(y + 1, rows - 1), x), (y, min(x + 1, columns - 1))):
                i, j = pieces[y, x] - 1, pieces[v, u] - 1
                if i != j and min(i, j) >= 0:
                    borders[i, j] += 1
                    edges[i, j] += max(strength[y, x], strength[v, u])
    return borders + borders.T, edges + edges.T


@kernel
def merge(graph: Graph, threshold: float) -> Ints:
    """Merge the graph in place. Return, for each superpixel, the index that labels its region."""
    count = len(graph.areas)
    owners = np.arange(count)
    costs = np.full((count, count), _NEVER)
    for k in range(count):
        _update_costs(graph, costs, k)
    partners = np.array([row.argmin() for row in costs])
    cheapest = np.array([row.min() for row in costs])
    while cheapest.min() < threshold:
        i = int(cheapest.argmin())
        j = partners[i]
        _absorb(graph, i, j)
        owners[owners == j] = i
        costs[:, j] = cheapest[j] = _NEVER
        _update_costs(graph, costs, i)
        for k in range(count):
            stale = partners[k] == i or partners[k] == j or costs[k, i] < cheapest[k]
            if stale and owners[k] == k:
                partners[k] = costs[k].argmin()
                cheapest[k] = costs[k, partners[k]]
    return owners


@kernel
def _absorb(graph: Graph, i: int, j: int) -> None:
    """Add region j to region i, and leave j without neighbours."""
    graph.areas[i] += graph.areas[j]
    graph.colors[i] += graph.colors[j]
    graph.products[i] += graph.products[j]
    graph.products[:, i] += graph.products[:, j]
    for k in np.flatnonzero(graph.borders[j]):
        if k != i:
            graph.borders[i, k] = graph.borders[k, i] = graph.borders[i, k] + graph.borders[j, k]
            graph.edges[i, k] = graph.edges[k, i] = graph.edges[i, k] + graph.edges[j, k]
        graph.borders[j, k] = graph.borders[k, j] = 0


@kernel
def _update_costs(graph: Graph, costs: Floats, i: int) -> None:
    """Set the cost of merging region i with each of its neighbours."""
    products, areas = graph.products, graph.areas
    for j in np.flatnonzero(graph.borders[i]):
        lengths = np.sqrt(max(products[i, i] * products[j, j], 1 / _NEVER))
        token_distance = 1 - products[i, j] / lengths
        size = areas[i] * areas[j] / (areas[i] + areas[j])
        light, a, b = graph.colors[i] / areas[i] - graph.colors[j] / areas[j]
        color = np.sqrt(LIGHTNESS * light**2 + a**2 + b**2)
        edge = graph.edges[i, j] / graph.borders[i, j]
        costs[i, j] = costs[j, i] = (
            token_distance
            * size**SIZE_POWER
            * (color + COLOR_FLOOR) ** COLOR_POWER
            * (edge + EDGE_FLOOR) ** EDGE_POWER
        )
