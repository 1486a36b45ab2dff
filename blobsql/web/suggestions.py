"""Suggest words to search for, from what a sample of an `objects` collection shows."""

from blobsql.model.recipe import Recipe
from blobsql.store import browsing, descriptor_arrays
from blobsql.store.session import Session
from blobsql.vision.features.objects import nearest_words

_SAMPLE = 250  # images


def words(session: Session, collection: str, recipe: Recipe) -> list[str]:
    """Return the vocabulary words that match blobs in a sample of the collection, best first.

    A word scores the width of its largest blob in each image, summed over the images. Counting
    blobs instead would put hands and shoes ahead of the photos' subjects.
    """
    if "objects" not in recipe.weights:
        return []
    rows = browsing.sample(session, collection, "objects", _SAMPLE)
    if not rows:
        return []
    descriptors = descriptor_arrays.concatenate(rows, "descriptor")[0].reshape(len(rows), -1)
    widths: dict[str, dict[int, float]] = {}  # by word, then by image
    for row, word in zip(rows, nearest_words(descriptors, recipe), strict=True):
        if word:
            found = widths.setdefault(word, {})
            found[row["image_id"]] = max(found.get(row["image_id"], 0), row["area"] ** 0.5)
    return sorted(widths, key=lambda word: (-sum(widths[word].values()), word))
