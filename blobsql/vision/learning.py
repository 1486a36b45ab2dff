"""What an example means: its calibration, and what is learned from good and bad marks."""

from collections.abc import Callable, Sequence
from math import log, sqrt

import numpy as np

from blobsql.errors import UsageError
from blobsql.model.arrays import Floats, Mask
from blobsql.model.distances import Embedding
from blobsql.model.example import Example
from blobsql.model.recipe import Recipe, Scope
from blobsql.model.score_curve import Curve
from blobsql.vision import features

MOST_MARKS = 1000

# For embeddings: how far marks may move the log odds, along any direction and for all blobs alike.
_TURN, _SHIFT = 4.0, 1.0
_WIDTH = 0.07  # in cosines, of the curve that is assumed where a feature has none
_STEPS, _SETTLED = 50, 1e-6  # of Newton's method

# For colour and texture.
_PUSH = 0.6  # the example moves away from many bad marks by this share of its gap from them
_HALF_PUSH = 3  # the number of bad marks that move it half as far
_KINDRED = 0.3  # the distance expected between like blobs, as a share of a feature's spread


def calibrated(example: Example, recipe: Recipe, phrase: bool = False) -> Example:
    """Give an example the curve on which 0.5 divides "is" from "is not", if its recipe has one."""
    name = _leading(recipe, example.scope)
    fit = features.find(name, example.scope).curve
    if fit is None or example.weights is not None or name not in example.descriptors:
        return example
    try:
        return example._replace(curve=fit(example.descriptors[name], recipe, phrase))
    except ValueError:
        return example  # the planner says what is wrong with it, and where


def learn(
    recipe: Recipe,
    good: Sequence[Example],
    bad: Sequence[Example],
    words: Example | None,
    pulse: Callable[[], None],
) -> Example:
    """Return one example that scores the `good` high and the `bad` low, starting from `words`."""
    if not good and not words:
        raise UsageError("there is nothing to learn from", hint="Mark a blob good, or give words.")
    if len(good) + len(bad) > MOST_MARKS:
        raise UsageError(f"more than {MOST_MARKS:,} marks", hint="Keep those that tell most.")
    scope, *others = {x.scope for x in (*good, *bad, *filter(None, [words]))}
    if others:
        raise UsageError("marks must be all blobs, or all whole images", hint="Words mean blobs.")
    try:
        if _is_embedding(_leading(recipe, scope), scope):
            return _direction(recipe, scope, good, bad, words, pulse)
        return _weighted(recipe, scope, good, bad)
    except (KeyError, ValueError) as error:
        raise UsageError(
            "malformed blob among the marks", hint="Pass what Blob.to_json() gave, unchanged."
        ) from error


def relevant(example: Example, recipe: Recipe) -> Example:
    """Return an example with only the descriptors that `learn` reads."""
    scope, leading = example.scope, _leading(recipe, example.scope)
    names = [leading] if _is_embedding(leading, scope) else recipe.weights_of(scope)
    return Example(scope, {x: example.descriptors[x] for x in names if x in example.descriptors})


def _is_embedding(feature: str, scope: Scope) -> bool:
    return isinstance(features.find(feature, scope).space, Embedding)


def _leading(recipe: Recipe, scope: Scope) -> str:
    weights = recipe.weights_of(scope)
    return max(weights, key=weights.__getitem__)


