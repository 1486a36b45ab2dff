"""Load FAISS's compiled module, whose kernels `dot_products` and `engine.fast_scan` call."""

import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from threading import Lock
from typing import Any

_loading = Lock()


@cache
def available() -> bool:
    """Return whether this process has a FAISS that it can use. Without one, a search is slower.

    Outside Linux, FAISS and torch each bring their own OpenMP, and a process that starts both is
    aborted. So there, FAISS is used only in a database backend, which never loads torch.
    """
    return bool((sys.platform == "linux" or "plpy" in sys.modules) and module())


@cache
def module() -> Any:
    """Return FAISS's compiled module, or None. It has a function for each method and field.

    FAISS's Python classes are not imported, since they would triple the time that this takes.
    """
    package = find_spec("faiss")
    spec = package and PathFinder.find_spec("faiss._swigfaiss", package.submodule_search_locations)
    if not spec or not spec.loader:
        return None
    with _loading:
        if spec.name not in sys.modules:
            sys.modules[spec.name] = loaded = module_from_spec(spec)
            spec.loader.exec_module(loaded)
    return sys.modules[spec.name]
