"""Validate the procedures' arguments, which arrive as JSON. A bad one raises UsageError."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from blobsql.errors import UsageError
from blobsql.language import builder, tree
from blobsql.model.arrays import Ints, is_in
from blobsql.procedures.query_preparation import Request
from blobsql.store import selection
from blobsql.store.blobs import LARGEST_ID
from blobsql.store.session import Session
from blobsql.text import quoted

UNSET = -(2**63)  # the default of `k` in SQL. It can't be NULL, which means no limit
_DEFAULT_K = 20


def decoded(text: str) -> dict[str, Any]:
    """Parse a procedure's arguments. PostgreSQL accepts some JSON that Python's parser refuses."""
    try:
        return dict(json.loads(text))
    except RecursionError:
        raise UsageError("an argument is nested too deeply") from None
    except (TypeError, ValueError):
        raise UsageError("an argument is not JSON, or holds a number that is too long") from None


def request(query: object, **options: Any) -> Request:
    """Return the Request for a query and its `bindings`, `collection` and `confined`."""
    if not isinstance(query, str | tree.Query):
        raise UsageError("the query is missing")
    if not isinstance(options.get("confined", False), bool):
        raise _invalid("confined", options["confined"], "Use true or false.")
    return Request(query, **options)


def integer(name: str, value: object, lowest: int = 0, highest: int = LARGEST_ID) -> int:
    """Check that the argument called `name` is an integer within some limits, and return it."""
    if type(value) is not int or not lowest <= value <= highest:
        limits = f"from {lowest} to {highest}" if highest < LARGEST_ID else f"of {lowest} or more"
        raise _invalid(name, value, f"Use a whole number {limits}.")
    return value


def limit(value: object) -> int | None:
    """Check and return `k`. None means no limit."""
    return None if value is None else integer("k", value)


def k_and_min_score(k: object, min_score: object) -> tuple[int | None, float]:
    """Check and return both. If `k` is not given, it is 20, or unlimited with a `min_score`."""
    if k == UNSET:
        k = _DEFAULT_K if min_score is None else None
    return limit(k), fraction("min_score", min_score or 0)


def ids(name: str, values: Sequence[object]) -> Ints:
    """Return a list of image ids as an array. A null or out-of-range id becomes 0: no image."""
    if wrong := [x for x in values if not isinstance(x, int | None)]:
        raise UsageError(f"{name} takes image ids, not {quoted(wrong[0])}")
    return np.array(
        [x if isinstance(x, int) and 0 < x <= LARGEST_ID else 0 for x in values], np.int64
    )


def texts(name: str, values: object) -> list[str] | None:
    """Check that the argument called `name` is a list of texts, or None. Drop any null from it."""
    if values is None:
        return None
    if not isinstance(values, list) or not all(isinstance(x, str | None) for x in values):
        raise _invalid(name, values, "Use a list of texts.")
    return [x for x in values if x is not None]


def among(session: Session, collection: str, ids: "Ints | None", keys: object) -> "Ints | None":
    """Return the ids of the images to which the arguments `among` and `keys` limit a search.

    None stands for all. Some ids may be of images that no search covers.
    """
    if (listed := texts("keys", keys)) is None:
        return ids
    found = selection.with_keys(session, collection, listed)
    return found if ids is None else found[is_in(found, ids)]


def fraction(name: str, value: object) -> float:
    """Check that the argument called `name` is a number from 0 to 1, and return it."""
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise _invalid(name, value, "Use a number from 0 to 1.")
    return value


def like(example: builder.Example, weights: object) -> tree.Like:
    """Return a `like` term for an example, with feature weights such as {"color": 1}."""
    weights = weights or {}
    if not isinstance(weights, Mapping) or not all(
        isinstance(x, int | float) and abs(x) < 1e300 for x in weights.values()
    ):
        raise _invalid("weights", weights, 'Use an object such as {"color": 1, "texture": 0}.')
    return builder.like(example, **weights)


def _invalid(name: str, value: object, hint: str) -> UsageError:
    return UsageError(f"{name} can't be {'null' if value is None else quoted(value)}", hint=hint)
