"""Read and write the `:names` that `save_example` and `teach` store.

Who may see and change a name is decided in sql/objects/7-examples.sql.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import index
from typing import Any, NamedTuple

from blobsql.errors import UsageError
from blobsql.language.tree import folded
from blobsql.model.blob import Blob, descriptors_from_text, descriptors_to_text
from blobsql.model.example import Example
from blobsql.model.recipe import Scope
from blobsql.model.score_curve import Curve
from blobsql.store import catalog, locks
from blobsql.store.session import Row, Session, Writer
from blobsql.text import quoted

_LONGEST_NAME = 100
_BY_KEY = "collection = $1::text AND name = $2::text"


class SavedName(NamedTuple):
    """A name and its example. `collection` is None if another collection shares it."""

    name: str
    collection: str | None
    signature: str
    example: Example


class Mark(NamedTuple):
    """A blob or a whole image, marked as a good or a bad example. `image_id` is where it was."""

    good: bool
    example: Example
    image_id: int | None


def find(session: Session, names: Sequence[str], collection: str | None) -> list[SavedName]:
    """Return those of some names that exist in a collection, or in all if `collection` is None.

    A name that the given collection lacks is looked for among the shared names of its recipe.
    """
    if not names:
        return []
    sql = """
        SELECT name, collection, blob::text, learned::text FROM blobsql.examples
        WHERE name = ANY($1::text[])
    """
    if collection is None:
        rows = session.execute(sql, list(names))
    else:  # a plain equality, which PostgreSQL tests before the view's costlier condition
        rows = session.execute(f"{sql} AND collection = $2::text", list(names), collection)
    found = [_from_row(row) for row in rows]
    if collection and (missing := set(names).difference(x.name for x in found)):
        sql = """
            SELECT name, NULL::text AS collection, blob::text, learned::text
            FROM blobsql.shared_examples WHERE name = ANY($1::text[]) AND recipe = $2::text
        """
        signature = catalog.find(session, collection).recipe.signature
        found += map(_from_row, session.execute(sql, list(missing), signature))
    return found


def _from_row(row: Row) -> SavedName:
    blob, learned = Blob.from_json(row["blob"]), json.loads(row["learned"] or "{}")
    curve = Curve(*learned["curve"]) if learned.get("curve") else None
    scope: Scope = "blob" if blob.number else "image"
    example = Example(scope, blob.descriptors, None, learned.get("weights"), curve)
    return SavedName(row["name"], row["collection"], blob.recipe, example)


def checked_name(name: str) -> str:
    """Return a name in the lower-case form in which it is stored. Raise if it is not valid."""
    name = folded(name)
    if not name.isidentifier() or len(name) > _LONGEST_NAME:
        hint = f"Begin with a letter, and use up to {_LONGEST_NAME} letters, digits and _."
        raise UsageError(f"{quoted(name)} can't name an example", hint=hint)
    return name


def lock(session: Session, collection: str, *names: str) -> None:
    """Lock names against other writers until the transaction ends."""
    locks.lock_collection(session, collection)
    locks.lock_names(session, collection, [f"example {name}" for name in names])
    catalog.find(session, collection)  # again, since it may have been dropped meanwhile


def read_marks(session: Session, collection: str, name: str) -> tuple[list[Mark], str | None]:
    """Return a name's marks and words.

    A name that was saved, not taught, counts as one good mark. A new name has none.
    """
    sql = f"""
        SELECT name, collection, image_id, blob::text, learned::text, marks::text, words
        FROM blobsql.examples WHERE {_BY_KEY}
    """
    for row in session.execute(sql, collection, name):
        example = _from_row(row).example
        if row["marks"] is None:
            return [Mark(True, example, row["image_id"])], None
        return [
            Mark(
                x["good"],
                Example(example.scope, descriptors_from_text(x["descriptors"])),
                x["image_id"],
            )
            for x in json.loads(row["marks"])
        ], row["words"]
    return [], None


def source_images(session: Session, collection: str, names: Sequence[str]) -> set[int]:
    """Return the ids of the images that some of a collection's names were made from."""
    sql = """
        SELECT marked_images || image_id AS ids FROM blobsql.examples
        WHERE collection = $1::text AND name = ANY($2::text[])
    """
    return {x for row in session.execute(sql, collection, list(names)) for x in row["ids"] if x}


def save(session: Session, collection: str, name: str, blob: Blob, image_id: int | None) -> None:
    """Store a blob under a name. Call `lock` first."""
    _write(session, collection, name, {"blob": blob.to_dict() | {"id": None}, "image_id": image_id})


