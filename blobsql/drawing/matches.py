"""What a result's `matches` point at."""

from collections.abc import Mapping
from typing import Any


def blob_ids(match: Mapping[str, Any]) -> list[int]:
    """Return every blob that gave a term its score."""
    named = match.get("blob_ids") or (match["blob_id"], match.get("other_blob_id"))
    return [blob for blob in named if blob]
