"""Run a `FollowWorker` as a service: connect, wait for work, and reconnect after an outage."""

import logging
import os
import select
import socket
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import Any

import psycopg

from blobsql.client.connection import ClientSession
from blobsql.errors import SetupError
from blobsql.library.follow_worker import FollowWorker
from blobsql.library.outcomes import Outcome
from blobsql.library.roots import Roots
from blobsql.store import following

_log = logging.getLogger("blobsql")

_POLL_SECONDS, _BUSY_POLL_SECONDS = 1, 0.2
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 10
_SETTINGS = following.KEY_SETTINGS | {
    "default_transaction_isolation": "read committed",
    # Far below deadlock_timeout, so that the worker gives way rather than an application.
    "lock_timeout": "100ms",
    # The server ends the connection of a machine that has vanished, and with it the claims.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}


class WorkerService:
    """A worker on connections from `connect`, which must be in autocommit.

    With `once`, it ends when no row is waiting. Otherwise it runs until `stop` is called.
    """

    def __init__(
        self,
        connect: Callable[[], psycopg.Connection[Any]],
        roots: Iterable["str | os.PathLike[str]"],
        jobs: int | None,
        once: bool,
    ) -> None:
        self._connect, self._once, self._stopping = connect, once, False
        self._worker = FollowWorker(Roots(roots), jobs, once, self._wake)
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)

    def stop(self) -> None:
        """Make `run` store what is described, and end. A signal handler may call this."""
        self._stopping = True
        self._wake()

    def run(self) -> Generator[tuple[str, Outcome]]:
        """Yield each row's outcome, with its collection, once it is stored."""
        with closing(self._worker), self._woken, self._waker:
            connection: psycopg.Connection[Any] | None = self._connect()
            while connection:
                try:
                    with closing(connection):
                        yield from self._serve(connection)
                    break
                except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction) as error:
                    if self._once:
                        raise
                    _log.warning("lost the database: %s", str(error).strip().splitlines()[0])
                    connection = self._reconnect()
        if self._once and (errors := self._worker.errors):
            reasons = "\n".join(f"{name}: {error}" for name, error in errors.items())
            raise SetupError("the worker could not serve every table", reasons)

    def _serve(self, connection: psycopg.Connection[Any]) -> Generator[tuple[str, Outcome]]:
        for setting in _SETTINGS.items():
            connection.execute("SELECT pg_catalog.set_config(%s, %s, false)", setting)
        connection.execute(f"LISTEN {following.CHANNEL}")
        worker = self._worker
        worker.connected(ClientSession(connection))
        while not self._stopping:
            try:
                outcomes, progressed = worker.step()
            except psycopg.errors.LockNotAvailable:  # as while `init` runs
                self._wait(_BUSY_POLL_SECONDS)
                continue
            yield from outcomes
            notified = list(connection.notifies(timeout=0))
            if self._once and not (progressed or worker.is_busy):
                break
            if not (progressed or notified):
                self._wait(_BUSY_POLL_SECONDS if worker.is_busy else _POLL_SECONDS, connection)
        yield from worker.flush()

    def _reconnect(self) -> psycopg.Connection[Any] | None:
        """Return a new connection, or None if the worker is stopped first."""
        pause = _FIRST_RETRY_SECONDS
        while True:
            self._wait(pause)
            if self._stopping:
                return None
            with suppress(SetupError):
                connection = self._connect()
                _log.info("connected again")
                return connection
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    def _wake(self) -> None:
        with suppress(OSError):  # its buffer is full, or the service has ended
            self._waker.send(b"\0")

    def _wait(self, seconds: float, *others: psycopg.Connection[Any]) -> None:
        sockets = [x.fileno() for x in others] + [self._woken.fileno()]
        if self._woken.fileno() in select.select(sockets, [], [], seconds)[0]:
            self._woken.recv(4096)
