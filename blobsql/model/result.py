"""One image in a ranking."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Result(NamedTuple):
    """A row of `query()`. Each match has `term`, `score` and `blob_id`, and may have more.

    `key` and `meta` are the image's. `cursor` is the `after` of the page that follows this row.
    """

    rank: int
    image_id: int
    path: str | None
    score: float
    matches: list[dict[str, Any]]
    key: str | None = None
    meta: dict[str, Any] | None = None
    cursor: str | None = None

    @classmethod
    def from_columns(cls, columns: Mapping[str, list[Any]]) -> Iterator["Result"]:
        rows = zip(*(columns.get(name, ()) for name in cls._fields), strict=True)
        return map(cls._make, rows)