def _direction(
    recipe: Recipe,
    scope: Scope,
    good: Sequence[Example],
    bad: Sequence[Example],
    words: Example | None,
    pulse: Callable[[], None],
) -> Example:
    """Learn by logistic regression, whose prior is the words or else the good marks' mean.

    The log odds of a calibrated example are linear in a blob's unit embedding. So what is learned
    is again a direction and a curve, and the index searches it as it does any example.
    """
    name = _leading(recipe, scope)
    space = features.find(name, scope).space
    assert isinstance(space, Embedding)
    if words and not good and not bad:
        return calibrated(words, recipe, phrase=True)._replace(weights={name: 1})
    marks = np.array([space.decode(x.descriptors[name]) for x in (*good, *bad)])
    start = words or Example(scope, {name: space.encode(marks[: len(good)].mean(axis=0))})
    span = 2 * space.scale  # the distance at a cosine of 0
    plain = Curve(-2 * log(recipe.cutoff), _WIDTH * span)
    middle, width = calibrated(start, recipe, phrase=bool(words)).curve or plain
    slope, level = space.decode(start.descriptors[name]) * span / width, (middle - span) / width

    kernel = _TURN**2 * marks @ marks.T + _SHIFT**2
    pulls = _pulls(kernel, marks @ slope + level, np.arange(len(marks)) < len(good), pulse)
    slope, level = slope + _TURN**2 * pulls @ marks, level + _SHIFT**2 * pulls.sum()
    steepness = float(np.linalg.norm(slope))
    curve = Curve(span * (1 + float(level) / steepness), span / steepness)
    return Example(scope, {name: space.encode(slope)}, weights={name: 1}, curve=curve)


def _pulls(
    kernel: Floats, prior: Floats, is_good: Mask, pulse: Callable[[], None] = lambda: None
) -> Floats:
    """Return the `a` for which the marks' log odds `prior + kernel @ a` are likeliest."""

    def loss(pulls: Floats) -> float:
        odds = prior + kernel @ pulls
        return float((np.logaddexp(0, odds) - is_good * odds).sum() + pulls @ kernel @ pulls / 2)

    pulls: Floats = np.zeros(len(prior))
    for _ in range(_STEPS):
        pulse()
        chances = np.exp(-np.logaddexp(0, -prior - kernel @ pulls))
        curvature = np.eye(len(prior)) + (chances * (1 - chances))[:, None] * kernel
        step, before = np.linalg.solve(curvature, is_good - chances - pulls), loss(pulls)
        while loss(pulls + step) > before and abs(step).max() > _SETTLED:
            step /= 2
        pulls = pulls + step
        if abs(step).max() <= _SETTLED:
            break
    return pulls


def _weighted(
    recipe: Recipe, scope: Scope, good: Sequence[Example], bad: Sequence[Example]
) -> Example:
    """Learn a descriptor and a weight for each feature.

    A feature gains weight where the good marks lie close together, and the bad ones far from them.
    With one good mark nothing says how close that is, so the recipe's weights stay.
    """
    defaults = recipe.weights_of(scope)
    names = [x for x in defaults if all(x in mark.descriptors for mark in (*good, *bad))]
    descriptors, merits, spreads = {}, [], []
    for name in names:
        feature = features.find(name, scope)
        space, count = feature.space, len(good)
        given = [x.descriptors[name] for x in (*good, *bad)]
        vectors, points = (np.array([*map(read, given)]) for read in (space.decode, space.point))
        middle = vectors[:count].mean(axis=0)
        away = (middle - vectors[count:]).sum(axis=0) * _PUSH / (len(bad) + _HALF_PUSH)
        descriptors[name] = space.encode((middle + away).clip(vectors.min(0), vectors.max(0)))

        distances = space.lengths(points - points[:count].mean(axis=0))
        expected = _KINDRED * feature.spread  # which counts as one more mark of each kind
        within = distances[:count].sum() / max(count - 1, 1) + expected / count
        between = (distances[count:].sum() + expected) / (len(bad) + 1)
        merits.append(sqrt(between / feature.spread) / within)
        spreads.append(feature.spread)

    # Unrelated blobs stay as far as they were, so that scores keep their meaning.
    prior, learned = np.array([defaults[x] for x in names]), np.array(merits)
    learned *= (prior @ spreads) / (learned @ spreads)
    weights = learned + (prior - learned) / len(good) ** 2
    return Example(scope, descriptors, weights=dict(zip(names, weights.tolist(), strict=True)))
