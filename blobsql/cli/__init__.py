"""The command line. Each module adds its commands, and imports the library only when one runs."""

from blobsql.cli import databases, demo, images, ingest, queries
from blobsql.cli.program import main

__all__ = ["databases", "demo", "images", "ingest", "main", "queries"]
