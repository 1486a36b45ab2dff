"""Describe pictures in worker processes, as many as the machine holds, and survive their deaths."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from blobsql.errors import SetupError
from blobsql.library import resources, worker_task
from blobsql.model.recipe import Recipe
from blobsql.vision import segmenters
from blobsql.vision.models import devices

if TYPE_CHECKING:
    from blobsql.library.process_pool import Pool

T = TypeVar("T")
ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")
# A job gives each item's result, or as text the reason for its failure.
Job: TypeAlias = Callable[[Sequence[ItemT]], list[ResultT | str]]

TASK_PICTURES = 8
_PICTURES_FOR_A_THREAD = 4  # in a task, so that few threads are idle at its end
DIED = "the worker process died on it (a decoder crashed, or memory ran out)"


def for_recipe(
    recipe: Recipe, jobs: int | None, executor: Executor | None = None
) -> "Workers[Any, Any]":
    """Return workers that describe pictures with a prepared recipe.

    There are `jobs` of them, or by default one for each core as far as memory allows. For models on
    a GPU there is one process instead, with that many threads. `jobs` may be 0, as for `Workers`.
    """
    count = resources.cores() if jobs is None else jobs
    # The models are fetched and checked here, once, rather than by every worker.
    needs = None if executor or not count else segmenters.requirements(recipe)
    load_models = partial(worker_task.load_models, recipe) if recipe.frozen else None
    variables = {devices.VARIABLE: needs.device} if needs and needs.device else {}
    task_size, in_threads = TASK_PICTURES, None
    if needs and needs.device == "gpu":
        in_threads = partial(worker_task.run_in_threads, recipe, count)
        count, task_size = 1, count * _PICTURES_FOR_A_THREAD
    elif needs and jobs is None:
        count = resources.worker_count(needs.memory)
    return Workers(count, executor, task_size, variables, load_models, in_threads)


class Workers(Generic[ItemT, ResultT]):
    """A queue of tasks, each a job with up to `task_size` items. Results come back in order.

    Tasks run on the caller's `executor`, or else in a pool of `count` processes, which get the
    environment `variables`. If `count` is 0, they run in this process. If the jobs have models,
    `load_models` is run after a death, to tell a lack of memory from a picture that kills workers.
    If there is a `runner`, a worker calls `runner(job, items)` in place of `job(items)`.
    """

    def __init__(
        self,
        count: int,
        executor: Executor | None = None,
        task_size: int = TASK_PICTURES,
        variables: Mapping[str, str] | None = None,
        load_models: Callable[[], None] | None = None,
        runner: Callable[..., list[ResultT | str]] | None = None,
    ) -> None:
        self.count, self.task_size = count, task_size
        self._executor, self._runner = executor, runner
        self._variables, self._load_models = variables, load_models
        self.on_done: Callable[[], None] = lambda: None  # called, in any thread, as each task ends
        self._pool: Pool | None = None
        self._queue: deque[
            tuple[Job[ItemT, ResultT], Sequence[ItemT], Future[list[ResultT | str]]]
        ] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    def submit(self, job: Job[ItemT, ResultT], items: Sequence[ItemT]) -> None:
        future = self._start_task(job, items)
        self._queue.append((job, items, future))
        future.add_done_callback(lambda _: self.on_done())

    def warm_up(self, recipe: Recipe) -> None:
        """Start the processes and load the models, without waiting for that."""
        for _ in range(self.count):
            self._start(worker_task.load_models, recipe)

    def has_result(self) -> bool:
        """Return whether `collect` would not wait."""
        return bool(self._queue) and self._queue[0][-1].done()

    def collect(self) -> Iterator[tuple[ItemT, ResultT | str]]:
        """Wait for the oldest task, and return its items with their results."""
        job, items, future = self._queue.popleft()
        try:
            return zip(items, future.result(), strict=True)
        except BrokenExecutor:
            pass
        # A worker's death fails every queued task. Rerun these items singly to find the cause.
        others = [(job, items) for job, items, _ in self._queue]
        self.close()
        results = [(item, self._run_singly(job, item)) for item in items]
        if all(result != DIED for _, result in results):
            self._shrink()
        for task in others:
            self.submit(*task)
        return iter(results)

    def close(self) -> None:
        """Cancel the queued tasks, and stop the pool."""
        while self._queue:
            future = self._queue.pop()[-1]
            if self._executor:
                future.cancel()
        self._close_pool()

    def _run_singly(self, job: Job[ItemT, ResultT], item: ItemT) -> ResultT | str:
        try:
            return self._start_task(job, [item]).result()[0]
        except BrokenExecutor:
            self._close_pool()
        try:  # The picture is to blame only if a worker can live without it.
            if self._load_models:
                self._start(self._load_models).result()
        except BrokenExecutor:
            raise SetupError(
                "the workers die while they load the models",
                "The likeliest cause is too little memory. What was stored so far is kept.",
                worker_task.FREE_MEMORY,
            ) from None
        return DIED

    def _shrink(self) -> None:
        """Go on with fewer processes, if they seem to have run out of memory together."""
        if self._executor or self.count == 1 or not self._load_models:
            return
        self._close_pool()
        self.count = self.count * 3 // 4
        logging.getLogger("blobsql").warning(
            "A worker died, perhaps for lack of memory. Going on with %d.", self.count
        )

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None

    def _start_task(
        self, job: Job[ItemT, ResultT], items: Sequence[ItemT]
    ) -> Future[list[ResultT | str]]:
        return self._start(self._runner, job, items) if self._runner else self._start(job, items)

    def _start(self, job: Callable[..., T], *arguments: object) -> Future[T]:
        future: Future[T] = Future()
        if not self.count:
            future.set_result(job(*arguments))
            return future
        try:
            return (self._executor or self._own_pool()).submit(job, *arguments)
        except BrokenExecutor as error:
            future.set_exception(error)
            return future

    def _own_pool(self) -> "Pool":
        from blobsql.library.process_pool import Pool

        self._pool = self._pool or Pool(self.count, self._variables)
        return self._pool
