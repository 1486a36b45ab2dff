"""Turn a tree into a plan, checking its settings against a recipe."""

from collections.abc import Mapping

import numpy as np

from blobsql.errors import UsageError, suggestion
from blobsql.language import tree
from blobsql.language.faults import Fault
from blobsql.language.operators import OPERATORS
from blobsql.language.plan import Combination, Match, Negation, Pair, Part, Step
from blobsql.language.relations import RELATIONS
from blobsql.model.example import Example
from blobsql.model.recipe import Recipe
from blobsql.text import quoted
from blobsql.vision import features

HEAVIEST = 1000
_LIGHTEST = 1e-12  # a lighter weight changes no score, and could underflow in PostgreSQL


def plan(query: tree.Query, recipe: Recipe, examples: Mapping[tree.Example, Example]) -> Step:
    """Return the plan of a parsed query. `examples` holds all of its examples but sketches."""
    match query:
        case tree.Like():
            return _match(query, recipe, examples)
        case tree.Related(name, first, second):
            p, q = _match(first, recipe, examples), _match(second, recipe, examples)
            for like, operand in ((first, p), (second, q)):
                if operand.scope == "image":
                    advice = f"; {name} takes blobs, such as center({like.example})"
                    raise Fault(like.example.span, "a whole image has no position", advice)
            return Pair(str(query), RELATIONS[name], p, q)
        case tree.Not(negated):
            return Negation(plan(negated, recipe, examples), recipe.cutoff)
    assert isinstance(query, tree.Junction)
    weighted = [
        (x.operand, x.factor) if isinstance(x, tree.Weighted) else (x, 1) for x in query.operands
    ]
    operands = tuple((plan(x, recipe, examples), w if w > _LIGHTEST else 0) for x, w in weighted)
    return Combination(OPERATORS[query.operator], operands)


def _match(like: tree.Like, recipe: Recipe, examples: Mapping[tree.Example, Example]) -> Match:
    if isinstance(like.example, tree.Sketch):
        example = Example("blob", _sketched(like.example, recipe))
        weights = {name: float(name in example.descriptors) for name in recipe.weights}
    else:
        example = examples[like.example]
        weights = dict(recipe.weights_of(example.scope))

    filters = ("min_area", "center") if example.scope == "blob" else ()
    min_area, center = 0.0, False
    for setting in like.settings:
        if setting.name in weights:
            weights[setting.name] = _number(setting, 0, HEAVIEST)
            if setting.value and setting.name not in example.descriptors:
                raise Fault(setting.span, f'the example has no "{setting.name}" to weigh')
        elif setting.name not in filters:
            raise _unknown("feature", setting, [*weights, *filters])
        elif setting.name == "min_area":
            min_area = _number(setting, 0, 1)
        elif isinstance(setting.value, bool):
            center = setting.value
        else:
            raise Fault(setting.span, f"{quoted(setting)} is wrong", "; use true or false")

    names = sorted((x for x in weights if weights[x] > _LIGHTEST), key=lambda x: -weights[x])
    parts = tuple(_part(name, weights[name], example, like.example) for name in names)
    return Match(str(like), example.scope, parts, example.stored, min_area, center)


def _part(name: str, weight: float, example: Example, node: tree.Example) -> Part:
    try:
        return Part.of(name, example.scope, weight, example.descriptors[name])
    except (KeyError, ValueError):
        advice = f'; its "{name}" is missing or damaged'
        raise Fault(node.span, f"malformed example {node}", advice) from None


def _sketched(sketch: tree.Sketch, recipe: Recipe) -> dict[str, bytes]:
    """Return the descriptors that a sketch's attributes amount to."""
    owners = features.owners(recipe.weights)
    given: dict[str, dict[str, float | str]] = {}
    for setting in sketch.settings:
        if setting.name not in owners:
            raise _unknown("attribute", setting, sorted(owners))
        kind = features.find(owners[setting.name]).attributes[setting.name]
        if not isinstance(kind, tuple) and not isinstance(setting.value, str):
            raise Fault(setting.span, f"{quoted(setting)} is wrong", "; it takes 'text'")
        value = _number(setting, *kind) if isinstance(kind, tuple) else setting.value
        given.setdefault(owners[setting.name], {})[setting.name] = value

    descriptors = {}
    for name, attributes in given.items():
        feature = features.find(name)
        assert feature.sketch
        try:
            descriptors[name] = feature.space.encode(np.asarray(feature.sketch(**attributes)))
        except UsageError as error:
            problem, mark, advice = error.message.partition(";")
            span = next(x.span for x in sketch.settings if x.name in attributes)
            raise Fault(span, problem, mark + advice) from None
    return descriptors


def _number(setting: tree.Setting, lowest: float, highest: float) -> float:
    if isinstance(setting.value, str | bool) or not lowest <= setting.value <= highest:
        advice = f"; use a number from {lowest:g} to {highest:g}"
        raise Fault(setting.span, f"{quoted(setting)} is out of range", advice)
    return float(setting.value)


def _unknown(kind: str, setting: tree.Setting, known: list[str]) -> Fault:
    span = (setting.span[0], setting.span[0] + len(setting.name))
    return Fault(span, f"unknown {kind} {quoted(setting.name)}", suggestion(setting.name, known))
