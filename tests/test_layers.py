"""Imports run one way, and each face loads only what it needs."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import blobsql

PACKAGE = Path(blobsql.__file__).parent
# A part may import those on earlier lines.
LAYERS = [
    "arrays errors text paths",
    "plugins recipe blob spaces pictures server",
    "recipes pixels feature",
    "regions segmenters drawing",
    "features",
    "segmentation language",
    "segmenting compiler engine",
    "store",
    "procedures ingest",
    "client plpython",
    "evaluation web",
    "cli",
    "__main__",
]
LEVELS = {part: level for level, line in enumerate(LAYERS) for part in line.split()}


def imports(node):
    """Yield the parts of blobsql that some code imports when it runs."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "blobsql":
        names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
        yield from (name if name in LEVELS else "client" for name in names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def test_imports_run_one_way():
    backward = [
        (str(path.relative_to(PACKAGE)), other)
        for path in PACKAGE.rglob("*.py")
        if (part := path.relative_to(PACKAGE).parts[0].removesuffix(".py")) != "__init__"
        for other in imports(ast.parse(path.read_text()))
        if other != part and LEVELS[other] >= LEVELS[part]
    ]
    assert not backward


def test_only_the_store_knows_the_tables():
    tables = "image|source|blob|scene|picture|pack|pack_part|example|collection|judgement"
    for path in PACKAGE.rglob("*.py"):
        if path.parent.name != "store":
            assert not re.search(
                rf"(FROM|JOIN|INTO|UPDATE) blobsql\.({tables})\b", path.read_text()
            )


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import blobsql", "numpy psycopg lark click"),
        ("import blobsql.cli", "numpy psycopg lark rich"),
        (
            "import blobsql.procedures.queries, blobsql.procedures.pictures;"
            "import blobsql.store.indexing; from blobsql import features; features.names()",
            "numba PIL scipy psycopg sqlglot torch",
        ),
    ],
)
def test_heavy_libraries_are_loaded_only_when_needed(statement, unwanted):
    script = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & set(unwanted.split())
