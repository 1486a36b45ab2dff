"""The search loop, which finds the exact top k images for a plan.

Each pack is searched in chunks of growing size. For each chunk:

1. the k-th best score so far is the threshold;
2. the index filters out the images that can't reach the threshold;
3. the remaining candidates are scored exactly, which raises the threshold for the next chunk.

That suffices for any plan. A plan without embeddings has three shortcuts, because cells can say
which images are near an example: its first chunks are such images (seeds), its candidates are
scored from the highest upper bound down, and a single term reads only its nearest rows.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from math import ceil
from threading import Lock
from time import perf_counter
from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import batches, batches_of_rows
from blobsql.engine.bounds import Bounds
from blobsql.engine.candidates import embedding_part
from blobsql.engine.filters import Clause, Filters, clause_cost
from blobsql.engine.pack import Pack
from blobsql.engine.scanner import Scanner
from blobsql.engine.scoring import Scored, score
from blobsql.engine.single_term import nearest_rows
from blobsql.engine.threads import Job, JobRunner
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
        self._since, self._lock = perf_counter(), Lock()

    def end(self, stage: str, images: int) -> None:
        """Add `images`, and the time since the previous call, to a stage's totals."""
        with self._lock:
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
) -> Scored:
    """Return the best `k` (all if None) of the selected images that score at least `min_score`."""
    top, runner = TopK(k, min_score, plan, selection.after), JobRunner(check_cancel)
    context = Context(runner.check_cancel, tuning)
    # The largest pack goes first, since it gives the highest threshold for the others.
    packs = sorted(packs, key=len, reverse=True) if k != 0 else []
    searches = deque(_PackSearch(plan, x, selection, top, context, stages) for x in packs)
    chunks = _Chunks(plan, searches, top, tuning)
    runner.run(chunks.jobs(), chunks.worth_a_second_thread)
    return top.ranking()


class _Chunks:
    """Divides a search into chunks. Each is chosen only when needed, by what has been found."""

    def __init__(
        self, plan: Plan, searches: deque["_PackSearch"], top: TopK, tuning: Tuning
    ) -> None:
        self._searches, self._top, self._tuning = searches, top, tuning
        self._selectivity = _Selectivity()
        self._done, self._left = 0, sum(x.selected_count for x in searches)  # images
        scopes = [match.scope for match in matches(plan) if embedding_part(match)]
        self._has_embeddings = bool(scopes)
        comparisons = sum(x.pack.tables[scope].size for x in searches for scope in scopes)
        per_image = max(comparisons / max(sum(len(x.pack) for x in searches), 1), 1)
        self._rows_per_image = per_image / max(len(scopes), 1)
        self._min_size = max(2 * (top.k or self._left), int(tuning.min_chunk / per_image))
        self._max_size = ceil(tuning.max_chunk / per_image)

    def jobs(self) -> Iterator[Job]:
        """Yield a job for each chunk of each pack."""
        while self._searches:
            search = self._searches.popleft()  # so that its working memory is freed once it is done
            if not search.search_single_term():
                chunks = self._in_order if self._has_embeddings else self._seeds_first
                yield from (partial(self._search, search, chunk) for chunk in chunks(search))

    def worth_a_second_thread(self) -> bool:
        """Return whether the threshold has settled, and enough embeddings are left to share."""
        tuning, rows = self._tuning, self._rows_per_image
        settled = self._done * rows >= tuning.rows_before_second_thread or not self._top.k
        enough = self._left * rows >= tuning.rows_for_second_thread
        return self._has_embeddings and settled and enough

    def _search(self, search: "_PackSearch", chunk: Mask) -> None:
        search.search_chunk(chunk, self._min_size, self._selectivity)
        self._done += _count(chunk)

    def _in_order(self, search: "_PackSearch") -> Iterator[Mask]:
        """Yield a pack's images in order, each chunk twice as large as all before it together.

        Such a chunk has about 2k images that beat the threshold, however large it is.
        """
        (waiting,) = search.selected.nonzero()
        while len(waiting):
            size = min(max(self._min_size, 2 * self._done), self._max_size)
            size = size if size * 1.5 < len(waiting) else len(waiting)
            images, waiting, self._left = waiting[:size], waiting[size:], self._left - size
            yield search.mask_of(images)

    def _seeds_first(self, search: "_PackSearch") -> Iterator[Mask]:
        """Yield ever larger chunks of images near the examples, and then all the other images.

        A higher threshold makes the last chunk cheaper, so seeds go on while they cost less.
        """
        top, tuning, count = self._top, self._tuning, search.selected_count
        waiting, size = search.selected, (top.k or count) * tuning.seeds_per_result
        while 2 * size < count and search.worth_filtering(count):
            if top.full and search.filter_cost() <= size * tuning.seed_cost:
                break
            seeds = search.seeds(size, waiting)
            waiting, size = waiting & ~seeds, size * 6
            yield seeds
        yield waiting


