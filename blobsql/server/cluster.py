"""Create, start and stop the embedded server's cluster."""

import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock

from blobsql.errors import SetupError
from blobsql.server import account, binaries, sockets
from blobsql.server.sockets import State

LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
SETTINGS = {
    "listen_addresses": "",
    "port": sockets.PORT,
    "unix_socket_directories": ".",  # the data directory, however long its path
    "unix_socket_permissions": "0700",
    "max_connections": 200,
    "shared_buffers": "256MB",
    "work_mem": "32MB",
    "max_wal_size": "2GB",
    "jit": "off",
    "log_checkpoints": "off",
}
TIMEOUT_SECONDS = 600  # recovery after a crash can take minutes
LOG_LINES_SHOWN = 8

# Linux's name for a process's working directory, which needs no right to the folders above it.
WORKING_DIRECTORY = "/proc/self/cwd"
# Python makes paths absolute with getcwd(), so that is patched to return the same name.
SITE = "blobsql/site"
SITECUSTOMIZE = f"import os\nos.getcwd = lambda: {WORKING_DIRECTORY!r}\n"
LONGEST_DATA_PATH = 800  # bytes; PostgreSQL's paths hold 1024


@dataclass(frozen=True)
class Cluster:
    """The data directory in a home, and the processes that serve it."""

    home: Path

    @property
    def data(self) -> Path:
        """The data directory."""
        return self.home / "data"

    def start(self) -> None:
        """Create, recover or start the server as needed, and wait until it accepts connections."""
        self.home.mkdir(parents=True, exist_ok=True)
        with self._lock():
            if not self.data.exists():
                self._create()
            if not (self.data / sockets.SOCKET).exists():
                self._shut_down()  # a server whose socket was deleted never makes another
            self._wait(self._is_settled, "finish starting or stopping")
            if sockets.state(self.data) is State.DOWN:
                self._clean_up_after_crash()
                self._launch()
            if sockets.state(self.data) is State.NO_DATABASE:
                self._create_database()

    def stop(self) -> bool:
        """End the sessions, shut down cleanly, and return whether the server was running."""
        if not self.data.exists():
            return False
        with self._lock():
            was_running = self._shut_down()
            self._kill_orphans()
            return was_running

    def postmaster(self) -> psutil.Process | None:
        """Return the server's main process, if it is alive."""
        mark = f"--cluster_name={self._name()}"
        found = [process for process in self._processes() if mark in process.info["cmdline"]]
        # A child that was just forked still has the same command line.
        return min(found, key=lambda process: process.info["create_time"], default=None)

    def _lock(self) -> FileLock:
        owner = self.data.stat().st_uid if self.data.exists() else os.geteuid()
        if owner not in (os.geteuid(), account.for_server().user):
            raise SetupError(
                f"{self.data} belongs to another user (id {owner})",
                hint="Run blobsql as that user, or set BLOBSQL_HOME to a folder of your own.",
            )
        return FileLock(self.home / "lock")

    def _create(self) -> None:
        """Run initdb in a temporary folder, so that the data directory is complete or absent."""
        draft = self.home / "initdb" / "data"
        shutil.rmtree(draft.parent, ignore_errors=True)
        draft.parent.mkdir(mode=0o700)
        draft.mkdir(mode=0o700)
        options = [
            f"--username={sockets.USER}",
            "--auth-local=trust",  # only the owner can reach the socket
            "--auth-host=reject",
            "--encoding=UTF8",
            # Built-in collation doesn't change under the indexes when the system is upgraded.
            "--locale-provider=builtin",
            "--builtin-locale=C.UTF-8",
            *(f"--set={name}={value}" for name, value in SETTINGS.items()),
        ]
        self._run(account.for_initdb(), draft, "initdb", *options)
        (draft / SITE).mkdir(parents=True)
        (draft / SITE / "sitecustomize.py").write_text(SITECUSTOMIZE)
        account.for_server().take_ownership(draft)
        draft.rename(self.data)
        draft.parent.rmdir()

    def _create_database(self) -> None:
        server = sockets.connection_string(self.data) + " dbname=postgres"
        createdb = binaries.prefix() / "bin/createdb"
        account.Account().run(
            [createdb, "--maintenance-db", server, sockets.DATABASE], self.home, {}
        )

    def _launch(self) -> None:
        runner = account.for_server()
        seen = _path_seen_by(runner, self.data)
        log = self.data / "server.log"
        with suppress(FileNotFoundError):
            log.replace(log.with_suffix(".log.old"))
        options = [
            f"--cluster_name={self._name()}",
            f"--extension_control_path={seen}/blobsql/share:$system",
        ]
        start = ["start", "--silent", f"--timeout={TIMEOUT_SECONDS}", f"--log={log.name}"]
        try:
            self._run(runner, self.data, "pg_ctl", *start, "-o", shlex.join(options))
        except SetupError as error:
            if not log.exists():
                raise
            lines = log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
            raise SetupError(
                "the embedded server did not start", "\n".join(lines), f"Its log is {log}."
            ) from error

    def _run(self, runner: account.Account, data: Path, program: str, *arguments: str) -> None:
        prefix = binaries.prefix()
        if not runner.can_reach(prefix):
            raise SetupError(
                f"the server's unprivileged account can't reach {prefix}",
                hint="Set BLOBSQL_CACHE to a folder that other users can enter.",
            )
        runner.take_ownership(data)
        environment = {
            "PATH": os.defpath,
            "LC_ALL": LOCALE,
            "PGDATA": _path_seen_by(runner, data),
            "PYTHONHOME": str(prefix),
            "PYTHONNOUSERSITE": "1",
        }
        if environment["PGDATA"] == WORKING_DIRECTORY:
            environment["PYTHONPATH"] = f"{WORKING_DIRECTORY}/{SITE}"
        runner.run([prefix / "bin" / program, *arguments], data, environment)

    def _shut_down(self) -> bool:
        if postmaster := self.postmaster():
            with suppress(psutil.NoSuchProcess):
                postmaster.send_signal(signal.SIGINT)
            self._wait(lambda: not self.postmaster(), "stop")
        return postmaster is not None

    def _is_settled(self) -> bool:
        """Return whether the server is fully up or fully down, and not starting or stopping."""
        state = sockets.state(self.data)
        return not self.postmaster() if state is State.DOWN else state is not State.BUSY

    def _clean_up_after_crash(self) -> None:
        """Remove a killed server's processes and lock files, whose pid may have been reused."""
        self._kill_orphans()
        for name in ("postmaster.pid", f"{sockets.SOCKET}.lock"):
            (self.data / name).unlink(missing_ok=True)

    def _kill_orphans(self) -> None:
        """End the backends that are too busy to notice that their postmaster has died."""
        for process in self._processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._wait(lambda: not self._processes(), "end its old processes")

    def _processes(self) -> list[psutil.Process]:
        """Return the cluster's live processes, which all carry its name in their titles."""
        name, owner = self._name(), self.data.stat().st_uid
        return [
            process
            for process in psutil.process_iter(["name", "uids", "cmdline", "create_time"])
            if process.info["name"] == "postgres"
            and process.info["uids"].real == owner
            and any(name in word for word in process.info["cmdline"] or ())
        ]

    def _name(self) -> str:
        """Return the cluster's name. Moving the data directory keeps it; a copy gets another."""
        found = self.data.stat()
        return f"blobsql-{found.st_dev:x}-{found.st_ino:016x}"

    def _wait(self, is_done: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not is_done():
            if time.monotonic() > deadline:
                raise SetupError(
                    f"the embedded server did not {what} within {TIMEOUT_SECONDS} seconds",
                    hint=f"Its log is in {self.data}.",
                )
            time.sleep(0.02)


def _path_seen_by(runner: account.Account, data: Path) -> str:
    """Return a path by which a program that starts in `data` can name it."""
    path = os.fsencode(data)
    is_plain = path.isascii() and b":" not in path and len(path) <= LONGEST_DATA_PATH
    if sys.platform == "linux" and not (is_plain and runner.can_reach(data)):
        return WORKING_DIRECTORY
    return str(data)
