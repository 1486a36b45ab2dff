"""Drive an ingest: skip what is stored, keep the workers fed, and commit in batches."""

import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from blobsql.errors import SetupError, UsageError
from blobsql.library import filing
from blobsql.library.inspecting import inspected
from blobsql.library.sources import Entry, Failure, Item, digest_of
from blobsql.library.walking import Skipped
from blobsql.library.workers import Workers, cores
from blobsql.model.recipe import Recipe
from blobsql.store import catalog, keys
from blobsql.store.session import Writer
from blobsql.store.writing import Arrival, Content
from blobsql.text import quoted
from blobsql.vision import recipes

if TYPE_CHECKING:
    from distributed import Client


_LOOKED_UP = 4096  # items at once, unless they hold more bytes than this:
_HELD_BYTES = 2**26
_LEAST_WEIGHT = 2**14  # what a file counts for, which bounds the copies that wait
_HASHED_BYTES = 2**28  # read in one go, while the workers get nothing new
_CHUNK = 8  # pictures in a task
_AHEAD = 12  # tasks waiting for each worker, enough to last while a batch is committed
_BATCH, _BATCH_SECONDS = 256, 3  # a commit comes after this many new pictures, or this long


@dataclass(frozen=True)
class Settings:
    """How to ingest. `recipe` and `options` make a new collection, or must suit the one there."""

    collection: str = catalog.DEFAULT
    recipe: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    gps: bool = False
    jobs: int | None = None
    executor: "Executor | Client | None" = None
    isolated: bool = False  # use worker processes even for a few pictures


class Outcome(NamedTuple):
    """What became of the input at `place`: "added", "unchanged", "moved", "skipped" or "failed"."""

    place: int
    key: str
    status: str
    image_id: int | None = None
    failure: Failure | None = None
    skipped: str | None = None
    later_pages: int = 0


class _Placed(NamedTuple):
    place: int
    item: Item


def run(session: Writer, items: Generator[Entry], settings: Settings) -> Generator[Outcome]:
    """Ingest items, yielding each one's outcome once it is stored. Outcomes come in any order."""
    with closing(items), closing(_Ingest(session, settings)) as ingest:
        for start, group in _groups(items):
            yield from ingest.take(start, group)
        yield from ingest.finish()


def _groups(
    items: Iterable[Entry],
) -> Iterator[tuple[int, list[Entry]]]:
    group: list[Entry] = []
    start = held = 0
    for item in items:
        group.append(item)
        if isinstance(item, Item) and item.digest:
            held += item.size
        if len(group) == _LOOKED_UP or held > _HELD_BYTES:
            yield start, group
            start, group, held = start + len(group), [], 0
    yield start, group


