"""Encode and decode rankings as pages of columns, which need no Python work for each row.

A page is text, with a line for each of `_COLUMNS`: its values as JSON, with commas between. A last
line holds the terms' scores, blobs and boxes in binary. SQL parses only the lines that it needs.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import orjson

from blobsql.errors import UsageError
from blobsql.model.arrays import Array, Floats, Ints
from blobsql.model.gc_pause import gc_paused
from blobsql.text import quoted

Page: TypeAlias = str

# In the order that blobsql.ranking() reads them. A column that a ranking lacks has an empty line.
_COLUMNS = ("category", "rank", "blob_id", "image_id", "path", "score", "key", "meta")
_ROWS = 4096  # the most in a page
_CELLS = 2**17  # the most term scores and blob ids in a page
_FIRST_ROWS = 32  # in the first page, from which the number of those in a row is learned
_CURSOR = np.dtype([("score", ">f8"), ("image_id", ">i8"), ("rank", ">i8")])  # as SQL makes it


class TermLayout(NamedTuple):
    """The shape of one term's entry in `matches`."""

    term: str
    blobs: int  # how many blobs the term can use
    paired: bool  # whether the second is its `other_blob_id`
    listed: bool  # whether it has `blob_ids`
    steps: list[str]  # each NOT or WEIGHT that is applied to it


class TermResults(NamedTuple):
    """The terms' scores and blobs for some images, with a row for each image."""

    layouts: list[TermLayout]
    scores: Floats  # for each term, its own score and then that after each of its steps
    blobs: Ints  # for each term, its blobs' ids, with 0 for none
    boxes: Floats  # those blobs' boxes


def write(
    findings: Callable[[slice], TermResults] | None = None, **columns: Array
) -> Iterator[Page]:
    """Encode a ranking's columns as pages. The values of `meta` must be JSON already.

    `findings` returns the terms' scores and blobs for a slice of the rows.
    """
    start, size = 0, _FIRST_ROWS
    while start < len(columns["rank"]):
        some, lines = slice(start, start + size), dict.fromkeys(_COLUMNS, "")
        for name, column in columns.items():
            values = column[some].tolist()
            lines[name] = ",".join(values) if name == "meta" else _encode(values)[1:-1]
        start, size, found = some.stop, _ROWS, ""
        if findings:
            layouts, scores, blobs, boxes = findings(some)
            arrays = (scores.astype("<f8"), blobs.astype("<i8"), boxes.astype("<f4"))
            texts = [b64encode(array.tobytes()).decode() for array in arrays]
            found = " ".join([*texts, _encode([*map(tuple, layouts)])])
            size = min(size, _CELLS // (scores.shape[1] + blobs.shape[1]) + 1)
        yield "\n".join([*lines.values(), found])


@gc_paused()
def read(pages: Iterable[Page]) -> dict[str, list[Any]]:
    """Decode pages into columns. A ranking of images also gets `matches` and `cursor`."""
    columns: dict[str, list[Any]] = {}
    for page in pages:
        *lines, found = page.split("\n")
        parts = {name: _values(name, x) for name, x in zip(_COLUMNS, lines, strict=True) if x}
        if found:
            parts |= {"matches": matches(found), "cursor": _cursors(parts)}
        for name, values in parts.items():
            columns.setdefault(name, []).extend(values)
    return columns


def rows(pages: Iterable[Page]) -> list[dict[str, Any]]:
    """Decode pages into a dict for each row."""
    columns = read(pages)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def matches(found: str) -> list[list[dict[str, Any]]]:
    """Decode a page's last line into the `matches` of each of its images."""
    score_text, blob_text, box_text, layout_text = found.split(" ", 3)
    layouts = [TermLayout(*x) for x in orjson.loads(layout_text)]
    ids = np.frombuffer(b64decode(blob_text), "<i8").reshape(-1, sum(x.blobs for x in layouts))
    scores = iter(np.frombuffer(b64decode(score_text), "<f8").reshape(len(ids), -1).T.tolist())
    corners = np.frombuffer(b64decode(box_text), "<f4").reshape(*ids.shape, 4)
    blobs, all_boxes = iter(ids.T.tolist()), iter(as_decimals(corners.swapaxes(0, 1)))
    terms = []
    for term, count, paired, listed, steps in layouts:
        used, boxes = [*islice(blobs, count)], [*islice(all_boxes, count)]
        entries: list[dict[str, Any]] = [
            {"term": term, "score": score, "blob_id": blob or None, "box": box if blob else None}
            for score, blob, box in zip(next(scores), used[0], boxes[0], strict=True)
        ]
        for entry, blob, box in zip(entries, used[1], boxes[1], strict=True) if paired else ():
            entry |= {"other_blob_id": blob or None, "other_box": box if blob else None}
        for n, entry in enumerate(entries) if listed else ():
            box_of = {blob[n]: box[n] for blob, box in zip(used, boxes, strict=True) if blob[n]}
            entry |= {"blob_ids": [*box_of], "boxes": [*box_of.values()]}
        for step in steps:
            for entry, score in zip(entries, next(scores), strict=True):
                entry.setdefault("steps", []).append({"step": step, "score": score})
        terms.append(entries)
    return [*map(list, zip(*terms, strict=True))]


def matches_json(found: str) -> str | None:
    """Decode a page's last line into `matches` as JSON, or return None if it is malformed."""
    try:
        return _encode(matches(found))
    except (ArithmeticError, LookupError, RecursionError, StopIteration, TypeError, ValueError):
        return None


def as_decimals(values: Floats) -> list[Any]:
    """Return float32 values as nested lists, as SQL prints them: 0.1, not 0.10000000149."""
    contiguous = np.ascontiguousarray(values, np.float32)
    lists: list[Any] = orjson.loads(orjson.dumps(contiguous, option=orjson.OPT_SERIALIZE_NUMPY))
    return lists


def position(cursor: object) -> tuple[float, int, int]:
    """Return the score, image id and rank of the result that a cursor came with."""
    try:
        ((score, image_id, rank),) = np.frombuffer(bytes.fromhex(str(cursor)), _CURSOR).tolist()
        if 0 <= score <= 1 and 0 < rank < 2**62:
            return score, image_id, rank
    except ValueError:
        pass
    raise UsageError(f"after can't be {quoted(cursor)}", hint="Pass the cursor of a result.")


def _encode(value: object) -> str:
    return orjson.dumps(value).decode()  # it prints floats ten times as fast as json does


def _values(name: str, line: str) -> list[Any]:
    # orjson is the quicker, but would round a user's integer of more than 64 bits.
    values: list[Any] = (json.loads if name == "meta" else orjson.loads)(f"[{line}]")
    return values


def _cursors(columns: dict[str, list[Any]]) -> list[str]:
    records = np.empty(len(columns["rank"]), _CURSOR)
    for name in _CURSOR.names or ():
        records[name] = columns[name]
    return records.tobytes().hex(" ", _CURSOR.itemsize).split()
