"""Remove images, or only some of their names."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from blobsql import paths
from blobsql.errors import UsageError
from blobsql.language.tree import ImageId
from blobsql.store import inventory, keys
from blobsql.store.session import Writer

Naming: TypeAlias = int | str | ImageId


class Removed(NamedTuple):
    """An image that went or, if it is `kept` for its other sources, the `path` or key that did."""

    id: int
    collection: str
    path: str | None
    kept: bool = False


def remove(
    session: Writer,
    collection: str | None,
    images: Naming | Iterable[Naming],
    missing: bool,
    retired: bool,
    dry_run: bool,
) -> list[Removed]:
    if isinstance(images, bytes | bytearray):
        raise UsageError("images are given by id or by name, not as bytes")
    given = (
        list(images) if isinstance(images, Iterable) and not isinstance(images, str) else [images]
    )
    with session.transaction():
        ids = set(
            inventory.ids_meant(session, collection, [x for x in given if not isinstance(x, str)])
        )
        sources = inventory.every_source(session, collection) if missing else ()
        absent = [x for x in sources if x["path"] and paths.is_absent(x["path"])]
        unheld = Counter(x["image_id"] for x in absent)
        ids.update(unheld.keys() - (Counter(x["image_id"] for x in sources) - unheld).keys())
        ids.update(inventory.retired(session, collection) if retired else ())

        names = {x: inventory.image_id(session, collection, x) for x in given if isinstance(x, str)}
        named, others = [], set()
        for source in inventory.sources_of(session, list(names.values())):
            if any(names.get(x) == source["image_id"] for x in inventory.names_of(source)):
                named.append(source)
            else:
                others.add(source["image_id"])
        ids.update(set(names.values()) - others)
        named = [source for source in named if source["image_id"] not in ids]

        gone = inventory.listed(session, collection, sorted(ids))
        if not dry_run:
            inventory.remove(session, gone)
            keys.forget(session, named + [x for x in absent if x["key"] == x["path"]])
    return [Removed(*image) for image in gone] + [
        Removed(x["image_id"], x["collection"], x["key"], kept=True) for x in named
    ]
