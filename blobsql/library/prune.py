"""Remove the sources that a folder or a SELECT no longer gives."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator

from blobsql import paths
from blobsql.errors import UsageError
from blobsql.library import missing_files, removal
from blobsql.library.folder_walk import Skipped
from blobsql.library.inputs import NO_PICTURE, Entry, Failure, Item, Origin, Unread
from blobsql.store import sources
from blobsql.store.session import Writer
from blobsql.store.sources import SourceRow
from blobsql.text import quoted


class Pruning:
    """Watches an ingest's input, and then removes what was stored before it and did not come."""

    def __init__(self, session: Writer, collection: str, force: bool) -> None:
        self._session, self._collection, self._force = session, collection, force
        self._origins: dict[str, Origin] = {}
        self._giving: set[str | None] = set()  # the origins that gave any picture
        self._unseen: set[int] = set()  # stamps, taken first, so that no later write is among them
        self._spared: set[str] = set()  # the keys that have changed, and the names that failed

    def watch(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if isinstance(entry, Item | Unread):
                self._giving.add(entry.origin)
                if entry.stamp in self._unseen:
                    self._unseen.remove(entry.stamp)
                elif self._unseen:
                    self._spared.add(entry.key)
            elif isinstance(entry, Origin):
                self._origins[entry.name] = entry
                stored = sources.by_origin(
                    self._session, self._collection, entry.name, _inside(entry)
                )
                self._unseen.update(stored)
            elif isinstance(entry, Failure) and entry.reason == NO_PICTURE:
                entry = Skipped(entry.path, "rows without a picture")
            elif isinstance(entry, Failure):
                self._spared.add(entry.path)
            yield entry

    def finish(self) -> Iterator[SourceRow]:
        """Remove and yield the lapsed sources. Then raise UsageError if any were left in doubt."""
        if not self._origins and self._giving:
            raise UsageError(
                "nothing was pruned, since no folder or SELECT was given",
                hint="Ingest a folder, or what from_sql() returns, as it is.",
            )
        lapsed, doubted = [], Counter[str]()
        unseen = sources.with_stamps(self._session, self._collection, self._unseen)
        candidates = [x for x in unseen if not self._is_spared(x)]
        for name, origin in self._origins.items():
            own = [x for x in candidates if _belongs(x, origin)]
            if own and name not in self._giving and not self._force:
                doubted[quoted(name, 500) if origin.is_folder else "the SELECT"] += len(own)
            elif origin.is_folder:
                deleted, unplugged = missing_files.absent(own, self._force)
                lapsed += deleted + [x for x in own if not paths.is_absent(x.path or "")]
                doubted.update({quoted(folder, 500): n for folder, n in unplugged.items()})
            else:
                lapsed += own
        if lapsed:
            yield from removal.withdraw(self._session, self._collection, lapsed)
        if doubted:
            raise UsageError(
                f"{' and '.join(doubted)} gave no picture, so {doubted.total():,} stored"
                f" source{'s were' if doubted.total() > 1 else ' was'} not pruned",
                "A disk may be unplugged, or a table half reloaded.",
                "If they are gone for good, add --force (force=True).",
            )

    def _is_spared(self, source: SourceRow) -> bool:
        """Return whether a source came again, or it or a folder above it could not be read."""
        path = source.path or ""
        while path and path not in self._spared and path != os.path.dirname(path):
            path = os.path.dirname(path)
        return source.key in self._spared or path in self._spared


def _inside(origin: Origin) -> str | None:
    return os.path.join(origin.name, "") if origin.is_folder else None


def _belongs(source: SourceRow, origin: Origin) -> bool:
    """Return whether an origin brought a source, or held its file until that was deleted."""
    if source.origin == origin.name:
        return True
    inside = _inside(origin)
    by_select = source.origin is not None and not Origin(source.origin).is_folder
    if inside is None or by_select or not source.is_file:
        return False
    return source.key.startswith(inside) and paths.is_absent(source.key)
