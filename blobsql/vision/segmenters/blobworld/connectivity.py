"""Connected components of a label map (section 3.2)."""

import numpy as np

from blobsql.model.arrays import Ints
from blobsql.vision.pixels.kernels import kernel

SPECK = 0.001  # of the picture


def components(labels: Ints) -> Ints:
    """Number the 4-connected pieces of equal labels from 1, in reading order. 0 stays 0.

    A speck becomes part of the piece above or to the left of its first pixel.
    """
    return _absorb(_connect(labels), SPECK * labels.size)


@kernel
def _connect(labels: Ints) -> Ints:
    """Give each pixel the first run of its piece, by union-find over the runs of each row.

    scikit-image's `label` takes several times as long.
    """
    rows, columns = labels.shape
    runs = np.zeros((rows, columns), np.int32)
    parents = np.zeros(labels.size + 1, np.int32)
    count = 0
    for y in range(rows):
        for x in range(columns):
            label = labels[y, x]
            if label == 0:
                continue
            starts = x == 0 or labels[y, x - 1] != label
            if starts:
                count += 1
                parents[count] = count
            runs[y, x] = count
            if y and labels[y - 1, x] == label and (starts or labels[y - 1, x - 1] != label):
                one, other = parents[count], parents[runs[y - 1, x]]
                while parents[one] != one or parents[other] != other:
                    one, other = parents[one], parents[other]
                parents[one] = parents[other] = parents[count] = min(one, other)
    # A parent precedes its children, so one pass leads every run to its root.
    for run in range(count + 1):
        parents[run] = parents[parents[run]]
    for y in range(rows):
        for x in range(columns):
            runs[y, x] = parents[np.uintp(runs[y, x])]
    return runs


@kernel
def _absorb(pieces: Ints, smallest: float) -> Ints:
    rows, columns = pieces.shape
    sizes, numbers = np.zeros(pieces.size + 1, np.int32), np.zeros(pieces.size + 1, np.int32)
    for y in range(rows):
        for x in range(columns):
            sizes[np.uintp(pieces[y, x])] += 1
    count = 0
    for y in range(rows):
        for x in range(columns):
            piece = np.uintp(pieces[y, x])
            if piece and not numbers[piece]:
                earlier = max(pieces[y - 1, x] if y else 0, pieces[y, x - 1] if x else 0)
                if earlier and sizes[piece] < smallest:
                    numbers[piece] = earlier
                else:
                    count += 1
                    numbers[piece] = count
            pieces[y, x] = numbers[piece]
    return pieces
