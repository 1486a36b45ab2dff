"""Image registration: find whether one picture is an edit of another, and how it was reframed.

Pictures are compared by the normalised cross-correlation of their fine detail, which survives
changes of tone, colour and size, and some retouching. Quarter turns, mirroring and crops are
searched by template matching. The best candidates are refined by least squares, which also finds a
straightening of a few degrees.

A transform is a 3×3 matrix. It takes a point (x, y, 1), given in 0..1 of one picture's width and
height, to the same place in the other.
"""

import io
from collections.abc import Iterator
from itertools import product

import numpy as np
from PIL import Image
from scipy import ndimage, optimize  # type: ignore[import-untyped, unused-ignore]
from skimage.feature import match_template

from blobsql.model.arrays import Floats

_LEAST_CORRELATION = 0.6  # of an edit with its original
_UNMOVED = 0.9  # a correlation so high that no other framing needs to be tried
_WORTH_REFINING = 0.35
_SIDE = 56  # pixels along the longer side of a picture while it is compared
_SMALLEST_TEMPLATE = 8  # pixels along the shorter side
_CROP_SCALES = np.geomspace(1, 0.4, 14)  # of the largest crop that has the same proportions
_NOISE = 2.0  # grey levels; fainter detail counts for less
_SNAP = 0.01  # a transform this close to a whole frame's is taken to be exactly that

_QUARTER_TURN = np.array([[0, 1, 0], [-1, 0, 1], [0, 0, 1]], float)  # anticlockwise
_MIRROR = np.array([[-1, 0, 1], [0, 1, 0], [0, 0, 1]], float)


def align(old: bytes, new: bytes) -> "Floats | None":
    """Return the transform from one JPEG thumbnail to another, or None if they are unrelated."""
    original, edited = (
        Image.open(io.BytesIO(x), formats=["JPEG"]).convert("F") for x in (old, new)
    )
    best, found = _LEAST_CORRELATION, None
    for turned, turn in _orientations(original):
        for correlation, framing in _framings(turned, edited):
            if correlation > best:
                best, found = correlation, framing @ turn
            if best > _UNMOVED:
                return found
    return found


def _orientations(picture: Image.Image) -> Iterator[tuple[Image.Image, Floats]]:
    """Yield a picture in each of its eight orientations, with the transform to it."""
    for mirrored, turns in product((False, True), range(4)):
        start = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else picture
        turn = np.linalg.matrix_power(_QUARTER_TURN, turns) @ (_MIRROR if mirrored else np.eye(3))
        yield start.rotate(90 * turns, expand=True), turn


def _framings(old: Image.Image, new: Image.Image) -> Iterator[tuple[float, Floats]]:
    """Yield correlations and transforms: for the same frame, a crop, and a crop that was undone."""
    size = _scaled(new, _SIDE / max(new.size))
    yield _correlation(_detail(_pixels(old, size)), _detail(_pixels(new, size))), np.eye(3)
    for whole, part in ((old, new), (new, old)):
        correlation, placing = _best_crop(whole, part)
        if correlation > _WORTH_REFINING:
            correlation, placing = _refined(whole, part, placing)
            if abs(placing - np.eye(3)).max() < _SNAP:
                placing = np.eye(3)
            yield correlation, np.linalg.inv(placing) if whole is old else placing


def _best_crop(whole: Image.Image, part: Image.Image) -> tuple[float, Floats]:
    """Return the best correlation of `part` with a crop of `whole`, and the transform into it."""
    width, height = size = _scaled(whole, _SIDE / max(whole.size))
    detail = _detail(_pixels(whole, size))
    best, placing = 0.0, np.eye(3)
    for scale in _CROP_SCALES * min(width / part.width, height / part.height):
        across, down = _scaled(part, scale)
        if min(across, down) < _SMALLEST_TEMPLATE:
            break
        correlations = match_template(detail, _detail(_pixels(part, (across, down))))
        top, left = np.unravel_index(correlations.argmax(), correlations.shape)
        if correlations[top, left] > best:
            best = float(correlations[top, left])
            placing = np.array([[across, 0, left], [0, down, top], [0, 0, 1]])
            placing = placing / [[width], [height], [1]]
    return best, placing


def _refined(whole: Image.Image, part: Image.Image, placing: Floats) -> tuple[float, Floats]:
    """Adjust a crop's position, scale and angle. Return its correlation, and its transform."""
    across, down = _scaled(part, _SIDE / max(part.size))
    target = _detail(_pixels(part, (across, down)))
    width, height = round(across / placing[0, 0]), round(down / placing[1, 1])
    detail = _detail(_pixels(whole, (width, height)))
    columns, rows = np.meshgrid(np.arange(across) + 0.5, np.arange(down) + 0.5)
    points = np.stack([columns.ravel() / across, rows.ravel() / down, np.ones(rows.size)])
    centred = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])

    def adjusted(steps: Floats) -> Floats:
        x, y, zoom, angle = steps
        shear = angle * down / across, angle * across / down
        change = [[1 + zoom, -shear[0], x + 0.5], [shear[1], 1 + zoom, y + 0.5], [0, 0, 1]]
        moved: Floats = placing @ np.array(change) @ centred
        return moved

    def sampled(steps: Floats) -> Floats:
        x, y, _ = adjusted(steps) @ points
        values: Floats = ndimage.map_coordinates(
            detail, [y * height - 0.5, x * width - 0.5], order=1, mode="nearest"
        )
        return values

    fit = optimize.least_squares(
        lambda steps: sampled(steps) - target.ravel(), np.zeros(4), max_nfev=15, ftol=1e-3
    )
    return _correlation(sampled(fit.x), target), adjusted(fit.x)


def _scaled(picture: Image.Image, scale: float) -> tuple[int, int]:
    return max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)


def _pixels(picture: Image.Image, size: tuple[int, int]) -> Floats:
    return np.asarray(picture.resize(size, Image.Resampling.BILINEAR), np.float64)


def _detail(pixels: Floats) -> Floats:
    """Apply a high-pass filter, and even out the contrast so that no one edge decides a match."""
    detail = pixels - ndimage.gaussian_filter(pixels, 2)
    evened: Floats = detail / np.sqrt(ndimage.uniform_filter(detail**2, 7).clip(0) + _NOISE**2)
    return evened


def _correlation(one: Floats, other: Floats) -> float:
    """Return the cosine of two arrays of detail, or about 0 if either is blank."""
    norms = float(np.linalg.norm(one) * np.linalg.norm(other))
    return float(one.ravel() @ other.ravel() / max(norms, 1))
