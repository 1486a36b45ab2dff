"""What `blobsql worker` does between waits: move followed tables' rows through these stages.

1. `FollowedRows.claim` takes the most urgent rows, but only about a second's work.
2. A thread reads each picture that is a path or URL, so that a slow server holds nothing up.
3. A worker process describes it, as in an ingest.
4. `FollowedRows.store` writes it with the next batch.

Nothing here has to survive a crash: a row stays in the database's queue until it has been stored.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from itertools import count
from threading import Thread

import psycopg

from blobsql.errors import Error, PictureError
from blobsql.library import collection_lifecycle, pipeline, worker_task, workers
from blobsql.library.followed_rows import Claim, Failed, FollowedRows, Result
from blobsql.library.inputs import Content, Item
from blobsql.library.outcomes import Outcome
from blobsql.library.roots import Roots
from blobsql.store import catalog, following, image_reads, index
from blobsql.store.following import FollowedTable
from blobsql.store.session import Writer
from blobsql.text import quoted

_log = logging.getLogger("blobsql")

_REFRESH_SECONDS = 2  # between looks at the list of tables, their partitions and their failures
_ERROR_PAUSE_SECONDS, _LOCK_PAUSE_SECONDS = 10, 0.2
_BATCH_SECONDS, _URGENT_BATCH_SECONDS, _BATCH_ROWS = 3, 0.3, 256
_MOST_EXAMINED = 512  # rows in one claim, while none of them needs describing
_MOST_READS = 32
_SLOW_READ_SECONDS = 1  # after which other rows take a read's place
_TASKS_PER_PROCESS = 2, 6  # the least and the most that are outstanding
_REMEMBERED = 64  # descriptions, for pictures that many rows have


class _Describer:
    """The worker processes of one recipe, which any number of tables may share."""

    def __init__(self, processes: workers.Workers[Item, Content]) -> None:
        self.processes = processes
        self.running: dict[int, tuple[_Table, Item]] = {}  # by the item's place
        self.finish_times: deque[float] = deque()
        self.remembered: dict[bytes, Content] = {}

    def capacity(self) -> int:
        """Return how many rows should be outstanding: as many as were described in a second."""
        while self.finish_times and self.finish_times[0] < time.monotonic() - 1:
            self.finish_times.popleft()
        least, most = (max(1, self.processes.count) * x for x in _TASKS_PER_PROCESS)
        return max(least, min(len(self.finish_times), most * self.processes.task_size))

    def task_size(self) -> int:
        tasks = max(1, self.processes.count) * _TASKS_PER_PROCESS[0]
        return min(self.capacity() // tasks, self.processes.task_size)


@dataclass(eq=False)
class _Table:
    """A table's claimed rows. `in_progress` has the key of each, and whether it came in bulk."""

    rows: FollowedRows
    describer: _Describer
    in_progress: dict[str, bool] = field(default_factory=dict)
    reading: list[tuple[Claim, float, Future[tuple[str, bytes]]]] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    stored_at: float = 0
    examined: int = 1
    not_indexed: int = 0
    indexed_at: float = 0

    @property
    def name(self) -> str:
        return self.rows.table.collection

    @property
    def is_idle(self) -> bool:
        return len(self.in_progress) == len(self.results)


