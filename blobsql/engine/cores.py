"""Share a long search with a second core."""

import os
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import TypeVar

from blobsql.engine.batch import Pulse

T = TypeVar("T")

_PULSE = 0.02  # seconds


def one_is_free() -> bool:
    """Return whether a core is idle now. Only Linux tells; elsewhere it is taken to be."""
    with suppress(OSError):
        running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
        return running < (os.cpu_count() or 1) and len(os.sched_getaffinity(0)) > 1
    return (os.cpu_count() or 1) > 1 and os.name == "posix"


def share(items: Iterable[T], work: Callable[[T, Pulse], None], pulse: Pulse) -> None:
    """Work through some items, in this thread and another, each taking the next when it is ready.

    PostgreSQL expects one thread. So the other takes no signals, never calls `pulse`, and stands
    still while this one does, since a backend that is told to end does so inside that call.
    """
    from concurrent.futures import CancelledError, ThreadPoolExecutor, wait

    waiting, stopped = iter(list(items)), threading.Event()
    running, gate = threading.Lock(), threading.Lock()
    due = 0.0

    def own_pulse() -> None:
        nonlocal due
        if monotonic() > due:
            with gate, running:
                pulse()
            due = monotonic() + _PULSE

    def other_pulse() -> None:
        running.release()
        with gate:
            running.acquire()
        if stopped.is_set():
            raise CancelledError

    def other() -> None:
        with running:
            for item in waiting:
                work(item, other_pulse)

    own_pulse()
    with ThreadPoolExecutor(1) as pool:
        try:
            before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                helping = pool.submit(other)  # a new thread inherits the mask
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
            for item in waiting:
                work(item, own_pulse)
            while not wait([helping], _PULSE).done:
                own_pulse()
            helping.result()
        finally:
            stopped.set()
