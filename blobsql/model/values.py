"""Users' values, as PostgreSQL can hold them."""

import json
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from blobsql.errors import UsageError
from blobsql.text import quoted


def storable(text: str) -> bool:
    return "\0" not in text and text.encode(errors="ignore").decode() == text


def to_json(meta: Mapping[str, Any]) -> str:
    """Return metadata as JSON that jsonb takes."""
    if not isinstance(meta, Mapping):
        raise UsageError(f"metadata must be a mapping, not {quoted(meta)}")
    return json.dumps(plain(meta), ensure_ascii=False, sort_keys=True)


def plain(value: Any) -> Any:
    """Return a value in JSON's own types. Arrays become lists, and dates and the like text."""
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple | set | frozenset | range):
        return [plain(x) for x in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Decimal) and value.is_finite():
        number = int(value) if value == value.to_integral_value() else float(value)
        return number if Decimal(repr(number)) == value else str(value)  # no digit is lost
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int | None):
        return value
    if not storable(text := str(value)):
        raise UsageError(f"PostgreSQL can't store the text {quoted(text)}")
    return text
