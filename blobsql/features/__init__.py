"""Features. One module for each, found by its name.

A module defines `BLOB`, the `Feature` of blobs, and may define `IMAGE`, that of whole images, which
is given the picture as a single region. The server imports these modules, so they import anything
heavier than numpy inside the functions that describe.
"""

from collections.abc import Iterable
from functools import cache

from blobsql import plugins
from blobsql.feature import Feature
from blobsql.recipe import Scope


@cache
def find(name: str, scope: Scope = "blob") -> Feature:
    """Return a feature by its name."""
    feature: Feature = getattr(plugins.load(__name__, name, "feature"), scope.upper())
    return feature


def names(scope: Scope = "blob") -> list[str]:
    """Return the names of all features of blobs, or of whole images."""
    modules = {name: plugins.load(__name__, name, "feature") for name in plugins.names(__name__)}
    return [name for name, module in modules.items() if hasattr(module, scope.upper())]


def owners(among: Iterable[str]) -> dict[str, str]:
    """Return, for each attribute of a sketch, the first of some features that takes it."""
    found: dict[str, str] = {}
    for name in among:
        for attribute in find(name).attributes:
            found.setdefault(attribute, name)
    return found


def distance_function(feature: str, scope: Scope) -> str:
    """Return the name of a feature's SQL function."""
    return f"{feature}_distance" if scope == "blob" else f"image_{feature}_distance"
