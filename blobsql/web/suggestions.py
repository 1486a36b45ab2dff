"""Words for what a collection shows, from the vocabulary that `objects` freezes with it."""

import numpy as np

from blobsql.model.recipe import Recipe
from blobsql.store import browsing, descriptor_arrays
from blobsql.store.session import Session
from blobsql.vision.features.objects import SPACE, curve
from blobsql.vision.models.frame import unit
from blobsql.vision.models.objects.joint_space import JointFrame, vocabulary

_SAMPLE = 250  # images


def words(session: Session, collection: str, recipe: Recipe) -> list[str]:
    """Name each blob of a sample by the nearest of the words that match it.

    Words for what is common and large come first, since hands and shoes are commoner than subjects.
    """
    if "objects" not in recipe.weights:
        return []
    known, meanings = vocabulary(), JointFrame.from_bytes(recipe.frozen).meanings
    rows = browsing.sample(session, collection, "objects", _SAMPLE)
    if not rows or len(known) != len(meanings):  # else it was frozen with other words
        return []
    codes = descriptor_arrays.joined(rows, "descriptor")[0].view(np.int8).reshape(len(rows), -1)
    cosines = unit(codes.astype(np.float32)) @ meanings.T
    middles = np.array([curve(SPACE.encode(x), recipe, phrase=True).middle for x in meanings])
    cosines *= cosines >= (1 - middles / (2 * SPACE.scale)).astype(np.float32)
    widths: dict[str, dict[int, float]] = {}  # of each word's largest blob in each image
    for row, nearest, matches in zip(
        rows, cosines.argmax(axis=1), cosines.max(axis=1), strict=True
    ):
        if matches:
            found = widths.setdefault(known[nearest], {})
            found[row["image_id"]] = max(found.get(row["image_id"], 0), row["area"] ** 0.5)
    return sorted(widths, key=lambda word: (-sum(widths[word].values()), word))
