"""Choose the words that describe an image (tags) or many images (facets), without synonyms."""

from typing import NamedTuple

import numpy as np

from blobsql.engine.batch import Batch
from blobsql.engine.pack import Pack
from blobsql.engine.word_scores import Vocabulary
from blobsql.language.relations import may_be_duplicates
from blobsql.model.arrays import Bytes, Floats, Ints, Mask
from blobsql.vision.models.objects.boxes import iou

# Cosines between words. "Cup" and "mug" are synonyms, "trousers" and "jeans" are similar, and
# "cake" and "food" are related. "Person" and "hat" are none of these.
_SYNONYMS, _SIMILAR, _RELATED = 0.7, 0.6, 0.4
_SAME_BOX = 0.5  # the IoU above which two blobs are one thing, whatever they are called
_SAME_IMAGES = 0.7  # the share of a word's images that a similar word must cover to replace it


class Tag(NamedTuple):
    """A word for an image, with its score there and the blob that gave that score."""

    word: str
    score: float
    blob_id: int


class Facet(NamedTuple):
    """A word, and how many images show it."""

    word: str
    images: int


def every_tag(vocabulary: Vocabulary, pack: Pack, min_score: float) -> list[Tag]:
    """Return each word that reaches `min_score` in a pack of one image, best first."""
    scores = vocabulary.scores(vocabulary.cosines(pack))
    return _tags(vocabulary, pack, scores, scores.max(axis=0) >= min_score)


def distinct_tags(vocabulary: Vocabulary, pack: Pack, min_score: float) -> list[Tag]:
    """Return one word for each kind of thing in a pack of one image, best first.

    Each blob proposes its nearest word among those that it matches. Going by cosine rather than by
    score prefers "woman" to "person". A word is then dropped if a better one means the same, or
    names the same thing.
    """
    cosines = vocabulary.cosines(pack)
    scores = vocabulary.scores(cosines)
    matching = (scores >= min_score) & vocabulary.specific
    # A low `min_score` adds words, and doesn't replace a blob's likely word by an unlikely one.
    nearest = np.where(matching, cosines + 2 * (scores >= 0.5), -np.inf).argmax(axis=1)
    words = np.unique(nearest[matching.any(axis=1)])
    words = words[np.argsort(-scores.max(axis=0)[words], kind="stable")]

    blobs, similarities = scores.argmax(axis=0)[words], vocabulary.similarities[words][:, words]
    j, k = np.meshgrid(blobs, blobs)
    overlap = may_be_duplicates(Batch(pack, np.array([0])).pairs(j.ravel(), k.ravel()))
    repeats = (
        (similarities > _SYNONYMS)
        | ((similarities > _RELATED) & overlap.reshape(j.shape))
        | (iou(pack.blobs.box[blobs], pack.blobs.box[blobs]) > _SAME_BOX)
    )
    chosen = np.zeros(len(vocabulary.words), bool)
    for word, repeated in zip(words, repeats, strict=True):
        chosen[word] = not chosen[words[repeated]].any()
    return _tags(vocabulary, pack, scores, chosen)


def every_facet(vocabulary: Vocabulary, shown: Bytes, k: int | None) -> list[Facet]:
    """Count each word's images, and return the top `k`. `shown` has bits for each word."""
    facets = map(Facet, vocabulary.words, _count_bits(shown).tolist())
    return sorted(facets, key=lambda facet: -facet.images)[:k]


def distinct_facets(vocabulary: Vocabulary, shown: Bytes, k: int | None) -> list[Facet]:
    """Return the `k` commonest words, less any that only repeats a commoner, similar word."""
    counts = _count_bits(shown) * vocabulary.specific
    chosen: list[int] = []
    for word in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        if len(chosen) == k:
            break
        similar = (x for x in chosen if vocabulary.similarities[word, x] > _SIMILAR)
        shared = (int(_count_bits(shown[word] & shown[x])) for x in similar)
        if max(shared, default=0) <= _SAME_IMAGES * counts[word]:
            chosen.append(word)
    return [Facet(vocabulary.words[word], int(counts[word])) for word in chosen]


def _count_bits(bits: Bytes) -> Ints:
    counts: Ints = np.bitwise_count(bits).sum(axis=-1, dtype=np.int32)
    return counts


def _tags(vocabulary: Vocabulary, pack: Pack, scores: Floats, chosen: Mask) -> list[Tag]:
    """Return the chosen words as tags, best first. `scores` are (blobs, words)."""
    best, blob_ids = scores.max(axis=0), pack.blobs.ids[scores.argmax(axis=0)]
    tags = [Tag(vocabulary.words[x], float(best[x]), int(blob_ids[x])) for x in chosen.nonzero()[0]]
    return sorted(tags, key=lambda tag: -tag.score)
