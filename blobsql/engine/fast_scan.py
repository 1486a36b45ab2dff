"""The inner loop of a scan of coarse copies, which is FAISS's fast-scan kernel.

It sums a table entry for each half-byte of a row, 32 rows at a time, with the tables in vector
registers. It reads a pack's own bytes, and is given whole numbers, which it adds exactly.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from blobsql.model import faiss_loader
from blobsql.model.arrays import Bytes, Floats, Ints

ENTRIES = 16  # in a table
LARGEST_ENTRY, LARGEST_SUM = 255, 65535
BLOCK = 32  # rows that are stored together
_LANES = np.arange(16).reshape(2, 8).T.ravel()  # the order of each half of a block's rows
_BYTES_AT_ONCE = 2**24  # between pulses
_QUERIES_AT_ONCE = 11  # FAISS's kernel sums so many in one reading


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
    for start in range(rows.start - rows.start % BLOCK, rows.stop, stride):
        some = codes[start * count // 2 :], min(stride, rows.stop - start), padded - start
        for first in range(0, len(entries), _QUERIES_AT_ONCE):
            pulse()
            batch = entries[first : first + _QUERIES_AT_ONCE]
            with faiss_loader.borrowed(_Adder, len(batch), count) as adder:
                for pieces, piece in zip(found[first:], adder(batch, *some), strict=False):
                    pieces.append(piece + start)
    return [np.concatenate(pieces) for pieces in found]


def _stride(tables: int) -> int:
    return _BYTES_AT_ONCE * 2 // tables // BLOCK * BLOCK


class _Adder:
    """A FAISS index with one list, which is pointed at a pack's codes.

    FAISS makes a query's tables by multiplying it with an index's centroids. So here the centroids
    are all the queries' tables, and each query is ones and zeros that pick its own.
    """

    def __init__(self, queries: int, tables: int) -> None:
        faiss, length = faiss_loader.module(), queries * tables
        self._picks = np.tile(np.eye(queries, dtype=np.float32), tables)
        self._list = faiss_loader.new(
            "OnDiskInvertedLists", 1, tables // 2, ""
        )  # it reads memory in place
        faiss_loader.assign(self._list, "OnDiskInvertedLists", prefetch_nthread=0, read_only=True)
        self._extent = faiss.OnDiskOneListVector_data(
            faiss.OnDiskInvertedLists_lists_get(self._list)
        )
        chooser = faiss_loader.new("IndexFlatIP", length)
        faiss.Index_add(chooser, 1, faiss.swig_ptr(self._picks))
        self._index = faiss_loader.new(
            "IndexIVFPQFastScan", chooser, length, 1, tables, 4, faiss.METRIC_INNER_PRODUCT
        )
        faiss_loader.assign(self._index, "IndexIVF", by_residual=False)
        faiss_loader.assign(self._index, "Index", is_trained=True)
        faiss.IndexIVF_replace_invlists(self._index, self._list, False)
        held = faiss.ProductQuantizer_centroids_get(faiss.IndexIVFPQFastScan_pq_get(self._index))
        centroids = faiss.rev_swig_ptr(faiss.Float32Vector_data(held), length * ENTRIES)
        self._entries = centroids.reshape(tables, ENTRIES, queries).transpose(2, 0, 1)

    def __call__(self, entries: Floats, codes: Bytes, size: int, stored: int) -> list[Ints]:
        """Return each query's rows with a sum over 0, in the first `size` of some stored rows."""
        faiss, count = faiss_loader.module(), len(entries)
        self._entries[:] = entries
        faiss_loader.assign(self._list, "OnDiskInvertedLists", ptr=faiss.swig_ptr(codes))
        faiss_loader.assign(self._extent, "OnDiskOneList", offset=0, size=size, capacity=stored)
        found, threads = faiss_loader.new("RangeSearchResult", count), faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        try:
            faiss.Index_range_search(self._index, count, faiss.swig_ptr(self._picks), 0, found)
            ends = faiss.rev_swig_ptr(faiss.RangeSearchResult_lims_get(found), count + 1).tolist()
            rows = faiss.rev_swig_ptr(faiss.RangeSearchResult_labels_get(found), ends[-1])
            return [rows[start:end].copy() for start, end in pairwise(ends)]
        finally:
            faiss.omp_set_num_threads(threads)
            faiss.delete_RangeSearchResult(found)
