"""Decide which image each arrival belongs to: a new one, a copy, an edit or a move."""

import json
import os
from collections.abc import Sequence
from uuid import uuid4

from blobsql import paths
from blobsql.model.recipe import Recipe
from blobsql.store import keys, writing
from blobsql.store.session import Row, Session, Writer
from blobsql.store.writing import Arrival

_ATTEMPTS = 5


def store(
    session: Writer, collection: str, recipe: Recipe, arrivals: Sequence[Arrival], settle: bool
) -> list[tuple[str, int] | None]:
    """Return each arrival's status and image id, or None if its image has just been removed."""
    from psycopg.errors import DeadlockDetected, SerializationFailure  # workers need none of it

    for _ in range(_ATTEMPTS - 1):
        try:
            return _store(session, collection, recipe, arrivals, settle)
        except (DeadlockDetected, SerializationFailure):
            continue  # two writers met the same images in another order; the other goes ahead
    return _store(session, collection, recipe, arrivals, settle)


def _store(
    session: Writer, collection: str, recipe: Recipe, arrivals: Sequence[Arrival], settle: bool
) -> list[tuple[str, int] | None]:
    contents = list({x.content[:2] for x in arrivals})
    with session.transaction():
        ids = keys.by_content(session, collection, contents)
        firsts = {x.content.digest: x for x in reversed(arrivals) if x.content.described}
        new = [x for x in arrivals if firsts.get(x.content.digest) is x]
        added: dict[bytes, int] = {}
        # What can be neither inserted nor seen has met an image that a policy hides.
        for salt in ("", uuid4().hex):
            if new := [x for x in new if x.content.digest not in ids]:
                added |= writing.insert(session, collection, recipe, new, salt)
                ids |= added
                others = {x for x in contents if x[1] not in ids}
                ids |= keys.by_content(session, collection, list(others))

        linked = [(x, ids[x.content.digest]) for x in arrivals if x.content.digest in ids]
        moved = _link(session, collection, linked, set(added.values())) if linked else set()
        # A copy within the batch may bring metadata that the first did not.
        copies = [(image, x.meta) for x, image in linked if x is not firsts.get(x.content.digest)]
        keys.add_meta(session, [x for x in copies if x[1] != "{}"])
        writing.index(session, collection, list(added.values()), settle)

    def status(arrival: Arrival) -> str:
        if arrival.content.digest in added and firsts[arrival.content.digest] is arrival:
            return "added"
        return "moved" if arrival.key in moved else "unchanged"

    return [
        (status(x), ids[x.content.digest]) if x.content.digest in ids else None for x in arrivals
    ]


def _link(
    session: Session, collection: str, arrivals: "Sequence[tuple[Arrival, int]]", added: set[int]
) -> set[str]:
    """Point each arrival's key at its image, and return the keys of files that have moved."""
    by_key = {arrival.key: (arrival, image) for arrival, image in arrivals}
    before = {row["key"]: row for row in keys.take(session, collection, list(by_key))}
    known = [(arrival, image) for arrival, image in by_key.values() if image not in added]
    moved = _moves(session, collection, known, before)
    rows = [
        {
            "image_id": image,
            "stamp": arrival.stamp,
            "modified": arrival.modified,
            "key": key,
            "path": arrival.path,
            "name": _name(arrival),
            "meta": json.loads(arrival.meta),
        }
        for key, (arrival, image) in by_key.items()
    ]
    keys.put(session, rows)

    successors = {row["image_id"]: by_key[key][1] for key, row in before.items()}
    touched = {image for _, image in known} | set(successors)
    touched |= added - {image for _, image in by_key.values()}
    if touched:
        keys.refresh(session, touched, {by_key[key][1]: by_key[key][0].path for key in moved})
        files = [row["image_id"] for key, row in before.items() if key == row["path"]]
        keys.inherit(session, {old: new for old, new in successors.items() if new in added}, files)
        keys.add_meta(session, [(image, x.meta) for x, image in known if x.meta != "{}"])
    return moved


def _name(arrival: "Arrival") -> str:
    return (arrival.path or arrival.key).replace(os.sep, "/").rpartition("/")[2]


def _moves(
    session: Session,
    collection: str,
    known: "Sequence[tuple[Arrival, int]]",
    before: dict[str, Row],
) -> set[str]:
    """Find files whose content was stored under a path that is now gone, and drop that path."""
    files = [(arrival, image) for arrival, image in known if arrival.path]
    moved = {
        arrival.key
        for arrival, image in files
        if (old := before.get(arrival.key))
        and (old["image_id"], old["path"]) != (image, arrival.path)
    }
    newcomers = [(arrival, image) for arrival, image in files if arrival.key not in before]
    if not newcomers:
        return moved
    gone: dict[int, list[Row]] = {}
    names, times = [_name(x) for x, _ in newcomers], [x.modified for x, _ in newcomers]
    for row in keys.files(session, [image for _, image in newcomers], names, times):
        if paths.is_absent(row["key"]):
            gone.setdefault(row["image_id"], []).append(row)

    dropped = []
    for arrival, image in newcomers:
        if gone.get(image):
            old = min(gone[image], key=lambda row: row["modified"] != arrival.modified)
            gone[image].remove(old)
            moved.add(arrival.key)
            # With another time, and its folder gone too, this may be a copy of an unplugged disk.
            if old["modified"] == arrival.modified or not paths.is_absent(
                os.path.dirname(old["key"])
            ):
                dropped.append(old["key"])
    keys.take(session, collection, dropped)
    return moved
