"""Calibrate an example's scores, and learn an example from blobs marked good and bad."""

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

# For embeddings: the standard deviations of the Gaussian prior on the slope and on the bias.
_SLOPE_SIGMA, _BIAS_SIGMA = 4.0, 1.0
_WIDTH = 0.07  # in cosines, of the curve that is assumed where a feature has none
# For a phrase, chosen on the tuning half of COCO. The slope's variance is the first of these plus
# the second over the number of marks, so that even one mark is heeded.
_PHRASE_VARIANCES, _PHRASE_BIAS_SIGMA = (1.5, 30.0), 4.0
# Many good marks add this share of their mean to the phrase, and `_HALF_PULL` marks half as much.
_PULL, _HALF_PULL = 0.45, 3
_RECENTRING = 0.45  # the share of the marks' mean gain in logit that is taken from every blob
_STEPS, _TOLERANCE = 50, 1e-6  # of Newton's method

# For colour and texture.
_PUSH = 0.6  # with many bad marks, the example moves away by this share of its distance to them
_HALF_PUSH = 3  # the number of bad marks that move it half as far
_SAME_CLASS = 0.3  # the distance expected between similar blobs, as a share of a feature's spread


def calibrated(example: Example, recipe: Recipe, phrase: bool = False) -> Example:
    """Return the example with its feature's score curve, if the recipe has one."""
    name = _main_feature(recipe, example.scope)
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
    check_cancel: Callable[[], None],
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
        if _is_embedding(_main_feature(recipe, scope), scope):
            return _learn_embedding(recipe, scope, good, bad, words, check_cancel)
        return _learn_weights(recipe, scope, good, bad)
    except (KeyError, ValueError) as error:
        raise UsageError(
            "malformed blob among the marks", hint="Pass what Blob.to_json() gave, unchanged."
        ) from error


def relevant(example: Example, recipe: Recipe) -> Example:
    """Return an example with only the descriptors that `learn` reads."""
    scope, leading = example.scope, _main_feature(recipe, example.scope)
    names = [leading] if _is_embedding(leading, scope) else recipe.weights_of(scope)
    return Example(scope, {x: example.descriptors[x] for x in names if x in example.descriptors})


def _is_embedding(feature: str, scope: Scope) -> bool:
    return isinstance(features.find(feature, scope).space, Embedding)


def _main_feature(recipe: Recipe, scope: Scope) -> str:
    """Return the name of the feature with the largest default weight."""
    weights = recipe.weights_of(scope)
    return max(weights, key=weights.__getitem__)


def _learn_embedding(
    recipe: Recipe,
    scope: Scope,
    good: Sequence[Example],
    bad: Sequence[Example],
    words: Example | None,
    check_cancel: Callable[[], None],
) -> Example:
    """Learn by logistic regression, whose prior is the words or else the good marks' mean.

    The log odds of a calibrated example are linear in a blob's unit embedding. So what is learned
    is again a direction and a curve, and the index searches it as it does any example.
    """
    name = _main_feature(recipe, scope)
    space = features.find(name, scope).space
    assert isinstance(space, Embedding)
    if words and not good and not bad:
        return calibrated(words, recipe, phrase=True)._replace(weights={name: 1})
    marks = np.array([space.decode(x.descriptors[name]) for x in (*good, *bad)])
    start = words or Example(scope, {name: space.encode(marks[: len(good)].mean(axis=0))})
    span = 2 * space.scale  # the distance at a cosine of 0
    plain = Curve(-2 * log(recipe.cutoff), _WIDTH * span)
    middle, width = calibrated(start, recipe, phrase=bool(words)).curve or plain
    slope, bias = space.decode(start.descriptors[name]) * span / width, (middle - span) / width

    adapt = _adapt_phrase if words else _adapt_example
    slope, bias = adapt(slope, bias, marks, np.arange(len(marks)) < len(good), check_cancel)
    steepness = float(np.linalg.norm(slope))
    curve = Curve(span * (1 + float(bias) / steepness), span / steepness)
    return Example(scope, {name: space.encode(slope)}, weights={name: 1}, curve=curve)


