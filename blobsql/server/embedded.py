"""The embedded server: a private PostgreSQL with PL/Python, started when it is first needed.

Each function takes the server's `home`, which is BLOBSQL_HOME or the user's data folder by default.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from blobsql import paths
from blobsql.errors import SetupError, UsageError, suggestion
from blobsql.server import sockets

if TYPE_CHECKING:
    from blobsql.server.cluster import Cluster


@dataclass(frozen=True)
class Status:
    """Where a server's data is, and the id of its main process if it runs."""

    home: Path
    pid: int | None

    @property
    def running(self) -> bool:
        """Whether the server runs."""
        return self.pid is not None


def url(home: Path | None = None) -> str:
    """Return a superuser's libpq string for the database `blobsql`, starting the server."""
    with _checked_home(home) as home:
        data = home / "data"
        if sockets.state(data) is not sockets.State.READY:
            _cluster(home).start()
        return sockets.connection_string(data)


def stop(home: Path | None = None) -> bool:
    """Stop the server, ending its sessions, and return whether it was running."""
    with _checked_home(home) as home:
        return _cluster(home).stop()


def status(home: Path | None = None) -> Status:
    """Say whether the server runs, without starting or creating it."""
    with _checked_home(home) as home:
        cluster = _cluster(home)
        postmaster = cluster.postmaster() if cluster.data.exists() else None
        return Status(home, postmaster.pid if postmaster else None)


def program(name: str) -> Path:
    """Return the path of one of the server's programs, such as psql, pg_dump or pgbench."""
    from blobsql.server import binaries

    with _checked_home(None):
        known = {path.name: path for path in (binaries.prefix() / "bin").iterdir()}
    if name not in known:
        clients = sorted(other for other in known if other.startswith(("pg", "psql")))
        raise UsageError(f'unknown program "{name}"{suggestion(name, clients)}')
    return known[name]


def _cluster(home: Path) -> "Cluster":
    from blobsql.server.cluster import Cluster  # slow to import, and a running server needs none

    return Cluster(home)


@contextmanager
def _checked_home(home: Path | None) -> Iterator[Path]:
    """Yield the home's absolute path, and turn an OSError into a SetupError with a hint."""
    if os.name != "posix":
        raise SetupError(
            "the embedded server runs on Linux and macOS only",
            hint="Use WSL, or set BLOBSQL_DB to the connection string of another server.",
        )
    home = home.resolve() if home else paths.home_folder()
    try:
        yield home
    except OSError as error:
        raise SetupError(
            f"could not use the embedded server in {home}",
            str(error),
            "BLOBSQL_HOME (its data) and BLOBSQL_CACHE (its programs) must be folders of your own.",
        ) from error
