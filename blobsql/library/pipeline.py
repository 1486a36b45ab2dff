"""Drive an ingest: skip what is stored, keep the workers fed, and commit in batches."""

import os
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from blobsql import paths
from blobsql.errors import UsageError
from blobsql.library import collection_lifecycle, identity, inputs, missing_files
from blobsql.library.folder_walk import Skipped
from blobsql.library.identity import Filed, Verdict
from blobsql.library.inputs import Entry, Failure, Ingestible, Item, Origin, Unread, digest_of
from blobsql.library.inspecting import inspected
from blobsql.library.prune import Pruning
from blobsql.library.workers import Workers, cores
from blobsql.store import catalog, image_reads, index, locks, sources
from blobsql.store.image_writes import Arrival, Content
from blobsql.store.session import Writer
from blobsql.store.sources import SourceRow

if TYPE_CHECKING:
    from distributed import Client


_LOOKED_UP = 4096  # items at once, unless they hold more bytes than this:
_HELD_BYTES = 2**26
_PLENTY, _PLENTY_BYTES = 32, 2**22  # so many items are enough once they hold so much
_LEAST_WEIGHT = 2**14  # what a file counts for, which bounds the copies that wait
_HASHED_BYTES = 2**28  # read in one go, while the workers get nothing new
_CHUNK = 8  # pictures in a task
_AHEAD = 12  # tasks waiting for each worker, enough to last while a batch is committed
_BATCH, _BATCH_SECONDS = 256, 3  # a commit comes after this many new pictures, or this long
_BLOB_WEIGHT = 2**12  # what a blob counts for, which bounds those of a batch
_POSTPONED = 100_000  # files that wait for the end of the walk


