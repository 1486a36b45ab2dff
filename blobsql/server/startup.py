"""Put the deployed packages first on a backend's import path.

A copy lies in blobsql/python under the data directory, where a .pth file imports it. It runs once
in a backend, which therefore keeps to one version of the code for as long as it lives.
"""

import json
import os
import sys
from pathlib import Path


def enter(site: Path) -> None:
    """Import from the folders that `site` names as current, and keep them from being removed."""
    import fcntl  # a client on Windows imports this module too

    names = json.loads((site / "current").read_bytes())["folders"]
    folders = [str(site.with_name(name)) for name in names]
    for folder in folders:
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)  # held until the backend exits
    sys.path[:0] = folders
    # No library may start threads in a backend: they would take its signals.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"


if __name__ == "blobsql_startup":
    enter(Path(__file__).parent)
