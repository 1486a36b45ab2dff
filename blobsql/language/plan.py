"""A plan: a query with its examples' descriptors and every weight filled in.

An `Expression` gives each blob a score. A `Term` gives each image a score: an expression does so by
the image's best blob, and a count by its n-th best thing. A `Formula` combines either kind with
AND, OR, NOT and blend. Nodes compare by identity, and a repeated term is a single node.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeAlias, TypeVar, assert_never, overload

from blobsql.language.operators import Operator, complement
from blobsql.language.relations import Relation
from blobsql.model.arrays import Floats, Ints
from blobsql.model.distances import Measure, Space, WeightedFeature
from blobsql.model.recipe import Scope
from blobsql.model.score_curve import DECAY, Falloff

T = TypeVar("T", covariant=True)


@dataclass(frozen=True, eq=False)
class Negation(Generic[T]):
    """NOT. It turns scores above `cutoff` into scores below it, and the reverse."""

    operand: "Formula[T]"
    cutoff: float


@dataclass(frozen=True, eq=False)
class Combination(Generic[T]):
    """Weighted operands, combined by one operator."""

    operator: Operator
    operands: "tuple[tuple[Formula[T], float], ...]"  # each with its weight


Formula: TypeAlias = T | Negation[T] | Combination[T]


@dataclass(frozen=True, eq=False)
class Part(WeightedFeature):
    """One feature's part in a match's distance, with the example's descriptor for that feature."""

    descriptor: bytes
    point: Floats
    measure: Measure

    @classmethod
    def of(cls, feature: str, space: Space, weight: float, descriptor: bytes) -> "Part":
        """Raise ValueError if the descriptor is not one of that feature."""
        point = space.point(descriptor)
        return cls(feature, weight, space, descriptor, point, space.measure(descriptor, point))


@dataclass(frozen=True, eq=False)
class Match:
    """`like`: the similarity of each blob, or of the whole image, to an example.

    `parts` are the features of the distance, by falling weight. `curve` turns it into a score.
    `stored` is the example's blob id or image id, if it has one. The limits on area are rounded
    to float32, as areas are.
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
    def embedding(self) -> Part | None:
        """The heaviest of the parts that are embeddings, or None if there is none."""
        return next((part for part in self.parts if part.space.index == "quantized"), None)

    @property
    def has_cells(self) -> bool:
        """Whether the index finds this match by cells, as it does without an embedding."""
        return not self.constant and not self.embedding

    @property
    def filtered(self) -> bool:
        """Whether some blobs score 0 whatever they look like."""
        return self.center or self.min_area > 0 or self.max_area < 1

    @property
    def constant(self) -> bool:
        """Whether every blob gets the same score, because all the weights are 0."""
        return not self.parts and not self.filtered


@dataclass(frozen=True, eq=False)
class LabelTerm:
    """`label`: the ids of the `blobs` that have a label and of their `images`, both sorted."""

    text: str
    label: str
    blobs: Ints
    images: Ints


@dataclass(frozen=True, eq=False)
class SameTerm:
    """`same`: a formula whose terms must all be met by one blob."""

    text: str
    formula: "Formula[Expression]"


@dataclass(frozen=True, eq=False)
class RelationTerm:
    """A spatial relation, such as `left_of`, of a `first` thing to a `second`.

    With `suppress_duplicates`, two blobs that are parts or copies of one thing don't form a pair.
    """

    text: str
    relation: Relation
    first: "Expression"
    second: "Expression"
    suppress_duplicates: bool

    @property
    def same_kind(self) -> bool:
        """Whether both sides are the same expression, as in `near(dog, dog)`."""
        return self.first is self.second


@dataclass(frozen=True, eq=False)
class CountTerm:
    """`count`: a formula on the scores of an image's best things.

    In `formula`, the number n stands for the score of the n-th best thing, and 0 for the score 1.
    With `suppress_duplicates`, blobs that are parts or copies of a better one are not counted.
    """

    text: str
    operand: "Expression"
    formula: Formula[int]
    suppress_duplicates: bool

    @property
    def most(self) -> int:
        """The largest n for which the formula needs the n-th best thing."""
        return max(terms(self.formula))


@dataclass(frozen=True, eq=False)
class ConditionTerm:
    """`taken` or `named`: the sorted ids of the `images` that score 1. All others score 0."""

    text: str
    function: str
    argument: str
    images: Ints


Expression: TypeAlias = Match | LabelTerm | SameTerm | RelationTerm
Term: TypeAlias = Expression | CountTerm | ConditionTerm
Plan: TypeAlias = Formula[Term]


@overload
def terms(formula: Formula[int]) -> list[int]: ...
@overload
def terms(formula: Formula[Expression]) -> list[Expression]: ...
@overload
def terms(formula: Plan) -> list[Term]: ...
def terms(formula: Formula[Any]) -> list[Any]:
    """Return the terms that a formula combines, in the order of the text."""
    match formula:
        case Negation(operand):
            return terms(operand)
        case Combination(_, operands):
            return [term for operand, _ in operands for term in terms(operand)]
        case term:
            return [term]


def combine_scores(
    formula: Formula[Any], score: Callable[[Any, bool], Floats], rising: bool = True
) -> Floats:
    """Evaluate a formula, getting each term's scores from `score(term, rising)`.

    `rising` is False under an odd number of NOTs, where a higher score lowers the total.
    """
    match formula:
        case Negation(operand, cutoff):
            return complement(combine_scores(operand, score, not rising), cutoff)
        case Combination(operator, operands):
            weighed = (operator.weigh(combine_scores(x, score, rising), w) for x, w in operands)
            return reduce(operator.combine, weighed)
        case term:
            return score(term, rising)


def walk(plan: Plan) -> Iterator[Term]:
    """Yield a plan's terms, each followed by all the expressions inside it."""
    for term in terms(plan):
        yield term
        match term:
            case Match() | LabelTerm() | ConditionTerm():
                pass
            case SameTerm():
                yield from walk(term.formula)
            case RelationTerm():
                yield from (*walk(term.first), *walk(term.second))
            case CountTerm():
                yield from walk(term.operand)
            case _:
                assert_never(term)


def matches(plan: Plan) -> list[Match]:
    """Return each distinct `like` in a plan, at any depth."""
    return list(dict.fromkeys(x for x in walk(plan) if isinstance(x, Match)))


def blob_roles(term: Term) -> list[Expression | ConditionTerm]:
    """Return, for each blob that a term's result lists, the expression that the blob matched.

    The term's own blob comes first, then its partners in relations. A count repeats its operand's
    list once for each thing that it counts.
    """
    match term:
        case Match() | LabelTerm() | ConditionTerm():
            return [term]
        case SameTerm():
            return [term, *(x for inner in terms(term.formula) for x in blob_roles(inner)[1:])]
        case RelationTerm():
            return [term, *blob_roles(term.second), *blob_roles(term.first)[1:]]
        case CountTerm():
            return blob_roles(term.operand) * max(term.most, 1)
