"""Move blurred boundaries back to where the colours change, then smooth them (section 3.2)."""

import numpy as np

from blobsql.model.arrays import Array, Bytes, Ints
from blobsql.vision.pixels.bins import COUNT
from blobsql.vision.pixels.kernels import kernel

PASSES = 4


def refine(labels: Ints, bins: Bytes) -> Ints:
    """Apply the boundary passes and the vote. Label 0 neither gains nor loses a pixel."""
    padded, padded_bins = _padded(labels), _padded(bins)
    width, count = padded.shape[1], int(labels.max())
    flat = padded.ravel()
    for _ in range(PASSES):
        flat = _reassign(flat, _boundary(flat, width), padded_bins.ravel(), width, count)
    flat = _vote(flat, _boundary(flat, width), width, count)
    return flat.reshape(padded.shape)[1:-1, 1:-1].copy()


def _padded(plane: Array) -> Array:
    """Add a border of zeros, so that every pixel has eight neighbours."""
    padded = np.zeros((plane.shape[0] + 2, plane.shape[1] + 2), plane.dtype)
    padded[1:-1, 1:-1] = plane
    return padded


def _boundary(labels: Ints, width: int) -> Ints:
    """Return the places of the pixels that share a side with another region."""
    found, inside = np.zeros(len(labels), bool), labels != 0
    for step in (1, width):
        differs = (labels[step:] != labels[:-step]) & inside[step:] & inside[:-step]
        found[step:] |= differs
        found[:-step] |= differs
    return found.nonzero()[0]


@kernel
def _reassign(labels: Ints, boundary: Ints, bins: Bytes, width: int, count: int) -> Ints:
    """Give each boundary pixel to the adjacent region in whose interior its colour is likeliest."""
    counts, scales = np.zeros((count + 1, COUNT), np.int32), np.zeros(count + 1, np.float32)
    for i in range(len(labels)):
        counts[np.uintp(labels[i]), bins[i]] += 1
    for i in boundary:
        counts[labels[i], bins[i]] -= 1
    for label in range(1, count + 1):
        size = 0
        for color in range(COUNT):
            size += counts[label, color]
        scales[label] = 1 / max(size, 1)

    moved = labels.copy()
    for i in boundary:
        best, color = labels[i], bins[i]
        highest = counts[best, color] * scales[best]
        for step in (-width, -1, 1, width):
            label = labels[i + step]
            share = counts[label, color] * scales[label]
            best = label if share > highest else best
            highest = max(share, highest)
        moved[i] = best
    return moved


@kernel
def _vote(labels: Ints, boundary: Ints, width: int, count: int) -> Ints:
    """Give each boundary pixel the commonest label of its 3×3 window; its own wins a tie.

    scikit-image's `rank.majority` takes many times as long, since it visits every pixel.
    """
    voted, votes = labels.copy(), np.zeros(count + 1, np.int32)
    window = (0, -width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1)
    for i in boundary:
        for step in window:
            votes[labels[i + step]] += 1
        votes[0] = most = 0
        for step in window:
            label = labels[i + step]
            if votes[label] > most:
                voted[i], most = label, votes[label]
            votes[label] = 0
    return voted
