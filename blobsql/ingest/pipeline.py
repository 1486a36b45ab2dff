"""Drive an ingest: skip what is stored, keep the workers fed, and commit in batches."""

import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from blobsql import recipes
from blobsql.errors import PictureError, SetupError, UsageError
from blobsql.ingest.sources import Failure, Item
from blobsql.ingest.workers import Workers, cores
from blobsql.recipe import Recipe
from blobsql.store import catalog, sources
from blobsql.store.session import Writer
from blobsql.text import quoted

if TYPE_CHECKING:
    from blobsql.ingest.work import Task
    from blobsql.pictures.picture import Picture
    from blobsql.store.writing import Arrival

_LOOKED_UP = 4096  # items at once, unless they hold more bytes than this:
_HELD_BYTES = 2**26
_CHUNK = 8  # pictures in a task
_HASH_CHUNK = 64
_AHEAD = 12  # tasks waiting for each worker, enough to last while a batch is committed
_BATCH, _BATCH_SECONDS = 256, 3


@dataclass(frozen=True)
class Settings:
    """How to ingest. `recipe` and `options` make a new collection, or must suit the one there."""

    collection: str = catalog.DEFAULT
    recipe: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    gps: bool = False
    jobs: int | None = None
    executor: Executor | None = None
    isolated: bool = False  # use worker processes even for a few pictures


class Outcome(NamedTuple):
    """What became of the input at `place`: "added", "unchanged", "moved" or "failed"."""

    place: int
    key: str
    status: str
    image_id: int | None = None
    failure: Failure | None = None


def run(session: Writer, items: Iterable[Item | Failure], settings: Settings) -> Generator[Outcome]:
    """Ingest items, yielding each one's outcome once it is stored. Outcomes come in any order."""
    ingest = _Ingest(session, settings)
    try:
        for start, group in _groups(items):
            yield from ingest.take(start, group)
        yield from ingest.finish()
    finally:
        ingest.close()


def _groups(items: Iterable[Item | Failure]) -> Iterator[tuple[int, list[Item | Failure]]]:
    group: list[Item | Failure] = []
    start = held = 0
    for item in items:
        group.append(item)
        held += item.size if isinstance(item, Item) and item.digest else 0
        if len(group) == _LOOKED_UP or held > _HELD_BYTES:
            yield start, group
            start, group, held = start + len(group), [], 0
    yield start, group


