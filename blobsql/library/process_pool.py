"""A pool of local worker processes that copes with any of them being killed at any moment."""

import os
import pickle
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.resource_tracker import ensure_running
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from threading import Thread
from typing import Any

import psutil

# Unlike the standard pool, loky's neither forks nor runs the caller's script again.
from loky import ProcessPoolExecutor  # type: ignore[import-untyped]
from loky.backend import resource_tracker  # type: ignore[import-untyped]

_HAS_SIGNAL_MASKS = hasattr(signal, "pthread_sigmask")  # false on Windows
_POLL_SECONDS = 0.5
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


class Pool:
    """A process pool whose results come back through files.

    The workers share one pipe to the driver. If one died in the middle of a long message, the
    driver would wait for the rest for ever. A file's name is short enough to be written at once.
    """

    def __init__(self, count: int, variables: Mapping[str, str] | None = None) -> None:
        if _HAS_SIGNAL_MASKS:
            ensure_running()  # left to the first `submit`, this would unblock SIGINT there
        self._folder = TemporaryDirectory(prefix="blobsql-ingest-")
        resource_tracker.register(self._folder.name, "folder")  # removes it if the driver is killed
        self._executor = ProcessPoolExecutor(
            count,
            initializer=_init_worker,
            initargs=(os.getpid(),),
            env={**_ONE_THREAD, **(variables or {})},
        )

    def submit(self, job: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        """Run `job(*arguments)` in a worker."""
        with _sigint_blocked():
            future: Future[Any] = self._executor.submit(_run, self._folder.name, job, *arguments)
        return future

    def close(self) -> None:
        """Kill the workers, and delete the results that were not read."""
        self._executor.shutdown(kill_workers=True)
        self._folder.cleanup()
        resource_tracker.unregister(self._folder.name, "folder")


class _ResultFile:
    """A result written to a file. Only the path is pickled, and unpickling loads the result."""

    def __init__(self, value: object, folder: str) -> None:
        with NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump(value, file)
        self._path = Path(file.name)

    def __reduce__(self) -> tuple[Callable[[Path], Any], tuple[Path]]:
        return _load_result, (self._path,)


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Block Ctrl-C, so that a worker that starts meanwhile leaves it to the driver."""
    with ExitStack() as stack:
        if _HAS_SIGNAL_MASKS:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


def _run(folder: str, job: Callable[..., Any], *arguments: Any) -> _ResultFile:
    return _ResultFile(job(*arguments), folder)


def _load_result(path: Path) -> Any:
    data = path.read_bytes()
    path.unlink()
    return pickle.loads(data)


def _init_worker(driver: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # standard output is the driver's
    Thread(target=_exit_with_driver, args=(driver,), daemon=True).start()


def _exit_with_driver(driver: int) -> None:
    """Exit this worker once the driver process has died, rather than wait for ever for work."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(driver)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(1)