class FollowWorker:
    """Serves every followed table that its role can read. `wake` is called when `step` has work.

    It outlives connections, so that its models stay loaded. With `once`, a table that gives an
    error is not tried again.
    """

    def __init__(
        self, roots: Roots, jobs: int | None, once: bool, wake: Callable[[], None]
    ) -> None:
        self._roots, self._jobs, self._once, self._wake = roots, jobs, once, wake
        self._describers: dict[str, _Describer] = {}
        self._places = count()
        self.errors: dict[str, Exception] = {}  # by collection, until it works again

    def connected(self, session: Writer) -> None:
        """Start afresh on a new connection. The claims of the last one have ended with it."""
        self._session, self._id = session, following.register_worker(session)
        self._tables: dict[str, _Table] = {}
        self._paused_until: dict[str, float] = {}
        self._refreshed_at = 0.0
        self._unserved: list[str] | None = None

    def close(self) -> None:
        for describer in self._describers.values():
            describer.processes.close()

    @property
    def is_busy(self) -> bool:
        """Whether rows are in progress, or a table must be tried again once a lock is free."""
        locked = self._paused_until.keys() - self.errors.keys()
        return bool(locked) or any(table.in_progress for table in self._tables.values())

    def step(self) -> tuple[list[tuple[str, Outcome]], bool]:
        """Do what can be done now. Return outcomes by collection, and whether to step again."""
        self._outcomes: list[tuple[str, Outcome]] = []
        self._progressed = False
        if not self._tables or time.monotonic() > self._refreshed_at + _REFRESH_SECONDS:
            self._refresh()
        for describer in self._describers.values():
            self._collect(describer)
        for table in list(self._tables.values()):
            if self._is_paused(table.name):
                continue
            with self._pausing_on_error(table.name):
                if self._claim(table):  # the others come first next time
                    self._tables[table.name] = self._tables.pop(table.name)
                self._submit_finished_reads(table)
                self._store(table, force=False)
                self._paused_until.pop(table.name, None)
                self.errors.pop(table.name, None)
        return self._outcomes, self._progressed

    def flush(self) -> list[tuple[str, Outcome]]:
        """Store the rows that are already described."""
        self._outcomes = []
        for table in list(self._tables.values()):
            with self._pausing_on_error(table.name):
                self._store(table, force=True)
        return self._outcomes

    # The tables

    def _refresh(self) -> None:
        session, self._refreshed_at = self._session, time.monotonic()
        with session.transaction():
            catalog.check_version(session)
            servable = following.servable(session)
            unserved = [x for x in following.followed_collections(session) if x not in servable]
        if unserved != self._unserved:
            self._unserved = unserved
            for name in unserved:
                _log.warning("%s: this role can't read all of its rows and images", quoted(name))
        for state in (self._tables, self._paused_until, self.errors):
            for name in state.keys() - {name for name, table in servable.items() if table}:
                del state[name]
        for name, table in servable.items():
            if not self._is_paused(name):
                with self._pausing_on_error(name):
                    if table:
                        self._serve(table)
                    following.keep_serving(session, name)

    def _serve(self, table: FollowedTable) -> None:
        """Begin to serve a table, or begin again if it or its recipe has changed."""
        session, name = self._session, table.collection
        stored = catalog.stored_recipe(session, name, frozen=False)
        rows = self._tables[name].rows if name in self._tables else None
        if rows and stored and (rows.table, rows.recipe.to_json()) == (table, stored.to_json()):
            return
        self._tables.pop(name, None)
        if stored is None:
            collection_lifecycle.create(session, name, table.recipe, {})
        recipe = collection_lifecycle.resolve_recipe(
            name, catalog.stored_recipe(session, name), None, {}
        )
        if (describer := self._describers.get(recipe.to_json())) is None:
            self._close_unused_describers()
            describer = _Describer(workers.for_recipe(recipe, self._jobs))
            describer.processes.on_done = self._wake
            self._describers[recipe.to_json()] = describer
            if not self._once:
                describer.processes.warm_up(recipe)
        following.start_serving(session, name)
        self._tables[name] = _Table(FollowedRows(session, self._id, table, recipe), describer)
        _log.info("%s: following %s", quoted(name), table.source)

    def _close_unused_describers(self) -> None:
        """Free the memory of the models that no table needs any longer."""
        used = [table.describer for table in self._tables.values()]
        for recipe in [x for x, describer in self._describers.items() if describer not in used]:
            self._describers.pop(recipe).processes.close()

    def _is_paused(self, name: str) -> bool:
        return time.monotonic() < self._paused_until.get(name, 0)

    @contextmanager
    def _pausing_on_error(self, name: str) -> Iterator[None]:
        """Keep one table's trouble from the others. A lost connection is left to the caller."""
        try:
            yield
        except (psycopg.errors.LockNotAvailable, psycopg.errors.TransactionRollback):
            self._paused_until[name] = time.monotonic() + _LOCK_PAUSE_SECONDS
        except (Error, psycopg.Error) as error:
            self._session.execute("SELECT")  # which raises if the connection is gone
            known = self._tables.pop(name, None)
            # A rename changes the table's SQL, and then there is nothing to report.
            if known and known.rows.table != following.servable(self._session).get(name):
                self._refreshed_at, self._progressed = 0, True
                return
            if not self._once and str(error) != str(self.errors.get(name)):
                _log.error("%s: %s", quoted(name), error)
            self.errors[name] = error
            pause = float("inf") if self._once else _ERROR_PAUSE_SECONDS
            self._paused_until[name] = time.monotonic() + pause

    # The stages

    def _claim(self, table: _Table) -> bool:
        """Claim rows if the processes will soon need them. Return whether any was claimed."""
        describer, now = table.describer, time.monotonic()
        capacity = describer.capacity()
        reads = sum(started > now - _SLOW_READ_SECONDS for _, started, _ in table.reading)
        room = capacity - len(describer.running) - reads
        if room < capacity / 2 or len(table.reading) >= _MOST_READS:
            return False
        if not table.rows.table.is_bytea:
            room = min(room, _MOST_READS - len(table.reading))
        unpacked = following.unpack_batches(self._session, table.name)
        claims, settled = table.rows.claim(table.in_progress, max(room, table.examined), room)
        table.examined = 1 if claims else min(4 * len(settled), _MOST_EXAMINED)
        self._outcomes += [(table.name, outcome) for outcome in settled]
        self._progressed |= bool(unpacked or claims or settled)
        table.in_progress |= {claim.row.key: claim.bulk for claim in claims}
        table.reading += [
            (claim, now, self._start_reading(claim.row.location))
            for claim in claims
            if claim.row.location is not None
        ]
        self._submit(table, [(x, None, x.picture) for x in claims if x.picture is not None])
        return bool(claims)

    def _start_reading(self, location: str) -> Future[tuple[str, bytes]]:
        future: Future[tuple[str, bytes]] = Future()

        def read() -> None:
            try:
                future.set_result(self._roots.read(location))
            except Exception as error:
                future.set_exception(error)
            self._wake()

        Thread(target=read, daemon=True).start()  # a pool's threads would delay the exit
        return future

    def _submit_finished_reads(self, table: _Table) -> None:
        pictures: list[tuple[Claim, str | None, bytes]] = []
        for read in [x for x in table.reading if x[2].done()]:
            table.reading.remove(read)
            claim, _, future = read
            try:
                pictures.append((claim, *future.result()))
            except PictureError as error:
                table.results[claim.row.key] = Failed(error.message, retry=True)
        self._submit(table, pictures)

    def _submit(self, table: _Table, pictures: list[tuple[Claim, str | None, bytes]]) -> None:
        """Give pictures, each with its path, to the processes."""
        if not pictures:
            return
        session, describer = self._session, table.describer
        keys = [claim.row.key for claim, _, _ in pictures]
        for key in keys:  # so that after an error here, they are claimed again
            del table.in_progress[key]
        previous = image_reads.by_key(session, table.name, keys)
        items = []
        for (row, _, _), path, data in pictures:
            item = Item(row.key, row.stamp, data, len(data), path, digest=sha256(data).digest())
            item = item._replace(place=next(self._places), previous=previous.get(row.key))
            items.append(pipeline.with_previous_picture(session, table.name, item))
        table.in_progress |= {claim.row.key: claim.bulk for claim, _, _ in pictures}

        new = []
        for item in items:
            if not item.previous and (content := describer.remembered.get(item.digest or b"")):
                table.results[item.key] = item._replace(data=None), content
            else:
                describer.running[item.place] = table, item
                new.append(item._replace(path=None))  # which the process must not open
        job = partial(worker_task.process, recipe=table.rows.recipe, gps=False)
        size = describer.task_size()
        for start in range(0, len(new), size):
            describer.processes.submit(job, new[start : start + size])
        self._progressed = True

    def _collect(self, describer: _Describer) -> None:
        while describer.processes.has_result():
            for done, result in describer.processes.collect():
                table, item = describer.running.pop(done.place)
                describer.finish_times.append(time.monotonic())
                if isinstance(result, str):
                    table.results[item.key] = Failed(result, retry=result == workers.DIED)
                    continue
                table.results[item.key] = item._replace(data=None), result
                if result.description and not result.regions:
                    describer.remembered[result.digest] = result
                    if len(describer.remembered) > _REMEMBERED:
                        del describer.remembered[next(iter(describer.remembered))]

    def _store(self, table: _Table, force: bool) -> None:
        """Store the results if they are due. Searches find them at once, before they are packed."""
        now, session = time.monotonic(), self._session
        urgent = not all(table.in_progress[key] for key in table.results)
        due = now > table.stored_at + (_URGENT_BATCH_SECONDS if urgent else _BATCH_SECONDS)
        last = force or (table.is_idle and not self._progressed)
        if table.results and (due or last or len(table.results) >= _BATCH_ROWS):
            outcomes = table.rows.store(table.results)
            for key in table.results:
                del table.in_progress[key]
            table.results, table.stored_at, self._progressed = {}, time.monotonic(), True
            table.not_indexed += sum(outcome.status == "added" for outcome in outcomes)
            self._outcomes += [(table.name, outcome) for outcome in outcomes]
        if table.not_indexed and (last or now > table.indexed_at + _BATCH_SECONDS):
            with session.transaction():
                index.update(session, table.name, table.not_indexed, last)
            table.not_indexed, table.indexed_at = 0, time.monotonic()
