"""Run an ingest's work on a Dask cluster."""

from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from typing import Any
from weakref import WeakSet

from blobsql.errors import SetupError, UsageError

try:
    from distributed import Client, KilledWorker
    from distributed.cfexecutor import ClientExecutor
except ImportError:
    raise SetupError("Dask is not installed", hint='pip install "blobsql[dask]"') from None


def client(address: str) -> Client:
    """Connect to the Dask scheduler at an address. Raise SetupError if that fails."""
    try:
        return Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise SetupError("can't connect to the Dask scheduler", str(error)) from None


class DaskExecutor(ClientExecutor):
    """Dask's executor, changed to raise `BrokenExecutor` when a task keeps killing its workers.

    The scheduler reruns a lost worker's tasks by itself. Once it gives up on one, that error makes
    the pipeline look for the picture at fault, as it does with local processes.
    """

    def __init__(self, client: Client) -> None:
        if not isinstance(client, Client):
            raise UsageError("executor must be a concurrent.futures executor or a Dask client")
        super().__init__(client, pure=False)  # type: ignore[no-untyped-call]

    def threads(self) -> int:
        """Return how many tasks the cluster runs at once, or 1 while it waits for workers."""
        return max(sum(self._client.nthreads().values()), 1)

    def submit(self, fn: Callable[..., Any], /, *args: Any) -> Future[Any]:  # type: ignore[override]
        # Bound beforehand, or Dask would search the arguments for the names of other tasks.
        inner: Future[Any] = super().submit(partial(fn, *args))  # type: ignore[no-untyped-call]
        outer: Future[Any] = Future()
        # A reference cycle would keep each result on its worker until Python collects garbage.
        pending = WeakSet([inner])
        outer.add_done_callback(lambda _: [x.cancel() for x in pending])
        inner.add_done_callback(partial(_copy_outcome, outer))
        return outer


def _copy_outcome(outer: Future[Any], inner: Future[Any]) -> None:
    """Give `outer` the result of Dask's future `inner`, or its error in the pipeline's terms."""
    if not outer.set_running_or_notify_cancel():
        return
    if inner.cancelled():
        hint = "What was stored is kept. Run the ingest again."
        outer.set_exception(SetupError("the Dask scheduler dropped the work", hint=hint))
    elif error := inner.exception():
        outer.set_exception(BrokenExecutor() if isinstance(error, KilledWorker) else error)
    else:
        outer.set_result(inner.result())
