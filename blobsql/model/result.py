"""`Result`: one image in a query's ranking."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from blobsql.model.gc_pause import gc_paused


class Result(NamedTuple):
    """A row of `query()`. Each match has `term`, `score`, `blob_id` and `box`, and may have more.

    `key` and `meta` are the image's. `cursor` is the `after` of the page that follows this row.
    """

    rank: int
    image_id: int
    path: str | None
    score: float
    matches: list[dict[str, Any]]
    key: str | None
    meta: dict[str, Any]
    cursor: str

    @classmethod
    def from_columns(cls, columns: Mapping[str, list[Any]]) -> list["Result"]:
        """Make a result for each row of the columns that `result_pages.read` gives."""
        rows = zip(*(columns.get(name, ()) for name in cls._fields), strict=True)
        with gc_paused():
            return [*map(partial(tuple.__new__, cls), rows)]  # as `_make`, without its checks

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name."""
        return self._asdict()


def blob_ids(match: Mapping[str, Any]) -> list[int]:
    """Return every blob that gave a term its score."""
    named = match.get("blob_ids") or (match["blob_id"], match.get("other_blob_id"))
    return [blob for blob in named if blob]
