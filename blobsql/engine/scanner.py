"""Range queries on one pack: which images may have a row within some distance of an example."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import eligible
from blobsql.engine.candidates import CellFinder, EmbeddingFinder, Radii, embedding_part
from blobsql.engine.pack import Pack
from blobsql.engine.tuning import Context
from blobsql.language.plan import Match
from blobsql.model.arrays import Floats, Ints, Mask, concat_ranges
from blobsql.model.recipe import Scope

_ROUND_STARTS = (0, 1, 3, 9, 27)  # the first of an image's rows that each round looks at


class RangeQuery(NamedTuple):
    """Asks for the images that have at least `min_rows` rows, each within all the radii."""

    radii: Radii
    min_rows: int = 1


class Scanner:
    """Answers questions about some matches, each through the kind of index that suits it.

    Distances are weighted, and `allowed` is a mask of the pack's images. `nearest` and
    `distance_bounds` work only for matches without an embedding.
    """

    def __init__(self, pack: Pack, matches: Iterable[Match], context: Context) -> None:
        self._pack, self._context = pack, context
        self._by_cells: dict[Match, CellFinder] = {}
        self._by_embedding: dict[Match, EmbeddingFinder] = {}
        shared: dict[tuple[Scope, str], EmbeddingFinder] = {}
        for match in matches:
            if part := embedding_part(match):
                finder = EmbeddingFinder(match.scope, part.feature, pack, context)
                self._by_embedding[match] = shared.setdefault((match.scope, part.feature), finder)
            elif not match.constant:
                self._by_cells[match] = CellFinder(match, pack, context)
        self._cached_rows: Ints | None = None
        self._cached_proxies: dict[str, Floats] = {}  # of those rows, by feature

    @property
    def bounds_every_match(self) -> bool:
        """Whether `distance_bounds` works for all the matches."""
        return not self._by_embedding

    def nearest(self, match: Match, count: int, allowed: Mask) -> Mask:
        """Return about `count` allowed images that are approximately the nearest to an example."""
        finder = self._by_cells[match]
        images = finder.cells.images.take(finder.nearest(count, allowed))
        return _mark(np.zeros(len(allowed), bool), images) & allowed

    def cost(self, radii: Radii) -> float:
        """Estimate the cost of finding all the pack's rows that are within some radii."""
        return min(self._cost_starting_with(match, radii) for match in radii)

    def satisfying_any(self, queries: Sequence[RangeQuery], allowed: Mask) -> Mask:
        """Return the allowed images that may satisfy at least one of the queries.

        For each query, the cheapest match finds candidate rows and the other matches filter them.
        Queries that start with the same embedding feature share one scan.
        """
        found = np.zeros(len(allowed), bool)
        scans: dict[EmbeddingFinder, list[tuple[RangeQuery, Radii]]] = defaultdict(list)
        for query in queries:
            first, *others = radii = query.radii
            if others:
                first = min(radii, key=partial(self._cost_starting_with, radii=radii))
            if finder := self._by_embedding.get(first):
                scans[finder].append((query, self._radii_for(finder, radii)))
                continue
            cells = self._by_cells[first].cells
            slots, _ = self._by_cells[first].candidates(radii[first], allowed & ~found)
            if others:
                images = self._images_within(radii, [first], cells.rows.take(slots))
            else:
                images = cells.images.take(slots)
            _mark(found, images, query.min_rows)
        for finder, asked in scans.items():
            candidates = finder.candidates([radii for _, radii in asked], allowed & ~found)
            for (query, checked), rows in zip(asked, candidates, strict=True):
                _mark(found, self._images_within(query.radii, checked, rows), query.min_rows)
        return found & allowed

    def surely_within(self, match: Match, radius: float, allowed: Mask) -> Mask:
        """Return the allowed images that are certain to have a row within `radius`."""
        table, found = self._pack.tables[match.scope], np.zeros(len(allowed), bool)
        (images,), starts = allowed.nonzero(), table.starts
        # One such row is enough, so each round looks at more rows of only the undecided images.
        for first, last in zip(_ROUND_STARTS, (*_ROUND_STARTS[1:], table.size), strict=True):
            begins = starts.take(images) + first
            counts = (starts[1:].take(images) - begins).clip(0, max(last - first, 0))
            if not counts.any():
                break
            rows = self._rows_within(match, concat_ranges(begins, counts)[0], radius, lower=False)
            found[table.owners(rows)] = True
            images = images[~found.take(images)]
        return found

    def distance_bounds(self, match: Match, rows: Ints, lower: bool) -> Floats:
        """Return a lower or an upper bound of each row's distance, or infinity if ineligible."""
        self._context.check_cancel()
        if rows is not self._cached_rows:
            self._cached_rows, self._cached_proxies = rows, {}
        bounds = self._by_cells[match].distance_bounds(rows, lower, self._cached_proxies)
        if (allowed := eligible(match, self._pack.blobs, rows)) is not None:
            bounds[~allowed] = np.inf
        return np.maximum(bounds, 0, out=bounds)

    def _radii_for(self, finder: EmbeddingFinder, radii: Radii) -> Radii:
        """Return the radii of those matches that a finder serves."""
        return {x: radius for x, radius in radii.items() if self._by_embedding.get(x) is finder}

    def _cost_starting_with(self, match: Match, radii: Radii) -> float:
        if finder := self._by_embedding.get(match):
            return finder.cost(self._radii_for(finder, radii))
        return self._by_cells[match].cost(radii[match])

    def _rows_within(self, match: Match, rows: Ints, radius: float, lower: bool) -> Ints:
        """Keep the rows whose distance has a lower (or else an upper) bound within `radius`."""
        if finder := self._by_embedding.get(match):
            return finder.rows_within([{match: radius}], rows, lower)[0]
        return self._by_cells[match].rows_within(rows, radius, lower)

    def _images_within(self, radii: Radii, checked: Container[Match], rows: Ints) -> Ints:
        """Filter rows by the radii not yet `checked`, and return the image of each one left."""
        for match, radius in radii.items():
            if match not in checked:
                rows = self._rows_within(match, rows, radius, lower=True)
        return self._pack.tables[match.scope].owners(rows)


def _mark(mask: Mask, images: Ints, times: int = 1) -> Mask:
    """Set a mask for the images that occur at least `times` times in `images`, and return it."""
    mask[images if times == 1 else np.bincount(images, minlength=len(mask)) >= times] = True
    return mask
