"""The search loop, which finds the exact top k images for a plan.

Each pack is searched in chunks of growing size, starting with the images that look best. For each
chunk:

1. the k-th best score so far is the threshold;
2. the index filters out the images that can't reach the threshold;
3. the remaining candidates are scored exactly, from the highest upper bound down, which raises the
   threshold for the next chunk.

For a plan with embeddings, or with only labels and conditions, `image_bounds` both orders and
filters the images. For any other plan, cells do: its first chunks are images near an example
(seeds), and a single term reads only its nearest rows.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from time import perf_counter
from typing import NamedTuple

import numpy as np

from blobsql.engine import best_rows
from blobsql.engine.batch import batches, batches_of_rows
from blobsql.engine.filters import Clause, Filters, clause_cost
from blobsql.engine.image_bounds import ImageBounds, PlanBounds
from blobsql.engine.known_bounds import Cache
from blobsql.engine.pack import Pack
from blobsql.engine.proxy_bounds import ProxyBounds
from blobsql.engine.scanner import Scanner
from blobsql.engine.scoring import Scored, score
from blobsql.engine.single_term import nearest_rows
from blobsql.engine.top_k import TopK
from blobsql.engine.tuning import DEFAULT_TUNING, CancelCheck, Context, Tuning
from blobsql.language.plan import Match, Plan, matches
from blobsql.model.arrays import Ints, Mask, is_in

_MARGIN = 1e-9  # allows for the rounding of scores, and for that of undoing weights


class Selection(NamedTuple):
    """The images to search: those `among` some ids (all if None), except those in `exclude`.

    For paging, `after` is the score and id of a result. Only what ranks below it is returned.
    """

    among: "Ints | None" = None
    exclude: "Ints | None" = None
    after: tuple[float, int] | None = None

    def mask(self, pack: Pack) -> Mask:
        """Return which of a pack's images are selected and not hidden."""
        allowed = np.ones(len(pack), bool) if self.among is None else is_in(pack.ids, self.among)
        allowed.put(pack.hidden, False)
        return allowed if self.exclude is None else allowed & ~is_in(pack.ids, self.exclude)


class Stages:
    """A search's profile: for each stage, the images that it kept and the seconds that it took."""

    def __init__(self) -> None:
        self.totals: dict[str, tuple[int, float]] = {}
        self._since = perf_counter()

    def end(self, stage: str, images: int) -> None:
        """Add `images`, and the time since the previous call, to a stage's totals."""
        now = perf_counter()
        self.add(stage, images, now - self._since)
        self._since = now

    def add(self, stage: str, images: int, seconds: float) -> None:
        """Add to a stage's totals."""
        count, taken = self.totals.get(stage, (0, 0))
        self.totals[stage] = (count + images, taken + seconds)


def search(
    plan: Plan,
    packs: Sequence[Pack],
    k: int | None,
    min_score: float,
    selection: Selection,
    check_cancel: CancelCheck,
    stages: Stages,
    tuning: Tuning = DEFAULT_TUNING,
    cache: Cache | None = None,
) -> Scored:
    """Return the best `k` (all if None) of the selected images that score at least `min_score`.

    `cache` holds what earlier searches have learned about embeddings, and gains what this one does.
    """
    top, context = TopK(k, min_score, plan, selection.after), Context(check_cancel, tuning)
    shared = PlanBounds(plan, any(x.ranks_blobs for x in packs), cache)
    selectivity, done = _Selectivity(), 0
    # The largest pack goes first, since it gives the highest threshold for the others.
    for pack in sorted(packs, key=len, reverse=True) if k != 0 else []:
        each = _PackSearch(plan, pack, selection, top, selectivity, context, stages)
        if not each.worth_filtering(each.selected_count):
            each.score_all(cache)
        elif shared.parts or not shared.has_cells:
            each.search_by_bounds(ImageBounds(shared, pack, context), done)
        elif not each.search_single_term():
            each.search_by_cells()
        done += each.selected_count
    return top.ranking()


