"""Checks on arguments, which come from SQL or from Python as JSON."""

from collections.abc import Mapping
from typing import Any

from blobsql.errors import UsageError
from blobsql.language import builder, tree
from blobsql.store.examples import Request
from blobsql.text import quoted


def request(text: object, **options: Any) -> Request:
    if not isinstance(text, str):
        raise UsageError("the query is missing")
    return Request(text, **options)


def whole(name: str, value: object, lowest: int = 0, highest: int = 2**63 - 1) -> int:
    if type(value) is not int or not lowest <= value <= highest:
        limits = f"from {lowest} to {highest}" if highest < 2**62 else f"of {lowest} or more"
        raise _wrong(name, value, f"Use a whole number {limits}.")
    return value


def limit(value: object) -> int | None:
    """Check `k`, where None stands for all."""
    return None if value is None else whole("k", value)


def fraction(name: str, value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise _wrong(name, value, "Use a number from 0 to 1.")
    return value


def like(example: builder.Example, weights: object) -> tree.Like:
    """Return the term for an example with feature weights such as {"color": 1}."""
    weights = weights or {}
    if not isinstance(weights, Mapping) or not all(
        isinstance(x, int | float) and abs(x) < 1e300 for x in weights.values()
    ):
        raise _wrong("weights", weights, 'Use an object such as {"color": 1, "texture": 0}.')
    return builder.like(example, **weights)


def _wrong(name: str, value: object, hint: str) -> UsageError:
    return UsageError(f"{name} can't be {'null' if value is None else quoted(value)}", hint=hint)
