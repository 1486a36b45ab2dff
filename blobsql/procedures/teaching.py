"""Procedures that give a name its meaning."""

from typing import Any

from blobsql.errors import UsageError
from blobsql.model.blob import Blob
from blobsql.model.example import Example
from blobsql.model.recipe import Recipe, Scope
from blobsql.procedures import arguments
from blobsql.procedures.query_preparation import resolve_marks
from blobsql.store import blobs, catalog, phrases, saved_names
from blobsql.store.saved_names import Mark
from blobsql.store.session import Session
from blobsql.text import quoted
from blobsql.vision import features, learning


def save_example(
    session: Session, name: str | None, blob: Any, collection: str | None = None
) -> list[str]:
    """Save a stored blob in its own collection, or any other blob in `collection`."""
    name, image_id = saved_names.checked(name or ""), None
    if isinstance(blob, dict | str):
        example, target = Blob.from_json(blob), catalog.find(session, collection or catalog.DEFAULT)
        _check(example, target.recipe)
    else:
        row = blobs.require(session, arguments.whole("blob", blob), collection)
        image_id, target = row["image_id"], catalog.find(session, row["collection"])
        example = blobs.to_blob(row, target.recipe)
    saved_names.hold(session, target.name, name)
    saved_names.save(session, target.name, name, example, image_id)
    return [f":{name}"]


def _check(blob: Blob, recipe: Recipe) -> None:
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
) -> list[str]:
    name, good, bad = saved_names.checked(name or ""), good or [], bad or []
    if not isinstance(words, str | None):
        raise UsageError("words must be text")
    given, target = resolve_marks(session, [*good, *bad], collection, confined)
    earlier, said = saved_names.hold(session, target.name, name)
    recipe, words = target.recipe, said if words is None else words

    stored = [x.stored for x in given if x.stored and x.scope == "blob"]
    images = {x: row["image_id"] for x, row in blobs.by_id(session, stored, None).items()}
    new = [
        Mark(place < len(good), x, images.get(x.stored or 0) if x.scope == "blob" else x.stored)
        for place, x in enumerate(given)
    ]
    marks = _latest([*earlier, *new], recipe)
    phrase = Example("blob", phrases.descriptors(session, target, [words])[0]) if words else None
    learned = learning.learn(
        recipe,
        [x.example for x in marks if x.good],
        [x.example for x in marks if not x.good],
        phrase,
        session.pulse,
    )
    saved_names.teach(session, target, name, learned, marks, words or None)
    return [f":{name}"]


def _latest(marks: list[Mark], recipe: Recipe) -> list[Mark]:
    """Keep each blob's last mark. It is known by its descriptors, whether it is stored or not."""
    bare = (x._replace(example=learning.relevant(x.example, recipe)) for x in marks)
    return [*{(x.example.scope, *x.example.descriptors.values()): x for x in bare}.values()]
