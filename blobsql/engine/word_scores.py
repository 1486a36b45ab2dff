"""Score many words at once, for each blob or image. A word scores as its phrase does in a query."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from blobsql.engine import fast_scan, levels
from blobsql.engine.known_bounds import BestCosines
from blobsql.engine.pack import Pack
from blobsql.engine.tuning import CancelCheck, Context
from blobsql.engine.word_table import WordList, best_cosines
from blobsql.language.plan import Part
from blobsql.model.arrays import Bytes, Floats, Ints, Mask
from blobsql.model.distances import Embedding
from blobsql.model.recipe import Recipe
from blobsql.model.score_curve import DECAY, Curve, Falloff
from blobsql.vision import features

_MAX_SCANNED = 64  # for more words than this, one product with every blob is quicker


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Some words, with their descriptors for one feature and the curves that give their scores."""

    words: list[str]
    descriptors: list[bytes]
    feature: str
    space: Embedding
    curve: Falloff  # each of its fields is an array, with a value for each word
    specific: Mask  # which words name a thing or a surface, rather than a part or a broad kind
    cutoff: float  # the score from which an image shows a word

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
        values = list(descriptors.values())
        return cls(words, values, feature, found.space, curve, flags, recipe.cutoff)

    @cached_property
    def listed(self) -> WordList:
        """The words in the form that a pack's word table is built from."""
        codes = np.frombuffer(b"".join(self.descriptors), np.int8).reshape(len(self.words), -1)
        distances = np.full(len(codes), self.curve.distance_at(self.cutoff))
        return WordList(self.feature, codes, (1 - distances / (2 * self.space.scale)).clip(-1, 2))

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

    def shown(self, pack: Pack, images: Ints, check_cancel: CancelCheck) -> Bytes:
        """Return which of some images of a pack show each word, as a row of bits for each word.

        Each row has a bit for every image of the pack. The pack's word table gives the rows of its
        words. A few other words are found by a scan, and for many the images' blobs are read.
        """
        table, count = pack.tables["blob"], len(self.words)
        chosen = np.zeros(len(pack), bool)
        chosen[images] = True
        bits, unknown = np.tile(np.packbits(chosen), (count, 1)), np.arange(count)
        if words := table.words.get(self.feature):
            known, rows = words.shown(self.listed)
            bits[known] &= rows
            unknown = unknown[~known]
        if len(unknown) > _MAX_SCANNED:
            bits[unknown] = np.packbits(self._compared(pack, unknown, images, check_cancel), axis=1)
            return bits
        for start in range(0, len(unknown), fast_scan.MAX_QUERIES):
            some = unknown[start : start + fast_scan.MAX_QUERIES]
            bits[some] = np.packbits(self._scanned(pack, some, images, check_cancel), axis=1)
        return bits

    def _compared(self, pack: Pack, words: Ints, images: Ints, check_cancel: CancelCheck) -> Mask:
        """Return (words, all of the pack's images): which of `images` show them, by every blob."""
        table, shown = pack.tables["blob"], np.zeros((len(words), len(pack)), bool)
        column: Any = table.columns[self.feature]
        codes, cutoffs = self.listed.codes[words], self.listed.cutoffs[words]
        for some, cosines in best_cosines(codes, column, table.starts, images, check_cancel):
            shown[:, images[some]] = (cosines >= cutoffs).T
        return shown

    def _scanned(self, pack: Pack, words: Ints, images: Ints, check_cancel: CancelCheck) -> Mask:
        """Do as `_compared` does, but compare only the images that one scan leaves in doubt."""
        parts = (Part.of(self.feature, self.space, 1, self.descriptors[x]) for x in words)
        group = [BestCosines(pack, "blob", x, None, Context(check_cancel)) for x in parts]
        if any(x.is_word for x in group) or not group[0].worth_a_scan(len(images)):
            return self._compared(pack, words, images, check_cancel)
        BestCosines.scan(group)
        shown = []
        for word, known in zip(words, group, strict=True):
            near = self.listed.cutoffs[word] + np.array([-levels.ROUNDING, levels.ROUNDING])
            lowest, highest = levels.of_cosines(near).tolist()
            known.tighten_above(known.above(images, lowest), lowest)
            sure = known.lower > highest  # only the bounds of `images` have been raised
            doubtful = images[(known.upper[images] >= lowest) & ~sure[images]]
            shown.append(sure | self._compared(pack, np.array([word]), doubtful, check_cancel)[0])
        return np.array(shown)
