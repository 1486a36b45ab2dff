"""A plan: a query with its examples' descriptors and every weight filled in.

A blob expression gives each blob a score. A term gives each image one: a blob expression by its
best blob, and a count by its n-th best thing. A formula joins either kind with AND, OR and NOT.
Nodes compare by identity, and what a query says twice is one node.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, assert_never, overload

from blobsql.language.operators import Operator, complement
from blobsql.language.relations import Relation
from blobsql.model.arrays import Floats, Ints
from blobsql.model.distances import Measure, Space
from blobsql.model.recipe import Scope
from blobsql.model.score_curve import DECAY, Falloff

T = TypeVar("T", covariant=True)


@dataclass(frozen=True, eq=False)
class Negation(Generic[T]):
    operand: "Formula[T]"
    cutoff: float


@dataclass(frozen=True, eq=False)
class Combination(Generic[T]):
    operator: Operator
    operands: "tuple[tuple[Formula[T], float], ...]"  # each with its weight


Formula: TypeAlias = T | Negation[T] | Combination[T]


class Part(NamedTuple):
    """One feature's part in a distance."""

    feature: str
    weight: float
    descriptor: bytes
    space: Space
    point: Floats
    measure: Measure

    @classmethod
    def of(cls, feature: str, space: Space, weight: float, descriptor: bytes) -> "Part":
        """Raise ValueError if the descriptor is not one of that feature."""
        point = space.point(descriptor)
        return cls(feature, weight, descriptor, space, point, space.measure(descriptor, point))


@dataclass(frozen=True, eq=False)
class Match:
    """Likeness to an example, of each blob or of the whole image. `parts` come heaviest first.

    `stored` is the example's blob id or image id, if it has one. The limits on area are rounded to
    float32, as areas are.
    """

    text: str
    scope: Scope
    parts: tuple[Part, ...]
    stored: int | None = None
    min_area: float = 0
    max_area: float = 1
    center: bool = False
    curve: Falloff = DECAY

    @property
    def filtered(self) -> bool:
        """Whether some blobs score 0 whatever they look like."""
        return self.center or self.min_area > 0 or self.max_area < 1

    @property
    def constant(self) -> bool:
        """Whether everything is at distance 0, as when all its weights are."""
        return not self.parts and not self.filtered


@dataclass(frozen=True, eq=False)
class Labelled:
    """The `blobs` that have a label, and their `images`, both by rising id."""

    text: str
    label: str
    blobs: Ints
    images: Ints


@dataclass(frozen=True, eq=False)
class OneBlob:
    """A formula on the scores of one blob: `same`."""

    text: str
    formula: "Formula[Expression]"


@dataclass(frozen=True, eq=False)
class Pair:
    """A `first` thing in a relation to a `second`. If it `joins`, two blobs may be one."""

    text: str
    relation: Relation
    first: "Expression"
    second: "Expression"
    joins: bool

    @property
    def mutual(self) -> bool:
        """Whether it relates things of one kind to each other."""
        return self.first is self.second


@dataclass(frozen=True, eq=False)
class Tally:
    """A count. In `formula`, n stands for the score of the n-th best thing, and 0 for 1."""

    text: str
    operand: "Expression"
    formula: Formula[int]
    joins: bool

    @property
    def most(self) -> int:
        """How many things it looks at."""
        return max(terms(self.formula))


Expression: TypeAlias = Match | Labelled | OneBlob | Pair
Term: TypeAlias = Expression | Tally
Step: TypeAlias = Formula[Term]


@overload
def terms(formula: Formula[int]) -> list[int]: ...
@overload
def terms(formula: Formula[Expression]) -> list[Expression]: ...
@overload
def terms(formula: Step) -> list[Term]: ...
def terms(formula: Formula[Any]) -> list[Any]:
    """Return what a formula joins, in the order of the text."""
    match formula:
        case Negation(operand):
            return terms(operand)
        case Combination(_, operands):
            return [term for operand, _ in operands for term in terms(operand)]
        case term:
            return [term]


def fold(
    formula: Formula[Any], score: Callable[[Any, bool], Floats], rising: bool = True
) -> Floats:
    """Combine a formula's terms' scores. `score` is told whether a term raises the total."""
    match formula:
        case Negation(operand, cutoff):
            return complement(fold(operand, score, not rising), cutoff)
        case Combination(operator, operands):
            weighed = (operator.weigh(fold(x, score, rising), w) for x, w in operands)
            return reduce(operator.combine, weighed)
        case term:
            return score(term, rising)


def within(step: Step) -> Iterator[Term]:
    """Yield a plan's terms, each followed by all the expressions inside it."""
    for term in terms(step):
        yield term
        match term:
            case Match() | Labelled():
                pass
            case OneBlob():
                yield from within(term.formula)
            case Pair():
                yield from (*within(term.first), *within(term.second))
            case Tally():
                yield from within(term.operand)
            case _:
                assert_never(term)


def matches(step: Step) -> list[Match]:
    """Return the different matches in a plan."""
    return list(dict.fromkeys(x for x in within(step) if isinstance(x, Match)))


def roles(term: Term) -> list[Expression]:
    """Return what each blob that a term uses stands for: its own blob first, then its partners.

    A count uses as many for each of its things. Results list the blobs in this order.
    """
    match term:
        case Match() | Labelled():
            return [term]
        case OneBlob():
            return [term, *(x for inner in terms(term.formula) for x in roles(inner)[1:])]
        case Pair():
            return [term, *roles(term.second), *roles(term.first)[1:]]
        case Tally():
            return roles(term.operand) * max(term.most, 1)
