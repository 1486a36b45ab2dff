"""Group cells by colour, texture and position, with as many groups as MDL chooses (3 and 3.1)."""

from functools import cache

import numpy as np

from blobsql.model.arrays import Floats, Ints
from blobsql.vision.pixels.texture import Texture
from blobsql.vision.segmenters.blobworld import mixture

FEWEST_GROUPS = 2
SAMPLES = 640
# Neighbouring pixels say the same thing. Were they all counted, MDL would always take most groups.
INDEPENDENT_SAMPLES = 500

# Deviations, for each of `features`. Position starts wide, so that groups form by appearance.
START_SPREAD = np.array([0.05, 0.05, 0.05, 0.05, 0.05, 0.05, 0.5, 0.5])
RIDGE = np.array([0.02, 0.005, 0.005, 0.02, 0.02, 0.02, 0.1, 0.1])
RESTART_NOISE = 0.05

_GOLDEN = (5**0.5 - 1) / 2


def group(texture: Texture, max_groups: int, restarts: int) -> Ints:
    """Return each cell's group, from 1. A transparent cell gets 0; not all may be transparent."""
    points = features(texture)
    chosen = _scattered(np.flatnonzero(texture.opaque))
    # Centred points keep their squares accurate in single precision.
    points -= points.take(chosen, axis=1).mean(axis=1, keepdims=True)
    sample = points.take(chosen, axis=1)
    starts = [
        means
        for groups in range(FEWEST_GROUPS, max_groups + 1)
        for means in _window_means(sample, groups) + RESTART_NOISE * _noise(restarts, groups)
    ]
    fits = mixture.fit(sample, starts, START_SPREAD, RIDGE)
    best = min(fits, key=lambda fit: fit.description_length(INDEPENDENT_SAMPLES))
    found = best.assign(points).reshape(texture.opaque.shape) + 1
    return (found * texture.opaque).astype(np.int32)


def features(texture: Texture) -> Floats:
    """Return (8, cells): L, a, b, anisotropy and polarity times contrast, contrast, x and y."""
    shape, contrast = texture.contrast.shape, texture.contrast
    y, x = np.indices(shape, np.float32) / np.float32(max(shape))
    planes = [*texture.color, texture.anisotropy * contrast, texture.polarity * contrast, contrast]
    return np.array([*planes, x, y]).reshape(-1, contrast.size)


def _scattered(cells: Ints) -> Ints:
    """Sample one cell from each of SAMPLES equal ranges, jittered so that stripes don't alias."""
    if len(cells) <= SAMPLES:
        return cells
    steps = np.arange(SAMPLES)
    return cells.take(((steps + steps * _GOLDEN % 1) * (len(cells) / SAMPLES)).astype(np.intp))


def _window_means(sample: Floats, groups: int) -> Floats:
    """Average centred points in a middle window and in sectors round it, (groups, 8)."""
    x, y = sample[-2:] / (sample[-2:].std(axis=1, keepdims=True) + 1e-6)
    sectors = np.rint(np.arctan2(x, -y) / (2 * np.pi) * (groups - 1)).astype(np.intp) % (groups - 1)
    members = np.where(x * x + y * y < 1, 0, 1 + sectors) == np.arange(groups)[:, None]
    means: Floats = members @ sample.T / np.maximum(members.sum(axis=1, keepdims=True), 1)
    return means


@cache
def _noise(restarts: int, groups: int) -> Floats:
    """Return Gaussian noise for every start but the first, the same for every picture."""
    noise = np.random.default_rng(0).standard_normal((restarts, groups, len(RIDGE)))
    noise[0] = 0
    return noise
