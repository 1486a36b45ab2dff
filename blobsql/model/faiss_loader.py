"""FAISS, which has the two inner loops of a search of embeddings: `products` and `lookups`."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from threading import Lock
from typing import Any, TypeVar

FAISS = "1.16"  # the release whose layout and arithmetic they rely on

T = TypeVar("T")
_loading = Lock()
_idle: dict[tuple[object, tuple[int, ...]], list[Any]] = defaultdict(list)


@cache
def available() -> bool:
    """Return whether this process has a FAISS that it can use. Without one, a search is slower.

    Outside Linux, FAISS and torch each bring an OpenMP, and a process that starts both is ended.
    So there only a server, which never loads torch, uses FAISS.
    """
    faiss = (sys.platform == "linux" or "plpy" in sys.modules) and module()
    return bool(faiss and faiss.VERSION_STRING.startswith(f"{FAISS}."))


@cache
def module() -> Any:
    """Return FAISS's compiled module, or None. It has a function for each method and field.

    The Python classes round it take twice as long again to import, so they are left out.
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
    """Give a kernel that no other thread is using. They are few and small, and are never freed."""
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
    """Set some of the fields that an object has from the class `kind`."""
    for name, value in fields.items():
        getattr(module(), f"{kind}_{name}_set")(made, value)
