"""Scan quantized embeddings with FAISS's fast-scan kernel.

For each nibble (four bits) of a row, the kernel looks up an entry in a table, and it sums those
entries. It takes 32 rows at a time, with the tables in vector registers. Here it reads a pack's
own bytes, and the entries are integers, so the sums are exact.
"""

from itertools import pairwise

import numpy as np

from blobsql.engine.tuning import CancelCheck
from blobsql.model import faiss_loader
from blobsql.model.arrays import Bytes, Floats, Ints

ENTRIES = 16  # in a table
LARGEST_ENTRY, LARGEST_SUM = 255, 65535
BLOCK = 32  # rows that are stored together
_LANES = np.arange(16).reshape(2, 8).T.ravel()  # the order of each half of a block's rows
_BYTES_PER_STEP = 2**24  # between checks for a cancel
_QUERIES_PER_PASS = 11  # FAISS's kernel serves this many in one pass


def interleave(nibbles: Bytes, step_bytes: int = _BYTES_PER_STEP) -> Bytes:
    """Lay out (tables, rows) nibbles as the kernel reads them. The number of tables must be even.

    The kernel takes the id of each row that it finds from a list after the rows, so the result
    ends with the ids 0, 1, 2 and so on, as many as `scan` reads in one step of `step_bytes`.
    """
    tables, size = nibbles.shape
    blocks = np.pad(nibbles, ((0, 0), (0, -size % BLOCK))).reshape(tables, -1, 2, BLOCK // 2)
    paired = (blocks[:, :, 0] | blocks[:, :, 1] << 4).swapaxes(0, 1)[..., _LANES]
    numbers = np.arange(min(size, _stride(tables, step_bytes)), dtype=np.int64)
    return np.concatenate([paired.ravel(), numbers.view(np.uint8)])


def max_total(tables: int) -> int:
    """Return the most that some tables' highest entries may sum to. FAISS reserves 1 for each."""
    return LARGEST_SUM - tables


def scan(
    codes: Bytes,
    size: int,
    rows: range,
    tables: Ints,
    min_sums: Ints,
    check_cancel: CancelCheck,
    step_bytes: int = _BYTES_PER_STEP,
) -> list[Ints]:
    """For each query, return the rows whose table entries sum to its `min_sums` or more.

    `codes` is what `interleave` gave for `size` rows and the same `step_bytes`. The range `rows` is
    scanned, from the start of its first block. `min_sums` are from 1 to LARGEST_SUM.

    `tables` is (queries, tables, ENTRIES). So that FAISS has nothing to scale or round, each
    table's lowest entry must be 0, each query's highest must be LARGEST_ENTRY, and the highest
    entries of its tables must sum to `max_total` or less.
    """
    count, stride = tables.shape[1], _stride(tables.shape[1], step_bytes)
    padded = size + -size % BLOCK
    if len(codes) != padded * count // 2 + 8 * min(size, stride) or rows.stop > size:
        raise ValueError("the codes do not fit the tables")
    entries = tables.astype(np.float32)
    entries[:, 0] -= min_sums[:, None] - 1  # so that all queries share one threshold: above 0
    found: list[list[Ints]] = [[np.empty(0, np.int64)] for _ in entries]
    for start in range(rows.start - rows.start % BLOCK, rows.stop, stride):
        some = codes[start * count // 2 :], min(stride, rows.stop - start), padded - start
        for first in range(0, len(entries), _QUERIES_PER_PASS):
            check_cancel()
            batch = entries[first : first + _QUERIES_PER_PASS]
            with faiss_loader.borrowed(_Kernel, len(batch), count) as kernel:
                for pieces, piece in zip(found[first:], kernel(batch, *some), strict=False):
                    pieces.append(piece + start)
    return [np.concatenate(pieces) for pieces in found]


def _stride(tables: int, step_bytes: int) -> int:
    """Return how many rows are scanned in one step."""
    return step_bytes * 2 // tables // BLOCK * BLOCK


class _Kernel:
    """A FAISS index with a single inverted list, which is pointed at a pack's codes.

    FAISS computes a query's tables by multiplying the query with the index's centroids. So here the
    centroids hold all the queries' tables, and each query is ones and zeros that select its own.
    """

    def __init__(self, queries: int, tables: int) -> None:
        faiss, length = faiss_loader.module(), queries * tables
        self._selectors = np.tile(np.eye(queries, dtype=np.float32), tables)
        # This kind of list can point at memory that it doesn't own.
        self._list = faiss_loader.new("OnDiskInvertedLists", 1, tables // 2, "")
        faiss_loader.assign(self._list, "OnDiskInvertedLists", prefetch_nthread=0, read_only=True)
        self._extent = faiss.OnDiskOneListVector_data(
            faiss.OnDiskInvertedLists_lists_get(self._list)
        )
        coarse_quantizer = faiss_loader.new("IndexFlatIP", length)
        faiss.Index_add(coarse_quantizer, 1, faiss.swig_ptr(self._selectors))
        self._index = faiss_loader.new(
            "IndexIVFPQFastScan", coarse_quantizer, length, 1, tables, 4, faiss.METRIC_INNER_PRODUCT
        )
        faiss_loader.assign(self._index, "IndexIVF", by_residual=False)
        faiss_loader.assign(self._index, "Index", is_trained=True)
        faiss.IndexIVF_replace_invlists(self._index, self._list, False)
        held = faiss.ProductQuantizer_centroids_get(faiss.IndexIVFPQFastScan_pq_get(self._index))
        centroids = faiss.rev_swig_ptr(faiss.Float32Vector_data(held), length * ENTRIES)
        self._entries = centroids.reshape(tables, ENTRIES, queries).transpose(2, 0, 1)

    def __call__(self, entries: Floats, codes: Bytes, size: int, capacity: int) -> list[Ints]:
        """For each query, return the rows whose sum is above 0, of the first `size` in `codes`."""
        faiss, count = faiss_loader.module(), len(entries)
        self._entries[:] = entries
        faiss_loader.assign(self._list, "OnDiskInvertedLists", ptr=faiss.swig_ptr(codes))
        faiss_loader.assign(self._extent, "OnDiskOneList", offset=0, size=size, capacity=capacity)
        found, threads = faiss_loader.new("RangeSearchResult", count), faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        try:
            faiss.Index_range_search(self._index, count, faiss.swig_ptr(self._selectors), 0, found)
            ends = faiss.rev_swig_ptr(faiss.RangeSearchResult_lims_get(found), count + 1).tolist()
            rows = faiss.rev_swig_ptr(faiss.RangeSearchResult_labels_get(found), ends[-1])
            return [rows[start:end].copy() for start, end in pairwise(ends)]
        finally:
            faiss.omp_set_num_threads(threads)
            faiss.delete_RangeSearchResult(found)
