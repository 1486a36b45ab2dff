"""Work on items in other processes, and outlive their deaths."""

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from threading import Thread
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from blobsql.ingest.sources import Item
    from blobsql.ingest.work import Result

Job: TypeAlias = "Callable[[Sequence[Item]], list[Result]]"

_WATCH_SECONDS = 0.5
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
_DIED = "the worker process died on it (a decoder crashed, or memory ran out)"


def cores() -> int:
    """Return the number of cores that this process may use."""
    from loky import cpu_count  # type: ignore[import-untyped]

    return int(cpu_count())


class Workers:
    """A queue of chunks of items, whose results come back in order.

    `executor` is the caller's own, or None for `count` processes, or for none if `count` is 0.
    """

    def __init__(self, job: Job, count: int, executor: Executor | None = None) -> None:
        self._job, self._count = job, count
        self._executor, self._own = executor, executor is None
        self._queue: deque[tuple[Sequence[Item], Future[list[Result]]]] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    def submit(self, items: "Sequence[Item]") -> None:
        self._queue.append((items, self._start(items)))

    def collect(self) -> "Iterator[tuple[Item, Result]]":
        """Wait for the oldest chunk, and return its items with their results."""
        items, future = self._queue.popleft()
        try:
            return zip(items, future.result(), strict=True)
        except BrokenExecutor:
            pass
        # One death fails all that is under way. Run alone, each item shows if it was the cause.
        others = [items for items, _ in self._queue]
        self.close()
        results = [(item, self._alone(item)) for item in items]
        for chunk in others:
            self.submit(chunk)
        return iter(results)

    def close(self) -> None:
        """Abandon what is under way."""
        while self._queue:
            future = self._queue.pop()[1]
            if not self._own:
                future.cancel()
        if self._own and self._executor:
            self._executor.shutdown(kill_workers=True)  # type: ignore[call-arg]
            self._executor = None

    def _alone(self, item: "Item") -> "Result":
        try:
            return self._start([item]).result()[0]
        except BrokenExecutor:
            self.close()
            return _DIED

    def _start(self, items: "Sequence[Item]") -> "Future[list[Result]]":
        future: Future[list[Result]] = Future()
        if not self._count:
            future.set_result(self._job(items))
            return future
        if self._executor is None:
            # Unlike the standard pool, loky's neither forks nor runs the caller's script again.
            from loky import ProcessPoolExecutor

            self._executor = ProcessPoolExecutor(
                self._count, initializer=_set_up, initargs=(os.getpid(),), env=_ONE_THREAD
            )
        try:
            return self._executor.submit(self._job, items)
        except BrokenExecutor as error:
            future.set_exception(error)
            return future


def _set_up(driver: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle
    os.dup2(2, 1)  # standard output is the driver's too
    Thread(target=_end_with, args=(driver,), daemon=True).start()


def _end_with(driver: int) -> None:
    """End when the driver has been killed, rather than wait for ever to hand it a result."""
    while os.getppid() == driver:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)
