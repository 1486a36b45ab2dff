"""The inner loop of a search of embeddings: sum a table entry for each half-byte of a row.

FAISS's fast scan does that for 32 rows at a time, with the tables in vector registers. Only its
kernel is used: it reads a pack's own bytes, and is given whole numbers, which it adds exactly.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np

from blobsql.model.arrays import Bytes, Ints

FAISS = "1.16"  # the release whose layout and arithmetic this module relies on
ENTRIES = 16  # in a table
LARGEST_ENTRY, LARGEST_SUM = 255, 65535
BLOCK = 32  # rows that are stored together
_LANES = np.arange(16).reshape(2, 8).T.ravel()  # the order of each half of a block's rows
_BYTES_AT_ONCE = 2**23  # between pulses

_idle: dict[int, list["_Kernel"]] = defaultdict(list)  # by number of tables


@cache
def available() -> bool:
    """Return whether this process has a FAISS that it can use. Without one, a search is slower.

    Outside Linux, FAISS and torch each bring an OpenMP, and a process that starts both is ended.
    So there only a server, which never loads torch, uses FAISS.
    """
    if (sys.platform != "linux" and "plpy" not in sys.modules) or not find_spec("faiss"):
        return False
    import faiss

    return bool(faiss.__version__.startswith(f"{FAISS}."))


def stored(nibbles: Bytes) -> Bytes:
    """Lay out (tables, rows) half-bytes, for an even number of tables, as the kernel reads them.

    It names each row that it finds from a list after the rows, so they end with 0, 1, 2 and so on.
    """
    tables, size = nibbles.shape
    blocks = np.pad(nibbles, ((0, 0), (0, -size % BLOCK))).reshape(tables, -1, 2, BLOCK // 2)
    joined = (blocks[:, :, 0] | blocks[:, :, 1] << 4).swapaxes(0, 1)[..., _LANES]
    numbers = np.arange(min(size, _stride(tables)), dtype=np.int64)
    return np.concatenate([joined.ravel(), numbers.view(np.uint8)])


def reaching(
    codes: Bytes, size: int, rows: range, tables: Ints, least: Ints, pulse: Callable[[], None]
) -> list[Ints]:
    """For each of some queries, return the rows whose entries sum to its `least` or more.

    `codes` holds `size` rows, of which it reads `rows` and up to a block before them, once for all
    queries. `tables` is (queries, tables, ENTRIES). Each table's lowest entry is 0, and each
    query's highest is LARGEST_ENTRY, so that FAISS has nothing to scale or round. No sum may pass
    LARGEST_SUM, and `least` is from 1 to that.
    """
    count, stride = tables.shape[1], _stride(tables.shape[1])
    padded = size + -size % BLOCK
    if len(codes) != padded * count // 2 + 8 * min(size, stride) or rows.stop > size:
        raise ValueError("the codes do not fit the tables")
    queries = tables.astype(np.float32)
    queries[:, 0] -= least[:, None] - 1  # FAISS takes one threshold for all, and finds sums over it
    found: list[list[Ints]] = [[np.empty(0, np.int64)] for _ in queries]
    with _kernel(count) as kernel:
        for start in range(rows.start - rows.start % BLOCK, rows.stop, stride):
            pulse()
            length = min(stride, rows.stop - start)
            hits = kernel.scan(codes[start * count // 2 :], length, padded - start, queries)
            for pieces, piece in zip(found, hits, strict=True):
                pieces.append(piece + start)
    return [np.concatenate(pieces) for pieces in found]


def _stride(tables: int) -> int:
    return _BYTES_AT_ONCE * 2 // tables // BLOCK * BLOCK


@contextmanager
def _kernel(tables: int) -> Iterator["_Kernel"]:
    """Lend a kernel that no other thread is using, and keep FAISS from starting threads."""
    import faiss

    try:
        kernel = _idle[tables].pop()
    except IndexError:
        kernel = _Kernel(faiss, tables)
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield kernel
    finally:
        faiss.omp_set_num_threads(threads)
        _idle[tables].append(kernel)


class _Kernel:
    """An index of one list, whose centroids are the identity, so that a query is its own tables."""

    def __init__(self, faiss: Any, tables: int) -> None:
        length, metric = tables * ENTRIES, faiss.METRIC_INNER_PRODUCT
        self._faiss, self._centre = faiss, faiss.IndexFlatIP(length)
        self._centre.add(np.zeros((1, length), np.float32))
        self._index = faiss.IndexIVFPQFastScan(self._centre, length, 1, tables, 4, metric)
        self._index.by_residual, self._index.is_trained = False, True
        identities = np.tile(np.eye(ENTRIES, dtype=np.float32).ravel(), tables)
        faiss.copy_array_to_vector(identities, self._index.pq.centroids)
        # The kind of list that reads mapped memory, rather than a copy of its own.
        self._lists = faiss.OnDiskInvertedLists(1, tables // 2, "")
        self._lists.prefetch_nthread, self._lists.read_only = 0, True
        self._index.replace_invlists(self._lists, False)
        self._list = self._lists.lists.data()
        self._list.offset = 0

    def scan(self, codes: Bytes, size: int, capacity: int, queries: Any) -> list[Ints]:
        """Return each query's rows with a sum over 0, of the first `size` of `capacity` rows."""
        self._list.size, self._list.capacity = size, capacity
        self._lists.ptr = self._faiss.swig_ptr(codes)
        try:
            ends, _, rows = self._index.range_search(queries.reshape(len(queries), -1), 0)
        finally:
            self._lists.ptr = None  # or FAISS would unmap it
        return [rows[start:end] for start, end in pairwise(ends.tolist())]
