"""A plan as JSON, so that another server can run it without looking its examples up."""

from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from blobsql.language.operators import OPERATORS
from blobsql.language.plan import (
    Combination,
    Formula,
    Labelled,
    Match,
    Negation,
    OneBlob,
    Pair,
    Part,
    Step,
    Tally,
    Term,
)
from blobsql.language.relations import RELATIONS
from blobsql.model.score_curve import DECAY, Curve
from blobsql.vision import features

_Node = Formula[Term | int]


def encode(step: Step) -> list[Any]:
    """List a plan's nodes, each once and after those that it refers to by their places."""
    nodes: list[Any] = []
    places: dict[_Node, int] = {}

    def place(node: _Node) -> int:
        if node not in places:
            nodes.append(fields(node))
            places[node] = len(nodes) - 1
        return places[node]

    def fields(node: _Node) -> list[Any]:
        match node:
            case int():
                return ["number", node]
            case Match(text, scope, parts, stored, min_area, max_area, center, curve):
                given = [(x.feature, x.weight, _text(x.descriptor)) for x in parts]
                return ["like", text, scope, given, stored, min_area, max_area, center, [*curve]]
            case Labelled(text, label, blobs, images):
                ids = (_text(x.astype("<i8").tobytes()) for x in (blobs, images))
                return ["label", text, label, *ids]
            case OneBlob(text, formula):
                return ["same", text, place(formula)]
            case Pair(text, relation, first, second, joins):
                (name,) = (name for name, x in RELATIONS.items() if x is relation)
                return ["pair", text, name, place(first), place(second), joins]
            case Tally(text, operand, numbers, joins):
                return ["count", text, place(operand), place(numbers), joins]
            case Negation(negated, cutoff):
                return ["NOT", place(negated), cutoff]
            case Combination(operator, operands):
                (name,) = (name for name, x in OPERATORS.items() if x is operator)
                return [name, [(place(x), weight) for x, weight in operands]]

    place(step)
    return nodes


def decode(encoded: list[Any]) -> Step:
    nodes: list[Any] = []
    for fields in encoded:
        nodes.append(_node(fields, nodes))
    step: Step = nodes[-1]
    return step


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
            return Labelled(text, label, *(np.frombuffer(b64decode(x), "<i8") for x in ids))
        case ["same", text, formula]:
            return OneBlob(text, earlier[formula])
        case ["pair", text, name, first, second, joins]:
            return Pair(text, RELATIONS[name], earlier[first], earlier[second], joins)
        case ["count", text, operand, numbers, joins]:
            return Tally(text, earlier[operand], earlier[numbers], joins)
        case ["NOT", negated, cutoff]:
            return Negation(earlier[negated], cutoff)
    name, operands = fields
    return Combination(OPERATORS[name], tuple((earlier[x], weight) for x, weight in operands))


def _text(data: bytes) -> str:
    return b64encode(data).decode()
