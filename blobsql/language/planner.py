"""Turn a tree into a plan, checking its settings against a recipe."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from blobsql.language import sketches, tree
from blobsql.language.operators import AND, BLEND, OPERATORS
from blobsql.language.plan import (
    Combination,
    ConditionTerm,
    CountTerm,
    Expression,
    Formula,
    LabelTerm,
    Match,
    Negation,
    Part,
    Plan,
    RelationTerm,
    SameTerm,
    Term,
    blob_roles,
)
from blobsql.language.query_errors import SpanError, number, unknown
from blobsql.language.relations import RELATIONS
from blobsql.model.arrays import Ints
from blobsql.model.distances import Embedding
from blobsql.model.example import Example
from blobsql.model.recipe import Recipe
from blobsql.model.score_curve import DECAY, Curve, Falloff
from blobsql.text import quoted
from blobsql.vision import features

T = TypeVar("T")

MAX_WEIGHT = 1000
MAX_COUNTED_BLOBS = 2000  # in one image, by all of a query's counts; results list every one
_MIN_WEIGHT = 1e-12  # a smaller weight changes no score, and could underflow in PostgreSQL


def suppresses_duplicates(recipe: Recipe) -> bool:
    """Return whether a recipe may give one thing several blobs, as those with a model do."""
    spaces = (features.find(name).space for name, weight in recipe.weights.items() if weight)
    return any(isinstance(space, Embedding) for space in spaces)


class Planner:
    """Builds a query's plan, once its examples and labels have been looked up.

    `labels` gives, for each label, the ids of the blobs that have it and of their images.
    `conditions` gives the ids of the images that meet each `taken` and `named`.
    """

    def __init__(
        self,
        recipe: Recipe,
        examples: Mapping[tree.Example, Example],
        labels: Mapping[str, tuple[Ints, Ints]],
        conditions: Mapping[tree.Condition, Ints],
    ) -> None:
        self._conditions = conditions
        self._recipe, self._examples, self._labels = recipe, examples, labels
        self._planned: dict[str, Expression] = {}
        self._counted = 0
        self._default_features = [name for name, weight in recipe.weights.items() if weight]
        self._suppress_duplicates = suppresses_duplicates(recipe)

    def images(self, query: tree.Query) -> Plan:
        """Return the plan that scores images."""
        return self._formula(query, self._term)

    def blobs(self, query: tree.Query) -> Formula[Expression]:
        """Return the plan that scores blobs, as `same` does."""
        return self._formula(query, self._of_blob)

    def _formula(self, query: tree.Query, term: Callable[[tree.Query], T]) -> Formula[T]:
        if isinstance(query, tree.Not):
            return Negation(self._formula(query.operand, term), self._recipe.cutoff)
        if not isinstance(query, tree.Junction | tree.Blend):
            return term(query)
        weighted = (
            (x.operand, x.factor) if isinstance(x, tree.Weighted) else (x, 1)
            for x in query.operands
        )
        operands = [(self._formula(x, term), w if w > _MIN_WEIGHT else 0) for x, w in weighted]
        if isinstance(query, tree.Junction):
            return Combination(OPERATORS[query.operator], tuple(operands))
        if not (total := sum(weight for _, weight in operands)):
            raise SpanError(query.span, "every weight of the blend is 0")
        return Combination(BLEND, tuple((x, weight / total) for x, weight in operands))

    def _term(self, query: tree.Query) -> Term:
        if isinstance(query, tree.Condition):
            images = self._conditions[query]
            return ConditionTerm(str(query), query.function, query.argument, images)
        return self._count(query) if isinstance(query, tree.Count) else self._expression(query)

    def _count(self, count: tree.Count) -> CountTerm:
        n = count.number
        beyond = Negation(n + 1, self._recipe.cutoff)
        formulas: dict[str, Formula[int]] = {
            ">=": n,
            ">": n + 1,
            "<": Negation(n, self._recipe.cutoff),
            "<=": beyond,
            "=": Combination(AND, ((n, 1), (beyond, 1))),
        }
        operand = self._of_blob(count.operand)
        self._counted += n * len(blob_roles(operand))
        if self._counted > MAX_COUNTED_BLOBS:
            raise SpanError(
                count.span, f"query passes the limit of {MAX_COUNTED_BLOBS:,} counted blobs"
            )
        return CountTerm(str(count), operand, formulas[count.comparison], self._suppress_duplicates)

    def _of_blob(self, query: tree.Query) -> Expression:
        """Plan an operand that must score blobs, and refuse one that scores whole images."""
        found = self._expression(query)
        if isinstance(query, tree.Like) and isinstance(found, Match) and found.scope == "image":
            is_scene = isinstance(query.example, tree.Scene)
            instead = "a phrase" if is_scene else f"center({query.example})"
            advice = f"; only a blob can stand here, such as {instead}"
            raise SpanError(query.example.span, "a whole image has no position", advice)
        return found

    def _expression(self, query: tree.Query) -> Expression:
        if (text := str(query)) not in self._planned:
            self._planned[text] = self._new_expression(query, text)
        return self._planned[text]

    def _new_expression(self, query: tree.Query, text: str) -> Expression:
        match query:
            case tree.Like():
                return self._match(query, text)
            case tree.Label(name):
                return LabelTerm(text, name, *self._labels[name])
            case tree.Related(name, first, second):
                p, q = self._of_blob(first), self._of_blob(first if second == first else second)
                return RelationTerm(text, RELATIONS[name], p, q, self._suppress_duplicates)
            case tree.Same(operand):
                return SameTerm(text, self.blobs(operand))
            case tree.Not() | tree.Junction() | tree.Blend():
                return SameTerm(text, self.blobs(query))
            case tree.Condition(function):
                problem = f"{function} is about an image, not a blob"
                raise SpanError(query.span, problem, "; move it out")
            case tree.Count():
                raise SpanError(
                    query.span, "a count is about an image, not a blob", "; move it out"
                )
        raise SpanError(query.span, "misplaced WEIGHT", "; use it in AND, OR or blend")

    def _match(self, like: tree.Like, text: str) -> Match:
        example = self._examples[like.example]
        weights = dict(self._recipe.weights_of(example.scope))
        if example.weights is not None:
            weights = {name: example.weights.get(name, 0) for name in weights}
        aliases = {}
        if isinstance(like.example, tree.Sketch) and like.settings:
            aliases = sketches.features_by_attribute(like.example, self._recipe)

        areas, center = {"min_area": 0.0, "max_area": 1.0}, False
        filters = (*areas, "center") if example.scope == "blob" else ()
        for setting in like.settings:
            if (name := aliases.get(setting.name, setting.name)) in weights:
                weights[name] = number(setting, 0, MAX_WEIGHT)
                if setting.value and name not in example.descriptors:
                    raise SpanError(setting.span, f'the example has no "{name}" to weigh')
            elif name not in filters:
                raise unknown("feature", setting, [*weights, *filters])
            elif name in areas:
                areas[name] = float(np.float32(number(setting, 0, 1)))
                if areas["min_area"] > areas["max_area"]:
                    raise SpanError(setting.span, "min_area is above max_area")
            elif isinstance(setting.value, bool):
                center = setting.value
            else:
                raise SpanError(setting.span, f"{quoted(setting)} is wrong", "; use true or false")

        names = sorted((x for x in weights if weights[x] > _MIN_WEIGHT), key=lambda x: -weights[x])
        parts = tuple(self._part(name, weights[name], example, like.example) for name in names)
        curve = self._curve(example, weights)
        return Match(
            text, example.scope, parts, example.stored, **areas, center=center, curve=curve
        )

    def _curve(self, example: Example, weights: Mapping[str, float]) -> Falloff:
        """Return the example's score curve, scaled by the weight of the feature that it fits."""
        if example.curve is None or example.weights is not None:
            return example.curve or DECAY
        weight = max((weights.get(name, 0) for name in self._default_features), default=0)
        return Curve(*(weight * x for x in example.curve)) if weight > _MIN_WEIGHT else DECAY

    def _part(self, name: str, weight: float, example: Example, node: tree.Example) -> Part:
        space = features.find(name, example.scope).space.of(self._recipe.model)
        try:
            return Part.of(name, space, weight, example.descriptors[name])
        except (KeyError, ValueError):
            advice = f'; its "{name}" is missing or damaged'
            raise SpanError(node.span, f"malformed example {node}", advice) from None
