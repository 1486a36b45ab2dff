"""Remove images, or only some of their sources. A source takes its earlier versions with it."""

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

Naming: TypeAlias = int | str | ImageId


class Removed(NamedTuple):
    """An image that went or, if it is `kept` for its other sources, the source that did."""

    id: int
    collection: str
    path: str | None
    kept: bool = False
    key: str | None = None


class Removals(list[Removed]):
    """What went. `unplugged` counts, by folder, the absent files that were left in doubt."""

    unplugged: Mapping[str, int] = {}


class _Plan(NamedTuple):
    images: list[Listed]
    sources: list[SourceRow]  # of images that stay
    mingled: list[SourceRow]  # those of them whose metadata must be taken from their images
    demanded: set[int]  # images that were asked for one by one, so that none may be passed over


def remove(
    session: Writer,
    collection: str | None,
    images: Naming | Iterable[Naming],
    missing: bool,
    retired: bool,
    dry_run: bool,
    force: bool = False,
) -> Removals:
    if isinstance(images, bytes | bytearray):
        raise UsageError("images are given by id or by name, not as bytes")
    given = (
        list(images) if isinstance(images, Iterable) and not isinstance(images, str) else [images]
    )
    absent, unplugged = missing_files.absent(
        sources.with_paths(session, collection) if missing else (), force
    )
    gone = Removals(_Removal(session, collection, given, absent, retired=retired).run(dry_run))
    gone.unplugged = dict(unplugged)
    return gone


def withdraw(session: Writer, collection: str, sources: Sequence[SourceRow]) -> list[SourceRow]:
    """Remove those of some sources that nothing has changed since, and return them."""
    removal = _Removal(session, collection, [], sources, keep_keys=False)
    removal.run(dry_run=False)
    return removal.withdrawn


class _Removal:
    """Remove what is `given`, the `retired` images, and the `lapsed` sources.

    To `keep_keys` is to let a lapsed source with a key of the user's go only with its image.
    """

    def __init__(
        self,
        session: Writer,
        collection: str | None,
        given: Sequence[Naming],
        lapsed: Sequence[SourceRow],
        retired: bool = False,
        keep_keys: bool = True,
    ) -> None:
        self._session, self._collection, self._given = session, collection, given
        self._lapsed, self._retired, self._keep_keys = lapsed, retired, keep_keys
        self.withdrawn: list[SourceRow] = []

    def run(self, dry_run: bool) -> list[Removed]:
        plan = locks.in_transaction(
            self._session, lambda: self._plan()[0] if dry_run else self._do()
        )
        return [Removed(x.id, x.collection, x.path, False, x.key) for x in plan.images] + [
            Removed(x.image_id, x.collection, x.key, True, x.key)
            for x in plan.sources
            if x.image_id in plan.demanded
        ]

    def _plan(self) -> tuple[_Plan, set[int]]:
        session, collection = self._session, self._collection
        numbers = [x for x in self._given if not isinstance(x, str)]
        ids = set(inventory.ids_meant(session, collection, numbers))
        inventory.listed(session, collection, list(ids))  # which refuses an unknown one
        names = [x for x in self._given if isinstance(x, str)]
        meant = name_lookup.find_sources(session, collection, set(names), wary=True)
        named = {
            x.id: x.image_id for name in names for x in name_lookup.only(name, meant.get(name, []))
        }
        demanded = ids | set(named.values())

        lapsed = {(x.id, x.stamp, x.origin) for x in self._lapsed}
        stored = sources.with_stamps(session, collection, (x.stamp for x in self._lapsed))
        going: list[SourceRow] = []
        staying: dict[int, set[str]] = {}  # by image, the metadata of each of its other sources
        for x in sources.of_images(session, demanded | {x.image_id for x in stored}):
            if x.image_id in ids or x.id in named or (x.id, x.stamp, x.origin) in lapsed:
                going.append(x)
            else:
                staying.setdefault(x.image_id, set()).add(user_fields(x.meta))
        if self._keep_keys:
            going = [x for x in going if x.is_file or x.id in named or x.image_id not in staying]

        ids |= {x.image_id for x in going} - staying.keys()
        ids.update(inventory.versions(session, [x.id for x in going]))
        ids.update(inventory.retired(session, collection) if self._retired else ())
        detached = [x for x in going if x.image_id in staying]
        mingled = [x for x in detached if staying[x.image_id] != {user_fields(x.meta)}]
        self.withdrawn = going
        plan = _Plan(inventory.known(session, collection, list(ids)), detached, mingled, demanded)
        return plan, ids | {x.image_id for x in going}

    def _do(self) -> _Plan:
        session = self._session
        plan, mine = locks.read_locked(session, self._plan)
        gone = inventory.delete(session, [x.id for x in plan.images])
        detached = [x for x in plan.sources if x.image_id in mine]
        if refused := plan.demanded - gone - {x.image_id for x in detached}:
            raise UsageError(
                f"nothing was removed, since a row-level policy protects image i{min(refused)}"
            )
        # An image from format 1 holds all its sources' metadata, and parting takes theirs out.
        parted = image_writes.split(session, [x for x in plan.mingled if x.image_id in mine])
        inventory.delete(session, parted)
        sources.delete(session, detached)
        image_writes.sync_with_sources(session, detached)
        images = [x for x in plan.images if x.id in gone]
        for name, count in Counter(x.collection for x in images).items():
            index.update(session, name, [], settle=True, count=count)
        self.withdrawn = [x for x in self.withdrawn if x.image_id in gone or x.image_id in mine]
        return plan._replace(images=images, sources=detached)
