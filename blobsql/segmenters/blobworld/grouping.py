"""Group cells by colour, texture and position, with the number of groups chosen by MDL (3, 3.1)."""

from functools import cache
from math import log

import numpy as np

from blobsql.arrays import Floats, Ints
from blobsql.pixels.texture import Texture
from blobsql.segmenters.blobworld import mixture
from blobsql.segmenters.blobworld.mixture import Mixture

FEWEST_GROUPS = 2
SAMPLES = 640
INDEPENDENT_SAMPLES = 400
START_SPREAD = 0.1
RESTART_NOISE = 0.05
RIDGE = np.array([0.01, 0.01, 0.01, 0.02, 0.02, 0.02, 0.01, 0.01]) ** 2
_GOLDEN = (5**0.5 - 1) / 2


def group(texture: Texture, most_groups: int, restarts: int) -> Ints:
    """Return each cell's group, from 1; a transparent cell gets 0."""
    points = features(texture)
    sample = points.take(_scattered(np.flatnonzero(texture.opaque)), axis=1)
    # Centred points keep their squares accurate in single precision.
    middle = sample.mean(axis=1, keepdims=True)
    sample -= middle
    starts = [
        means
        for k in range(FEWEST_GROUPS, most_groups + 1)
        for means in _starts(sample, k, restarts)
    ]
    fits = mixture.fit(sample, starts, START_SPREAD, RIDGE)
    best = min(
        fits, key=lambda fit: description_length(fit, min(sample.shape[1], INDEPENDENT_SAMPLES))
    )
    groups = (mixture.quadratic_terms(points - middle).T @ best.coefficients.T).argmax(axis=1)
    return (groups.reshape(texture.opaque.shape) + 1) * texture.opaque


def features(texture: Texture) -> Floats:
    """Return (8, cells): L, a, b, anisotropy and polarity times contrast, contrast, x and y."""
    shape, contrast = texture.contrast.shape, texture.contrast
    y, x = np.indices(shape, np.float32) / np.float32(max(shape))
    planes = [*texture.color, texture.anisotropy * contrast, texture.polarity * contrast, contrast]
    return np.array([*planes, x, y]).reshape(-1, contrast.size)


def description_length(fit: Mixture, count: int) -> float:
    """Return the cost, in nats, of a mixture and of `count` independent points under it."""
    parameters = fit.coefficients.size - 1
    return parameters / 2 * log(count) - count * fit.likelihood


def _scattered(cells: Ints) -> Ints:
    """Choose one cell from each of equal stretches, at offsets that no pattern of stripes shares."""
    if len(cells) <= SAMPLES:
        return cells
    steps = np.arange(SAMPLES)
    return cells[((steps + steps * _GOLDEN % 1) * (len(cells) / SAMPLES)).astype(np.intp)]


def _starts(sample: Floats, groups: int, restarts: int) -> Floats:
    """Return (restarts, groups, 8) means of windows: one in the centre, and the others round it."""
    x, y = sample[-2:] / (sample[-2:].std(axis=1, keepdims=True) + 1e-6)
    turns = (
        np.arctan2(x, y) / (2 * np.pi)
        + 0.5
        + (0.5 + np.arange(restarts)[:, None] / restarts) / (groups - 1)
    )
    windows = np.where(x * x + y * y < 1, 0, 1 + (turns % 1 * (groups - 1)).astype(np.intp))
    members = (windows[:, None] == np.arange(groups)[:, None]).astype(np.float32)
    means = members @ sample.T / np.maximum(members.sum(axis=2, keepdims=True), 1)
    return means + RESTART_NOISE * _noise(means.shape)


@cache
def _noise(shape: tuple[int, ...]) -> Floats:
    """Return Gaussian noise for every start but the first, the same for every picture."""
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    noise[0] = 0
    return noise
