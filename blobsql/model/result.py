"""One image in a ranking."""

from typing import Any, NamedTuple


class Result(NamedTuple):
    """A row of `query()`. A match has `term`, `score`, `blob_id` and maybe `other_blob_id`."""

    rank: int
    image_id: int
    path: str | None
    score: float
    matches: list[dict[str, Any]]
