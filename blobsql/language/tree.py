"""The immutable tree of a query. The parser and the builder make it, and `str` prints it back."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias, cast

Value: TypeAlias = float | str | bool

MAX_NAME_WORDS = 20  # in `named(...)`


@dataclass(frozen=True)
class Node:
    """Any part of a query. `span` is the range of its characters, if it was parsed from text."""

    span: tuple[int, int] = field(default=(0, 0), compare=False, repr=False, kw_only=True)

    def children(self) -> tuple["Node", ...]:
        return ()

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, in the order of the text."""
        yield self
        for child in self.children():
            yield from child.walk()


@dataclass(frozen=True)
class Setting(Node):
    name: str
    value: Value

    def __str__(self) -> str:
        return f"{self.name}={literal(self.value)}"


class Operand(Node):
    """A query, or an example that stands for `like` of it. Combine them with `&`, `|` and `~`."""

    def as_query(self) -> "Query":
        return self if isinstance(self, Query) else Like(cast("Example", self), bare=True)

    def __and__(self, other: "Operand") -> "Query":
        return self._joined("AND", other)

    def __or__(self, other: "Operand") -> "Query":
        return self._joined("OR", other)

    def __invert__(self) -> "Query":
        return Not(self.as_query())

    def __bool__(self) -> bool:
        raise TypeError("combine queries with &, | and ~, not with and, or and not")

    def weight(self, weight: float) -> "Query":
        """Give this operand of `&`, `|` or `blend` a weight in 0..1."""
        return Weighted(self.as_query(), weight)

    def _joined(self, operator: str, other: object) -> "Query":
        if not isinstance(other, Operand):
            raise TypeError(f"can't combine a query with {other!r}; wrap it in like()")
        return Junction.of(operator, self.as_query(), other.as_query())


@dataclass(frozen=True)
class BlobId(Operand):
    id: int

    def __str__(self) -> str:
        return f"b{self.id}"


@dataclass(frozen=True)
class ImageId(Operand):
    id: int

    def __str__(self) -> str:
        return f"i{self.id}"


@dataclass(frozen=True)
class Bound(Operand):
    """A name for the caller to bind. The builder may attach its `value`."""

    name: str
    value: object = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f":{self.name}"


@dataclass(frozen=True)
class Center(Operand):
    image: ImageId | Bound

    def children(self) -> tuple[Node, ...]:
        return (self.image,)

    def __str__(self) -> str:
        return f"center({self.image})"


@dataclass(frozen=True)
class Sketch(Operand):
    settings: tuple[Setting, ...]

    def __str__(self) -> str:
        return f"sketch({', '.join(map(str, self.settings))})"


@dataclass(frozen=True)
class Phrase(Operand):
    """An example in words, with one space between them."""

    text: str

    def __str__(self) -> str:
        return literal(self.text)


@dataclass(frozen=True)
class Scene(Operand):
    """`scene(...)`: words that describe a whole picture."""

    text: str

    def __str__(self) -> str:
        return f"scene({literal(self.text)})"


Example: TypeAlias = BlobId | ImageId | Bound | Center | Sketch | Phrase | Scene


class Query(Operand):
    """A query or a part of one."""


@dataclass(frozen=True)
class Like(Query):
    """`like(example, settings)`. If `bare`, it is written as its example alone."""

    example: Example
    settings: tuple[Setting, ...] = ()
    bare: bool = field(default=False, compare=False, repr=False)

    def children(self) -> tuple[Node, ...]:
        return (self.example,)

    def __str__(self) -> str:
        inner = ", ".join(map(str, (self.example, *self.settings)))
        return inner if self.bare and not self.settings else f"like({inner})"


@dataclass(frozen=True)
class Label(Query):
    name: str

    def __str__(self) -> str:
        return f"label({literal(self.name)})"


@dataclass(frozen=True)
class Condition(Query):
    """`taken(...)` or `named(...)`: a test of an image's metadata or names, which scores 1 or 0."""

    function: str
    argument: str

    def __str__(self) -> str:
        return f"{self.function}({literal(self.argument)})"


@dataclass(frozen=True)
class Same(Query):
    """`same(...)`: a formula that one blob must meet, as operands of relations and counts must."""

    operand: Query

    def children(self) -> tuple[Node, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"same({self.operand})"


@dataclass(frozen=True)
class Related(Query):
    relation: str
    first: Query
    second: Query

    def children(self) -> tuple[Node, ...]:
        return self.first, self.second

    def __str__(self) -> str:
        return f"{self.relation}({_argument(self.first)}, {_argument(self.second)})"


@dataclass(frozen=True)
class Count(Query):
    """`comparison` is one of >=, >, <, <= and =."""

    operand: Query
    comparison: str
    number: int

    def children(self) -> tuple[Node, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"count({_argument(self.operand)}) {self.comparison} {self.number}"


@dataclass(frozen=True)
class Not(Query):
    operand: Query

    def children(self) -> tuple[Node, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"NOT {_enclosed(self.operand, Junction, Weighted)}"


@dataclass(frozen=True)
class Weighted(Query):
    operand: Query
    factor: float

    def children(self) -> tuple[Node, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"{_enclosed(self.operand, Junction, Weighted)} WEIGHT {literal(self.factor)}"


@dataclass(frozen=True)
class Junction(Query):
    """Operands joined by one `operator`, "AND" or "OR"."""

    operator: str
    operands: tuple[Query, ...]

    @classmethod
    def of(cls, operator: str, *operands: Query) -> "Junction":
        """Join operands, flattening any that is a junction with the same operator."""
        flat: list[Query] = []
        for operand in operands:
            if isinstance(operand, Junction) and operand.operator == operator:
                flat += operand.operands
            else:
                flat.append(operand)
        return cls(operator, tuple(flat), span=(operands[0].span[0], operands[-1].span[1]))

    def children(self) -> tuple[Node, ...]:
        return self.operands

    def __str__(self) -> str:
        return f" {self.operator} ".join(_enclosed(x, Junction) for x in self.operands)


@dataclass(frozen=True)
class Blend(Query):
    """`blend(...)`: the geometric mean of operands, each of which may be `Weighted`."""

    operands: tuple[Query, ...]

    def children(self) -> tuple[Node, ...]:
        return self.operands

    def __str__(self) -> str:
        return f"blend({', '.join(map(str, self.operands))})"


def reference(text: str, bare: type[BlobId | ImageId] | None = None) -> BlobId | ImageId | None:
    """Parse an id such as "b12" or "i42", or return None. "12" is an id of the type `bare`."""
    found = re.fullmatch("([bi]?)([0-9]{1,30})", text, re.ASCII | re.IGNORECASE)
    kind = found and {"b": BlobId, "i": ImageId, "": bare}[found[1].lower()]
    return kind(int(found[2])) if found and kind else None


def folded(name: str) -> str:
    """Return a name as it is compared: without its colon, and in lower case letter for letter."""
    name = name.removeprefix(":")
    return name.lower() if name.isascii() else "".join(letter.lower()[0] for letter in name)


def literal(value: Value) -> str:
    """Write a value as the language does."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, bool):
        return str(value).lower()
    return repr(float(value)).removesuffix(".0")


def _argument(query: Query) -> str:
    return str(query.example if isinstance(query, Like) and not query.settings else query)


def _enclosed(query: Query, *looser: type[Query]) -> str:
    return f"({query})" if isinstance(query, looser) else str(query)
