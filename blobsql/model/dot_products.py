"""Exact dot products of signed bytes, by FAISS where that is quicker and by numpy elsewhere."""

import threading
from functools import cache
from typing import Any

import numpy as np

from blobsql.model import faiss_loader
from blobsql.model.arrays import Array, Floats, Ints

_PIECE_LENGTH = 1024  # this many products of bytes sum to at most 2²⁴, exact in float32
_LONG_RUN = 512  # more consecutive rows than this are worth reading without a copy


class Int8Rows:
    """Some rows of a table of signed bytes, read once to be multiplied by many vectors.

    FAISS is used for a table of `faiss_from` bytes or more. A smaller one doesn't repay loading it.
    """

    def __init__(self, table: Ints, rows: Ints, faiss_from: float = 2**22) -> None:
        self._by_faiss = table.size >= faiss_from and faiss_loader.available()
        self.dimensions = table.shape[1]
        is_run = len(rows) > _LONG_RUN and bool((rows[1:] - rows[:-1] == 1).all())
        taken = table[rows[0] : rows[-1] + 1] if is_run else table.take(rows, axis=0)
        if self._by_faiss:  # which keeps a signed byte as that plus 128
            taken = np.bitwise_xor(taken, -128, out=None if is_run else taken)
        kind = np.int8 if self._by_faiss else np.float32
        self._pieces: list[Array] = [
            np.ascontiguousarray(taken[:, start : start + _PIECE_LENGTH], kind)
            for start in range(0, self.dimensions, _PIECE_LENGTH)
        ]

    def dot(self, vector: Floats) -> Floats:
        """Return each row's dot product with a vector of signed bytes, given as float32."""
        multiply = _by_faiss if self._by_faiss else np.matmul
        total = np.zeros(len(self._pieces[0]))
        for start, piece in zip(
            range(0, self.dimensions, _PIECE_LENGTH), self._pieces, strict=True
        ):
            total += multiply(piece, vector[start : start + _PIECE_LENGTH])
        return total


def _by_faiss(rows: Ints, vector: Floats) -> Floats:
    faiss, found = faiss_loader.module(), np.empty(len(rows), np.float32)
    if rows.shape[1] != len(vector):
        raise ValueError("the rows do not fit the vector")
    scanner = _scanner(len(vector), threading.get_ident())
    faiss.InvertedListScanner_set_query(scanner, faiss.swig_ptr(vector))
    faiss.InvertedListScanner_distances_to_codes(
        scanner, len(rows), faiss.swig_ptr(rows.view(np.uint8)), faiss.swig_ptr(found)
    )
    return found


@cache
def _scanner(length: int, _thread: int) -> Any:
    """Return a thread's own scanner of rows of some length. Scanners are small, and never freed."""
    faiss = faiss_loader.module()
    quantizer = faiss.new_ScalarQuantizer(length, faiss.ScalarQuantizer_QT_8bit_direct_signed)
    quantizer.disown()
    return faiss.ScalarQuantizer_select_InvertedListScanner(
        quantizer, faiss.METRIC_INNER_PRODUCT, None, True, None
    )
