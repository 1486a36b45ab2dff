"""Connected components of a label map."""

import numpy as np

from blobsql.arrays import Ints
from blobsql.kernels import kernel


@kernel
def components(labels: Ints) -> Ints:
    """Number the 4-connected pieces of equal labels from 1, in reading order. 0 stays 0."""
    rows, columns = labels.shape
    pieces = np.empty((rows, columns), np.int32)
    parents = np.zeros(labels.size + 1, np.int32)
    count = 0
    for y in range(rows):
        run = 0
        for x in range(columns):
            label = labels[y, x]
            starts = x == 0 or labels[y, x - 1] != label
            if label == 0:
                run = 0
            else:
                if starts:
                    count += 1
                    run = parents[count] = count
                if y and labels[y - 1, x] == label and (starts or labels[y - 1, x - 1] != label):
                    one, other = _root(parents, run), _root(parents, np.intp(pieces[y - 1, x]))
                    parents[max(one, other)] = min(one, other)
            pieces[y, x] = run

    # A parent precedes its children, so it already holds its final number.
    number = 0
    for run in range(1, count + 1):
        number += parents[run] == run
        parents[run] = number if parents[run] == run else parents[parents[run]]
    for y in range(rows):
        for x in range(columns):
            pieces[y, x] = parents[pieces[y, x]]
    return pieces


@kernel
def _root(parents: Ints, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run
