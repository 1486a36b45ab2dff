"""Run a search's jobs, with a second thread when the search is long and a core is idle."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import TypeAlias

from blobsql.engine.tuning import CancelCheck

Job: TypeAlias = Callable[[], None]

_CHECK_INTERVAL = 0.03  # seconds between checks for a cancel


def core_is_idle() -> bool:
    """Return whether a core is idle now. Outside Linux, assume so if there are several."""
    with suppress(OSError):
        running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
        return running < (os.cpu_count() or 1) and len(os.sched_getaffinity(0)) > 1
    return (os.cpu_count() or 1) > 1 and os.name == "posix"


class JobRunner:
    """Runs jobs in the calling thread, and in a second one once that is worthwhile.

    PostgreSQL expects one thread. So the second thread takes no signals and never calls the given
    `check_cancel`. It is also paused during that call, because a backend that is told to terminate
    exits inside it. Jobs must therefore call this object's `check_cancel`.
    """

    def __init__(self, check_cancel: CancelCheck) -> None:
        self._check_cancel, self._first_thread = check_cancel, threading.get_ident()
        # The second thread holds `_running` while it works. The first holds `_pause` to stop it.
        self._running, self._pause = threading.Lock(), threading.Lock()
        self._next_check, self._stopped = 0.0, False

    def check_cancel(self) -> None:
        """Raise an exception if the search has been cancelled. Either thread may call this."""
        if threading.get_ident() == self._first_thread:
            if monotonic() > self._next_check:
                with self._pause, self._running:
                    self._check_cancel()
                self._next_check = monotonic() + _CHECK_INTERVAL
            return
        self._running.release()
        with self._pause:
            self._running.acquire()
        if self._stopped:
            raise _Stopped

    def run(self, jobs: Iterable[Job], worth_a_second_thread: Callable[[], bool]) -> None:
        """Run all the jobs, and raise the first exception that either thread meets."""
        waiting = iter(jobs)
        while not (worth_a_second_thread() and core_is_idle()):
            if not (job := next(waiting, None)):
                return
            job()
        self._run_in_two_threads(waiting)

    def _run_in_two_threads(self, waiting: Iterator[Job]) -> None:
        queue_lock, errors = threading.Lock(), list[BaseException]()

        def next_job() -> Job | None:
            with queue_lock:
                return None if errors else next(waiting, None)

        def second_thread() -> None:
            with self._running:
                try:
                    while job := next_job():
                        job()
                except BaseException as error:
                    errors.append(error)

        thread = threading.Thread(target=second_thread)
        try:
            before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                thread.start()  # a new thread inherits the signal mask
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
            while job := next_job():
                job()
            while thread.is_alive():
                thread.join(_CHECK_INTERVAL)
                self.check_cancel()
        finally:
            self._stopped = True
            if thread.is_alive():
                thread.join()
        if errors:
            raise errors[0]


class _Stopped(Exception):
    """Ends the second thread after the first has failed or been cancelled."""
