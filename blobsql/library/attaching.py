"""Attach metadata to many images at once."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from blobsql.errors import UsageError
from blobsql.store import inventory, keys
from blobsql.store.session import Writer
from blobsql.text import quoted, to_json

_LISTED = 5  # names in a message


class Attached(NamedTuple):
    """How many images were given metadata, and the names or ids that meant no image."""

    images: int
    unknown: list[int | str]


def attach(
    session: Writer,
    collection: str | None,
    given: Mapping[Any, Mapping[str, Any]],
    skip_unknown: bool,
) -> Attached:
    names = {x for x in given if isinstance(x, str) and "\0" not in x}
    numbers = [x for x in given if not isinstance(x, str)]
    with session.transaction():
        ids = inventory.ids_meant(session, collection, numbers)
        meant = dict(zip(numbers, ids, strict=True))
        meta = {meant.get(x, x): new for x, new in given.items()}
        found: dict[int | str, set[int]] = {
            image.id: {image.id} for image in inventory.known(session, collection, ids)
        }
        found.update(inventory.by_name(session, collection, names).items())
        if ambiguous := [x for x in meta if len(found.get(x, ())) > 1]:
            raise UsageError(
                f"nothing was attached, since several images are called {_some(ambiguous)}",
                hint="Give more of the path, or the collection.",
            )
        unknown = [x for x in meta if x not in found]
        if unknown and not skip_unknown:
            raise UsageError(
                f"nothing was attached, since no image is called {_some(unknown)}",
                hint="Give keys or the ends of paths, as in blobsql.sources, or skip unknown ones.",
            )
        additions = [(image, to_json(new)) for x, new in meta.items() for image in found.get(x, ())]
        keys.add_meta(session, additions)
    return Attached(len({image for image, _ in additions}), unknown)


def _some(names: list[int | str]) -> str:
    more = f" (and {len(names) - _LISTED:,} more)" if len(names) > _LISTED else ""
    return ", ".join(map(quoted, names[:_LISTED])) + more
