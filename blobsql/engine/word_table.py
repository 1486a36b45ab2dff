"""A pack's word table: the level of each image's best cosine with each word of a vocabulary."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from blobsql.engine import levels
from blobsql.engine.tuning import CancelCheck
from blobsql.model.arrays import Bytes, Floats, Ints, Mask, concat_ranges, split_by_size
from blobsql.model.distances import EmbeddingColumn

_BATCH_ROWS = 1024  # bounds a batch's memory, and the time between checks for a cancel


@dataclass(frozen=True, eq=False)
class WordList:
    """The words that packs make a table of, as descriptors of one of the blobs' features."""

    feature: str
    codes: Ints  # (words, dimensions) signed bytes
    cutoffs: Floats  # for each word, the cosine from which an image counts as showing it

    @cached_property
    def keys(self) -> Ints:
        """A hash of each word's descriptor."""
        return np.array([_key(x.tobytes()) for x in self.codes])

    def to_json(self) -> list[Any]:
        return [self.feature, b64encode(self.codes.tobytes()).decode(), self.cutoffs.tolist()]

    @classmethod
    def from_json(cls, fields: list[Any]) -> "WordList":
        feature, text, cutoffs = fields
        codes = np.frombuffer(b64decode(text), np.int8).reshape(len(cutoffs), -1)
        return cls(feature, codes, np.array(cutoffs))


class WordTable(NamedTuple):
    """Each word has its own origin for its levels, such that one of them starts at its cutoff."""

    keys: Ints  # as in a `WordList`
    origins: Floats
    levels: Bytes  # (words, images)

    @classmethod
    def of(
        cls, words: WordList, column: EmbeddingColumn, starts: Ints, check_cancel: CancelCheck
    ) -> "WordTable":
        """Build the table for images whose rows in a column begin at `starts`."""
        origins = levels.ORIGIN + (words.cutoffs - levels.ORIGIN) % levels.STEP
        images = np.arange(len(starts) - 1)
        table = np.empty((len(origins), len(images)), np.uint8)
        for some, cosines in best_cosines(words.codes, column, starts, images, check_cancel):
            table[:, some] = levels.of_cosines(cosines, origins).T
        return cls(words.keys, origins, table)

    def find(self, descriptor: bytes) -> int | None:
        """Return the number of the word with this descriptor, or None if there is none."""
        (found,) = (self.keys == _key(descriptor)).nonzero()
        return int(found[0]) if len(found) else None

    def shown(self, words: WordList) -> tuple[Mask, Bytes]:
        """Return which words are here with the same cutoff, and for each of those a row of bits.

        A bit says whether an image's best cosine reaches the word's cutoff.
        """
        keys, order = words.keys, self.keys.argsort()
        rows = order.take(self.keys.searchsorted(keys, sorter=order), mode="clip")
        steps = (words.cutoffs - self.origins[rows]) / levels.STEP
        first = np.rint(steps).clip(1, levels.TOP).astype(np.uint8)
        known = (self.keys[rows] == keys) & (abs(steps - first) < 1e-6)
        bits = np.empty((np.count_nonzero(known), (self.levels.shape[1] + 7) // 8), np.uint8)
        for each, row, level in zip(bits, rows[known], first[known], strict=True):
            each[:] = np.packbits(self.levels[row] >= level)
        return known, bits


def best_cosines(
    codes: Ints, column: EmbeddingColumn, starts: Ints, images: Ints, check_cancel: CancelCheck
) -> Iterator[tuple[slice, Floats]]:
    """Yield slices of `images`, each with (images, words): their rows' best cosines, in float32.

    `codes` are the words' embeddings. An image without rows gets −∞.
    """
    directions = (codes / np.linalg.norm(codes, axis=1, keepdims=True)).astype(np.float32).T
    sizes = np.diff(starts).take(images)
    for some in split_by_size(np.maximum(sizes, 1), _BATCH_ROWS):
        check_cancel()
        rows, offsets = concat_ranges(starts.take(images[some]), sizes[some])
        each = np.split(column.units(rows) @ directions, offsets[1:-1])
        yield some, np.array([x.max(axis=0, initial=-np.inf) for x in each])


def _key(descriptor: bytes) -> np.uint64:
    return np.uint64(int.from_bytes(blake2b(descriptor, digest_size=8).digest()))
