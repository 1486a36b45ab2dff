"""Procedures that store a `:name`: `save_example` from one blob, and `teach` from marks."""

from typing import Any

from blobsql.errors import UsageError
from blobsql.model.blob import Blob
from blobsql.model.recipe import Recipe, Scope
from blobsql.procedures import arguments, marks
from blobsql.procedures.query_preparation import resolve_marks
from blobsql.store import blobs, catalog, saved_names
from blobsql.store.saved_names import Mark
from blobsql.store.session import Session
from blobsql.text import quoted
from blobsql.vision import features


def save_example(
    session: Session, name: str | None, blob: Any, collection: str | None = None
) -> list[str]:
    """Save a blob as a name. One given by id is saved in its own collection."""
    name, image_id = saved_names.checked_name(name or ""), None
    if isinstance(blob, dict | str):
        example, target = Blob.from_json(blob), catalog.find(session, collection or catalog.DEFAULT)
        _check_blob(example, target.recipe)
    else:
        row = blobs.require(session, arguments.integer("blob", blob), collection)
        image_id, target = row["image_id"], catalog.find(session, row["collection"])
        example = blobs.to_blob(row, target.recipe)
    saved_names.lock(session, target.name, name)
    saved_names.save(session, target.name, name, example, image_id)
    return [f":{name}"]


def _check_blob(blob: Blob, recipe: Recipe) -> None:
    """Raise UsageError unless a caller's blob has valid descriptors for a recipe."""
    if blob.recipe != recipe.signature:
        raise UsageError(
            f"the blob is of recipe {quoted(blob.recipe)}, not {quoted(recipe.signature)}"
        )
    scope: Scope = "blob" if blob.number else "image"
    for feature, weight in recipe.weights_of(scope).items():
        try:
            if weight or feature in blob.descriptors:
                features.find(feature, scope).space.point(blob.descriptors[feature])
        except (KeyError, ValueError):
            raise UsageError(f'malformed blob: its "{feature}" is missing or damaged') from None


def teach(
    session: Session,
    name: str | None,
    good: list[Any] | None,
    bad: list[Any] | None,
    words: str | None,
    collection: str | None = None,
    confined: bool = False,
    base: str | None = None,
) -> list[str]:
    """Add marks to a name, or replace its words, and learn its example again from all of them.

    With `base`, the marks and words of that name take the place of any that this one had.
    """
    name, good, bad = saved_names.checked_name(name or ""), good or [], bad or []
    if not isinstance(words, str | None):
        raise UsageError("words must be text")
    base = None if base is None else saved_names.checked_name(base)
    given, target = resolve_marks(session, [*good, *bad], collection, confined)
    saved_names.lock(session, target.name, name)
    if base:
        (example,), _ = resolve_marks(session, [f":{base}"], target.name, confined)
        earlier_marks, earlier_words = marks.of_base(session, target, base, example)
    else:
        earlier_marks, earlier_words = saved_names.read_marks(session, target.name, name)
    words = earlier_words if words is None else words

    stored = [x.stored for x in given if x.stored and x.scope == "blob"]
    images = {x: row["image_id"] for x, row in blobs.by_id(session, stored, None).items()}
    new = [
        Mark(place < len(good), x, images.get(x.stored or 0) if x.scope == "blob" else x.stored)
        for place, x in enumerate(given)
    ]
    kept = marks.latest([*earlier_marks, *new], target.recipe)
    learned = marks.learn(session, target, kept, words)
    saved_names.teach(session, target, name, learned, kept, words or None)
    return [f":{name}"]
