"""Remove images, or some of their sources. A source's retired images are removed with it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from blobsql.errors import UsageError
from blobsql.language.tree import ImageId
from blobsql.library import missing_files, name_lookup
from blobsql.model.meta_json import user_fields
from blobsql.store import image_writes, index, inventory, locks, sources
from blobsql.store.inventory import Listed
from blobsql.store.session import Writer
from blobsql.store.sources import SourceRow

IdOrName: TypeAlias = int | str | ImageId


class Removed(NamedTuple):
    """An image that was removed. If `kept`, only this source was, since the image has others."""

    id: int
    collection: str
    path: str | None
    kept: bool = False
    key: str | None = None


class Removals(list[Removed]):
    """What was removed.

    `unplugged` counts, by folder, the absent files that were kept since their disk may be
    unplugged.
    """

    unplugged: Mapping[str, int] = {}


class _Plan(NamedTuple):
    """What a removal will delete."""

    images: list[Listed]
    sources: list[SourceRow]  # of images that stay
    to_split: list[SourceRow]  # those sources whose metadata must also leave their images
    requested: set[int]  # images given by id or name; if a policy protects one, all is undone


def remove(
    session: Writer,
    collection: str | None,
    images: IdOrName | Iterable[IdOrName],
    missing: bool,
    retired: bool,
    dry_run: bool,
    force: bool = False,
) -> Removals:
    """Remove images in one transaction. `Collection.remove` describes the arguments."""
    if isinstance(images, bytes | bytearray):
        raise UsageError("images are given by id or by name, not as bytes")
    given = (
        list(images) if isinstance(images, Iterable) and not isinstance(images, str) else [images]
    )
    absent, unplugged = missing_files.find_deleted(
        sources.with_paths(session, collection) if missing else (), force
    )
    gone = Removals(_Removal(session, collection, given, absent, retired=retired).run(dry_run))
    gone.unplugged = dict(unplugged)
    return gone


def remove_sources(
    session: Writer, collection: str, sources: Sequence[SourceRow]
) -> list[SourceRow]:
    """Remove sources, and the images that are left with none. Return the sources removed.

    A source that another ingest has rewritten since it was read stays.
    """
    removal = _Removal(session, collection, [], sources, keep_keys=False)
    removal.run(dry_run=False)
    return removal.removed_sources


class _Removal:
    """One removal: of the `given` images, of `gone_sources`, and optionally of retired images.

    With `keep_keys`, one of `gone_sources` that has a user's key is removed only if its image is.
    """

    def __init__(
        self,
        session: Writer,
        collection: str | None,
        given: Sequence[IdOrName],
        gone_sources: Sequence[SourceRow],
        retired: bool = False,
        keep_keys: bool = True,
    ) -> None:
        self._session, self._collection, self._given = session, collection, given
        self._gone_sources, self._retired, self._keep_keys = gone_sources, retired, keep_keys
        self.removed_sources: list[SourceRow] = []

    def run(self, dry_run: bool) -> list[Removed]:
        plan = locks.in_transaction(
            self._session, lambda: self._plan()[0] if dry_run else self._execute()
        )
        return [Removed(x.id, x.collection, x.path, False, x.key) for x in plan.images] + [
            Removed(x.image_id, x.collection, x.key, True, x.key)
            for x in plan.sources
            if x.image_id in plan.requested
        ]

    def _plan(self) -> tuple[_Plan, set[int]]:
        """Return what to delete, and the ids of the images to lock for that."""
        session, collection = self._session, self._collection
        numbers = [x for x in self._given if not isinstance(x, str)]
        ids = set(inventory.unambiguous_ids(session, collection, numbers))
        inventory.require(session, collection, list(ids))  # which refuses an unknown one
        names = [x for x in self._given if isinstance(x, str)]
        matches = name_lookup.find_sources(session, collection, set(names), strict=True)
        named = {
            x.id: x.image_id
            for name in names
            for x in name_lookup.require_one_image(name, matches.get(name, []))
        }
        requested = ids | set(named.values())

        gone_sources = {(x.id, x.stamp, x.origin) for x in self._gone_sources}
        stored = sources.with_stamps(session, collection, (x.stamp for x in self._gone_sources))
        removing: list[SourceRow] = []
        remaining: dict[int, set[str]] = {}  # by image, the metadata of each of its other sources
        for x in sources.of_images(session, requested | {x.image_id for x in stored}):
            if x.image_id in ids or x.id in named or (x.id, x.stamp, x.origin) in gone_sources:
                removing.append(x)
            else:
                remaining.setdefault(x.image_id, set()).update(_own_meta(x))
        if self._keep_keys:
            removing = [
                x for x in removing if x.is_file or x.id in named or x.image_id not in remaining
            ]

        ids |= {x.image_id for x in removing} - remaining.keys()
        ids.update(inventory.earlier_versions(session, [x.id for x in removing]))
        ids.update(inventory.retired(session, collection) if self._retired else ())
        detached = [x for x in removing if x.image_id in remaining]
        to_split = [x for x in detached if _own_meta(x) and remaining[x.image_id] - _own_meta(x)]
        self.removed_sources = removing
        plan = _Plan(
            inventory.existing(session, collection, list(ids)), detached, to_split, requested
        )
        return plan, ids | {x.image_id for x in removing}

    def _execute(self) -> _Plan:
        session = self._session
        plan, locked = locks.read_locked(session, self._plan)
        gone = inventory.delete(session, [x.id for x in plan.images])
        detached = [x for x in plan.sources if x.image_id in locked]
        if refused := plan.requested - gone - {x.image_id for x in detached}:
            raise UsageError(
                f"nothing was removed, since a row-level policy protects image i{min(refused)}"
            )
        # An image from format 1 holds all its sources' metadata, and splitting takes theirs out.
        split_off = image_writes.split(session, [x for x in plan.to_split if x.image_id in locked])
        inventory.delete(session, split_off)
        sources.delete(session, detached)
        image_writes.sync_with_sources(session, detached)
        images = [x for x in plan.images if x.id in gone]
        for name, count in Counter(x.collection for x in images).items():
            index.update(session, name, count, last_batch=True)
        self.removed_sources = [
            x for x in self.removed_sources if x.image_id in gone or x.image_id in locked
        ]
        return plan._replace(images=images, sources=detached)


def _own_meta(source: SourceRow) -> set[str]:
    """Return the metadata that a source came with. A file without any shares its original's."""
    meta = user_fields(source.meta)
    return set() if source.is_file and meta == "{}" else {meta}
