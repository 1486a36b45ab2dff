"""The PostgreSQL programs that the embedded server runs, downloaded on first use."""

import os
import re
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from blobsql import paths
from blobsql.errors import SetupError

POSTGRESQL = "18"
NEWEST_PYTHON = (3, 14)  # for which conda-forge builds PL/Python
# The same minor version as ours where there is one, so that the server can use a copy of our numpy.
PYTHON = "{}.{}".format(*min(sys.version_info[:2], NEWEST_PYTHON))
READABLE_BY_ALL = 0o022  # a umask
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|/t/[^/\s]+")  # in a mirror's URL: a login, or a token


def prefix() -> Path:
    """Return the folder that holds bin/postgres, installing it if need be."""
    folder = paths.cache_folder() / f"postgresql-{POSTGRESQL}-python-{PYTHON}"
    # The programs hold their own path, so they can't be installed elsewhere and then moved.
    finished = folder / "finished"
    if not finished.exists():
        with FileLock(f"{folder}.lock"):
            if not finished.exists():
                _install(folder)
                finished.touch()
    return folder


def _install(folder: Path) -> None:
    # A process of its own has its own umask, and works where an event loop is already running.
    specs = [f"postgresql-plpython {POSTGRESQL}.*", f"python {PYTHON}.*"]
    installer = subprocess.run(
        [sys.executable, "-P", "-m", "blobsql.server.download", folder, *specs],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        umask=READABLE_BY_ALL,
        stdout=subprocess.PIPE,
        text=True,
    )
    if installer.returncode:
        raise SetupError(
            f"could not install PostgreSQL {POSTGRESQL} from conda-forge into {folder}",
            _CREDENTIALS.sub("", installer.stdout.strip()),
            "Check the network and try again. HTTPS_PROXY names a proxy, BLOBSQL_CHANNEL a mirror,"
            " and BLOBSQL_DB another server.",
        )