def _adapt_example(
    slope: Floats, bias: float, marks: Floats, is_good: Mask, check_cancel: Callable[[], None]
) -> tuple[Floats, float]:
    """Return the most probable slope and bias of the logit, given those before the marks."""
    kernel = _SLOPE_SIGMA**2 * marks @ marks.T + _BIAS_SIGMA**2
    alphas = kernel_logistic_regression(kernel, marks @ slope + bias, is_good, check_cancel)
    return slope + _SLOPE_SIGMA**2 * alphas @ marks, bias + _BIAS_SIGMA**2 * alphas.sum()


def _adapt_phrase(
    slope: Floats, bias: float, marks: Floats, is_good: Mask, check_cancel: Callable[[], None]
) -> tuple[Floats, float]:
    """Return a phrase's slope and bias after some marks, which can't weaken the phrase itself.

    People mark a phrase's best results, and mark some bad only because the box is loose. Taken
    literally, that would teach "not a knife". So the slope changes only at right angles to the
    phrase, and the fitted bias, which mostly says how strict the marking was, is discarded.
    """
    steepness = np.linalg.norm(slope)
    perpendicular = np.eye(len(slope)) - np.outer(slope, slope) / steepness**2
    across = marks @ perpendicular
    # The axes are principal components. The first say what kind of thing a mark is and where, and
    # carry over to other photos. The last mostly tell one blob from another.
    steps = across * 1.8 * (1 + np.arange(len(slope)) / 10) ** -0.4 @ perpendicular
    variance = _PHRASE_VARIANCES[0] + _PHRASE_VARIANCES[1] / len(marks)
    kernel = variance * steps @ across.T + _PHRASE_BIAS_SIGMA**2
    alphas = kernel_logistic_regression(kernel, marks @ slope + bias, is_good, check_cancel)
    # Regression learns nothing from a good mark that already scored high, so those are added too.
    towards_good = steps[is_good].sum(axis=0) / (is_good.sum() + _HALF_PULL)
    change = variance * alphas @ steps + _PULL * steepness * towards_good
    return slope + change, bias - _RECENTRING * max(float((across @ change).mean()), 0)


def kernel_logistic_regression(
    kernel: Floats, prior: Floats, is_good: Mask, check_cancel: Callable[[], None] = lambda: None
) -> Floats:
    """Return the most probable `alphas`, where the logits are `prior + kernel @ alphas`."""

    def loss(alphas: Floats) -> float:
        logits = prior + kernel @ alphas
        return float(
            (np.logaddexp(0, logits) - is_good * logits).sum() + alphas @ kernel @ alphas / 2
        )

    alphas: Floats = np.zeros(len(prior))
    for _ in range(_STEPS):
        check_cancel()
        predicted = np.exp(-np.logaddexp(0, -prior - kernel @ alphas))
        hessian = np.eye(len(prior)) + (predicted * (1 - predicted))[:, None] * kernel
        step, before = np.linalg.solve(hessian, is_good - predicted - alphas), loss(alphas)
        while loss(alphas + step) > before and abs(step).max() > _TOLERANCE:
            step /= 2
        alphas = alphas + step
        if abs(step).max() <= _TOLERANCE:
            break
    return alphas


def _learn_weights(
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
        expected = _SAME_CLASS * feature.spread  # which counts as one more mark of each kind
        within = distances[:count].sum() / max(count - 1, 1) + expected / count
        between = (distances[count:].sum() + expected) / (len(bad) + 1)
        merits.append(sqrt(between / feature.spread) / within)
        spreads.append(feature.spread)

    # Unrelated blobs stay as far as they were, so that scores keep their meaning.
    prior, learned = np.array([defaults[x] for x in names]), np.array(merits)
    learned *= (prior @ spreads) / (learned @ spreads)
    weights = learned + (prior - learned) / len(good) ** 2
    return Example(scope, descriptors, weights=dict(zip(names, weights.tolist(), strict=True)))
