"""Put a thing's parts back together: a cow's white face and brown flank differ only in pixels."""

import numpy as np

from blobsql.model.arrays import Floats, Ints, Mask
from blobsql.vision.models.frame import Frame


def join(sums: Floats, touching: Mask, frame: Frame, cosine: float) -> Ints:
    """Join neighbours, likest first, while their embeddings are closer than `cosine`.

    `sums` holds the sum of tokens over each of n regions, and `touching` is (n, n). Return, for
    each region, the one that names what it became part of.
    """
    sums, touching = sums.copy(), touching.copy()
    owners = np.arange(len(sums))
    embeddings = frame.settle(sums)
    while True:
        cosines = np.where(touching, np.minimum(embeddings @ embeddings.T, 1), -1)
        i, j = divmod(int(cosines.argmax()), len(sums))
        if cosines[i, j] <= cosine:
            return owners
        owners[owners == j] = i
        sums[i] += sums[j]
        embeddings[i] = frame.settle(sums[i, None])
        touching[i] = touching[:, i] = touching[i] | touching[j]
        touching[j] = touching[:, j] = touching[i, i] = False
