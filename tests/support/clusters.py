"""Throwaway PostgreSQL clusters, each on its own Unix socket, stopped and removed afterwards."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest

from blobsql.server import account
from blobsql.server import embedded as embedded_server

DEBIAN_PG_CONFIG = "/usr/lib/postgresql/15/bin/pg_config"


@dataclass(frozen=True)
class Cluster:
    url: str  # a superuser's libpq string; append " dbname=..." or " user=..." to change those
    data: Path  # the data directory
    programs: Path  # the folder of its psql, pg_dump and so on
    extensions: Path  # the folder that takes the extension's files

    @property
    def home(self):
        """The value of BLOBSQL_HOME that leads to an embedded cluster."""
        return self.data.parent


@contextmanager
def embedded(replica_of=None):
    """An embedded server in a temporary home: empty, or a streaming replica of another Cluster."""
    with _folder() as home:
        data = home / "data"
        programs = embedded_server.program("psql").parent
        if replica_of:
            backup = [programs / "pg_basebackup", "-d", replica_of.url, "-D", data, "-R", "-N"]
            subprocess.run([*backup, "--checkpoint=fast"], check=True, capture_output=True)
        try:
            url = embedded_server.url(home)
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("ALTER SYSTEM SET fsync = off")
                connection.execute("SELECT pg_reload_conf()")
            yield Cluster(url, data, programs, data / "blobsql/share/extension")
        finally:
            embedded_server.stop(home)


@contextmanager
def debian(plpython=True, wal_level="replica"):
    """An empty PostgreSQL 15 from the system's packages, or a skipped test if there is none.

    It runs from a copy of the installation, so that the system's share folder is never written.
    With `plpython=False` the copy lacks PL/Python, like a managed server.
    """
    programs, share, libraries = _installation()
    with _folder() as folder:

        def moved(path):
            return folder / path.relative_to("/")

        # PostgreSQL finds its other folders relative to its programs.
        moved(programs).mkdir(parents=True)
        for name in ("postgres", "initdb", "pg_ctl"):
            shutil.copy(programs / name, moved(programs))
        ignored = ["man"] if plpython else ["man", "*plpython*"]
        shutil.copytree(
            share,
            moved(share),
            symlinks=True,
            ignore=shutil.ignore_patterns(*ignored),
            dirs_exist_ok=True,
        )
        moved(libraries).parent.mkdir(parents=True, exist_ok=True)
        moved(libraries).symlink_to(libraries)
        for parent, _, _ in os.walk(folder):
            Path(parent).chmod(0o755)

        data = folder / "data"
        data.mkdir(mode=0o700)

        def run(runner, name, *arguments):
            runner.take_ownership(data)
            environment = {"PATH": os.defpath, "LC_ALL": "C.UTF-8", "PGDATA": str(data)}
            runner.run([moved(programs) / name, *arguments], data, environment)

        run(account.for_initdb(), "initdb", "--username=postgres", "--auth=trust", "--no-sync")
        options = f"-c listen_addresses= -c unix_socket_directories={data} -c fsync=off"
        options += f" -c wal_level={wal_level}"
        run(account.for_server(), "pg_ctl", "start", "--log=server.log", "-o", options)
        try:
            url = f"host={data} hostaddr='' port=5432 user=postgres dbname=postgres"
            yield Cluster(url, data, programs, moved(share) / "extension")
        finally:
            run(account.for_server(), "pg_ctl", "stop", "--mode=immediate")


def _installation():
    """Return the folders of PostgreSQL 15's programs, shared files and libraries."""
    for pg_config in filter(None, map(shutil.which, [DEBIAN_PG_CONFIG, "pg_config"])):
        command = [pg_config, "--version", "--bindir", "--sharedir", "--pkglibdir"]
        version, *folders = subprocess.check_output(command, text=True).splitlines()
        programs, share, libraries = map(Path, folders)
        if version.startswith("PostgreSQL 15") and (libraries / "plpython3.so").exists():
            return programs, share, libraries
    pytest.skip("needs PostgreSQL 15 with PL/Python (Debian: postgresql-plpython3-15)")


@contextmanager
def _folder():
    """A folder with a short path, which the server's account can enter."""
    with TemporaryDirectory(prefix="blobsql-test-", dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()
