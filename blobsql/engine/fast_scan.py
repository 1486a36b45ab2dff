"""Scan quantized embeddings with FAISS's fast-scan kernel.

For each nibble (four bits) of a row, the kernel looks up an entry in a table, and it sums those
entries. It takes 32 rows at a time, with the tables in vector registers. Here it reads a pack's
own bytes, and the entries are integers, so the sums are exact.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from blobsql.engine.tuning import CancelCheck
from blobsql.model import faiss_loader
from blobsql.model.arrays import Array, Bytes, Ints

ENTRIES = 16  # in a table
LARGEST_ENTRY, LARGEST_SUM = 255, 65535
MAX_QUERIES = 4  # that the kernel serves in one pass
_BLOCK = 32  # rows that are stored together. The kernel needs its arrays aligned to as many bytes
_LANES = np.arange(16).reshape(2, 8).T.ravel()  # the order of each half of a block's rows
_BYTES_PER_STEP = 2**23  # between checks for a cancel


@cache
def available() -> bool:
    """Return whether this release of FAISS has the kernel, and it sums a known case correctly."""
    if not faiss_loader.available():
        return False
    nibbles: Array = np.arange(4 * 2 * _BLOCK, dtype=np.uint8).reshape(4, -1) // 3 % ENTRIES
    tables = np.arange(3 * 4 * ENTRIES, dtype=np.uint8).reshape(3, 4, ENTRIES)
    try:
        found = sums(interleave(nibbles), 2 * _BLOCK, tables, lambda: None)
    except AttributeError:
        return False
    return np.array_equal(found, tables[:, np.arange(4)[:, None], nibbles].sum(axis=1))


def interleave(nibbles: Bytes) -> Bytes:
    """Lay out (tables, rows) nibbles as the kernel reads them. Tables come in pairs."""
    tables, size = nibbles.shape
    blocks = np.pad(nibbles, ((0, 0), (0, -size % _BLOCK))).reshape(tables, -1, 2, _BLOCK // 2)
    paired: Array = (blocks[:, :, 0] | blocks[:, :, 1] << 4).swapaxes(0, 1)[..., _LANES]
    return paired.ravel()


def sums(
    codes: Bytes,
    size: int,
    tables: Bytes,
    check_cancel: CancelCheck,
    step_bytes: int = _BYTES_PER_STEP,
) -> list[Ints]:
    """For each query, return the sum of each row's table entries, as 16-bit numbers.

    `codes` is what `interleave` gave for `size` rows. `tables` is (queries, tables, ENTRIES), for
    up to MAX_QUERIES, and no sum may pass LARGEST_SUM.
    """
    asked, count, _ = tables.shape
    padded, row_bytes = size + -size % _BLOCK, count // 2
    if len(codes) != padded * row_bytes or count % 2 or not 0 < asked <= MAX_QUERIES:
        raise ValueError("the codes do not fit the tables")
    kernel, min_queries = _kernel()
    queries, stride = max(asked, min_queries), max(step_bytes // row_bytes // _BLOCK, 1) * _BLOCK
    entries = _aligned((row_bytes, queries, 2 * ENTRIES), np.uint8)
    entries[:] = np.resize(tables, (queries, row_bytes, 2 * ENTRIES)).swapaxes(0, 1)
    output = _aligned((queries * min(stride, padded),), np.uint16)
    found = [np.empty(padded, np.uint16) for _ in tables]
    for start in range(0, padded, stride):
        check_cancel()
        rows = min(stride, padded - start)
        some = codes[start * row_bytes : (start + rows) * row_bytes]
        if some.ctypes.data % _BLOCK:  # in a pack that is not a mapped file
            some = np.positive(some, out=_aligned(some.shape, np.uint8))
        kernel(queries, rows, count, some.ctypes.data, entries.ctypes.data, output.ctypes.data)
        for number, each in enumerate(found):
            each[start : start + rows] = output[number * rows : (number + 1) * rows]
    return [each[:size] for each in found]


@cache
def _kernel() -> tuple[Callable[..., None], int]:
    """Return `accumulate_to_mem` of faiss/impl/pq4_fast_scan.h, and the fewest queries to give it.

    FAISS exports that function but has no Python name for it. With AVX-512 it serves two queries
    in half the time that it takes for one.
    """
    faiss = faiss_loader.module()
    kernel = ctypes.CDLL(faiss.__file__)["_ZN5faiss17accumulate_to_memEimiPKhS1_Pt"]
    kernel.argtypes = [ctypes.c_int, ctypes.c_size_t, ctypes.c_int, *[ctypes.c_void_p] * 3]
    kernel.restype = None
    return kernel, 2 if "AVX512" in faiss.SIMDConfig_get_level_name() else 1


def _aligned(shape: tuple[int, ...], kind: type) -> Array:
    """Return an uninitialised array whose address is a multiple of _BLOCK."""
    size = int(np.prod(shape)) * np.dtype(kind).itemsize
    memory = np.empty(size + _BLOCK, np.uint8)
    return memory[-memory.ctypes.data % _BLOCK :][:size].view(kind).reshape(shape)
