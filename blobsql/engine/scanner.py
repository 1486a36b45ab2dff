"""A plan's matches against one pack's index: which rows may be near an example, and how near."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from blobsql.engine.batch import Pulse, eligible
from blobsql.engine.finders import CellFinder, EmbeddingFinder, embedded
from blobsql.engine.pack import Pack
from blobsql.language.plan import Match
from blobsql.model.arrays import Floats, Ints, Mask, spread

Limits: TypeAlias = Mapping[Match, float]  # distances that one row must all be within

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
        for match in matches:
            if part := embedded(match):
                self._by_embedding[match] = EmbeddingFinder(match, part, pack, pulse)
            else:
                self._by_cells[match] = CellFinder(match, pack, pulse)
        self._finders = self._by_cells | self._by_embedding
        self._rows: Ints | None = None
        self._read: dict[str, Floats] = {}  # of those rows, by feature

    def nearest(self, match: Match, count: int, allowed: Mask) -> Mask:
        """Guess about `count` allowed images that are nearest."""
        return self._images(match, self._by_cells[match].nearest(count, allowed), allowed)

    def cost(self, limits: Limits) -> float:
        """Return about how many slots' time it takes to find the rows within some limits."""
        return min(self._finders[match].cost(limit) for match, limit in limits.items())

    def meeting(self, needs: Sequence[Need], allowed: Mask) -> Mask:
        """Return the allowed images that may meet any of some needs.

        The cheapest match of each need finds rows, and its others sift them.
        """
        met = np.zeros(len(allowed), bool)
        together: dict[object, list[tuple[Need, Match]]] = defaultdict(list)
        for need in needs:
            lead = self._cheapest(need.limits)
            if lead in self._by_embedding:
                together[self._by_embedding[lead].source].append((need, lead))
            else:
                rows = self._by_cells[lead].candidates(need.limits[lead], allowed ^ met)
                met |= self._meeting(need, lead, rows, allowed)
        for group in together.values():
            asked = [(self._by_embedding[lead], need.limits[lead]) for need, lead in group]
            found = asked[0][0].candidates(asked, allowed ^ met)
            for (need, lead), rows in zip(group, found, strict=True):
                met |= self._meeting(need, lead, rows, allowed)
        return met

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
            rows = self._finders[match].sift(spread(begins, counts)[0], limit, lower=False)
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

    def _cheapest(self, limits: Limits) -> Match:
        if len(limits) == 1:
            return next(iter(limits))
        return min(limits, key=lambda match: self._finders[match].cost(limits[match]))

    def _meeting(self, need: Need, lead: Match, rows: Ints, allowed: Mask) -> Mask:
        for match, limit in need.limits.items():
            if match is not lead:
                rows = self._finders[match].sift(rows, limit, lower=True)
        return self._images(lead, rows, allowed, need.rows)

    def _images(self, match: Match, rows: Ints, allowed: Mask, count: int = 1) -> Mask:
        """Return the allowed images that own `count` of some rows."""
        owners = self._pack.tables[match.scope].owners(rows)
        if count > 1:
            return allowed & (np.bincount(owners, minlength=len(allowed)) >= count)
        found = np.zeros(len(allowed), bool)
        found[owners] = True
        return found & allowed
