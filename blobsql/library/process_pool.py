"""Worker processes on this machine, any of which may be killed at any moment."""

import os
import pickle
import signal
import time
from collections.abc import Callable, Iterator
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

_HAS_MASKS = hasattr(signal, "pthread_sigmask")  # as Windows has not
_WATCH_SECONDS = 0.5
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


class Pool:
    """A process pool whose results come back through files.

    The workers share one pipe to the driver. If one died in the middle of a long message, the
    driver would wait for the rest for ever. A file's name is short enough to be written at once.
    """

    def __init__(self, count: int) -> None:
        if _HAS_MASKS:
            ensure_running()  # left to the first `submit`, this would unblock SIGINT there
        self._folder = TemporaryDirectory(prefix="blobsql-ingest-")
        resource_tracker.register(self._folder.name, "folder")  # removes it if the driver is killed
        self._executor = ProcessPoolExecutor(
            count, initializer=_set_up, initargs=(os.getpid(),), env=_ONE_THREAD
        )

    def submit(self, job: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        with _ctrl_c_held():
            future: Future[Any] = self._executor.submit(_run, self._folder.name, job, *arguments)
        return future

    def close(self) -> None:
        """Kill the workers."""
        self._executor.shutdown(kill_workers=True)
        self._folder.cleanup()
        resource_tracker.unregister(self._folder.name, "folder")


class _Saved:
    """A value in a file. Unpickled in the driver, it is that value again."""

    def __init__(self, value: object, folder: str) -> None:
        with NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump(value, file)
        self._path = Path(file.name)

    def __reduce__(self) -> tuple[Callable[[Path], Any], tuple[Path]]:
        return _take, (self._path,)


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """Ctrl-C is the driver's to handle. A worker that starts inside keeps this mask from birth."""
    with ExitStack() as stack:
        if _HAS_MASKS:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


def _run(folder: str, job: Callable[..., Any], *arguments: Any) -> _Saved:
    return _Saved(job(*arguments), folder)


def _take(path: Path) -> Any:
    data = path.read_bytes()
    path.unlink()
    return pickle.loads(data)


def _set_up(driver: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # standard output is the driver's
    Thread(target=_end_with, args=(driver,), daemon=True).start()


def _end_with(driver: int) -> None:
    """End when the driver has been killed, rather than wait for ever for more work."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(driver)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_WATCH_SECONDS)
    os._exit(1)