def teach(
    session: Session,
    collection: catalog.Snapshot,
    name: str,
    learned: Example,
    marks: Sequence[Mark],
    words: str | None,
) -> None:
    """Store a learned example, with its marks and words. Call `lock` first."""
    blob = Blob(collection.recipe.signature, learned.descriptors, int(learned.scope == "blob"))
    columns = {
        "blob": blob.to_dict(),
        "image_id": next((x.image_id for x in marks if x.image_id), None),
        "learned": {"weights": learned.weights, "curve": learned.curve},
        "marks": [
            {
                "good": good,
                "image_id": image,
                "descriptors": descriptors_to_text(example.descriptors),
            }
            for good, example, image in marks
        ],
        "words": words,
        "marked_images": list({x.image_id for x in marks if x.image_id}),
    }
    _write(session, collection.name, name, columns)


def _write(session: Session, collection: str, name: str, columns: Mapping[str, Any]) -> None:
    """Update a name's row, or insert it. Raise if the name exists but a policy hides it."""
    new = """
        json_to_record($3::text::json)
        AS new (
            image_id bigint, blob jsonb, learned jsonb, marks jsonb, words text,
            marked_images bigint[]
        )
    """
    update = f"""
        UPDATE blobsql.examples SET (image_id, blob, learned, marks, words, marked_images)
            = (new.image_id, new.blob, new.learned, new.marks, new.words, new.marked_images)
        FROM {new} WHERE {_BY_KEY} RETURNING name
    """
    insert = f"""
        INSERT INTO blobsql.examples
            (collection, name, image_id, blob, learned, marks, words, marked_images)
        SELECT $1::text, $2::text, new.* FROM {new} ON CONFLICT DO NOTHING RETURNING name
    """
    parameters = (collection, name, json.dumps(columns, ensure_ascii=False))
    if not (session.execute(update, *parameters) or session.execute(insert, *parameters)):
        raise _taken(name)


def _taken(name: str) -> UsageError:
    return UsageError(f"the name :{name} is taken", hint="Choose another.")


def rename(session: Writer, collection: str | None, name: str, new_name: str) -> None:
    """Give a name another that is free. Call this in a transaction."""
    from psycopg.errors import UniqueViolation  # the server has no psycopg

    found, new_name = _find_one(session, collection, name), checked_name(new_name)
    assert found.collection
    lock(session, found.collection, found.name, new_name)
    update = f"UPDATE blobsql.examples SET name = $3::text WHERE {_BY_KEY}"
    try:
        session.execute(update, found.collection, found.name, new_name)
    except UniqueViolation:
        raise _taken(new_name) from None


def replace_descriptors(
    session: Session, collection: str, renewed: Callable[[int, dict[str, bytes]], dict[str, bytes]]
) -> list[str]:
    """Replace the descriptors of saved blobs and of marks with `renewed(image_id, descriptors)`.

    Return the taught names, which must then be learned again.
    """
    sql = """
        SELECT name, image_id, blob, marks, owner FROM blobsql.example WHERE collection = $1::text
    """
    update = f"UPDATE blobsql.example SET {{}} WHERE {_BY_KEY}"
    rows = session.execute(sql, collection)
    for row in rows:
        column, key = "blob" if row["marks"] is None else "marks", (collection, row["name"])
        with suppress(AttributeError, KeyError, TypeError, ValueError):  # a writer can store any
            for record in [row["blob"]] if column == "blob" else row["marks"]:
                if image := (row if column == "blob" else record)["image_id"]:
                    old = descriptors_from_text(record["descriptors"])
                    record["descriptors"] = descriptors_to_text(renewed(index(image), old))
        session.execute(update.format(f"{column} = $3::text::jsonb"), *key, json.dumps(row[column]))
        # The table's trigger takes another blob for a new example, and clears its owner.
        session.execute(update.format("owner = $3::text"), *key, row["owner"])
    return [row["name"] for row in rows if row["marks"] is not None]


def share(session: Session, collection: str | None, name: str, shared: bool) -> None:
    """Set whether every collection of the same recipe may use a name."""
    found = _find_one(session, collection, name)
    sql = "SELECT true FROM blobsql.shared_examples WHERE name = $1::text AND recipe = $2::text"
    update = f"UPDATE blobsql.examples SET shared = $3::boolean WHERE {_BY_KEY}"
    session.execute(update, found.collection, found.name, False)
    if shared and session.execute(sql, found.name, found.signature):
        raise UsageError(f"another collection already shares :{found.name}")
    session.execute(update, found.collection, found.name, shared)


def forget(session: Session, collection: str | None, name: str) -> None:
    """Delete a name."""
    found = _find_one(session, collection, name)
    session.execute(f"DELETE FROM blobsql.examples WHERE {_BY_KEY}", found.collection, found.name)


def _find_one(session: Session, collection: str | None, name: str) -> SavedName:
    """Return a name from a collection, or else from the only one that has it."""
    name = folded(name)
    if len(found := [x for x in find(session, [name], collection) if x.collection]) != 1:
        problem = "several collections have an example" if found else "no example is"
        raise UsageError(f"{problem} saved as {name!r}")
    return found[0]
