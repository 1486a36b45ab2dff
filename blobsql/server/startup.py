"""Put the deployed packages that fit this database first on a backend's import path.

A copy of this module lies in blobsql/python under the data directory, where a .pth file imports it.
It runs once in a backend, which therefore keeps one version of the code for as long as it lives.

The server's files change outside any transaction. So the version is chosen by the database's own
schema, and a database whose upgrade has not committed keeps running its old code.
"""

import json
import os
import sys
from pathlib import Path

# One row if blobsql's tables are there. Before format 3 there was no fingerprint, which gives ''.
_SCHEMA_FINGERPRINT = """
    SELECT coalesce((
        SELECT pg_catalog.split_part(prosrc, pg_catalog.chr(39), 2) FROM pg_catalog.pg_proc
        WHERE proname OPERATOR(pg_catalog.=) 'schema_fingerprint'
            AND pronamespace OPERATOR(pg_catalog.=) relnamespace
    ), '') AS fingerprint
    FROM pg_catalog.pg_class
    WHERE relname OPERATOR(pg_catalog.=) 'image'
        AND relnamespace OPERATOR(pg_catalog.=) pg_catalog.to_regnamespace('blobsql')
"""


def add_packages_to_path(site: Path) -> None:
    """Import from the folders deployed for this database's schema, or else from the newest."""
    import fcntl  # imported here, since a client on Windows imports this module too

    import plpy  # type: ignore[import-not-found]

    deployed = json.loads((site / "current").read_bytes())
    names = deployed["folders"]
    for row in plpy.execute(_SCHEMA_FINGERPRINT):
        names = deployed.get("by_schema", {}).get(row["fingerprint"], names)
    folders = [str(site.with_name(name)) for name in names]
    for folder in folders:
        # Held until the backend exits, so that no deployment removes the folder.
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
    sys.path[:0] = folders
    # No library may start threads in a backend: they would take its signals.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"


if __name__ == "blobsql_startup":
    add_packages_to_path(Path(__file__).parent)
