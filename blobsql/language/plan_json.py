"""A plan as JSON, so that another server can run it without looking its examples up."""

from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from blobsql.language.operators import OPERATORS
from blobsql.language.plan import (
    Combination,
    ConditionTerm,
    CountTerm,
    Formula,
    LabelTerm,
    Match,
    Negation,
    Part,
    Plan,
    RelationTerm,
    SameTerm,
    Term,
)
from blobsql.language.relations import RELATIONS
from blobsql.model.arrays import Ints
from blobsql.model.score_curve import DECAY, Curve
from blobsql.vision import features

_Node = Formula[Term | int]


def encode(plan: Plan) -> list[Any]:
    """Return a plan as a list of nodes, which refer to earlier nodes by index. The root is last."""
    nodes: list[Any] = []
    indices: dict[_Node, int] = {}

    def index(node: _Node) -> int:
        if node not in indices:
            nodes.append(fields(node))
            indices[node] = len(nodes) - 1
        return indices[node]

    def fields(node: _Node) -> list[Any]:
        match node:
            case int():
                return ["number", node]
            case Match(text, scope, parts, stored, min_area, max_area, center, curve):
                given = [(x.feature, x.weight, _text(x.descriptor)) for x in parts]
                return ["like", text, scope, given, stored, min_area, max_area, center, [*curve]]
            case LabelTerm(text, label, blobs, images):
                return ["label", text, label, _ids_to_text(blobs), _ids_to_text(images)]
            case ConditionTerm(text, function, argument, images):
                return ["condition", text, function, argument, _ids_to_text(images)]
            case SameTerm(text, formula):
                return ["same", text, index(formula)]
            case RelationTerm(text, relation, first, second, suppress_duplicates):
                (name,) = (name for name, x in RELATIONS.items() if x is relation)
                return ["pair", text, name, index(first), index(second), suppress_duplicates]
            case CountTerm(text, operand, numbers, suppress_duplicates):
                return ["count", text, index(operand), index(numbers), suppress_duplicates]
            case Negation(negated, cutoff):
                return ["NOT", index(negated), cutoff]
            case Combination(operator, operands):
                (name,) = (name for name, x in OPERATORS.items() if x is operator)
                return [name, [(index(x), weight) for x, weight in operands]]

    index(plan)
    return nodes


def decode(encoded: list[Any]) -> Plan:
    """Return the plan that `encode` was given."""
    nodes: list[Any] = []
    for fields in encoded:
        nodes.append(_node(fields, nodes))
    plan: Plan = nodes[-1]
    return plan


def _node(fields: list[Any], earlier: list[Any]) -> _Node:
    match fields:
        case ["number", number]:
            return int(number)
        case ["like", text, scope, given, stored, min_area, max_area, center, curve]:
            parts = tuple(
                Part.of(name, features.find(name, scope).space, weight, b64decode(descriptor))
                for name, weight, descriptor in given
            )
            falloff = Curve(*curve) if curve else DECAY
            return Match(text, scope, parts, stored, min_area, max_area, center, falloff)
        case ["label", text, label, *ids]:
            return LabelTerm(text, label, *map(_ids_from_text, ids))
        case ["condition", text, function, argument, images]:
            return ConditionTerm(text, function, argument, _ids_from_text(images))
        case ["same", text, formula]:
            return SameTerm(text, earlier[formula])
        case ["pair", text, name, first, second, suppress_duplicates]:
            return RelationTerm(
                text, RELATIONS[name], earlier[first], earlier[second], suppress_duplicates
            )
        case ["count", text, operand, numbers, suppress_duplicates]:
            return CountTerm(text, earlier[operand], earlier[numbers], suppress_duplicates)
        case ["NOT", negated, cutoff]:
            return Negation(earlier[negated], cutoff)
    name, operands = fields
    return Combination(OPERATORS[name], tuple((earlier[x], weight) for x, weight in operands))


def _ids_to_text(ids: Ints) -> str:
    return _text(ids.astype("<i8").tobytes())


def _ids_from_text(text: str) -> Ints:
    return np.frombuffer(b64decode(text), "<i8")


def _text(data: bytes) -> str:
    return b64encode(data).decode()
