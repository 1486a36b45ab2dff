"""`Example`: the descriptors that a query's example resolves to."""

from collections.abc import Mapping
from typing import NamedTuple

from blobsql.model.recipe import Scope
from blobsql.model.score_curve import Curve


class Example(NamedTuple):
    """The descriptors of a blob, a whole image, a phrase, a sketch or something taught.

    `stored` is the id of the blob or image that has exactly these descriptors. `weights` replaces
    the recipe's default weights: a feature that it leaves out has none. `curve` turns the weighted
    distance into a score, which without one is exp(−d/2).
    """

    scope: Scope
    descriptors: Mapping[str, bytes]
    stored: int | None = None
    weights: Mapping[str, float] | None = None
    curve: Curve | None = None
