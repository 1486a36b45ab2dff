"""Share a long search with a second core."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import TypeAlias

from blobsql.engine.batch import Pulse

Job: TypeAlias = Callable[[], None]

_PULSE = 0.03  # seconds


def one_is_free() -> bool:
    """Return whether a core is idle now. Only Linux tells; elsewhere it is taken to be."""
    with suppress(OSError):
        running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
        return running < (os.cpu_count() or 1) and len(os.sched_getaffinity(0)) > 1
    return (os.cpu_count() or 1) > 1 and os.name == "posix"


class Cores:
    """Runs some jobs in this thread, and in another too once that is worth it and a core is free.

    PostgreSQL expects one thread. So the other takes no signals, never calls the given `pulse`, and
    stands still while this one does, since a backend that is told to end does so inside that call.
    The jobs call this object's `pulse` instead.
    """

    def __init__(self, pulse: Pulse) -> None:
        self._pulse, self._owner = pulse, threading.get_ident()
        self._running, self._gate = threading.Lock(), threading.Lock()
        self._due, self._stopped = 0.0, False

    def pulse(self) -> None:
        if threading.get_ident() == self._owner:
            if monotonic() > self._due:
                with self._gate, self._running:
                    self._pulse()
                self._due = monotonic() + _PULSE
            return
        self._running.release()
        with self._gate:
            self._running.acquire()
        if self._stopped:
            raise _Stopped

    def run(self, jobs: Iterable[Job], worth_sharing: Callable[[], bool]) -> None:
        waiting = iter(jobs)
        while not (worth_sharing() and one_is_free()):
            if not (job := next(waiting, None)):
                return
            job()
        self._share(waiting)

    def _share(self, waiting: Iterator[Job]) -> None:
        taking, faults = threading.Lock(), list[BaseException]()

        def take() -> Job | None:
            with taking:
                return None if faults else next(waiting, None)

        def other() -> None:
            with self._running:
                try:
                    while job := take():
                        job()
                except BaseException as fault:
                    faults.append(fault)

        thread = threading.Thread(target=other)
        try:
            before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                thread.start()  # a new thread inherits the mask
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
            while job := take():
                job()
            while thread.is_alive():
                thread.join(_PULSE)
                self.pulse()
        finally:
            self._stopped = True
            if thread.is_alive():
                thread.join()
        if faults:
            raise faults[0]


class _Stopped(Exception):
    """The first thread has failed, or been cancelled."""
