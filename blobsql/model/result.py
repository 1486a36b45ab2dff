"""One image in a ranking."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class _Ranked(NamedTuple):
    rank: int
    image_id: int
    path: str | None
    score: float
    matches: list[dict[str, Any]]


class Result(_Ranked):
    """A row of `query()`. Each match has `term`, `score` and `blob_id`, and may have more.

    It unpacks as those five fields. It also has the image's `key` and `meta`, and a `cursor`,
    which is the `after` of the page that follows this row.
    """

    key: str | None = None
    meta: dict[str, Any] | None = None
    cursor: str | None = None

    COLUMNS = (*_Ranked._fields, "key", "meta", "cursor")

    @classmethod
    def from_columns(cls, columns: Mapping[str, list[Any]]) -> Iterator["Result"]:
        for row in zip(*(columns.get(name, ()) for name in cls.COLUMNS), strict=True):
            result = tuple.__new__(cls, row[:-3])
            result.key, result.meta, result.cursor = row[-3:]
            yield result

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.COLUMNS}
