"""Exact dot products of signed bytes, by FAISS where that is quicker and by numpy elsewhere."""

from typing import Any

import numpy as np

from blobsql.model import faiss_loader
from blobsql.model.arrays import Array, Floats, Ints

_PIECE_LENGTH = 1024  # this many products of bytes sum to at most 2²⁴, exact in float32


class Int8Rows:
    """Some rows of a table of signed bytes, read once to be multiplied by many vectors.

    FAISS is used for a table of `faiss_from` rows or more. A smaller one doesn't repay loading it.
    """

    def __init__(self, table: Ints, rows: Ints, faiss_from: float = 16384) -> None:
        self._by_faiss = len(table) >= faiss_from and faiss_loader.available()
        taken = table.take(rows, axis=0)
        self.dimensions = taken.shape[1]
        if self._by_faiss:
            taken ^= -128  # FAISS keeps a signed byte as that plus 128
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
    with faiss_loader.borrowed(_kernel, len(vector)) as kernel:
        faiss.InvertedListScanner_set_query(kernel, faiss.swig_ptr(vector))
        faiss.InvertedListScanner_distances_to_codes(
            kernel, len(rows), faiss.swig_ptr(rows.view(np.uint8)), faiss.swig_ptr(found)
        )
    return found


def _kernel(length: int) -> Any:
    faiss = faiss_loader.module()
    quantizer = faiss_loader.new(
        "ScalarQuantizer", length, faiss.ScalarQuantizer_QT_8bit_direct_signed
    )
    return faiss.ScalarQuantizer_select_InvertedListScanner(
        quantizer, faiss.METRIC_INNER_PRODUCT, None, True, None
    )
