"""Run jobs in worker processes, and recover when a worker dies."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from blobsql.library.inputs import Item
    from blobsql.library.process_pool import Pool
    from blobsql.library.worker_task import Result

Job: TypeAlias = "Callable[[Sequence[Item]], list[Result]]"

_DIED = "the worker process died on it (a decoder crashed, or memory ran out)"


def cores() -> int:
    """Return the number of cores that this process may use."""
    from loky import cpu_count  # type: ignore[import-untyped]

    return int(cpu_count())


class Workers:
    """A queue of chunks of items, whose results come back in order.

    Jobs run on the caller's `executor`, or else in a pool of `count` processes. If `count` is 0,
    they run in this process.
    """

    def __init__(self, job: Job, count: int, executor: Executor | None = None) -> None:
        self._job, self._count = job, count
        self._executor = executor
        self._pool: Pool | None = None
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
        # A worker's death fails every queued chunk. Rerun these items singly to find the cause.
        others = [items for items, _ in self._queue]
        self.close()
        results = [(item, self._run_singly(item)) for item in items]
        for chunk in others:
            self.submit(chunk)
        return iter(results)

    def close(self) -> None:
        """Cancel the queued chunks, and stop the pool."""
        while self._queue:
            future = self._queue.pop()[1]
            if self._executor:
                future.cancel()
        if self._pool:
            self._pool.close()
            self._pool = None

    def _run_singly(self, item: "Item") -> "Result":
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
        try:
            return (self._executor or self._own_pool()).submit(self._job, items)
        except BrokenExecutor as error:
            future.set_exception(error)
            return future

    def _own_pool(self) -> "Pool":
        from blobsql.library.process_pool import Pool

        self._pool = self._pool or Pool(self._count)
        return self._pool