class _PackSearch:
    """The search of one pack. Two threads may search different chunks of it at once."""

    def __init__(
        self,
        plan: Plan,
        pack: Pack,
        selection: Selection,
        top: TopK,
        context: Context,
        stages: Stages,
    ) -> None:
        self._plan, self._top, self._context, self._stages = plan, top, context, stages
        self.pack, self.selected = pack, selection.mask(pack)
        self.selected_count = _count(self.selected)
        images, rows = len(self.selected), pack.tables["blob"].size
        self._few_images = context.tuning.few_rows * (images / rows if rows > images else 1)
        stages.end("selected", self.selected_count)

    def search_chunk(self, chunk: Mask, batch_size: int, selectivity: "_Selectivity") -> None:
        """Filter some images, score the candidates, and update the top k.

        `batch_size` is how many candidates are worth scoring before the rest are filtered again.
        """
        if not self.worth_filtering(_count(chunk)):
            self._score(chunk.nonzero()[0])
            return
        candidates = self._filter(chunk, selectivity)
        if len(candidates) > self._few_images and self._scanner.bounds_every_match:
            self._score_best_first(candidates)
        else:
            self._score_in_order(candidates, batch_size, selectivity)

    def search_single_term(self) -> bool:
        """Search the whole pack by the shortcut for one match. Return False if it doesn't apply."""
        match, pack, top = self._plan, self.pack, self._top
        if not isinstance(match, Match) or match.constant or embedding_part(match) or top.after:
            return False
        if not self.worth_filtering(self.selected_count):
            return False
        rows = nearest_rows(match, pack, self.selected, top.k, self._threshold, self._context)
        if rows is None:
            return False
        for batch in batches_of_rows(pack, match, rows):
            self._stages.end("cells", len(batch.images))
            top.add(score(match, batch, self._context))
            self._stages.end("scored", len(batch.images))
        return True

    def worth_filtering(self, count: int) -> bool:
        """Return whether the index may rule out enough of `count` images to repay its use."""
        top = self._top
        most_are_results = count <= 2 * (top.k or count) and top.threshold <= 0
        return count > self._few_images and self.pack.indexed and not most_are_results

    def filter_cost(self) -> float:
        """Estimate the cost of filtering the whole pack at the present threshold."""
        return min(map(clause_cost, self._filters.clauses(self._threshold)), default=np.inf)

    def seeds(self, count: int, allowed: Mask) -> Mask:
        """Choose about `count` of the allowed images that are likely to score well."""
        seeds = self._filters.seeds(count, allowed)
        self._stages.end("guessed", _count(seeds))
        return seeds

    def mask_of(self, images: Ints) -> Mask:
        """Return a mask of the pack in which only these images are set."""
        mask = np.zeros(len(self.pack), bool)
        mask[images] = True
        return mask

    @property
    def _threshold(self) -> float:
        return self._top.threshold - _MARGIN

    @cached_property
    def _scanner(self) -> Scanner:
        return Scanner(self.pack, matches(self._plan), self._context)

    @cached_property
    def _filters(self) -> Filters:
        return Filters(self._plan, self.pack, self._scanner)

    def _filter(self, images: Mask, selectivity: "_Selectivity") -> Ints:
        """Apply one clause after another until few images are left, and return those."""
        clauses, count = self._filters.clauses(self._threshold), _count(images)
        for number in selectivity.order(clauses):
            if count <= self._few_images:
                break
            images = self._filters.apply(clauses[number], images)
            before, count = count, _count(images)
            selectivity.record(number, before, count)
        self._stages.end("cells", count)
        return images.nonzero()[0]

    def _score_in_order(self, candidates: Ints, size: int, selectivity: "_Selectivity") -> None:
        """Score candidates. While they are many, score `size` of them and filter the rest again.

        They are many when a chunk is far better than all before it.
        """
        while len(candidates) > 4 * size:
            threshold = self._threshold
            self._score(candidates[:size])
            candidates, size = candidates[size:], 4 * size
            if self._threshold > threshold:
                candidates = self._filter(self.mask_of(candidates), selectivity)
        self._score(candidates)

    def _score_best_first(self, candidates: Ints) -> None:
        """Score candidates from the highest upper bound down, until none can reach the top k."""
        bounds = Bounds(self._scanner, self._threshold, self._context)
        upper = np.concatenate(
            [bounds.upper(self._plan, x) for x in batches(self.pack, candidates, self._plan)]
        )
        self._stages.end("bounds", _count(upper >= self._threshold))
        size = (self._top.k or len(candidates)) * 3 // 2 + 1
        while len(kept := (upper >= self._threshold).nonzero()[0]) > 2 * size:
            kept = kept[(-upper[kept]).argpartition(size)]
            self._score(candidates[kept[:size]])
            candidates, upper, size = candidates[kept[size:]], upper[kept[size:]], size * 3
        self._score(candidates[kept])

    def _score(self, images: Ints) -> None:
        """Score these images exactly, and update the top k."""
        for batch in batches(self.pack, images, self._plan):
            self._top.add(score(self._plan, batch, self._context, self._threshold))
        self._stages.end("scored", len(images))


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
