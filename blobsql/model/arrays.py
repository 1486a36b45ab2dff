"""Array type aliases, helpers for ragged arrays, and the serialization of arrays into one buffer.

A ragged array is flat `values` with `offsets`: run i is `values[offsets[i]:offsets[i + 1]]`.
"""

import json
import math
from collections.abc import Iterable, Iterator
from mmap import mmap
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Floats: TypeAlias = "np.ndarray[Any, np.dtype[np.floating[Any]]]"
Ints: TypeAlias = "np.ndarray[Any, np.dtype[np.integer[Any]]]"
Bytes: TypeAlias = "np.ndarray[Any, np.dtype[np.uint8]]"
Mask: TypeAlias = "np.ndarray[Any, np.dtype[np.bool_]]"
Record: TypeAlias = tuple[Array, ...]  # arrays that belong together, mostly as a named tuple

_ALIGNMENT = 64
_TRAILER = 8
_LARGEST_TABLE = 2**25  # the widest range of ids for which a lookup table is made


def offsets_of(sizes: Ints) -> Ints:
    """Return the offsets of consecutive runs of these sizes: each one's start, then the end."""
    offsets = np.zeros(len(sizes) + 1, np.intp)
    sizes.cumsum(out=offsets[1:])
    return offsets


def concat_ranges(starts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Concatenate the ranges `start .. start + size`; also return their offsets in the result."""
    offsets = offsets_of(sizes)
    indexes = (starts - offsets[:-1]).repeat(sizes)
    indexes += np.arange(offsets[-1])
    return indexes, offsets


def is_in(ids: Ints, wanted: Ints) -> Mask:
    """Return which of `ids` are in `wanted`."""
    # By default numpy sorts when the wanted ids are sparse, which is slower than a lookup table.
    close = len(wanted) and int(wanted.max()) - int(wanted.min()) < _LARGEST_TABLE
    return np.isin(ids, wanted, kind="table" if close else None)


def reduce_runs(operation: np.ufunc, values: Array, offsets: Ints, empty: float) -> Floats:
    """Reduce each run of `values`, giving `empty` for a run of length zero."""
    filled = offsets[1:] > offsets[:-1]
    if np.count_nonzero(filled) == len(filled):
        return operation.reduceat(values, offsets[:-1])
    result = np.full(len(filled), empty, np.float64)
    result[filled] = operation.reduceat(values, offsets[:-1][filled])
    return result


def max_of_runs(values: Floats, offsets: Ints, above: float = 0) -> tuple[Floats, Ints]:
    """Return each run's maximum, and the index in `values` of its first occurrence.

    The index is −1 where the maximum is `above` or less. An empty run's maximum is `above`.
    """
    best = reduce_runs(np.maximum, values, offsets, above)
    (indexes,) = (values == best.repeat(offsets[1:] - offsets[:-1])).nonzero()
    return best, take_or(indexes, np.where(best > above, indexes.searchsorted(offsets[:-1]), -1))


def take_or(values: Ints, indexes: Ints, default: int = -1) -> Ints:
    """Return the values at some indexes, and `default` for the index −1."""
    if not len(values):
        return np.full(indexes.shape, default)
    return np.where(indexes < 0, default, values.take(indexes))


def split_by_size(sizes: Ints, limit: int) -> Iterator[slice]:
    """Yield consecutive slices whose sizes sum to `limit` or less. A larger item is left alone."""
    ends, start = sizes.cumsum(), 0
    while start < len(sizes):
        end = max(int(ends.searchsorted(ends[start] - sizes[start] + limit, "right")), start + 1)
        yield slice(start, end)
        start = end


def serialize_records(
    header: dict[str, Any], records: Iterable[tuple[str, Record]]
) -> Iterator[memoryview]:
    """Serialize named records, one at a time, and yield the pieces of the buffer.

    The buffer has the arrays, then the header and their layout as JSON, then that JSON's length.
    """
    layout: dict[str, list[object]] = {}
    offset = 0
    for name, record in records:
        layout[name] = []
        for array in record:
            layout[name].append((array.dtype.str, array.shape, offset))
            padding = -array.nbytes % _ALIGNMENT
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            yield memoryview(bytes(padding))
            offset += array.nbytes + padding
    text = json.dumps([header, layout]).encode()
    yield memoryview(text + len(text).to_bytes(_TRAILER, "little"))


def split_bytes(pieces: Iterable[memoryview], size: int) -> Iterator[bytes]:
    """Yield the bytes of some pieces in parts of `size` bytes. The last part may be shorter."""
    waiting = bytearray()
    for piece in pieces:
        for start in range(0, len(piece), size):
            waiting += piece[start : start + size]
            if len(waiting) > size:
                yield bytes(memoryview(waiting)[:size])
                del waiting[:size]
    yield bytes(waiting)


def deserialize_records(buffer: bytes | mmap) -> tuple[dict[str, Any], dict[str, Record]]:
    """Return the header and the records of a buffer, without copying their arrays."""
    length = int.from_bytes(buffer[-_TRAILER:], "little")
    header, layout = json.loads(buffer[-_TRAILER - length : -_TRAILER])
    return header, {
        name: tuple(
            np.frombuffer(buffer, dtype, math.prod(shape), offset).reshape(shape)
            for dtype, shape, offset in arrays
        )
        for name, arrays in layout.items()
    }
