"""A query's tree as JSON, so that the page can edit a query without parsing or printing it.

NOT and WEIGHT, which are nodes in the language's tree, are fields here of the node they apply to.
Every node that holds others has them in `operands`.
"""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from blobsql.language import builder, tree

Settings: TypeAlias = dict[str, bool | float | str]  # bool first, or true is written as 1.0


class Body(BaseModel):
    """The base of the API's JSON models, which refuse unknown fields and NaN."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class BlobExample(Body):
    blob: int


class ImageExample(Body):
    image: int
    center: bool = False


class NamedExample(Body):
    name: str
    center: bool = False


class SketchExample(Body):
    sketch: Settings


class PhraseExample(Body):
    phrase: str


class SceneExample(Body):
    scene: str


AnyExample: TypeAlias = (
    BlobExample | ImageExample | NamedExample | SketchExample | PhraseExample | SceneExample
)


class _Modified(Body):
    negated: bool = False
    weight: float = 1


class _Leaf(_Modified):
    """A node that holds no other. Its `span` and `text` are ignored on input.

    `span` is the range of its example's characters in the query. `text` is what `explain` calls it.
    """

    span: tuple[int, int] = (0, 0)
    text: str = ""


class LikeNode(_Leaf):
    kind: Literal["like"] = "like"
    example: AnyExample
    settings: Settings = Field(default_factory=dict)
    bare: bool = False


class LabelNode(_Leaf):
    kind: Literal["label"] = "label"
    label: str


class ConditionNode(_Leaf):
    kind: Literal["condition"] = "condition"
    function: Literal["taken", "named"]
    argument: str


class BlendNode(_Modified):
    kind: Literal["blend"] = "blend"
    operands: list["AnyNode"] = Field(min_length=1)


class SameNode(_Modified):
    kind: Literal["same"] = "same"
    operands: tuple["AnyNode"]


class CountNode(_Modified):
    kind: Literal["count"] = "count"
    operands: tuple["AnyNode"]
    comparison: Literal[">=", ">", "<", "<=", "="]
    number: int


class RelationNode(_Modified):
    kind: Literal["relation"] = "relation"
    operator: str
    operands: tuple["AnyNode", "AnyNode"]


class GroupNode(_Modified):
    kind: Literal["group"] = "group"
    operator: Literal["AND", "OR"]
    operands: list["AnyNode"] = Field(min_length=2)


AnyNode: TypeAlias = Annotated[
    LikeNode
    | LabelNode
    | ConditionNode
    | SameNode
    | CountNode
    | RelationNode
    | GroupNode
    | BlendNode,
    Field(discriminator="kind"),
]


def to_json(query: tree.Query) -> AnyNode:
    """Convert a query's tree to its JSON model."""
    fields: dict[str, Any]
    match query:
        case tree.Weighted(operand, factor):
            return to_json(operand).model_copy(update={"weight": factor})
        case tree.Not(operand):
            node = to_json(operand)
            return node.model_copy(update={"negated": not node.negated})
        case tree.Junction(operator, operands):
            fields = {"operator": operator, "operands": [*map(to_json, operands)]}
            return GroupNode(**fields)
        case tree.Related(relation, first, second):
            return RelationNode(operator=relation, operands=(to_json(first), to_json(second)))
        case tree.Same(operand):
            return SameNode(operands=(to_json(operand),))
        case tree.Count(operand, comparison, number):
            fields = {"comparison": comparison, "number": number}
            return CountNode(operands=(to_json(operand),), **fields)
        case tree.Blend(operands):
            return BlendNode(operands=[*map(to_json, operands)])
        case tree.Condition(function, argument):
            fields = {"function": function, "argument": argument}
            return ConditionNode(span=query.span, text=str(query), **fields)
        case tree.Label(name):
            return LabelNode(label=name, span=query.span, text=str(query))
    assert isinstance(query, tree.Like)
    fields = {"example": _example_json(query.example), "settings": _settings_json(query.settings)}
    return LikeNode(bare=query.bare, span=query.example.span, text=str(query), **fields)


def from_json(node: AnyNode) -> tree.Query:
    """Convert a JSON model to a query's tree. It is checked only when its text is parsed."""
    query: tree.Query
    match node:
        case LikeNode():
            like = builder.like(_example(node.example), **node.settings)
            query = tree.Like(like.example, like.settings, node.bare)
        case LabelNode():
            query = builder.label(node.label)
        case ConditionNode():
            query = tree.Condition(node.function, " ".join(node.argument.split()))
        case BlendNode():
            query = tree.Blend(tuple(map(from_json, node.operands)))
        case SameNode():
            query = tree.Same(from_json(*node.operands))
        case CountNode():
            query = tree.Count(from_json(*node.operands), node.comparison, node.number)
        case RelationNode():
            query = tree.Related(node.operator, *map(from_json, node.operands))
        case GroupNode():
            query = tree.Junction.of(node.operator, *map(from_json, node.operands))
    query = ~query if node.negated else query
    return query if node.weight == 1 else query.weight(node.weight)


def _example_json(example: tree.Example) -> AnyExample:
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
        case tree.Phrase(text):
            return PhraseExample(phrase=text)
        case tree.Scene(text):
            return SceneExample(scene=text)


def _settings_json(settings: tuple[tree.Setting, ...]) -> Settings:
    return {setting.name: setting.value for setting in settings}


def _example(example: AnyExample) -> builder.Example:
    match example:
        case BlobExample():
            return example.blob
        case ImageExample():
            return (builder.center if example.center else builder.image)(example.image)
        case NamedExample():
            name = f":{example.name}"
            return builder.center(name) if example.center else name
        case SketchExample():
            return builder.sketch(**example.sketch)
        case PhraseExample():
            return builder.phrase(example.phrase)
        case SceneExample():
            return builder.scene(example.scene)