class _PackSearch:
    """The search of one pack."""

    def __init__(
        self,
        plan: Plan,
        pack: Pack,
        selection: Selection,
        top: TopK,
        selectivity: "_Selectivity",
        context: Context,
        stages: Stages,
    ) -> None:
        self._plan, self._top, self._context, self._stages = plan, top, context, stages
        self._pack, self._selectivity, self.selected = pack, selectivity, selection.mask(pack)
        self.selected_count = _count(self.selected)
        images, rows = len(self.selected), pack.tables["blob"].size
        self._few_images = context.tuning.few_rows * (images / rows if rows > images else 1)
        stages.end("selected", self.selected_count)

    def worth_filtering(self, count: int) -> bool:
        """Return whether the index may rule out enough of `count` images to repay its use."""
        top = self._top
        most_are_results = count <= 2 * (top.k or count) and top.threshold <= 0
        return count > self._few_images and self._pack.indexed and not most_are_results

    def score(self, images: Ints, bounds: ImageBounds | None = None) -> None:
        """Score these images exactly, and update the top k and any `bounds`."""
        for batch in batches(self._pack, images, self._plan) if len(images) else ():
            threshold = bounds.scoring_threshold(self._threshold) if bounds else self._threshold
            scored = score(self._plan, batch, self._context, threshold)
            self._top.add(scored)
            if bounds:
                bounds.record(batch.images, scored, threshold)
        self._stages.end("scored", len(images))

    def score_all(self, cache: Cache | None) -> None:
        """Score every selected image exactly, and update the top k."""
        plan, pack, context = self._plan, self._pack, self._context
        (images,) = self.selected.nonzero()
        if cache is None or not best_rows.applies(plan, pack, len(images)):
            self.score(images)
            return
        for batch in best_rows.reduced_batches(plan, pack, images, cache, context.check_cancel):
            self._top.add(score(plan, batch, context))
        self._stages.end("scored", len(images))

    def search_by_bounds(self, bounds: ImageBounds, done: int) -> None:
        """Search by bounds of whole images, after `done` images of other packs."""
        top, growth = self._top, self._context.tuning.chunk_growth
        batch_size = (top.k or self.selected_count) * 5 // 4 + 1
        if top.k and not top.full:
            bounds.prepare(self.selected.nonzero()[0])
        size = max(batch_size, growth * done)
        for chunk in self._best_first(bounds, self.selected, size, growth):
            # Even the first chunk is tightened, so that the next search knows it from the rest.
            chunk = bounds.tighten(chunk, self._threshold, self._few_images * top.full)
            if bounds.shared.has_cells and self.worth_filtering(len(chunk)):
                chunk = self._filter(self._mask_of(chunk))
            self._stages.end("bounds", len(chunk))
            if len(chunk) <= 2 * batch_size:
                self.score(chunk, bounds)
            else:
                for some in self._best_first(bounds, self._mask_of(chunk), 2 * batch_size, 3):
                    self.score(some, bounds)
        bounds.save()

    def search_by_cells(self) -> None:
        """Search ever larger chunks of images near the examples, and then all the other images.

        A higher threshold makes the last chunk cheaper, so seeds go on while they cost less.
        """
        top, tuning, count = self._top, self._context.tuning, self.selected_count
        waiting, size = self.selected, (top.k or count) * tuning.seeds_per_result
        while 2 * size < count and self.worth_filtering(count):
            if top.full and self._filter_cost() <= size * tuning.seed_cost:
                break
            seeds = self._filters.seeds(size, waiting)
            self._stages.end("guessed", _count(seeds))
            self._search_chunk(seeds)
            waiting, size = waiting & ~seeds, size * 6
        self._search_chunk(waiting)

    def search_single_term(self) -> bool:
        """Search the whole pack by the shortcut for one match. Return False if it doesn't apply."""
        match, pack, top = self._plan, self._pack, self._top
        if not isinstance(match, Match) or match.constant or top.after:
            return False
        rows = nearest_rows(match, pack, self.selected, top.k, self._threshold, self._context)
        if rows is None:
            return False
        for batch in batches_of_rows(pack, match, rows):
            self._stages.end("cells", len(batch.images))
            top.add(score(match, batch, self._context))
            self._stages.end("scored", len(batch.images))
        return True

    @property
    def _threshold(self) -> float:
        return self._top.threshold - _MARGIN

    @cached_property
    def _scanner(self) -> Scanner:
        return Scanner(self._pack, matches(self._plan), self._context)

    @cached_property
    def _filters(self) -> Filters:
        return Filters(self._plan, self._pack, self._scanner)

    def _best_first(
        self, bounds: ImageBounds, waiting: Mask, size: int, growth: int
    ) -> Iterator[Ints]:
        """Yield ever more of the images with the highest bounds, while any may reach the top k."""
        while len(images := bounds.possible(waiting, self._threshold)):
            upper = bounds.upper(images)
            kept = self._top.may_enter(upper, self._pack.ids.take(images))
            images, upper = images[kept], upper[kept]
            if len(images) <= 2 * size:
                yield images
                return
            best = np.sort(images.take((-upper).argpartition(size)[:size]))
            waiting, size = waiting.copy(), size * growth
            waiting[best] = False
            yield best

    def _search_chunk(self, chunk: Mask) -> None:
        """Filter some images by cells, score the candidates, and update the top k."""
        if not self.worth_filtering(_count(chunk)):
            self.score(chunk.nonzero()[0])
        elif len(candidates := self._filter(chunk)) > self._few_images:
            self._score_by_proxies(candidates)
        else:
            self.score(candidates)

    def _filter_cost(self) -> float:
        """Estimate the cost of filtering the whole pack at the present threshold."""
        return min(map(clause_cost, self._filters.clauses(self._threshold)), default=np.inf)

    def _filter(self, images: Mask) -> Ints:
        """Apply one clause after another until few images are left, and return those."""
        clauses, count = self._filters.clauses(self._threshold), _count(images)
        for number in self._selectivity.order(clauses):
            if count <= self._few_images:
                break
            images = self._filters.apply(clauses[number], images)
            before, count = count, _count(images)
            self._selectivity.record(number, before, count)
        self._stages.end("cells", count)
        return images.nonzero()[0]

    def _score_by_proxies(self, candidates: Ints) -> None:
        """Score candidates from the highest upper bound down, until none can reach the top k."""
        bounds = ProxyBounds(self._scanner, self._threshold, self._context)
        upper = np.concatenate(
            [bounds.upper(self._plan, x) for x in batches(self._pack, candidates, self._plan)]
        )
        self._stages.end("bounds", _count(upper >= self._threshold))
        size = (self._top.k or len(candidates)) * 3 // 2 + 1
        while len(kept := (upper >= self._threshold).nonzero()[0]) > 2 * size:
            kept = kept[(-upper[kept]).argpartition(size)]
            self.score(candidates[kept[:size]])
            candidates, upper, size = candidates[kept[size:]], upper[kept[size:]], size * 3
        self.score(candidates[kept])

    def _mask_of(self, images: Ints) -> Mask:
        """Return a mask of the pack in which only these images are set."""
        mask = np.zeros(len(self._pack), bool)
        mask[images] = True
        return mask


class _Selectivity:
    """The share of images that each of a plan's clauses ruled out when it was last applied."""

    def __init__(self) -> None:
        self._shares: dict[int, float] = {}

    def order(self, clauses: list[Clause]) -> list[int]:
        """Return the clauses' numbers, from the lowest cost for each image ruled out."""
        return sorted(
            range(len(clauses)), key=lambda n: clause_cost(clauses[n]) / self._shares.get(n, 1)
        )

    def record(self, number: int, before: int, after: int) -> None:
        """Note that a clause left `after` of `before` images."""
        self._shares[number] = (before - after + 1) / (before + 2)


def _count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))
