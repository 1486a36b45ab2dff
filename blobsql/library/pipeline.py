"""Run an ingest: skip what is unchanged, keep the workers busy, and commit in batches.

A picture moves one way through these stages, and stops at the first that can settle it:

1. `inputs.items` finds it, as an `Item`. It is unchanged if its stamp is stored.
2. It is hashed, as `Content`. If that content is stored, `batches.store` is tried without decoding.
3. A worker decodes and describes it, which completes its `Content`.
4. `batches.store` writes it with the next batch, and gives its `Outcome`.

Only if another writer changes its image between steps 3 and 4 is a picture retried.
"""

import os
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import accumulate, groupby, islice
from typing import TYPE_CHECKING, Any

from blobsql.errors import UsageError
from blobsql.library import batches, collection_lifecycle, inputs, resources
from blobsql.library.folder_walk import Skipped
from blobsql.library.inputs import Content, Entry, Failure, Ingestible, Item, Origin, Unread
from blobsql.library.outcomes import Outcome
from blobsql.library.prune import Pruning
from blobsql.library.sidecar_metadata import with_sidecar_metadata
from blobsql.store import catalog, following, image_reads, index, locks, sources
from blobsql.store.session import Writer

if TYPE_CHECKING:
    from distributed import Client

    from blobsql.library.workers import Workers


_GROUP_ITEMS = 4096  # items whose stamps are looked up together
_MEMORY_BYTES = 2**26  # the most that a group, the workers' queue or a batch holds in memory
_SMALL_GROUP_ITEMS, _SMALL_GROUP_BYTES = 32, 2**22  # a group also ends once it exceeds both
_LEAST_ITEM_BYTES = 2**14  # what a waiting file counts for, which bounds the number of copies
_BLOB_BYTES = 2**12  # what a described blob counts for
_HASHED_BYTES = 2**28  # hashed in one go, during which the workers get nothing new
_FEW_PICTURES = 8  # so many are described in this process
_TASKS_PER_WORKER = 12  # enough to last while a batch is committed
_BATCH_PICTURES, _BATCH_SECONDS = 256, 3  # a commit follows this many pictures, or this long
_RETRIES = 20
_MOST_DEFERRED = 100_000  # files that wait for the end of the input


@dataclass(frozen=True)
class Settings:
    """How to ingest. `recipe` and `options` make a new collection, or must suit the existing one.

    `prune` removes the sources that a folder or SELECT no longer gives. With `force`, it does so
    even if the folder or SELECT gives nothing at all.
    """

    collection: str = catalog.DEFAULT
    recipe: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    gps: bool = False
    jobs: int | None = None
    executor: "Executor | Client | None" = None
    isolated: bool = False  # use worker processes even for a few pictures
    prune: bool = False
    force: bool = False


def run(
    session: Writer, pictures: "Ingestible | Iterable[Ingestible]", settings: Settings
) -> Generator[Outcome]:
    """Ingest pictures, yielding each one's outcome once it is stored. They come in any order."""
    items = inputs.items(pictures, partial(sources.by_origin, session, settings.collection))
    pruning = None
    if settings.prune:
        pruning = Pruning(session, settings.collection, settings.force, pictures)
    with closing(items), closing(_Ingest(session, settings)) as ingest:
        for start, group in _groups(pruning.watch(items) if pruning else items):
            yield from ingest.add(start, group)
        yield from ingest.finish()
    for status, source in pruning.finish() if pruning else ():
        yield Outcome(-1, source.key, status, source.image_id)


def _groups(entries: Iterable[Entry]) -> Iterator[tuple[int, list[Entry]]]:
    """Yield the entries in groups of bounded size, each with the place of its first."""
    group: list[Entry] = []
    start = size = 0
    for entry in entries:
        if isinstance(entry, Item):
            size += _bytes_in_memory(entry) if entry.digest or entry.regions else 0
        elif isinstance(entry, Origin):
            continue
        group.append(entry)
        full = size > _SMALL_GROUP_BYTES and (
            size > _MEMORY_BYTES or len(group) >= _SMALL_GROUP_ITEMS
        )
        if full or len(group) == _GROUP_ITEMS:
            yield start, group
            start, group, size = start + len(group), [], 0
    yield start, group


