"""A query's tree as JSON, so that controls can edit a query without parsing or printing it.

NOT and WEIGHT, which are nodes in the language's tree, are fields here of the node they apply to.
"""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from blobsql.language import builder, tree

Settings: TypeAlias = dict[str, bool | float | str]  # bool first, or true is written as 1.0


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class BlobExample(Model):
    blob: int


class ImageExample(Model):
    image: int
    center: bool = False


class NamedExample(Model):
    name: str
    center: bool = False


class SketchExample(Model):
    sketch: Settings


Example: TypeAlias = BlobExample | ImageExample | NamedExample | SketchExample


class _Operand(Model):
    negated: bool = False
    weight: float = 1


class Like(_Operand):
    """`span` is the range of its example's characters in the text, and is ignored on input."""

    kind: Literal["like"] = "like"
    example: Example
    settings: Settings = Field(default_factory=dict)
    span: tuple[int, int] = (0, 0)


class Relation(_Operand):
    kind: Literal["relation"] = "relation"
    operator: str
    operands: tuple[Like, Like]


class Group(_Operand):
    kind: Literal["group"] = "group"
    operator: Literal["AND", "OR"]
    operands: list["Node"] = Field(min_length=2)


Node: TypeAlias = Annotated[Like | Relation | Group, Field(discriminator="kind")]


def to_json(query: tree.Query) -> Node:
    match query:
        case tree.Weighted(operand, factor):
            return to_json(operand).model_copy(update={"weight": factor})
        case tree.Not(operand):
            node = to_json(operand)
            return node.model_copy(update={"negated": not node.negated})
        case tree.Junction(operator, operands):
            fields: dict[str, Any] = {"operator": operator, "operands": [*map(to_json, operands)]}
            return Group(**fields)
        case tree.Related(relation, first, second):
            return Relation(operator=relation, operands=(_like_json(first), _like_json(second)))
    assert isinstance(query, tree.Like)
    return _like_json(query)


def from_json(node: Node) -> tree.Query:
    """Return the language's tree. Parsing what it prints is what checks it."""
    query: tree.Query
    match node:
        case Like():
            query = _like(node)
        case Relation():
            query = tree.Related(node.operator, *map(_like, node.operands))
        case Group():
            query = tree.Junction.of(node.operator, *map(from_json, node.operands))
    query = ~query if node.negated else query
    return query if node.weight == 1 else query.weight(node.weight)


def _like_json(like: tree.Like) -> Like:
    example, settings = _example_json(like.example), _settings_json(like.settings)
    return Like(example=example, settings=settings, span=like.example.span)


def _example_json(example: tree.Example) -> Example:
    match example:
        case tree.BlobId(number):
            return BlobExample(blob=number)
        case tree.ImageId(number):
            return ImageExample(image=number)
        case tree.Bound(name):
            return NamedExample(name=name)
        case tree.Center(image):
            return _example_json(image).model_copy(update={"center": True})
        case tree.Sketch(settings):
            return SketchExample(sketch=_settings_json(settings))


def _settings_json(settings: tuple[tree.Setting, ...]) -> Settings:
    return {setting.name: setting.value for setting in settings}


def _like(like: Like) -> tree.Like:
    return builder.like(_example(like.example), **like.settings)


def _example(example: Example) -> builder.Example:
    match example:
        case BlobExample():
            return example.blob
        case ImageExample():
            return (builder.center if example.center else builder.image)(example.image)
        case NamedExample():
            return builder.center(example.name) if example.center else example.name
        case SketchExample():
            return builder.sketch(**example.sketch)
