"""The command line. Each module adds its commands, and imports the library only when one runs."""

from blobsql.cli import (
    databases,
    demo,
    distribute,
    evaluate,
    ingest,
    labelled,
    managing,
    searching,
    serve,
    teach,
)
from blobsql.cli.program import main

__all__ = [
    "databases",
    "demo",
    "distribute",
    "evaluate",
    "ingest",
    "labelled",
    "main",
    "managing",
    "searching",
    "serve",
    "teach",
]
