"""A plan's matches against one pack's index: which rows may be near an example, and how near."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import Pulse, eligible
from blobsql.engine.candidates import CellFinder, EmbeddingFinder, embedded
from blobsql.engine.candidates import Limits as Limits
from blobsql.engine.pack import Pack
from blobsql.language.plan import Match
from blobsql.model.arrays import Floats, Ints, Mask, spread
from blobsql.model.recipe import Scope

_RUNS = (0, 1, 3, 9, 27)  # where each run of an image's rows starts, as they are tried in turn


class Need(NamedTuple):
    """That an image has `rows` rows, each within all the limits."""

    limits: Limits
    rows: int = 1


class Scanner:
    """Every distance here is weighted, and `allowed` is a mask of the pack's images.

    `nearest` and `bounds` are only for matches that are found by cells.
    """

    def __init__(self, pack: Pack, matches: Iterable[Match], pulse: Pulse) -> None:
        self._pack, self._pulse = pack, pulse
        self._by_cells: dict[Match, CellFinder] = {}
        self._by_embedding: dict[Match, EmbeddingFinder] = {}
        shared: dict[tuple[Scope, str], EmbeddingFinder] = {}
        for match in matches:
            if part := embedded(match):
                finder = EmbeddingFinder(match.scope, part.feature, pack, pulse)
                self._by_embedding[match] = shared.setdefault((match.scope, part.feature), finder)
            else:
                self._by_cells[match] = CellFinder(match, pack, pulse)
        self._rows: Ints | None = None
        self._read: dict[str, Floats] = {}  # of those rows, by feature

    def nearest(self, match: Match, count: int, allowed: Mask) -> Mask:
        """Guess about `count` allowed images that are nearest."""
        finder = self._by_cells[match]
        images = finder.cells.images.take(finder.nearest(count, allowed))
        return _mark(np.zeros(len(allowed), bool), images) & allowed

    def cost(self, limits: Limits) -> float:
        """Return about how many slots' time it takes to find the rows within some limits."""
        return min(self._cost_by(match, limits) for match in limits)

    def meeting(self, needs: Sequence[Need], allowed: Mask) -> Mask:
        """Return the allowed images that may meet any of some needs.

        The cheapest finder for each need finds rows, and its other matches sift them. All that one
        embedding's finder is asked for is found in one pass.
        """
        met = np.zeros(len(allowed), bool)
        together: dict[EmbeddingFinder, list[tuple[Need, Limits]]] = defaultdict(list)
        for need in needs:
            lead, *others = limits = need.limits
            if others:
                lead = min(limits, key=partial(self._cost_by, limits=limits))
            if finder := self._by_embedding.get(lead):
                together[finder].append((need, self._share(finder, limits)))
                continue
            cells = self._by_cells[lead].cells
            slots, _ = self._by_cells[lead].candidates(limits[lead], allowed & ~met)
            if others:
                _mark(met, self._sifted(limits, [lead], cells.rows.take(slots)), need.rows)
            else:
                _mark(met, cells.images.take(slots), need.rows)
        for finder, asked in together.items():
            found = finder.candidates([limits for _, limits in asked], allowed & ~met)
            for (need, limits), rows in zip(asked, found, strict=True):
                _mark(met, self._sifted(need.limits, limits, rows), need.rows)
        return met & allowed

    def surely_within(self, match: Match, limit: float, allowed: Mask) -> Mask:
        """Return the allowed images that surely have a row within `limit`."""
        table, found = self._pack.tables[match.scope], np.zeros(len(allowed), bool)
        (images,), starts = allowed.nonzero(), table.starts
        # One row is proof enough, so most images need only their first few looked at.
        for first, last in zip(_RUNS, (*_RUNS[1:], table.size), strict=True):
            begins = starts.take(images) + first
            counts = (starts[1:].take(images) - begins).clip(0, max(last - first, 0))
            if not counts.any():
                break
            rows = self._sift(match, spread(begins, counts)[0], limit, lower=False)
            found[table.owners(rows)] = True
            images = images[~found.take(images)]
        return found

    def bounds(self, match: Match, rows: Ints, lower: bool) -> Floats:
        """Bound the distance to some rows. A row that the match may not choose is at infinity."""
        self._pulse()
        if rows is not self._rows:
            self._rows, self._read = rows, {}
        found = self._by_cells[match].bounds(rows, lower, self._read)
        if (allowed := eligible(match, self._pack.blobs, rows)) is not None:
            found[~allowed] = np.inf
        return np.maximum(found, 0, out=found)

    def _share(self, finder: EmbeddingFinder, limits: Limits) -> Limits:
        return {x: limit for x, limit in limits.items() if self._by_embedding.get(x) is finder}

    def _cost_by(self, match: Match, limits: Limits) -> float:
        if finder := self._by_embedding.get(match):
            return finder.cost(self._share(finder, limits))
        return self._by_cells[match].cost(limits[match])

    def _sift(self, match: Match, rows: Ints, limit: float, lower: bool) -> Ints:
        if finder := self._by_embedding.get(match):
            return finder.sift(match, rows, limit, lower)
        return self._by_cells[match].sift(rows, limit, lower)

    def _sifted(self, limits: Limits, tested: Container[Match], rows: Ints) -> Ints:
        """Return the images of those of some rows that may be within the limits not yet tested."""
        for match, limit in limits.items():
            if match not in tested:
                rows = self._sift(match, rows, limit, lower=True)
        return self._pack.tables[match.scope].owners(rows)


def _mark(marked: Mask, images: Ints, times: int = 1) -> Mask:
    """Mark the images that are listed so many `times` or more."""
    marked[images if times == 1 else np.bincount(images, minlength=len(marked)) >= times] = True
    return marked
