"""A plan: a query with its examples' descriptors and every weight filled in."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from blobsql.language.operators import Operator
from blobsql.language.relations import Relation
from blobsql.model.arrays import Floats
from blobsql.model.recipe import Scope
from blobsql.model.spaces import Measure, Space
from blobsql.vision import features


class Part(NamedTuple):
    """One feature's part in a distance."""

    feature: str
    weight: float
    descriptor: bytes
    space: Space
    point: Floats
    measure: Measure

    @classmethod
    def of(cls, feature: str, scope: Scope, weight: float, descriptor: bytes) -> "Part":
        """Raise ValueError if the descriptor is not one of that feature."""
        space = features.find(feature, scope).space
        point = space.point(descriptor)
        return cls(feature, weight, descriptor, space, point, space.measure(descriptor, point))


@dataclass(frozen=True, eq=False)
class Match:
    """The best blob for an example, or the whole image. `parts` come heaviest first.

    `stored` is the example's blob id or image id, if it has one.
    """

    text: str
    scope: Scope
    parts: tuple[Part, ...]
    stored: int | None = None
    min_area: float = 0
    center: bool = False


@dataclass(frozen=True, eq=False)
class Pair:
    """The best two blobs for two examples in a relation."""

    text: str
    relation: Relation
    first: Match
    second: Match


@dataclass(frozen=True, eq=False)
class Negation:
    operand: "Step"
    cutoff: float


@dataclass(frozen=True, eq=False)
class Combination:
    operator: Operator
    operands: tuple[tuple["Step", float], ...]


Term: TypeAlias = Match | Pair
Step: TypeAlias = Term | Negation | Combination


def terms(step: Step) -> list[Term]:
    """Return the terms of a plan, in the order of the text."""
    if isinstance(step, Negation):
        return terms(step.operand)
    if isinstance(step, Combination):
        return [term for operand, _ in step.operands for term in terms(operand)]
    return [step]


def matches(term: Term) -> tuple[Match, ...]:
    return (term,) if isinstance(term, Match) else (term.first, term.second)
