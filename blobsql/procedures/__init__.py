"""The Python side of the SQL functions, and `run`, which calls one by its name.

A procedure takes a session and JSON arguments, and returns JSON rows. It runs in the server, or in
the client where the server has no PL/Python.
"""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from blobsql.errors import UsageError
from blobsql.store.session import Session
from blobsql.text import quoted

# The module of each procedure, which is imported at the procedure's first call.
_MODULES = {
    "query": "queries",
    "query_groups": "queries",
    "profile": "queries",
    "compile": "queries",
    "explain": "queries",
    "interpret": "typed_text",
    "distance": "blob_similarity",
    "similarity": "blob_similarity",
    "similar_blobs": "blob_similarity",
    "similar_pairs": "blob_similarity",
    "classify": "classification",
    "audit": "classification",
    "detect": "detection",
    "shows": "row_scores",
    "tags": "tagging",
    "facets": "tagging",
    "matched_blobs": "matched_blobs",
    "save_example": "teaching",
    "teach": "teaching",
    "blob_at": "inspection",
    "show": "inspection",
    "mask": "inspection",
}
WRITING = {"save_example", "teach"}  # these write to tables
PAGED = {"query", "query_groups", "similar_blobs"}  # these return pages (`model.result_pages`)

# A list of ids is sent in the binary format of array_send(), which is far cheaper than JSON.
_HEADER_BYTES = 20
_ELEMENT = np.dtype([("length", ">i4"), ("id", ">i8")])


def run(
    session: Session, name: str, arguments: Mapping[str, Any], among: bytes | None
) -> Iterable[Any]:
    """Run a procedure, and return its rows. Errors are raised by this call, not while iterating.

    `among` is a list of image ids in the format of `send_ids`, to which a search is limited.
    """
    if name not in _MODULES:
        raise UsageError(f"unknown procedure {quoted(name)}")
    if among is not None:
        arguments = {
            **arguments,
            "among": np.frombuffer(among[_HEADER_BYTES:], _ELEMENT)["id"].astype(int),
        }
    procedure = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    rows: Iterable[Any] = procedure(session, **arguments)
    return rows


def send_ids(ids: Iterable[int]) -> bytes:
    """Encode image ids for the argument `among` of `run`."""
    given = ids if isinstance(ids, np.ndarray) else np.array(list(ids))
    if len(given) and (given.ndim != 1 or given.dtype.kind not in "iu"):
        raise UsageError("among takes image ids")
    elements = np.zeros(len(given), _ELEMENT)
    elements["id"] = given
    return bytes(_HEADER_BYTES) + elements.tobytes()
