"""Score many words at once, for each blob or image. A word scores as its phrase does in a query."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from blobsql.engine.pack import Pack
from blobsql.engine.tuning import CancelCheck
from blobsql.model.arrays import Floats, Ints, Mask, split_by_size
from blobsql.model.distances import Embedding
from blobsql.model.recipe import Recipe
from blobsql.model.score_curve import DECAY, Curve, Falloff
from blobsql.vision import features

_BATCH_ROWS = 2048  # bounds a batch's memory, and the time between checks for a cancel


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Some words, with their descriptors for one feature and the curves that give their scores."""

    words: list[str]
    descriptors: list[bytes]
    feature: str
    space: Embedding
    curve: Falloff  # each of its fields is an array, with a value for each word
    specific: Mask  # which words name a thing or a surface, rather than a part or a broad kind

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        feature: str,
        descriptors: Mapping[str, bytes],
        specific: Container[str] = (),
    ) -> "Vocabulary":
        """Make a vocabulary from each word's descriptor."""
        found = features.find(feature)
        assert isinstance(found.space, Embedding)
        curve: Falloff = DECAY
        if found.curve:
            each = [found.curve(x, recipe, True) for x in descriptors.values()]
            curve = Curve._make(np.reshape(each, (-1, len(Curve._fields))).T)
        words, flags = list(descriptors), np.array([x in specific for x in descriptors])
        return cls(words, list(descriptors.values()), feature, found.space, curve, flags)

    @cached_property
    def directions(self) -> Floats:
        """Each word's embedding at unit length, (words, dimensions)."""
        return np.array([self.space.decode(x) for x in self.descriptors])

    @cached_property
    def similarities(self) -> Floats:
        """The cosine between each two words."""
        return self.directions @ self.directions.T

    def cosines(self, pack: Pack) -> Floats:
        """Return the cosine of each of a small pack's blobs with each word, (blobs, words)."""
        column: Any = pack.tables["blob"].columns[self.feature]
        cosines: Floats = column.codes @ self.directions.T / np.sqrt(column.squares[:, None])
        return cosines

    def scores(self, cosines: Floats) -> Floats:
        """Turn cosines, (..., words), into scores. −∞ stands for no blob, and gives 0."""
        return self.curve.scores(2 * self.space.scale * np.maximum(1 - cosines, 0))

    def image_scores(self, pack: Pack, images: Ints, check_cancel: CancelCheck) -> Iterator[Floats]:
        """Yield each word's score in some images of a pack, as batches of (images, words).

        An image scores as its best blob does. The cosines are in float32, for speed.
        """
        table = pack.tables["blob"]
        column: Any = table.columns[self.feature]
        directions = self.directions.astype(np.float32)
        sizes = np.diff(table.starts)[images]
        for some in split_by_size(np.maximum(sizes, 1), _BATCH_ROWS):
            check_cancel()
            rows, offsets = table.rows(images[some])
            cosines = column.units(rows) @ directions.T
            best = [x.max(axis=0, initial=-np.inf) for x in np.split(cosines, offsets[1:-1])]
            yield self.scores(np.array(best, np.float64))
