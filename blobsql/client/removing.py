"""Remove images, or only some of their names."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from blobsql.errors import UsageError
from blobsql.language.tree import ImageId
from blobsql.store import library, sources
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
            library.ids_meant(session, collection, [x for x in given if not isinstance(x, str)])
        )
        ids.update(library.missing(session, collection) if missing else ())
        ids.update(library.retired(session, collection) if retired else ())

        names = {x: library.image_id(session, collection, x) for x in given if isinstance(x, str)}
        named, others = [], set()
        for source in library.sources_of(session, list(names.values())):
            if any(names.get(x) == source["image_id"] for x in library.names_of(source)):
                named.append(source)
            else:
                others.add(source["image_id"])
        ids.update(set(names.values()) - others)
        named = [source for source in named if source["image_id"] not in ids]

        gone = library.listed(session, collection, sorted(ids))
        if not dry_run:
            library.remove(session, gone)
            sources.forget(session, named)
            if missing:
                sources.forget_absent(session, collection)
    return [Removed(*image) for image in gone] + [
        Removed(x["image_id"], x["collection"], x["key"], kept=True) for x in named
    ]
