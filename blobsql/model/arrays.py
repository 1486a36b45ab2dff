"""Names for the arrays that pass between stages, and ragged indexing."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Floats: TypeAlias = "np.ndarray[Any, np.dtype[np.floating[Any]]]"
Ints: TypeAlias = "np.ndarray[Any, np.dtype[np.integer[Any]]]"
Bytes: TypeAlias = "np.ndarray[Any, np.dtype[np.uint8]]"
Mask: TypeAlias = "np.ndarray[Any, np.dtype[np.bool_]]"


def offsets_of(sizes: Ints) -> Ints:
    """Return where each of consecutive runs starts, and last where they all end."""
    offsets = np.zeros(len(sizes) + 1, np.intp)
    sizes.cumsum(out=offsets[1:])
    return offsets


def spread(starts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Concatenate the ranges `start .. start + size`; also return their offsets in the result."""
    offsets = offsets_of(sizes)
    indexes = (starts - offsets[:-1]).repeat(sizes)
    indexes += np.arange(offsets[-1])
    return indexes, offsets


def reduce_runs(operation: np.ufunc, values: Array, offsets: Ints, empty: float) -> Floats:
    """Reduce each run of `values`, giving `empty` for a run of length zero."""
    filled = offsets[1:] > offsets[:-1]
    if np.count_nonzero(filled) == len(filled):
        return operation.reduceat(values, offsets[:-1])
    result = np.full(len(filled), empty, np.float64)
    result[filled] = operation.reduceat(values, offsets[:-1][filled])
    return result
