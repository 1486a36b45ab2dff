"""From a sketch's attributes to descriptors."""

from collections.abc import Iterator

import numpy as np

from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.language.query_errors import SpanError, number, unknown
from blobsql.model.example import Example
from blobsql.model.recipe import Recipe
from blobsql.text import quoted
from blobsql.vision import features


def example(sketch: tree.Sketch, recipe: Recipe) -> Example:
    """Return a sketch as an example. Only the features that it describes have a weight."""
    descriptors = {name: descriptor for name, descriptor, _ in _described(sketch, recipe)}
    return Example("blob", descriptors, weights=dict.fromkeys(descriptors, 1.0))


def features_by_attribute(sketch: tree.Sketch, recipe: Recipe) -> dict[str, str]:
    """Return the name of the feature that describes each of a sketch's attributes."""
    return {x.name: name for name, _, taken in _described(sketch, recipe) for x in taken}


def _described(
    sketch: tree.Sketch, recipe: Recipe
) -> Iterator[tuple[str, bytes, list[tree.Setting]]]:
    """Yield each feature that a sketch describes, its descriptor, and the attributes that it used.

    An attribute that several features accept, such as a colour, goes to the recipe's first.
    """
    left = list(sketch.settings)
    for name in recipe.weights:
        feature = features.find(name)
        offered = [x for x in left if x.name in feature.attributes]
        if not offered or not feature.sketch:
            continue
        values = {x.name: _value(x, feature.attributes[x.name]) for x in offered}
        try:
            vector = feature.sketch(**values)
        except UsageError as error:
            problem, mark, advice = error.message.partition(";")
            raise SpanError(offered[0].span, problem, mark + advice) from None
        if vector is not None:
            left = [x for x in left if x not in offered]
            yield name, feature.space.encode(np.asarray(vector)), offered
    for setting in left:
        if setting.name in (known := features.owners(recipe.weights)):
            raise SpanError(
                setting.span, f"the recipe {recipe.name} can't sketch {quoted(setting)}"
            )
        raise unknown("attribute", setting, sorted(known))


def _value(setting: tree.Setting, kind: type[str] | tuple[float, float]) -> float | str:
    if isinstance(kind, tuple):
        return number(setting, *kind)
    if not isinstance(setting.value, str):
        raise SpanError(setting.span, f"{quoted(setting)} is wrong", "; it takes 'text'")
    return setting.value
