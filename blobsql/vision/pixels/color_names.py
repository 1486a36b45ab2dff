"""The 11 basic colour names (second paper, section 2), as people use them.

The model is a softmax over the ten quadratic terms of a CIELAB colour, fitted by
fitting/color_names.py to the answers in Randall Munroe's colour survey, as tabulated by Heer
and Stone (2012).
"""

import re
from functools import cache

import numpy as np

from blobsql.errors import UsageError, suggestion
from blobsql.model.arrays import Bytes, Floats
from blobsql.pictures.picture import Picture, layer
from blobsql.vision.pixels.lab import to_lab

# Stored descriptors depend on this order.
# fmt: off
_COEFFICIENTS = {
    "black":  ( -0.93, -14.81,  -5.00,  -1.44,  -3.17,   1.22,   1.07,   3.02,   0.35,   2.41),
    "grey":   (  6.25,   0.63,  -5.19,  -3.62,  -1.35,  -0.48,  -0.91,  -4.42,  -3.20,  -2.17),
    "white":  ( -0.61,   5.71,  -0.94,  -1.93,   4.61,  -2.20,  -2.54,   0.86,   0.20,  -0.94),
    "pink":   ( -1.16,   8.98,  12.02,  -0.52,  -2.20,  -1.42,   0.96,  -0.48,  -1.60,  -1.71),
    "red":    ( -2.37,  -2.41,  11.37,   1.51,   0.93,   2.69,  -1.39,  -1.01,   1.58,  -0.71),
    "orange": ( -7.63,   3.82,  11.57,  13.00,  -2.30,   1.91,   1.31,  -2.84,  -2.62,  -0.89),
    "yellow": ( -6.36,   4.25,  -3.48,   9.10,   3.28,   2.86,  -0.54,   1.60,   0.77,   1.55),
    "green":  (  2.60,  -2.24, -15.35,  -0.09,   0.82,  -2.39,  -2.00,   0.52,   4.11,   4.10),
    "blue":   (  3.38,   0.74, -10.77, -14.75,   0.91,  -2.33,   3.07,   3.65,   0.55,  -0.16),
    "purple": (  3.90,  -0.87,   3.44,  -7.50,  -0.69,  -0.23,   0.82,   1.71,   0.60,  -1.18),
    "brown":  (  3.44,  -3.80,   2.33,   6.24,  -0.83,   0.38,   0.15,  -2.61,  -0.73,  -0.28),
}
# fmt: on
NAMES = tuple(_COEFFICIENTS)

_SPELLINGS = {"gray": "grey"}
_HEX = re.compile(r"#(?:[0-9a-f]{3}){1,2}")
_LEVELS = 64  # of each channel in the lookup table
_SWATCH_LEVELS = 18
_SWATCH_SHARPNESS = 16  # favours the colours whose name people agree on
_SWATCH_CHROMA = 15  # in photos, colours get e times rarer with each such step in chroma


def terms(planes: Floats) -> Floats:
    """Return 1, L, a, b and their products, (10, n), for CIELAB planes (3, n) scaled near ±1."""
    linear = [np.ones_like(planes[0]), planes[0] / 50 - 1, planes[1] / 50, planes[2] / 50]
    return np.stack([first * second for i, first in enumerate(linear) for second in linear[i:]])


def _logits(planes: Floats) -> Floats:
    logits: Floats = terms(planes).T @ np.array(list(_COEFFICIENTS.values()), np.float32).T
    return logits


def probabilities(planes: Floats) -> Floats:
    """Return how often people give each name to the colours in CIELAB planes (3, n), (n, 11)."""
    logits = _logits(planes)
    odds: Floats = np.exp(logits - logits.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def _cube(levels: int) -> Bytes:
    """Return evenly spaced sRGB colours, (levels³, 3), blue changing fastest."""
    steps = np.linspace(0, 255, levels).round().astype(np.uint8)
    return np.stack(np.meshgrid(steps, steps, steps, indexing="ij"), axis=-1).reshape(-1, 3)


@cache
def _table() -> Bytes:
    """Return the likeliest name of each colour of the cube, built in slabs to spare memory."""
    slabs = (to_lab(colors) for colors in _cube(_LEVELS).reshape(_LEVELS, -1, 3))
    return np.concatenate([_logits(slab).argmax(axis=1).astype(np.uint8) for slab in slabs])


@layer
def categories(picture: Picture) -> Bytes:
    """Return the index in NAMES of each pixel's likeliest name, (rows, columns)."""
    levels = picture.rgb // (256 // _LEVELS)
    red_green = levels[..., 0].astype(np.uint16) * _LEVELS + levels[..., 1]
    found: Bytes = _table().take(red_green.astype(np.uint32) * _LEVELS + levels[..., 2])
    return found


def swatch(text: str) -> tuple[Floats, Floats]:
    """Return the colours that a name or a hex value stands for.

    They come as CIELAB planes (3, n), with shares (n,) that sum to 1.
    """
    word = text.strip().lower()
    if _HEX.fullmatch(word):
        digits = word[1:] if len(word) == 7 else "".join(2 * digit for digit in word[1:])
        return to_lab(np.frombuffer(bytes.fromhex(digits), np.uint8)[None]), np.ones(1)
    name = _SPELLINGS.get(word, word)
    if name not in NAMES:
        raise UsageError(
            f"unknown color {text[:40]!r}{suggestion(word[:40], NAMES)}",
            hint="Give a basic color name, or a hex value such as '#ff8800'.",
        )
    return _typical(NAMES.index(name))


def _typical(category: int) -> tuple[Floats, Floats]:
    planes = to_lab(_cube(_SWATCH_LEVELS))
    named = probabilities(planes)
    chosen = named.argmax(axis=1) == category
    planes, agreement = planes[:, chosen], named[chosen, category].astype(np.float64)
    shares = agreement**_SWATCH_SHARPNESS * np.exp(-np.hypot(*planes[1:]) / _SWATCH_CHROMA)
    return planes, shares / shares.sum()