def _portions(waiting: list[_Placed]) -> Iterator[list[_Placed]]:
    ends = accumulate(item.size for _, item in waiting)
    for _, some in groupby(waiting, lambda _: next(ends) // _HASHED_BYTES):
        yield list(some)


class _Ingest:
    def __init__(self, session: Writer, settings: Settings) -> None:
        if settings.jobs is not None and settings.jobs < 1:
            raise UsageError(f"jobs can't be {settings.jobs}", hint="Use 1 or more.")
        self._session, self._settings, self._collection = session, settings, settings.collection
        catalog.check_version(session)  # again, since a connection may outlive an upgrade
        stored = catalog.stored_recipe(session, settings.collection)
        self._recipe, self._exists = _chosen(stored, settings), stored is not None
        self._workers: Workers | None = None
        self._ahead = 0
        self._under_way: dict[int, list[_Placed]] = {}  # each item with its copies, by its id()
        self._held = 0  # bytes of those that are in memory
        self._batch: list[tuple[int, Arrival]] = []
        self._described = 0  # how many of the batch are new pictures
        self._committed = time.monotonic()
        self._unsettled = False

    def take(self, start: int, group: list[Entry]) -> Iterator[Outcome]:
        stamps = [x.stamp for x in group if isinstance(x, Item)]
        done = keys.by_stamp(self._session, self._collection, stamps)
        waiting = []
        for place, item in enumerate(group, start):
            if isinstance(item, Item) and item.stamp not in done:
                item = inspected(item, self._settings.gps)
            if isinstance(item, Skipped):
                yield Outcome(place, item.path, "skipped", skipped=item.reason)
            elif isinstance(item, Failure):
                yield Outcome(place, item.path, "failed", None, item)
            elif image := done.get(item.stamp):
                yield Outcome(place, item.key, "unchanged", image, None)
            else:
                waiting.append(_Placed(place, item))
        for some in _portions(waiting):
            self._unsettled = True
            yield from self._work_on(self._unknown(some), start == 0 and len(group) <= _CHUNK)

    def finish(self) -> Iterator[Outcome]:
        while self._workers:
            yield from self._commit_if_due()
            yield from self._collect()
        self.close()
        if self._unsettled:
            yield from self._commit(settle=True)

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()

    def _unknown(self, waiting: list[_Placed]) -> list[list[_Placed]]:
        """Put stored content in the batch, and return each other item followed by its copies."""
        # Content of a new size is new. It needs no hash yet, so only its worker reads it.
        sizes = Counter(item.size for _, item in waiting)
        sizes.update(keys.sizes(self._session, self._collection, list(sizes)))
        digests = [digest_of(item) if sizes[item.size] > 1 else None for _, item in waiting]
        hashed = {
            (x.item.size, digest) for x, digest in zip(waiting, digests, strict=True) if digest
        }
        stored = keys.by_content(self._session, self._collection, list(hashed))

        copies: dict[bytes | int, list[_Placed]] = {}
        for placed, digest in zip(waiting, digests, strict=True):
            if digest and digest in stored:
                self._arrive(placed, Content(placed.item.size, digest))
            else:
                alike = digest if digest and placed.item.regions is None else placed.place
                copies.setdefault(alike, []).append(placed)
        return list(copies.values())

    def _work_on(self, unknown: list[list[_Placed]], alone: bool) -> Iterator[Outcome]:
        for start in range(0, len(unknown), _CHUNK):
            if self._workers is None:
                self._workers = self._start(alone)
            chunk = unknown[start : start + _CHUNK]
            for copies in chunk:
                self._under_way[id(copies[0].item)] = copies
                self._held += sum(map(_weight, copies))
            self._workers.submit([copies[0].item for copies in chunk])
            while len(self._workers) > self._ahead or self._held > _HELD_BYTES:
                yield from self._collect()
                yield from self._commit_if_due()
        yield from self._commit_if_due()

    def _start(self, alone: bool) -> Workers:
        from blobsql.library import describing

        settings = self._settings
        if not self._exists or settings.options:
            from blobsql.vision import segmenters

            self._recipe = segmenters.prepare(self._recipe)
        # A few pictures, such as an upload, take less time than a process takes to start.
        here = alone and not (settings.isolated or settings.jobs or settings.executor)
        count, executor = 0 if here else settings.jobs or cores(), settings.executor
        if not isinstance(executor, Executor | None):
            from blobsql.library.scheduler import DaskExecutor

            executor = DaskExecutor(executor)
            count = settings.jobs or executor.threads()
        self._ahead = count * _AHEAD
        job = partial(describing.process, recipe=self._recipe, gps=settings.gps)
        return Workers(job, count, executor)

    def _collect(self) -> Iterator[Outcome]:
        assert self._workers is not None
        for item, result in self._workers.collect():
            copies = self._under_way.pop(id(item))
            self._held -= sum(map(_weight, copies))
            if isinstance(result, str):
                yield from (_failed(place, x.key, x.path, result) for place, x in copies)
                continue
            self._described += 1
            self._arrive(copies[0], result)
            for copy in copies[1:]:
                # Hashed again, since the first may have been edited after they were compared.
                self._arrive(copy, Content(copy.item.size, digest_of(copy.item) or b""))

    def _create(self) -> None:
        catalog.create(self._session, self._collection, self._recipe)
        stored = catalog.stored_recipe(self._session, self._collection)
        if stored and stored.signature != self._recipe.signature:
            problem = f"another ingest has just given {quoted(self._collection)} another recipe"
            raise UsageError(problem, hint="Ingest into a new collection.")
        self._exists = True

    def _arrive(self, placed: _Placed, content: Content) -> None:
        place, item = placed
        arrival = Arrival(item.key, item.path, item.stamp, item.modified, item.meta, content)
        self._batch.append((place, arrival))

    def _commit_if_due(self) -> Iterator[Outcome]:
        overdue = self._batch and time.monotonic() > self._committed + _BATCH_SECONDS
        if overdue or self._described >= _BATCH or len(self._batch) >= _LOOKED_UP // 2:
            yield from self._commit(settle=False)

    def _commit(self, settle: bool) -> Iterator[Outcome]:
        batch, self._batch, self._described = self._batch, [], 0
        if not self._exists:
            if not batch:  # so an ingest that wholly fails decides no collection's recipe
                return
            self._create()
        arrivals = [arrival for _, arrival in batch]
        stored = filing.store(self._session, self._collection, self._recipe, arrivals, settle)
        self._committed = time.monotonic()
        for (place, arrival), found in zip(batch, stored, strict=True):
            if found:
                yield Outcome(place, arrival.key, *found, later_pages=arrival.content.later_pages)
            else:
                reason = "it was changed or removed during the ingest; run it again"
                yield _failed(place, arrival.key, arrival.path, reason)


def _weight(placed: _Placed) -> int:
    """Return the bytes that an item takes while it waits."""
    return max(placed.item.size if placed.item.digest else 0, _LEAST_WEIGHT)


def _failed(place: int, key: str, path: str | None, reason: str) -> Outcome:
    return Outcome(place, key, "failed", None, Failure(path or key, reason))


def _chosen(stored: Recipe | None, settings: Settings) -> Recipe:
    """Return the recipe to segment with."""
    if stored is None:
        return recipes.find(settings.recipe or recipes.DEFAULT).with_options(settings.options)
    name = quoted(settings.collection)
    if stored.version > recipes.find(stored.name).version:
        raise SetupError(
            f"collection {name} has version {stored.version} of its recipe",
            hint="Upgrade the blobsql package.",
        )
    if settings.recipe not in (None, stored.name):
        problem = f"collection {name} uses the recipe {stored.name}, not {quoted(settings.recipe)}"
        raise UsageError(problem, hint="Ingest into a new collection.")
    recipe = stored.with_options(settings.options)
    if recipe.signature != stored.signature:
        from blobsql.vision import segmenters

        # The stored model may go by another name, such as a relative path.
        asked = recipes.find(stored.name).with_options(settings.options)
        if segmenters.prepare(asked).signature != stored.signature:
            raise UsageError(f"collection {name} has another model", hint="Ingest into a new one.")
    return replace(recipe, model=stored.model)