class _Ingest:
    def __init__(self, session: Writer, settings: Settings) -> None:
        if settings.jobs is not None and settings.jobs < 1:
            raise UsageError(f"jobs can't be {settings.jobs}", hint="Use 1 or more.")
        self._session, self._settings, self._collection = session, settings, settings.collection
        stored = catalog.stored_recipe(session, settings.collection)
        self._recipe, self._exists = _chosen(stored, settings), stored is not None
        self._workers: Workers | None = None
        self._ahead = 0
        self._places: dict[int, int] = {}  # by the id() of each item under way
        self._held = 0  # bytes of those that are in memory
        self._batch: list[tuple[int, Arrival]] = []
        self._committed = time.monotonic()

    def take(self, start: int, group: list[Item | Failure]) -> Iterator[Outcome]:
        stamps = [x.stamp for x in group if isinstance(x, Item)]
        done = sources.by_stamp(self._session, self._collection, stamps)
        waiting = []
        for place, item in enumerate(group, start):
            if isinstance(item, Failure):
                yield Outcome(place, item.path, "failed", None, item)
            elif item.stamp in done:
                yield Outcome(place, item.key, "unchanged", done[item.stamp])
            else:
                self._places[id(item)] = place
                waiting.append(item)
        if waiting:
            yield from self._work_on(waiting, alone=start == 0 and len(group) <= _CHUNK)

    def finish(self) -> Iterator[Outcome]:
        while self._workers:
            yield from self._collect()
        self.close()
        if self._exists:
            yield from self._commit(settle=True)

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()

    def _work_on(self, items: list[Item], alone: bool) -> Iterator[Outcome]:
        from blobsql.ingest.work import Task

        if self._workers is None:
            self._workers = self._start(items, alone)
        # Only content of a stored size can be stored already. That is hashed before it is decoded.
        sizes = sources.sizes(self._session, self._collection, [item.size for item in items])
        for suspect, size in ((True, _HASH_CHUNK), (False, _CHUNK)):
            tasks = [Task(item, suspect) for item in items if (item.size in sizes) == suspect]
            for start in range(0, len(tasks), size):
                self._submit(tasks[start : start + size])
                while len(self._workers) > self._ahead or self._held > _HELD_BYTES:
                    yield from self._collect()

    def _start(self, items: list[Item], alone: bool) -> Workers:
        from blobsql.ingest import work

        settings = self._settings
        if not self._exists or settings.options:
            from blobsql import segmenters

            self._recipe = segmenters.prepare(self._recipe, _samples(items, self._recipe))
        if not self._exists:
            catalog.create(self._session, self._collection, self._recipe)
            stored = catalog.stored_recipe(self._session, self._collection)
            if stored and stored.signature != self._recipe.signature:  # another ingest was first
                self._recipe = _chosen(stored, settings)
            self._exists = True
        # A few pictures, such as an upload, take less time than a process takes to start.
        here = alone and not (settings.isolated or settings.jobs or settings.executor)
        count = 0 if here else settings.jobs or cores()
        self._ahead = count * _AHEAD
        job = partial(work.process, recipe=self._recipe, gps=settings.gps)
        return Workers(job, count, settings.executor)

    def _submit(self, tasks: "Sequence[Task]") -> None:
        assert self._workers is not None
        self._held += sum(task.item.size for task in tasks if task.item.digest)
        self._workers.submit(tasks)

    def _collect(self) -> Iterator[Outcome]:
        from blobsql.store.writing import Arrival

        assert self._workers is not None
        results = list(self._workers.collect())
        hashed = [x for task, x in results if task.suspect and not isinstance(x, str)]
        stored = sources.by_content(self._session, self._collection, [x[:2] for x in hashed])
        new = []
        for task, result in results:
            item = task.item
            self._held -= item.size if item.digest else 0
            if isinstance(result, str):
                yield _failed(self._places.pop(id(item)), item.key, item.path, result)
            elif task.suspect and result.digest not in stored:
                new.append(task._replace(suspect=False))
            else:
                arrival = Arrival(item.key, item.path, item.stamp, item.modified, item.meta, result)
                self._batch.append((self._places.pop(id(item)), arrival))
        for start in range(0, len(new), _CHUNK):
            self._submit(new[start : start + _CHUNK])
        overdue = self._batch and time.monotonic() > self._committed + _BATCH_SECONDS
        if (len(self._batch) >= _BATCH or overdue) and (self._workers or self._ahead):
            yield from self._commit(settle=False)

    def _commit(self, settle: bool) -> Iterator[Outcome]:
        from blobsql.store import writing

        batch, self._batch = self._batch, []
        arrivals = [arrival for _, arrival in batch]
        stored = writing.store(self._session, self._collection, self._recipe, arrivals, settle)
        self._committed = time.monotonic()
        for (place, arrival), found in zip(batch, stored, strict=True):
            if found:
                yield Outcome(place, arrival.key, *found)
            else:
                yield _failed(place, arrival.key, arrival.path, "it was removed during the ingest")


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
        raise UsageError(f"collection {name} has another model", hint="Ingest into a new one.")
    return recipe


def _samples(items: list[Item], recipe: Recipe) -> "Iterator[Picture]":
    from blobsql.ingest import work
    from blobsql.pictures import decoding

    for item in items:
        try:
            yield decoding.read(work.read(item), recipe.side)
        except (OSError, PictureError):
            continue  # its worker will report it
