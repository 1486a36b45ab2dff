"""The command line. Each module adds its commands, and imports the library only when one runs."""

from blobsql.cli import (
    database_commands,
    demo,
    evaluate,
    image_commands,
    ingest,
    label_commands,
    model_commands,
    search_commands,
    serve,
    thing_commands,
    worker,
)
from blobsql.cli.program import main

__all__ = [
    "database_commands",
    "demo",
    "evaluate",
    "image_commands",
    "ingest",
    "label_commands",
    "main",
    "model_commands",
    "search_commands",
    "serve",
    "thing_commands",
    "worker",
]
