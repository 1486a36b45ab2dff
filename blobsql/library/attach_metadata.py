"""Attach metadata to many images at once."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from blobsql.errors import UsageError
from blobsql.library import name_lookup
from blobsql.store import image_reads, image_writes, index, inventory, locks, sources
from blobsql.store.session import Writer
from blobsql.store.sources import SourceRow
from blobsql.text import first_few, quoted, to_json

# The image ids that match each id or name, and the sources that match each name.
_Matches: TypeAlias = tuple[dict[Any, set[int]], dict[str, list[SourceRow]]]


class Attached(NamedTuple):
    """How many images were given metadata, and the names or ids that matched no image."""

    images: int
    unknown: list[int | str]


def attach(
    session: Writer,
    collection: str | None,
    given: Mapping[Any, Mapping[str, Any]],
    skip_unknown: bool,
) -> Attached:
    """Merge metadata into that of images, given by id or by name, in one transaction.

    Raise UsageError, and change nothing, if a name matches several images, or matches none and
    `skip_unknown` is false.
    """
    return locks.in_transaction(session, partial(_attach, session, collection, given, skip_unknown))


def _attach(
    session: Writer,
    collection: str | None,
    given: Mapping[Any, Mapping[str, Any]],
    skip_unknown: bool,
) -> Attached:
    numbers = [x for x in given if not isinstance(x, str)]
    ids = dict(zip(numbers, inventory.unambiguous_ids(session, collection, numbers), strict=True))
    meta: dict[Any, Mapping[str, Any]] = {ids.get(x, x): new for x, new in given.items()}

    def read() -> tuple[_Matches, set[int]]:
        named = name_lookup.find_sources(
            session, collection, {x for x in meta if isinstance(x, str)}
        )
        found: dict[Any, set[int]] = {x: {y.image_id for y in some} for x, some in named.items()}
        found |= {x.id: {x.id} for x in inventory.existing(session, collection, list(ids.values()))}
        return (found, named), set().union(*found.values())

    (found, named), locked = locks.read_locked(session, read)
    if ambiguous := [x for x in meta if len(found.get(x, ())) > 1]:
        raise UsageError(
            f"nothing was attached, since several images are called {_listed(ambiguous)}",
            hint="Give more of the path, or the collection.",
        )
    unknown = [x for x in meta if x not in found]
    if unknown and not skip_unknown:
        raise UsageError(
            f"nothing was attached, since no image is called {_listed(unknown)}",
            hint="Give keys or the ends of paths, as in blobsql.sources, or skip unknown ones.",
        )
    if refused := [x for x in found if not found[x] <= locked]:
        raise UsageError(
            f"nothing was attached, since a row-level policy protects {_listed(refused)}"
        )

    # Metadata given for one key must not reach other keys that share its image, so split that.
    keyed = [some[0] for x, some in named.items() if len(some) == 1 and meta[x]]
    keyed = [source for source in keyed if not source.is_file]
    images = image_reads.rows(session, {source.image_id for source in keyed})
    if split_off := image_writes.split(session, [x for x in keyed if images[x.image_id].shared]):
        for name in {source.collection for source in keyed}:
            index.update(session, name, len(split_off), last_batch=True)
        (found, named), _ = read()

    texts = {x: to_json(new) for x, new in meta.items() if x in found}
    additions = [(image, text) for x, text in texts.items() for image in found[x]]
    image_writes.add_meta(session, additions)
    sources.record_attached(session, [(y, texts[x]) for x in texts if x in named for y in named[x]])
    return Attached(len({image for image, _ in additions}), unknown)


def _listed(names: list[int | str]) -> str:
    return first_few([*map(quoted, names)])
