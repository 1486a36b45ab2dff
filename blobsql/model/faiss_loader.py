"""Load FAISS's compiled module, whose kernels `dot_products` and `engine.fast_scan` call."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from threading import Lock
from typing import Any, TypeVar

FAISS = "1.16"  # the release whose layout and arithmetic those rely on

T = TypeVar("T")
_loading = Lock()
_idle: dict[tuple[object, tuple[int, ...]], list[Any]] = defaultdict(list)


@cache
def available() -> bool:
    """Return whether this process has a FAISS that it can use. Without one, a search is slower.

    Outside Linux, FAISS and torch each bring their own OpenMP, and a process that starts both is
    aborted. So there, FAISS is used only in a database backend, which never loads torch.
    """
    faiss = (sys.platform == "linux" or "plpy" in sys.modules) and module()
    return bool(faiss and faiss.VERSION_STRING.startswith(f"{FAISS}."))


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


@contextmanager
def borrowed(make: Callable[..., T], *sizes: int) -> Iterator[T]:
    """Lend the result of `make(*sizes)` from a pool, so that no two threads use one at once.

    The pool's objects are few and small, and are never freed.
    """
    idle = _idle[make, sizes]
    try:
        kernel = idle.pop()
    except IndexError:
        kernel = make(*sizes)
    yield kernel
    idle.append(kernel)


def new(kind: str, *arguments: object) -> Any:
    """Make an object of one of FAISS's classes. Only `delete_KIND` frees it."""
    made = getattr(module(), f"new_{kind}")(*arguments)
    made.disown()
    return made


def assign(made: Any, kind: str, **fields: object) -> None:
    """Set fields of a FAISS object. `kind` is the class that declares them."""
    for name, value in fields.items():
        getattr(module(), f"{kind}_{name}_set")(made, value)
