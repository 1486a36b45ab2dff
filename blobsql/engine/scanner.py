"""Range queries on one pack: which images may have a row within some distance of an example."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import eligible
from blobsql.engine.candidates import CellFinder, Radii
from blobsql.engine.pack import Pack
from blobsql.engine.tuning import Context
from blobsql.language.plan import Match
from blobsql.model.arrays import Floats, Ints, Mask


class RangeQuery(NamedTuple):
    """Asks for the images that have at least `min_rows` rows, each within all the radii."""

    radii: Radii
    min_rows: int = 1


class Scanner:
    """Answers questions about those of some matches that have no embedding, by cells and proxies.

    Distances are weighted, and `allowed` is a mask of the pack's images.
    """

    def __init__(self, pack: Pack, matches: Iterable[Match], context: Context) -> None:
        self._pack, self._context = pack, context
        self._finders = {x: CellFinder(x, pack, context) for x in matches if x.has_cells}
        self._cached_rows: Ints | None = None
        self._cached_proxies: dict[str, Floats] = {}  # of those rows, by feature

    def nearest(self, match: Match, count: int, allowed: Mask) -> Mask:
        """Return about `count` allowed images that are approximately the nearest to an example."""
        finder = self._finders[match]
        images = finder.cells.images.take(finder.nearest(count, allowed))
        return _mark(np.zeros(len(allowed), bool), images) & allowed

    def cost(self, radii: Radii) -> float:
        """Estimate the cost of finding all the pack's rows that are within some radii."""
        return min(self._finders[match].cost(radius) for match, radius in radii.items())

    def satisfying_any(self, queries: Sequence[RangeQuery], allowed: Mask) -> Mask:
        """Return the allowed images that may satisfy at least one of the queries.

        For each query, the cheapest match finds candidate rows and the other matches filter them.
        """
        found = np.zeros(len(allowed), bool)
        for radii, min_rows in queries:
            first, *others = radii
            if others:
                first, *others = sorted(radii, key=lambda x: self._finders[x].cost(radii[x]))
            cells = self._finders[first].cells
            slots, _ = self._finders[first].candidates(radii[first], allowed & ~found)
            if others:
                rows = cells.rows.take(slots)
                for match in others:
                    rows = self._finders[match].rows_within(rows, radii[match], lower=True)
                images = self._pack.tables[first.scope].owners(rows)
            else:
                images = cells.images.take(slots)
            _mark(found, images, min_rows)
        return found & allowed

    def surely_within(self, match: Match, radius: float, allowed: Mask) -> Mask:
        """Return the allowed images that are certain to have a row within `radius`."""
        table, found = self._pack.tables[match.scope], np.zeros(len(allowed), bool)
        (images,) = allowed.nonzero()
        # One such row is enough, so each round looks at more rows of only the undecided images.
        for first, last in table.rounds():
            rows, _ = table.rows_between(images, first, last)
            if not len(rows):
                break
            rows = self._finders[match].rows_within(rows, radius, lower=False)
            found[table.owners(rows)] = True
            images = images[~found.take(images)]
        return found

    def distance_bounds(self, match: Match, rows: Ints, lower: bool) -> Floats:
        """Return a lower or an upper bound of each row's distance, or infinity if ineligible."""
        self._context.check_cancel()
        if rows is not self._cached_rows:
            self._cached_rows, self._cached_proxies = rows, {}
        bounds = self._finders[match].distance_bounds(rows, lower, self._cached_proxies)
        if (allowed := eligible(match, self._pack.blobs, rows)) is not None:
            bounds[~allowed] = np.inf
        return np.maximum(bounds, 0, out=bounds)


def _mark(mask: Mask, images: Ints, times: int = 1) -> Mask:
    """Set a mask for the images that occur at least `times` times in `images`, and return it."""
    mask[images if times == 1 else np.bincount(images, minlength=len(mask)) >= times] = True
    return mask