class _Ingest:
    def __init__(self, session: Writer, settings: Settings) -> None:
        resources.check_jobs(settings.jobs)
        self._session, self._settings, self._collection = session, settings, settings.collection
        with session.transaction():
            catalog.check_version(session)  # again, since a connection may outlive an upgrade
            stored = catalog.stored_recipe(session, self._collection)
            following.refuse_if_followed(session, self._collection)
        self._recipe = collection_lifecycle.resolve_recipe(
            self._collection, stored, settings.recipe, settings.options
        )
        self._recipe_prepared = stored is not None
        self._few_pictures = True
        self._deferred: list[Item] = []
        self._retries: list[Item] = []

        self._workers: Workers[Item, Content] | None = None
        # By the place of each item that a worker has: its hash if known, and it with its copies.
        self._in_flight: dict[int, tuple[bytes | None, list[Item]]] = {}
        self._in_flight_bytes = 0

        self._batch: list[tuple[Item, Content]] = []
        self._batch_pictures = self._batch_bytes = 0
        self._last_commit = time.monotonic()
        self._images_written = 0

    def add(self, start: int, group: list[Entry]) -> Iterator[Outcome]:
        """Start on a group of entries, and yield the outcomes that are ready meanwhile."""
        items = yield from self._skip_unchanged(start, group)
        items = yield from self._read_sidecars(items)
        items = self._defer_overwritten(items)
        ends = accumulate(item.size for item in items)
        for _, some in groupby(items, lambda _: next(ends) // _HASHED_BYTES):
            yield from self._process(list(some))
        if len(self._deferred) > _MOST_DEFERRED:
            yield from self._process_deferred()

    def finish(self) -> Iterator[Outcome]:
        """Wait for the workers, and commit the rest."""
        yield from self._process_deferred()
        for retries_left in reversed(range(_RETRIES + 1)):
            while self._workers:
                yield from self._collect()
            self.close()
            yield from self._commit(last=True)
            retries, self._retries = self._retries, []
            if not (retries and retries_left):
                break
            yield from self._process(retries)
        yield from (Outcome.failed(item, "other writers kept changing it") for item in retries)

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()

    # Before the workers

    def _skip_unchanged(
        self, start: int, group: list[Entry]
    ) -> Generator[Outcome, None, list[Item]]:
        """Yield the outcomes of the entries that need no work, and return the other items."""
        stamps = [x.stamp for x in group if isinstance(x, Item)]
        self._few_pictures &= len(stamps) <= _FEW_PICTURES and start == 0
        by_origin = sources.by_stamp(self._session, self._collection, stamps) if stamps else {}
        images = {stamp: image for some in by_origin.values() for stamp, image in some.items()}
        changed, new_origins, anchor = [], {}, cache(batches.anchor)
        for place, entry in enumerate(group, start):
            if isinstance(entry, Item):
                if (image := images.get(entry.stamp)) is None:
                    changed.append(entry._replace(place=place))
                    continue
                if (origin := entry.origin) and entry.stamp not in by_origin.get(origin, ()):
                    folder = os.path.dirname(entry.data) if entry.modified else None
                    new_origins[entry.stamp] = origin, folder and anchor(folder, origin)
                yield Outcome(place, entry.key, "unchanged", image)
            elif isinstance(entry, Unread):
                yield Outcome(place, entry.key, "unchanged", entry.image_id)
            elif isinstance(entry, Skipped | Failure):
                yield _passed_over(place, entry)
        if new_origins:
            update = partial(sources.set_origins, self._session, self._collection, new_origins)
            locks.in_transaction(self._session, update)
        return changed

    def _read_sidecars(self, items: list[Item]) -> Generator[Outcome, None, list[Item]]:
        """Return the items with what their sidecars say. Yield the outcomes of those that fail."""
        keys = [item.key for item in items if item.sidecars]
        stored = image_reads.by_key(self._session, self._collection, keys)
        readable = []
        for item in items:
            gps = self._settings.gps or (item.key in stored and stored[item.key].has_gps)
            if isinstance(entry := with_sidecar_metadata(item, gps), Item):
                readable.append(entry)
            else:
                yield _passed_over(item.place, entry)
        return readable

    def _defer_overwritten(self, items: list[Item]) -> list[Item]:
        """Set aside the files that have overwritten stored ones, and return the other items.

        Such a file can be judged only once it is known whether the old one has moved elsewhere.
        """
        times = {item.key: item.modified for item in items if item.is_file and item.modified}
        stored = sources.with_keys(self._session, self._collection, times)
        overwritten = {source.key for source in stored if source.modified != times[source.key]}
        self._deferred += [item for item in items if item.key in overwritten]
        return [item for item in items if item.key not in overwritten]

    def _process_deferred(self) -> Iterator[Outcome]:
        # All in one go, so that a chain of renames is seen whole.
        deferred, self._deferred = self._deferred, []
        yield from self._process(deferred)

    def _process(self, items: list[Item]) -> Iterator[Outcome]:
        """Store the items whose content is stored already, and give the others to the workers."""
        if not items:
            return
        session, collection = self._session, self._collection
        # Content of a new size is new. It needs no hash yet, so only its worker reads it.
        sizes = Counter(item.size for item in items if not item.digest)
        sizes.update(image_reads.stored_sizes(session, collection, sizes) if sizes else ())
        digests = {x.place: inputs.digest_of(x) for x in items if x.digest or sizes[x.size] > 1}
        hashes = set(filter(None, digests.values()))
        stored = image_reads.stored_hashes(session, collection, hashes) if hashes else set()

        known, unknown = [], []
        for item in items:
            if (digest := digests.get(item.place)) and digest in stored:
                known.append((item, Content(item.size, digest, item.regions_hash)))
            else:
                unknown.append(item)
        unknown += yield from self._store(known, last=False)
        yield from self._submit(sorted(unknown, key=lambda item: item.place), digests)

    # The workers

    def _submit(self, items: list[Item], digests: Mapping[int, bytes | None]) -> Iterator[Outcome]:
        """Give items to the workers, but only one of those that would give the same result."""
        if not items:
            return
        from blobsql.library import worker_task  # which a rescan doesn't need

        previous = image_reads.by_key(self._session, self._collection, (x.key for x in items))
        annotated = (x.key for x in items if x.regions and x.regions.file and x.key in previous)
        blobs = image_reads.blob_rows(self._session, {previous[key].id for key in annotated})
        groups: dict[object, list[Item]] = {}
        for item in items:
            if (image := previous.get(item.key)) or item.previous:
                item = item._replace(previous=image, previous_blobs=image and blobs.get(image.id))
            likeness = item.regions_hash, item.orientation, image and image.id
            groups.setdefault((digests.get(item.place) or item.place, likeness), []).append(item)

        waiting = iter(groups.values())
        for first in waiting:
            if self._workers is None:
                self._workers = self._start_workers()
            task = [first, *islice(waiting, self._workers.task_size - 1)]
            job = partial(worker_task.process, recipe=self._recipe, gps=self._settings.gps)
            for copies in task:
                self._in_flight[copies[0].place] = digests.get(copies[0].place), copies
                self._in_flight_bytes += _bytes_in_flight(copies)
            firsts = [with_previous_picture(self._session, self._collection, x[0]) for x in task]
            self._workers.submit(job, firsts)
            most_tasks = self._workers.count * _TASKS_PER_WORKER
            while len(self._workers) > most_tasks or self._in_flight_bytes > _MEMORY_BYTES:
                yield from self._collect()

    def _start_workers(self) -> "Workers[Item, Content]":
        from blobsql.library import workers

        settings = self._settings
        if not self._recipe_prepared or settings.options:
            self._prepare_recipe()
        # A few pictures, such as an upload, take less time than a process takes to start.
        here = self._few_pictures and not (settings.isolated or settings.jobs or settings.executor)
        jobs, executor = 0 if here else settings.jobs, settings.executor
        if not isinstance(executor, Executor | None):
            from blobsql.library.dask_executor import DaskExecutor

            executor = DaskExecutor(executor)
            jobs = settings.jobs or executor.threads()
        return workers.for_recipe(self._recipe, jobs, executor)

    def _prepare_recipe(self) -> None:
        self._recipe = collection_lifecycle.prepare_recipe(self._recipe)
        self._recipe_prepared = True

    def _collect(self) -> Iterator[Outcome]:
        """Wait for the oldest task, add its results to the batch, and commit that if it is due."""
        assert self._workers is not None
        for first, result in self._workers.collect():
            digest, copies = self._in_flight.pop(first.place)
            self._in_flight_bytes -= _bytes_in_flight(copies)
            if isinstance(result, str):
                yield from (Outcome.failed(item, result) for item in copies)
                continue
            if digest != result.digest:  # the file has changed since it was compared with the rest
                self._retries += copies[1:]
                copies = copies[:1]
            blobs = len(result.description.blobs) if result.description else 0
            self._batch += [(item, result) for item in copies]
            self._batch_pictures += 1
            self._batch_bytes += blobs * _BLOB_BYTES + sum(map(_bytes_in_memory, copies))
        full = self._batch_bytes > _MEMORY_BYTES or len(self._batch) >= _GROUP_ITEMS // 2
        overdue = self._batch and time.monotonic() > self._last_commit + _BATCH_SECONDS
        if full or overdue or self._batch_pictures >= _BATCH_PICTURES:
            yield from self._commit(last=False)

    # Writing

    def _commit(self, last: bool) -> Iterator[Outcome]:
        batch, self._batch, self._batch_pictures, self._batch_bytes = self._batch, [], 0, 0
        batch.sort(key=lambda pair: pair[0].place)  # so that new ids follow the input
        self._retries += yield from self._store(batch, last)
        self._last_commit = time.monotonic()

    def _store(
        self, pictures: list[tuple[Item, Content]], last: bool
    ) -> Generator[Outcome, None, list[Item]]:
        """Store pictures in one transaction. Yield their outcomes; return those that need a worker.

        The `last` transaction also finishes the index's work for the whole ingest.
        """
        if not pictures and not (last and self._images_written):
            return []  # so an ingest that wholly fails creates no collection
        if not self._recipe_prepared:  # another ingest has just created the collection
            self._prepare_recipe()
        session, name = self._session, self._collection

        def work() -> tuple[list[Outcome | None], int]:
            outcomes: list[Outcome | None] = []
            written = 0
            if pictures:
                self._recipe = collection_lifecycle.lock_or_create(session, name, self._recipe)
                outcomes, written = batches.store(session, name, self._recipe, pictures)
            elif not collection_lifecycle.lock_and_read_recipe(session, name):
                return [], 0  # it has been dropped since the last batch
            if written or (last and self._images_written):
                index.update(session, name, self._images_written + written, last)
            return outcomes, written

        outcomes, written = locks.in_transaction(session, work)
        self._images_written += written
        yield from filter(None, outcomes)
        return [item for (item, _), done in zip(pictures, outcomes, strict=True) if not done]


def with_previous_picture(session: Writer, collection: str, item: Item) -> Item:
    """Add the stored picture of an item's key, if its supplied regions may be needed."""
    if item.previous and item.previous.regions and not item.regions:
        from blobsql.store import pictures

        with suppress(UsageError):  # it has just been removed, which the batch will notice
            (stored,) = pictures.read(session, [item.previous.id], collection)
            return item._replace(previous_picture=stored)
    return item


def _passed_over(place: int, entry: Skipped | Failure) -> Outcome:
    if isinstance(entry, Skipped):
        return Outcome(place, entry.path, "skipped", skipped=entry.reason)
    return Outcome(place, entry.path, "failed", None, entry)


def _bytes_in_memory(item: Item) -> int:
    return (item.size if item.digest else 0) + (item.regions.size if item.regions else 0)


def _bytes_in_flight(items: Iterable[Item]) -> int:
    return sum(max(_bytes_in_memory(item), _LEAST_ITEM_BYTES) for item in items)
