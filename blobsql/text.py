"""Users' text and metadata, made safe to show and to store."""

import json
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from blobsql.errors import UsageError

_NAMES_SHOWN = 5


def printable(text: str) -> str:
    """Return text with its control characters escaped, so that it is safe in a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(value: object, most: int = 80) -> str:
    """Return a value in double quotes for a message, escaped, and cut to `most` characters."""
    text = str(value)
    return f'"{printable(text[:most])}{"…" * (len(text) > most)}"'


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 image" or "2,000 images"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_few(names: Sequence[str]) -> str:
    """Join the first few names for a message, and count the rest: "a, b, c, d, e and 3 more"."""
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)


def first_few_images(ids: Sequence[int]) -> str:
    """Do as `first_few` does for images' ids: "i1, i2"."""
    return first_few([f"i{image}" for image in ids])


def storable(text: str) -> bool:
    """Return whether PostgreSQL can store some text: it has no NUL and no lone surrogate."""
    return "\0" not in text and text.encode(errors="ignore").decode() == text


def to_json(meta: Mapping[str, Any]) -> str:
    """Return metadata as JSON that jsonb takes. Dates and the like become text."""
    if not isinstance(meta, Mapping):
        raise UsageError(f"metadata must be a mapping, not {quoted(meta)}")
    return json.dumps(plain(meta), ensure_ascii=False, sort_keys=True)


def plain(value: Any) -> Any:
    """Convert a value, such as a numpy array or a date, to the types that JSON has.

    NaN and pandas's empty cells become None. Raise UsageError for text that can't be stored.
    """
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple | set | frozenset | range):
        return [plain(x) for x in value]
    if hasattr(value, "tolist"):
        if str(getattr(value, "dtype", "")) == "datetime64[ns]":  # which would become a number
            value = value.astype("datetime64[us]")
        return plain(value.tolist())
    if isinstance(value, Decimal) and value.is_finite():
        number = int(value) if value == value.to_integral_value() else float(value)
        return number if Decimal(repr(number)) == value else str(value)  # no digit is lost
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int | None):
        return value
    if type(value).__name__ in ("NaTType", "NAType"):  # pandas's empty cells
        return None
    if not storable(text := str(value)):
        raise UsageError(f"PostgreSQL can't store the text {quoted(text)}")
    return text
