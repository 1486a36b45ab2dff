"""The two inner loops of a search of embeddings, which are FAISS's.

One sums a table entry for each half-byte of a row, 32 rows at a time, with the tables in vector
registers. It reads a pack's own bytes, and is given whole numbers, which it adds exactly. The other
multiplies signed bytes.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np

from blobsql.model.arrays import Bytes, Floats, Ints

FAISS = "1.16"  # the release whose layout and arithmetic this module relies on
ENTRIES = 16  # in a table
LARGEST_ENTRY, LARGEST_SUM = 255, 65535
BLOCK = 32  # rows that are stored together
_LANES = np.arange(16).reshape(2, 8).T.ravel()  # the order of each half of a block's rows
_BYTES_AT_ONCE = 2**23  # between pulses

# Kernels for `products` that no thread is using, by length. FAISS gives no way to free one.
_idle: dict[int, list[tuple[Any, Any]]] = defaultdict(list)


@cache
def available() -> bool:
    """Return whether this process has a FAISS that it can use. Without one, a search is slower.

    Outside Linux, FAISS and torch each bring an OpenMP, and a process that starts both is ended.
    So there only a server, which never loads torch, uses FAISS.
    """
    if (sys.platform != "linux" and "plpy" not in sys.modules) or not find_spec("faiss"):
        return False
    return bool(_faiss().__version__.startswith(f"{FAISS}."))


def stored(nibbles: Bytes) -> Bytes:
    """Lay out (tables, rows) half-bytes, for an even number of tables, as the kernel reads them.

    It names each row that it finds from a list after the rows, so they end with 0, 1, 2 and so on.
    """
    tables, size = nibbles.shape
    blocks = np.pad(nibbles, ((0, 0), (0, -size % BLOCK))).reshape(tables, -1, 2, BLOCK // 2)
    joined = (blocks[:, :, 0] | blocks[:, :, 1] << 4).swapaxes(0, 1)[..., _LANES]
    numbers = np.arange(min(size, _stride(tables)), dtype=np.int64)
    return np.concatenate([joined.ravel(), numbers.view(np.uint8)])


def room(tables: int) -> int:
    """Return the most that the tables' highest entries may add up to. FAISS keeps 1 for each."""
    return LARGEST_SUM - tables


def reaching(
    codes: Bytes, size: int, rows: range, tables: Ints, least: Ints, pulse: Callable[[], None]
) -> list[Ints]:
    """For each of some queries, return the rows whose entries sum to its `least` or more.

    `codes` holds `size` rows, of which it reads `rows` and up to a block before them, once for all
    queries. `tables` is (queries, tables, ENTRIES). Each table's lowest entry is 0, and each
    query's highest is LARGEST_ENTRY. If they also fit the `room`, FAISS has nothing to scale or
    round. `least` is from 1 to LARGEST_SUM.
    """
    count, stride = tables.shape[1], _stride(tables.shape[1])
    padded = size + -size % BLOCK
    if len(codes) != padded * count // 2 + 8 * min(size, stride) or rows.stop > size:
        raise ValueError("the codes do not fit the tables")
    entries = tables.astype(np.float32)
    entries[:, 0] -= least[:, None] - 1  # FAISS takes one threshold for all, and finds sums over it
    found: list[list[Ints]] = [[np.empty(0, np.int64)] for _ in entries]
    with _scanning(entries) as scan:
        for start in range(rows.start - rows.start % BLOCK, rows.stop, stride):
            pulse()
            hits = scan(codes[start * count // 2 :], min(stride, rows.stop - start), padded - start)
            for pieces, piece in zip(found, hits, strict=True):
                pieces.append(piece + start)
    return [np.concatenate(pieces) for pieces in found]


def products(queries: Floats, rows: Ints) -> Floats:
    """Multiply float32 `queries` of whole numbers by `rows` of signed bytes, which it spoils."""
    faiss, (count, length) = _faiss(), rows.shape
    if queries.shape[1] != length:
        raise ValueError("the rows do not fit the queries")
    try:
        quantizer, kernel = _idle[length].pop()
    except IndexError:
        quantizer = faiss.ScalarQuantizer(length, faiss.ScalarQuantizer.QT_8bit_direct_signed)
        kernel = quantizer.select_InvertedListScanner(faiss.METRIC_INNER_PRODUCT, None, True, None)
    found, raised = np.empty((len(queries), count), np.float32), rows.view(np.uint8)
    raised ^= 128  # FAISS keeps a signed byte as that plus 128
    for query, out in zip(queries, found, strict=True):
        kernel.set_query(faiss.swig_ptr(query))
        kernel.distances_to_codes(count, faiss.swig_ptr(raised), faiss.swig_ptr(out))
    _idle[length].append((quantizer, kernel))
    return found


@cache
def _faiss() -> Any:
    return import_module("faiss")


def _stride(tables: int) -> int:
    return _BYTES_AT_ONCE * 2 // tables // BLOCK * BLOCK


@contextmanager
def _scanning(entries: Floats) -> Iterator[Callable[[Bytes, int, int], list[Ints]]]:
    """Give what finds each query's rows with a sum over 0, in the first of some stored rows.

    FAISS makes a query's tables by multiplying it with an index's centroids. So here the centroids
    are all the queries' tables, and each query is ones and zeros that pick its own.
    """
    faiss = _faiss()
    count, tables, _ = entries.shape
    picks, metric = np.tile(np.eye(count, dtype=np.float32), tables), faiss.METRIC_INNER_PRODUCT
    one_list = faiss.IndexFlatIP(count * tables)
    one_list.add(picks[:1])
    index = faiss.IndexIVFPQFastScan(one_list, count * tables, 1, tables, 4, metric)
    index.by_residual, index.is_trained = False, True
    faiss.copy_array_to_vector(entries.transpose(1, 2, 0).ravel(), index.pq.centroids)
    mapped = faiss.OnDiskInvertedLists(1, tables // 2, "")  # the kind that reads memory in place
    mapped.prefetch_nthread, mapped.read_only = 0, True
    index.replace_invlists(mapped, False)
    extent = mapped.lists.data()

    def scan(codes: Bytes, size: int, stored: int) -> list[Ints]:
        mapped.ptr = faiss.swig_ptr(codes)
        extent.offset, extent.size, extent.capacity = 0, size, stored
        ends, _, rows = index.range_search(picks, 0)
        return [rows[start:end] for start, end in pairwise(ends.tolist())]

    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield scan
    finally:
        mapped.ptr = None  # or FAISS would unmap it
        faiss.omp_set_num_threads(threads)
