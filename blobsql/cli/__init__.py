"""The command line. Each module adds its commands, and imports the library only when one runs."""

from blobsql.cli import databases, demo, distribute, evaluate, ingest, managing, searching, serve
from blobsql.cli.program import main

__all__ = [
    "databases",
    "demo",
    "distribute",
    "evaluate",
    "ingest",
    "main",
    "managing",
    "searching",
    "serve",
]
