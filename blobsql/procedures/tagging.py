"""Procedures that say in words what one image, or many, show."""

from collections.abc import Sequence

import numpy as np

from blobsql.engine import word_choice
from blobsql.engine.word_scores import Vocabulary
from blobsql.errors import PhraseError, UsageError
from blobsql.model.arrays import Ints
from blobsql.procedures import arguments, phrases
from blobsql.store import blobs, catalog, index, selection, vocabularies
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents
from blobsql.store.session import Row, Session
from blobsql.text import quoted

_MAX_WORDS = 1000


def tags(
    session: Session,
    image_id: int,
    k: int | None = 10,
    min_score: float = 0.5,
    words: Sequence[str] | None = None,
    collection: str | None = None,
) -> list[Row]:
    """Return the `k` best words for an image, each with its `score` and the blob that gave it.

    The built-in vocabulary gives one word for each kind of thing. Given `words` are all scored.
    """
    k, min_score = arguments.limit(k), arguments.fraction("min_score", min_score)
    image_id = arguments.integer("image_id", image_id)
    image = blobs.image_descriptors(session, [image_id], collection).get(image_id)
    if image is None:
        raise UsageError(f"unknown image i{image_id}")
    home = catalog.find(session, image["collection"])
    vocabulary = _vocabulary(session, home, words)
    if vocabulary is None:
        return []
    choose = word_choice.distinct_tags if words is None else word_choice.every_tag
    packs = contents.packs_of_image(session, home.recipe, image_id)
    found = (choose(vocabulary, x, min_score)[:k] for x in packs if len(x.blobs.ids))
    return [tag._asdict() for some in found for tag in some]


def facets(
    session: Session,
    collection: str | None = None,
    among: "Ints | None" = None,
    keys: Sequence[str] | None = None,
    k: int | None = 20,
    words: Sequence[str] | None = None,
) -> list[Row]:
    """Return the `k` words that most of some images show, each with the number of those `images`.

    Synonyms in the built-in vocabulary are left out. Given `words` are all counted.
    """
    k = arguments.limit(k)
    home = catalog.find(session, collection or catalog.DEFAULT)
    vocabulary = _vocabulary(session, home, words)
    ids = selection.visible(session, home.name, arguments.among(session, home.name, among, keys))
    if vocabulary is None:
        return []
    shown = [np.zeros((len(vocabulary.words), 0), np.uint8)]
    for pack, images in index.of(session, home).packs_of(ids):
        shown.append(vocabulary.shown(pack, images, session.check_cancel))
    count = word_choice.distinct_facets if words is None else word_choice.every_facet
    return [facet._asdict() for facet in count(vocabulary, np.hstack(shown), k)]


def _vocabulary(
    session: Session, collection: Snapshot, given: Sequence[str] | None
) -> Vocabulary | None:
    """Return the given words, or else the built-in ones. Return None if the list given is empty."""
    words = arguments.texts("words", given)
    if words is None:
        if found := vocabularies.built_in(session, collection):
            return found
        raise UsageError(
            f"collection {quoted(collection.name)} has no vocabulary",
            hint='Make a collection with "--recipe objects".',
        )
    words = [x for x in dict.fromkeys(words) if x.strip()]
    if not words:
        return None
    if len(words) > _MAX_WORDS:
        raise UsageError(f"got {len(words):,} words, and the limit is {_MAX_WORDS:,}")
    try:
        described = phrases.descriptors(session, collection, words)
    except PhraseError as error:
        raise UsageError(f"{quoted(error.phrase)}: {error.message}", hint=error.hint) from None
    (feature,) = described[0]
    descriptors = {word: x[feature] for word, x in zip(words, described, strict=True)}
    return Vocabulary.of(collection.recipe, feature, descriptors)
