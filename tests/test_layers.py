"""Imports run one way, and each face loads only what it needs."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import blobsql

PACKAGE = Path(blobsql.__file__).parent
# A part may import those on earlier lines.
LAYERS = [
    "errors",
    "text paths disk_cache",
    "model",
    "pictures",
    "drawing",
    "vision",
    "language",
    "engine interpretation",
    "store",
    "library procedures",
    "server",
    "client",
    "evaluation web",
    "cli",
    "__main__",
]
LEVELS = {part: level for level, line in enumerate(LAYERS) for part in line.split()}
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def imports(path):
    """Yield the modules that a file imports, also in functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "blobsql":
            for alias in node.names:
                name = f"{node.module}.{alias.name}".removeprefix("blobsql.")
                # The package's own names, such as `like`, count as the client's.
                yield name if name in MODULES else name.rpartition(".")[0] or "client"


def test_imports_run_one_way():
    backward = [
        (name, imported)
        for name, path in MODULES.items()
        for imported in imports(path)
        if (part := name.partition(".")[0]) != (other := imported.partition(".")[0])
        and LEVELS[other] >= LEVELS[part]
    ]
    assert not backward


def test_no_modules_import_each_other():
    TopologicalSorter({name: set(imports(path)) for name, path in MODULES.items()}).prepare()


def test_no_name_is_used_twice():
    """Features, recipes and segmenters are exempt: collections store their names."""
    own = (
        name for name in MODULES if not re.match(r"vision\.(features|recipes|segmenters)\.", name)
    )
    files = Counter(MODULES[name].stem for name in own if MODULES[name].stem != "__init__")
    sources = (path.read_text() for path in MODULES.values())
    classes = Counter(
        name for text in sources for name in re.findall(r"^class ([A-Z]\w*)", text, re.M)
    )
    assert not [name for name, count in (files + classes).items() if count > 1]


def test_only_the_store_knows_the_tables():
    tables = "image|source|blob|scene|picture|pack|pack_part|example|collection|judgement"
    for path in PACKAGE.rglob("*.py"):
        if not path.is_relative_to(PACKAGE / "store"):
            assert not re.search(
                rf"(FROM|JOIN|INTO|UPDATE) blobsql\.({tables})\b", path.read_text()
            )


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import blobsql", "numpy psycopg lark click"),
        ("import blobsql.cli", "numpy psycopg lark rich"),
        (
            "import blobsql.procedures.queries, blobsql.procedures.inspection;"
            "import blobsql.store.index;"
            "from blobsql.vision import features; features.every()",
            "faiss numba PIL scipy psycopg sqlglot torch",
        ),
    ],
)
def test_heavy_libraries_are_loaded_only_when_needed(statement, unwanted):
    script = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & set(unwanted.split())