@dataclass(frozen=True)
class Settings:
    """How to ingest. `recipe` and `options` make a new collection, or must suit the one there.

    To `prune` is to remove what a folder or SELECT no longer gives, by `force` even if that is all.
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


class Outcome(NamedTuple):
    """What became of the input at `place`.

    The `status` is "added", "changed" (its regions), "unchanged", "moved", "skipped" or "failed",
    or "removed" or "kept" for a stored source that pruning did not find in the input.
    """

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
            yield from ingest.take(start, group)
        yield from ingest.finish()
    for status, source in pruning.finish() if pruning else ():
        yield Outcome(-1, source.key, status, source.image_id)


def _groups(entries: Iterable[Entry]) -> Iterator[tuple[int, list[Entry]]]:
    group: list[Entry] = []
    start = held = 0
    for entry in entries:
        if isinstance(entry, Item):
            held += _bytes(entry) if entry.digest or entry.regions else 0
        elif isinstance(entry, Origin):
            continue
        group.append(entry)
        full = held > _PLENTY_BYTES and (held > _HELD_BYTES or len(group) >= _PLENTY)
        if full or len(group) == _LOOKED_UP:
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
        with session.transaction():
            catalog.check_version(session)  # again, since a connection may outlive an upgrade
            stored = catalog.stored_recipe(session, self._collection)
        self._recipe = collection_lifecycle.chosen(
            self._collection, stored, settings.recipe, settings.options
        )
        self._prepared = stored is not None
        self._workers: Workers | None = None
        self._ahead = 0
        self._few = True
        self._under_way: dict[int, list[_Placed]] = {}  # each item with its copies, by its id()
        self._held = 0  # bytes of those that are in memory
        self._postponed: list[_Placed] = []
        self._again: list[_Placed] = []  # items that no stored image could serve after all
        self._batch: list[tuple[_Placed, Arrival]] = []
        self._described = self._weight = 0  # the batch's new pictures, and its bytes
        self._committed = time.monotonic()
        self._written = 0  # images, in all batches
        self._unsettled = False
        self._anchor = lru_cache(maxsize=256)(_anchor)

    def take(self, start: int, group: list[Entry]) -> Iterator[Outcome]:
        stamps = [x.stamp for x in group if isinstance(x, Item)]
        self._few &= len(stamps) <= _CHUNK and start == 0
        by_origin = sources.by_stamp(self._session, self._collection, stamps) if stamps else {}
        done = {stamp: image for some in by_origin.values() for stamp, image in some.items()}
        waiting, adopted = [], {}
        for place, item in enumerate(group, start):
            if isinstance(item, Item):
                if image := done.get(item.stamp):
                    if item.origin and item.stamp not in by_origin.get(item.origin, ()):
                        adopted[item.stamp] = item.origin, self._anchor_of(item)
                    yield Outcome(place, item.key, "unchanged", image)
                    continue
                item = inspected(item, self._settings.gps)
            if isinstance(item, Unread):
                yield Outcome(place, item.key, "unchanged", item.image_id)
            elif isinstance(item, Item):
                waiting.append(_Placed(place, item))
            elif isinstance(item, Skipped):
                yield Outcome(place, item.path, "skipped", skipped=item.reason)
            elif isinstance(item, Failure):
                yield Outcome(place, item.path, "failed", None, item)
        if adopted:
            adopt = partial(sources.adopt, self._session, self._collection, adopted)
            locks.in_transaction(self._session, adopt)
        self._unsettled |= bool(waiting)
        for some in _portions(self._postpone(waiting)):
            yield from self._work_on(self._unknown(some))
        if len(self._postponed) > _POSTPONED:
            yield from self._take_postponed()

    def finish(self) -> Iterator[Outcome]:
        if self._postponed:
            yield from self._take_postponed()
        while self._unsettled:
            yield from self._drain()
            yield from self._commit(settle=True)
            self._unsettled = bool(self._again)

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()

    def _postpone(self, waiting: list[_Placed]) -> list[_Placed]:
        """Hold back files that have replaced stored ones, and return the other items.

        Such a file is an edit only if the one that it replaced doesn't turn up under a new path.
        """
        files = {x.key: x.modified for _, x in waiting if x.key == x.path and x.modified}
        stored = sources.with_keys(self._session, self._collection, files)
        replacing = {x.key for x in stored if x.modified != files[x.key]}
        self._postponed += [x for x in waiting if x.item.key in replacing]
        return [x for x in waiting if x.item.key not in replacing]

    def _take_postponed(self) -> Iterator[Outcome]:
        # All stored content goes in one batch, and first, so that a chain of renames is seen whole.
        unknown = self._unknown(self._postponed)
        self._postponed = []
        yield from self._work_on(unknown)

    def _unknown(self, waiting: list[_Placed]) -> list[list[_Placed]]:
        """Put stored content in the batch, and return each other item followed by its copies."""
        # Content of a new size is new. It needs no hash yet, so only its worker reads it.
        sizes = Counter(item.size for _, item in waiting if not item.digest)
        sizes.update(image_reads.sizes(self._session, self._collection, sizes) if sizes else ())
        digests = [digest_of(x) if x.digest or sizes[x.size] > 1 else None for _, x in waiting]
        hashes = set(filter(None, digests))
        stored = image_reads.contents(self._session, self._collection, hashes) if hashes else {}
        unknown = []
        for placed, digest in zip(waiting, digests, strict=True):
            if digest and digest in stored and _regions(placed.item) in (0, *stored[digest]):
                self._arrive(placed, Content(placed.item.size, digest))
            else:
                unknown.append((placed, digest))
        return _with_copies(unknown)

    def _work_on(self, unknown: list[list[_Placed]]) -> Iterator[Outcome]:
        again, self._again = self._again, []
        unknown += _with_copies((placed, digest_of(placed.item)) for placed in again)
        for start in range(0, len(unknown), _CHUNK):
            if self._workers is None:
                self._workers = self._start()
            chunk = unknown[start : start + _CHUNK]
            for copies in chunk:
                self._under_way[id(copies[0].item)] = copies
                self._held += sum(map(_weight, copies))
            self._workers.submit([copies[0].item for copies in chunk])
            while len(self._workers) > self._ahead or self._held > _HELD_BYTES:
                yield from self._collect()
                yield from self._commit_if_due()
        yield from self._commit_if_due()

    def _drain(self) -> Iterator[Outcome]:
        while self._workers or self._again:
            yield from self._work_on([])
            if self._workers:
                yield from self._collect()
        self.close()

    def _start(self) -> Workers:
        from blobsql.library import worker_task

        settings = self._settings
        if not self._prepared or settings.options:
            self._prepare()
        # A few pictures, such as an upload, take less time than a process takes to start.
        here = self._few and not (settings.isolated or settings.jobs or settings.executor)
        count, executor = 0 if here else settings.jobs or cores(), settings.executor
        if not isinstance(executor, Executor | None):
            from blobsql.library.dask_executor import DaskExecutor

            executor = DaskExecutor(executor)
            count = settings.jobs or executor.threads()
        self._ahead = count * _AHEAD
        job = partial(worker_task.process, recipe=self._recipe, gps=settings.gps)
        return Workers(job, count, executor)

    def _prepare(self) -> None:
        self._recipe, self._prepared = collection_lifecycle.prepared(self._recipe), True

    def _collect(self) -> Iterator[Outcome]:
        assert self._workers is not None
        for item, result in self._workers.collect():
            copies = self._under_way.pop(id(item))
            self._held -= sum(map(_weight, copies))
            if isinstance(result, str):
                yield from (_failed(placed, result) for placed in copies)
                continue
            self._described += 1
            for placed in copies:
                # Hashed again, since the first may have been edited after they were compared.
                if placed is copies[0] or digest_of(placed.item) == result.digest:
                    self._arrive(placed, result)
                else:
                    self._again.append(placed)

    def _arrive(self, placed: _Placed, content: Content) -> None:
        item = placed.item
        where = item.key, item.path, item.stamp, item.modified, item.origin, self._anchor_of(item)
        arrival = Arrival(
            SourceRow(0, 0, self._collection, *where, item.meta, "{}"), content, _regions(item)
        )
        if content.described:
            placed = placed._replace(item=item._replace(data=None, regions=None))
            self._weight += len(content.described.blobs) * _BLOB_WEIGHT
        else:
            self._weight += _bytes(item)
        self._batch.append((placed, arrival))

    def _anchor_of(self, item: Item) -> str | None:
        return self._anchor(os.path.dirname(item.data), item.origin) if item.modified else None

    def _commit_if_due(self) -> Iterator[Outcome]:
        overdue = self._batch and time.monotonic() > self._committed + _BATCH_SECONDS
        full = self._weight > _HELD_BYTES or len(self._batch) >= _LOOKED_UP // 2
        if overdue or full or self._described >= _BATCH:
            yield from self._commit(settle=False)

    def _commit(self, settle: bool) -> Iterator[Outcome]:
        batch, self._batch, self._described, self._weight = self._batch, [], 0, 0
        if not batch and not self._written:  # so an ingest that wholly fails decides no recipe
            return
        if not self._prepared:  # another ingest has made the collection, and stored the batch
            self._prepare()
        batch.sort(key=lambda pair: pair[0].place)  # so that new ids follow the input
        store = partial(self._store, [arrival for _, arrival in batch], settle)
        verdicts, written = locks.in_transaction(self._session, store)
        self._committed, self._written = time.monotonic(), self._written + written
        for (placed, arrival), verdict in zip(batch, verdicts, strict=True):
            if isinstance(verdict, Filed):
                pages = arrival.content.later_pages
                yield Outcome(placed.place, placed.item.key, *verdict, later_pages=pages)
            elif verdict:
                yield _failed(placed, verdict)
            else:
                self._again.append(placed)

    def _store(self, arrivals: list[Arrival], settle: bool) -> tuple[list[Verdict], int]:
        session, name = self._session, self._collection
        if arrivals:
            collection_lifecycle.enter(session, name, self._recipe)
        elif not collection_lifecycle.hold(session, name):
            return [], 0  # it has been dropped since the last batch
        verdicts, images = identity.store(session, name, self._recipe, arrivals)
        if images or (settle and self._written):
            index.update(session, name, self._written + len(images), settle)
        return verdicts, len(images)


def _with_copies(unknown: Iterable[tuple[_Placed, bytes | None]]) -> list[list[_Placed]]:
    """Group items, each given with its hash if that is known, by content and regions."""
    copies: dict[object, list[_Placed]] = {}
    for placed, digest in unknown:
        alike = (digest, _regions(placed.item)) if digest else placed.place
        copies.setdefault(alike, []).append(placed)
    return list(copies.values())


def _regions(item: Item) -> int:
    return inputs.stamp_of(item.regions.digest) if item.regions else 0


def _anchor(folder: str, origin: str | None) -> str:
    root = origin if origin and Origin(origin).is_folder else None
    return paths.to_text(missing_files.anchor(folder, root and os.fsdecode(paths.from_text(root))))


def _bytes(item: Item) -> int:
    """Return what an item holds in memory."""
    return (item.size if item.digest else 0) + (item.regions.size if item.regions else 0)


def _weight(placed: _Placed) -> int:
    """Return the bytes that an item counts for while a worker has it."""
    return max(_bytes(placed.item), _LEAST_WEIGHT)


def _failed(placed: _Placed, reason: str) -> Outcome:
    item = placed.item
    return Outcome(placed.place, item.key, "failed", None, Failure(item.path or item.key, reason))
