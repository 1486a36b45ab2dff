"""The shortcut for a query that is a single match without an embedding.

An image's score is then that of its nearest row, so its other rows need not be read. Scoring an
image by only some of its rows can't give too high a score, so that also gives a valid threshold.
"""

import numpy as np

from blobsql.engine.batch import batches_of_rows
from blobsql.engine.candidates import CellFinder
from blobsql.engine.pack import Pack
from blobsql.engine.scoring import Scorer
from blobsql.engine.tuning import Context
from blobsql.language.plan import Match
from blobsql.model.arrays import Ints, Mask

_MARGIN = 1 - 1e-9  # allows for the rounding of scores


def nearest_rows(
    match: Match, pack: Pack, allowed: Mask, k: int | None, threshold: float, context: Context
) -> "Ints | None":
    """Return candidate rows that include the nearest row of each of the top `k` allowed images.

    Images that score under `threshold` may be left out. Return None if no distance is found that
    the top k lie within, as when most images score 0.
    """
    finder, radius = CellFinder(match, pack, context), match.curve.distance_at(threshold)
    wanted = min(k or len(pack), len(pack))
    count, growth = 2 * wanted, context.tuning.nearest_rows_growth

    def radius_from(slots: Ints) -> float:
        """Score some slots, and return the distance of the k-th best image among them."""
        each = batches_of_rows(pack, match, finder.cells.rows.take(slots))
        found = (Scorer(batch, context).image_scores(match)[0] for batch in each)
        scores = np.concatenate([np.zeros(wanted), *found])
        scores.partition(-wanted)
        return match.curve.distance_at(scores[-wanted] * _MARGIN)

    def is_allowed(slots: Ints) -> Mask:
        return allowed.take(finder.cells.images.take(slots))

    if count < len(pack) and (radius == np.inf or finder.cost(radius) > context.tuning.few_slots):
        slots = finder.nearest(count, allowed)
        radius = min(radius, radius_from(slots[is_allowed(slots)]))
    if radius == np.inf:
        return None
    slots, lower_bounds = finder.candidates(radius, allowed)
    kept = is_allowed(slots)
    # While there are many candidates, the nearest of them shrink the radius for the others.
    while len(slots := slots[kept]) > count * growth:
        lower_bounds = lower_bounds[kept]
        radius = min(radius, radius_from(slots.take(lower_bounds.argpartition(count)[:count])))
        kept, count = lower_bounds <= radius, count * growth
    return finder.cells.rows.take(slots)
