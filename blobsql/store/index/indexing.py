"""The earlier form of `index.update`, for callers that have yet to move."""

from typing import Any

from blobsql.store import catalog, index


def update(session: Any, name: str, new: list[int], settle: bool) -> None:
    index.of(session, catalog.find(session, name)).update(new, settle, len(new))
