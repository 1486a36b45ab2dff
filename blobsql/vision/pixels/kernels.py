"""The decorator that compiles loops over pixels with numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function on first use, and keep its machine code on disk for later runs.

    Neither bounds nor division by zero are checked, and no value may be NaN or infinite.
    """
    compiled = numba.njit(nogil=True, fastmath=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # No folder can be written, so each process compiles it anew.
        compiled.enable_caching()
    return cast(F, compiled)
