"""The search of a query that is one match, found by cells.

An image's score is then that of its nearest row, and its other rows need never be read. Scoring
an image by only some of its rows can't give it too much, so such scores also set a floor.
"""

import numpy as np

from blobsql.engine.batch import Pulse, split_rows
from blobsql.engine.candidates import CellFinder
from blobsql.engine.pack import Pack
from blobsql.engine.scoring import Scorer
from blobsql.language.plan import Match
from blobsql.model.arrays import Ints, Mask

_TRIED = 2  # rows scored to set the floor, for each image wanted
_GROWTH = 5  # of each further trial, which is made while so many times its rows are left
_CHEAP = 4096  # slots that are searched sooner than a trial is made
_MARGIN = 1 - 1e-9  # allows for `settled`


def deciding_rows(
    match: Match, pack: Pack, allowed: Mask, k: int | None, floor: float, pulse: Pulse
) -> "Ints | None":
    """Return some rows, among them the nearest of the best `k` allowed images that reach `floor`.

    Return None if it finds no distance that those are within, as when most images score 0.
    """
    finder, limit = CellFinder(match, pack, pulse), match.curve.distance_at(floor)
    wanted = min(k or len(pack), len(pack))
    count = wanted * _TRIED

    def reach(slots: Ints) -> float:
        """Return a distance that the best images, and all that tie with them, are within."""
        batches = split_rows(pack, match, finder.cells.rows.take(slots))
        each = (Scorer(batch, pulse).term(match, 0)[0] for batch in batches)
        scores = np.concatenate([np.zeros(wanted), *each])
        scores.partition(-wanted)
        return match.curve.distance_at(scores[-wanted] * _MARGIN)

    def chosen(slots: Ints) -> Mask:
        return allowed.take(finder.cells.images.take(slots))

    if count < len(pack) and (limit == np.inf or finder.cost(limit) > _CHEAP):
        slots = finder.nearest(count, allowed)
        limit = min(limit, reach(slots[chosen(slots)]))
    if limit == np.inf:
        return None
    slots, bounds = finder.candidates(limit, allowed)
    kept = chosen(slots)
    while len(slots := slots[kept]) > count * _GROWTH:
        bounds = bounds[kept]
        limit = min(limit, reach(slots.take(bounds.argpartition(count)[:count])))
        kept, count = bounds <= limit, count * _GROWTH
    return finder.cells.rows.take(slots)
