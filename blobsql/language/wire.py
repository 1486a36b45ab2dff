"""A plan as JSON, so that another server can run it without looking its examples up."""

from typing import Any

from blobsql.language.operators import OPERATORS
from blobsql.language.plan import Combination, Match, Negation, Pair, Part, Step
from blobsql.language.relations import RELATIONS
from blobsql.model.recipe import Scope


def encode(step: Step) -> list[Any]:
    match step:
        case Match(text, scope, parts, stored, min_area, center):
            given = [(x.feature, x.weight, x.descriptor.hex()) for x in parts]
            return ["like", text, scope, given, stored, min_area, center]
        case Pair(text, relation, first, second):
            (name,) = (name for name, x in RELATIONS.items() if x is relation)
            return ["pair", text, name, encode(first), encode(second)]
        case Negation(operand, cutoff):
            return ["NOT", encode(operand), cutoff]
        case Combination(operator, operands):
            (name,) = (name for name, x in OPERATORS.items() if x is operator)
            return [name, [(encode(operand), weight) for operand, weight in operands]]


def decode(encoded: list[Any]) -> Step:
    match encoded:
        case ["pair", text, name, first, second]:
            return Pair(text, RELATIONS[name], _match(*first[1:]), _match(*second[1:]))
        case ["NOT", operand, cutoff]:
            return Negation(decode(operand), cutoff)
        case [name, operands]:
            return Combination(OPERATORS[name], tuple((decode(x), w) for x, w in operands))
    return _match(*encoded[1:])


def _match(text: str, scope: Scope, parts: list[Any], *filters: Any) -> Match:
    read = (Part.of(name, scope, weight, bytes.fromhex(digits)) for name, weight, digits in parts)
    return Match(text, scope, tuple(read), *filters)
