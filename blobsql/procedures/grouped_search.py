"""Find the top k images of each of many groups, without scoring every image.

The best few images overall usually include the top k of most groups. So it searches for those, and
then again among the groups that got fewer than k, which are ever fewer.
"""

from collections.abc import Callable

import numpy as np

from blobsql.model.arrays import Ints, is_in
from blobsql.store.index.local import Ranking

_RESULTS_PER_WANTED = 1.5  # a search asks for this many times the images that its groups need
_SPARE = 100  # and this many more, which cost less than another search
_GROWTH = 8  # times more, after a search whose results crowded into a few groups
_MAX_SHARE = 1 / 8  # to rank more than this share of the images, it is quicker to rank them all


def best_of_groups(
    rank: Callable[[Ints, int | None], Ranking], ids: Ints, groups: Ints, k: int | None
) -> tuple[Ranking, Ints, Ints]:
    """Return each group's best `k` images (all if None), with the group and the rank of each.

    Image `ids[n]` is in the group numbered `groups[n]`, from 0. `rank(some, count)` returns the
    best `count` of some images. The results are in order of group, then rank.
    """
    rankings, numbers, ranks = list[Ranking](), list[Ints](), list[Ints]()
    surplus = _RESULTS_PER_WANTED
    while len(ids) or not rankings:
        sizes = np.bincount(groups)
        count = k and int(surplus * k * np.count_nonzero(sizes)) + _SPARE
        if k and count and count >= _MAX_SHARE * len(ids):
            count = None
        found = rank(ids, count)
        group, places = _places_by_group(found.image_ids, ids, groups)
        within = np.arange(len(group)) - group.searchsorted(group) + 1

        # A group that has k results has its best k. So have all, if no image was left out.
        done = np.ones(len(sizes), bool)
        if k and len(found.image_ids) == count:
            done = np.bincount(group, minlength=len(sizes)) >= np.minimum(sizes, k)
        kept = done[group] & (within <= (len(within) if k is None else k))
        rankings.append(found.take(places[kept]))
        numbers.append(group[kept])
        ranks.append(within[kept])

        waiting = ~done[groups]
        if 2 * np.count_nonzero(waiting) > len(ids):
            surplus *= _GROWTH
        ids, groups = ids[waiting], groups[waiting]
    order = np.concatenate(numbers).argsort(kind="stable")
    every = Ranking.concatenate(rankings)
    return every.take(order), np.concatenate(numbers)[order], np.concatenate(ranks)[order]


def _places_by_group(ranked: Ints, ids: Ints, groups: Ints) -> tuple[Ints, Ints]:
    """Return each distinct pair of a group and a place in `ranked` that its image has, sorted."""
    found, by_id = is_in(ids, ranked), ranked.argsort()
    places = by_id[ranked.searchsorted(ids[found], sorter=by_id)]
    return np.divmod(np.unique(groups[found] << 32 | places), 1 << 32)
