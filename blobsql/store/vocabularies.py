"""Read the built-in vocabulary of a collection, whose embeddings are among its frozen arrays."""

from collections.abc import Set
from functools import cache
from hashlib import blake2b

from blobsql.engine.word_scores import Vocabulary
from blobsql.engine.word_table import WordList
from blobsql.store import catalog
from blobsql.store.catalog import Snapshot
from blobsql.store.session import Session
from blobsql.vision import features
from blobsql.vision.models.objects import joint_space

_FEATURE = "objects"
_MAX_CACHED = 8

# By recipe, which holds the digest of the frozen arrays. So an entry never goes out of date.
_cache: dict[str, Vocabulary] = {}


def built_in(session: Session, collection: Snapshot) -> Vocabulary | None:
    """Return a collection's vocabulary, or None if its recipe has none."""
    recipe = collection.recipe
    if not recipe.weights.get(_FEATURE):
        return None
    if (key := recipe.to_json()) not in _cache:
        stored = catalog.stored_recipe(session, collection.name)
        if (
            not stored
            or blake2b(stored.frozen, digest_size=16).hexdigest() != recipe.model["frame"]
        ):
            return None
        words = joint_space.vocabulary()
        embeddings = joint_space.JointProjection.from_bytes(stored.frozen).meanings
        if len(words) != len(embeddings):  # it was frozen with another list of words
            return None
        if len(_cache) >= _MAX_CACHED:
            _cache.clear()
        descriptors = features.find(_FEATURE).space.encode_all(embeddings)
        by_word = dict(zip(words, descriptors, strict=True))
        specific = set(joint_space.vocabulary("things", "surfaces"))
        _cache[key] = Vocabulary.of(recipe, _FEATURE, by_word, specific)
    return _cache[key]


def word_list(session: Session, collection: Snapshot) -> WordList | None:
    """Return the words that a collection's packs make a table of, or None if it has none."""
    vocabulary = built_in(session, collection)
    return vocabulary.listed if vocabulary else None


def descriptors(session: Session, collection: Snapshot, phrases: Set[str]) -> dict[str, bytes]:
    """Return the descriptors of those of some normalised phrases that are in the vocabulary."""
    if phrases.isdisjoint(_words()) or not (vocabulary := built_in(session, collection)):
        return {}
    pairs = zip(vocabulary.words, vocabulary.descriptors, strict=True)
    return {word: descriptor for word, descriptor in pairs if word in phrases}


@cache
def _words() -> frozenset[str]:
    return frozenset(joint_space.vocabulary())
