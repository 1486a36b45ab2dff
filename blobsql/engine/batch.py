"""Some images of a pack, looked at together."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blobsql.engine.pack import BlobFacts, Pack
from blobsql.language.plan import Match, Pair, Part
from blobsql.model.arrays import Floats, Ints, Mask, offsets_of, spread
from blobsql.model.recipe import Scope

Pulse: TypeAlias = Callable[[], None]  # called often during long work; it may raise to stop it

_BLOBS = 8192  # in a batch, which bounds memory and the time between pulses


def split(pack: Pack, images: Ints) -> Iterator["Batch"]:
    size = max(_BLOBS * len(pack) // max(pack.tables["blob"].size, len(pack)), 1)
    return (Batch(pack, images[start : start + size]) for start in range(0, len(images), size))


def eligible(match: Match, blobs: BlobFacts, rows: Ints) -> "Mask | None":
    """Return which rows a match may choose from, or None if any."""
    allowed = blobs.center[rows] if match.center else None
    if match.min_area:
        large: Mask = blobs.area[rows] >= np.float64(match.min_area)
        return large if allowed is None else allowed & large
    return allowed


class Batch:
    """It keeps the rows that it reads, since a query's terms mostly need the same ones."""

    def __init__(self, pack: Pack, images: Ints) -> None:
        self.pack, self.images = pack, images
        self._rows: dict[Scope, tuple[Ints, Ints]] = {}
        self._read: dict[object, Any] = {}

    def rows(self, scope: Scope) -> tuple[Ints, Ints]:
        """Return the images' rows, and where each image's run of them starts."""
        if scope not in self._rows:
            self._rows[scope] = self.pack.tables[scope].rows(self.images)
        return self._rows[scope]

    def distances(
        self,
        match: Match,
        read: Callable[[Part, Ints], Any],
        measure: Callable[[Part, Any], Floats],
    ) -> Floats:
        """Sum a weighted measure over a match's parts. A row it may not choose is at infinity."""
        rows, _ = self.rows(match.scope)
        allowed = eligible(match, self.pack.blobs, rows)
        chosen = rows if allowed is None else rows[allowed]
        total = np.zeros(len(chosen))
        for part in match.parts:
            key = (match.scope, part.feature, match.min_area, match.center)
            if key not in self._read:
                self._read[key] = read(part, chosen)
            total += measure(part, self._read[key])
        if allowed is None:
            return total
        found = np.full(len(rows), np.inf)
        found[allowed] = total
        return found

    def pairs(
        self, pair: Pair, first: Floats, second: Floats, least: float
    ) -> tuple[Floats, Ints, "Pairs"]:
        """Score the pairs of different blobs whose similarities, by row, are both above `least`.

        Return the scores, where each image's run of them starts, and the pairs.
        """
        rows, runs = self.rows("blob")
        (j,), (k,) = (first > least).nonzero(), (second > least).nonzero()
        owners, k_runs = self._owners.take(j), k.searchsorted(runs)
        starts = k_runs.take(owners)
        counts = k_runs[1:].take(owners) - starts
        j, k = j.repeat(counts), k.take(spread(starts, counts)[0])
        (different,) = (j != k).nonzero()
        j, k = j.take(different), k.take(different)

        owners = self._owners.take(j)
        pairs = Pairs(self.pack, self.images.take(owners), rows.take(j), rows.take(k))
        both = np.minimum(first.take(j), second.take(k))
        scores = np.minimum(both, np.maximum(pair.relation.array(pairs), 0))
        return scores, offsets_of(np.bincount(owners, minlength=len(self.images))), pairs

    @cached_property
    def _owners(self) -> Ints:
        _, runs = self.rows("blob")
        return np.arange(len(self.images)).repeat(runs[1:] - runs[:-1])


class Pairs(NamedTuple):
    """Pairs of rows, as `relations.Geometry`."""

    pack: Pack
    images: Ints
    j: Ints
    k: Ints

    def offsets(self) -> tuple[Floats, Floats]:
        dx, dy = (
            np.subtract(axis.take(self.k), axis.take(self.j), dtype=np.float64)
            for axis in (self.pack.blobs.x, self.pack.blobs.y)
        )
        return dx * self.pack.widths.take(self.images), dy * self.pack.heights.take(self.images)

    def diagonals(self) -> Floats:
        lengths: Floats = np.hypot(self.pack.widths[self.images], self.pack.heights[self.images])
        return lengths

    def borders(self) -> tuple[Floats, Floats]:
        return self.pack.borders.along(self.j, self.k), self.pack.borders.along(self.k, self.j)
