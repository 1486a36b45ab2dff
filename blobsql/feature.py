"""What a feature is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from blobsql.arrays import Array
from blobsql.spaces import Space

if TYPE_CHECKING:
    from blobsql.regions import Regions


@dataclass(frozen=True, eq=False)
class Feature:
    """A way to describe regions, and the space in which the descriptions are compared.

    `summary` says what the distance is, for the SQL function's comment. `describe` returns one
    vector for each region. `sketch` makes such a vector from keyword arguments, the `attributes`
    that a `sketch(...)` gave, and raises UsageError for wrong ones. `attributes` maps each name to
    `str` or to its lowest and highest number.
    """

    summary: str
    space: Space
    describe: Callable[["Regions"], Array]
    attributes: Mapping[str, type[str] | tuple[float, float]] = field(default_factory=dict)
    sketch: Callable[..., Any] | None = None
