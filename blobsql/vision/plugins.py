"""Find features, segmenters and recipes by the names of their modules."""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from blobsql.errors import UsageError, suggestion


@cache
def names(package: str) -> list[str]:
    """Return the names of a package's modules, without importing them."""
    (folder,) = import_module(package).__path__
    return sorted(path.stem for path in Path(folder).iterdir() if path.name[0].isalpha())


def load(package: str, name: str, kind: str) -> ModuleType:
    """Import the module `name` of `package`, calling it a `kind` if there is none."""
    if name not in names(package):
        raise UsageError(f'unknown {kind} "{name}"{suggestion(name, names(package))}')
    return import_module(f"{package}.{name}")
