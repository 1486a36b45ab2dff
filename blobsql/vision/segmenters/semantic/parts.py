"""Join adjacent parts of one object, such as a cow's white face and its brown flank."""

from collections.abc import Callable

import numpy as np

from blobsql.model.arrays import Floats, Ints, Mask


def join(sums: Floats, touching: Mask, embed: Callable[[Floats], Floats], cosine: float) -> Ints:
    """Join adjacent regions, most similar first, while their embeddings' cosine exceeds `cosine`.

    `sums` holds the sum of tokens over each of n regions, and `touching` is their (n, n) adjacency
    matrix. `embed` turns such sums into unit embeddings. Return, for each region, the index that
    labels the joined region.
    """
    sums, touching = sums.copy(), touching.copy()
    owners = np.arange(len(sums))
    embeddings = embed(sums)
    while True:
        cosines = np.where(touching, np.minimum(embeddings @ embeddings.T, 1), -1)
        i, j = divmod(int(cosines.argmax()), len(sums))
        if cosines[i, j] <= cosine:
            return owners
        owners[owners == j] = i
        sums[i] += sums[j]
        embeddings[i] = embed(sums[i, None])
        touching[i] = touching[:, i] = touching[i] | touching[j]
        touching[j] = touching[:, j] = touching[i, i] = False
