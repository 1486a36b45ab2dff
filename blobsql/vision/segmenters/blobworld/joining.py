"""Join neighbouring regions that are parts of one thing, such as a sky cut in two.

A step is the CIELAB distance between two adjacent pixels. A region's roughness is the mean step
within it, and a seam is all the adjacent pairs that lie between two regions.
"""

import numpy as np

from blobsql.model.arrays import Array, Floats, Ints, Mask
from blobsql.vision.pixels.kernels import kernel

# A gap this wide between two regions' mean (a, b) doubles their difference.
HUE_GAP = 10
# The difference that counts as 1, chosen on the training pictures of BSDS500.
UNIT = 5.5

# A region is a row of sums: over its pixels, then over the adjacent pairs within it.
_SIZE, _A, _B, _PAIRS, _STEPS = range(_SUMS := 5)


def join(labels: Ints, lab: Floats, limit: float) -> Ints:
    """Join neighbours whose difference is under `limit`, the most alike first."""
    count = int(labels.max()) + 1
    regions, ends, steps = measure(labels, lab, count)
    lengths: Floats = np.ones_like(steps)
    owners = np.arange(count, dtype=labels.dtype)
    while True:
        ends, lengths, steps = _seams(ends, lengths, steps, count)
        differences = _difference(regions[ends], lengths, steps, labels.size)
        kept, lost = ends[:, _mutual_best(ends, differences, count) & (differences < limit)]
        if not len(kept):
            return owners.take(labels)
        regions[kept] += regions[lost]
        new_labels = np.arange(count, dtype=labels.dtype)
        new_labels[lost] = kept
        owners, ends = new_labels[owners], new_labels[ends]


def _difference(pairs: Floats, lengths: Floats, steps: Floats, pixels: int) -> Floats:
    """Weigh the evidence that each seam divides two things; `pairs` is (2, seams, sums).

    The evidence is an edge that stands out from the smoother side, or a change of roughness. It
    counts for more between different hues, and round a large, thick region.
    """
    sizes = pairs[..., _SIZE]
    roughness = pairs[..., _STEPS] / np.maximum(pairs[..., _PAIRS], 1)
    evidence = np.maximum(steps / lengths - roughness.min(axis=0), 0) + np.ptp(roughness, axis=0)
    hue = np.hypot(np.ptp(pairs[..., _A] / sizes, axis=0), np.ptp(pairs[..., _B] / sizes, axis=0))
    area, thickness = sizes.min(axis=0) / pixels, sizes.min(axis=0) / lengths
    difference: Floats = evidence * (1 + hue / HUE_GAP) * (area * thickness) ** 0.25
    return difference / UNIT


def _seams(ends: Ints, lengths: Floats, steps: Floats, count: int) -> tuple[Ints, Floats, Floats]:
    """Add up the seams between the same two regions, and drop those within one."""
    between = ends[0] != ends[1]
    low, high = np.minimum(*ends).astype(np.intp), np.maximum(*ends)
    pairs, seam = np.unique((low * count + high)[between], return_inverse=True)
    totals: list[Array] = [np.bincount(seam, values[between]) for values in (lengths, steps)]
    return np.array(np.divmod(pairs, count)), totals[0], totals[1]


def _mutual_best(ends: Ints, differences: Floats, count: int) -> Mask:
    """Mark each seam that has the least difference of both its regions' seams: a matching."""
    ranks = differences.argsort(kind="stable").argsort()
    lowest = np.full(count, len(ranks))
    for side in ends:
        np.minimum.at(lowest, side, ranks)
    mutual: Mask = (lowest[ends] == ranks).all(axis=0)
    return mutual


@kernel
def measure(labels: Ints, lab: Floats, count: int) -> tuple[Floats, Ints, Floats]:
    """Return each region's sums, and the labels and step of each pixel pair across a seam."""
    rows, columns = labels.shape
    regions = np.zeros((count, _SUMS))
    for y in range(rows):
        for x in range(columns):
            label = labels[y, x]
            regions[label, _SIZE] += 1
            regions[label, _A] += lab[1, y, x]
            regions[label, _B] += lab[2, y, x]

    ends, steps = np.empty((2, 2 * labels.size), np.int32), np.empty(2 * labels.size)
    found = 0
    for down in range(2):
        right = 1 - down
        for y in range(rows - down):
            for x in range(columns - right):
                one, other = labels[y, x], labels[y + down, x + right]
                square = 0.0
                for plane in range(3):
                    square += (lab[plane, y, x] - lab[plane, y + down, x + right]) ** 2
                if one == other:
                    regions[one, _PAIRS] += 1
                    regions[one, _STEPS] += np.sqrt(square)
                elif one and other:
                    ends[0, found], ends[1, found], steps[found] = one, other, np.sqrt(square)
                    found += 1
    return regions, ends[:, :found], steps[:found]
