"""Pruning: removing the sources that a folder or a SELECT gave before, and gives no longer.

Removal loses labels for good, so a source is removed only when it is known to be gone. Whatever
failed to be read stays, and so does whatever another folder or SELECT may still give.
"""

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from blobsql import paths
from blobsql.errors import UsageError
from blobsql.library import missing_files, removal
from blobsql.library.folder_walk import Skipped
from blobsql.library.inputs import NO_PICTURE, Entry, Failure, Feed, Item, Origin, Unread
from blobsql.library.select_origin import SelectOrigin, scope_of
from blobsql.store import sources
from blobsql.store.session import Writer
from blobsql.store.sources import SourceRow
from blobsql.text import quoted


class Select(Feed):
    """What pruning needs to know about a SELECT, once its rows have been read."""

    origin: SelectOrigin
    has_keys: bool  # whether it has a column named `key`
    reads_unknown_settings: bool  # if so, another session's rows may have the same origin
    keys_read: set[str]  # of the rows that gave a picture or a path, even one that then failed

    @abstractmethod
    def deleted_keys(self, keys: Collection[str]) -> set[str]:
        """Return those of `keys` that are surely in no row of the table that keys come from."""


class Pruning:
    """Watches an ingest's input, and then removes the stored sources that were not in it.

    `pictures` is the input as the user gave it. With `force`, sources are removed even where an
    unplugged disk or a failed row could explain their absence.
    """

    def __init__(self, session: Writer, collection: str, force: bool, pictures: object) -> None:
        self._session, self._collection, self._force = session, collection, force
        self._select = pictures if isinstance(pictures, Select) else None
        self._origins: dict[str, Origin] = {}
        self._non_empty: set[str | None] = set()  # the origins that gave any picture
        # Stamps of stored sources. They are read before the input is, so that a source which
        # another ingest writes meanwhile is never among them.
        self._unseen: set[int] = set()
        self._changed_keys: set[str] = set()  # given, but not with a stamp that was stored
        self._failed_paths: set[str] = set()
        self._select_counts = sources.count_by_select(session, collection) if self._select else {}

    def watch(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Yield the input's entries, noting which stored sources they account for."""
        for entry in entries:
            if isinstance(entry, Item | Unread):
                self._non_empty.add(entry.origin)
                if entry.stamp in self._unseen:
                    self._unseen.remove(entry.stamp)
                elif self._unseen or self._select_counts:
                    self._changed_keys.add(entry.key)
            elif isinstance(entry, Origin):
                self._origins[entry.name] = entry
                stored = sources.by_origin(
                    self._session, self._collection, entry.name, _path_prefix(entry)
                )
                self._unseen.update(stored)
            elif isinstance(entry, Failure) and entry.reason == NO_PICTURE:
                entry = Skipped(entry.path, "rows without a picture")
            elif isinstance(entry, Failure):
                self._failed_paths.add(self._as_stored(entry.path))
            yield entry

    def finish(self) -> Iterator[tuple[str, SourceRow]]:
        """Remove the sources that are gone, and yield each with the status "removed".

        Those that only another version of the SELECT gave are yielded as "kept". Last, raise
        UsageError if any were left because they may not be gone.
        """
        if not self._origins and self._non_empty:
            raise UsageError(
                "nothing was pruned, since no folder or SELECT was given",
                hint="Ingest a folder, or what from_sql() returns, as it is.",
            )
        gone: list[SourceRow] = []
        kept: list[SourceRow] = []
        empty = Counter[str]()  # sources left alone, by the folder or SELECT that gave no picture
        not_given = self._not_given(self._unseen)
        for name, origin in self._origins.items():
            own = [x for x in not_given if _belongs_to(x, origin)]
            if own and name not in self._non_empty and not self._force:
                empty[quoted(name, 500) if origin.is_folder else "the SELECT"] += len(own)
            elif origin.is_folder:
                deleted, unplugged = missing_files.find_deleted(own, self._force)
                gone += deleted + [x for x in own if not paths.is_absent(x.path or "")]
                empty.update({quoted(folder, 500): n for folder, n in unplugged.items()})
            else:
                gone += own
        if self._select and self._origins:
            deleted, kept = self._left_by_other_selects(self._select)
            gone += deleted
            if gone and self._select.reads_unknown_settings and not self._force:
                raise UsageError(
                    f"the SELECT computes the name of a setting, so {_not_pruned(len(gone))}",
                    "A session with another value, such as another tenant's, may have stored them.",
                    "If none has, add --force (force=True).",
                )
            if gone and not self._select.has_keys and not self._force:
                self._refuse_if_rows_failed(len(gone))
        if gone:
            removed = removal.remove_sources(self._session, self._collection, gone)
            yield from (("removed", source) for source in removed)
        yield from (("kept", source) for source in kept)
        if empty:
            raise UsageError(
                f"{' and '.join(empty)} gave no picture, so {_not_pruned(empty.total())}",
                "A disk may be unplugged, or a table half reloaded.",
                "If they are gone for good, add --force (force=True).",
            )

    def _as_stored(self, path: str) -> str:
        """Return a failure's path in the form in which its source would be stored."""
        relative = self._select and not self._select.has_keys and "://" not in path
        return paths.to_text(paths.absolute(path)) if relative and "\0" not in path else path

    def _not_given(self, stamps: Iterable[int]) -> list[SourceRow]:
        """Return the sources with these stamps, except those that came again or failed."""
        stored = sources.with_stamps(self._session, self._collection, stamps)
        keys_read = self._select.keys_read if self._select else ()
        return [
            source
            for source in stored
            if source.key not in self._changed_keys
            and source.key not in keys_read
            and not self._failed(source)
        ]

    def _failed(self, source: SourceRow) -> bool:
        """Return whether a source's file, or a folder above it, could not be read."""
        if (path := source.path) is None:
            return False
        while path not in self._failed_paths and path != os.path.dirname(path):
            path = os.path.dirname(path)
        return path in self._failed_paths

    def _left_by_other_selects(self, select: Select) -> tuple[list[SourceRow], list[SourceRow]]:
        """Return the sources that an earlier version of a SELECT may have given, and it does not.

        The first list is of those whose rows were deleted, and the second of all the others.
        Nothing tells an edited SELECT from a second one that is still in use. But if this one has
        taken over some of the other's rows, a key that has left their table is gone from both.
        """
        own, deleted, kept = select.origin, [], []
        counts_now = sources.count_by_select(self._session, self._collection)
        for name, count in self._select_counts.items():
            taken_over = counts_now.get(name, 0) < count
            same_scope = scope_of(name) == own.scope
            related = taken_over or same_scope or name == own.format_2_name
            if name == own.name or not related:
                continue
            left = self._not_given(sources.by_origin(self._session, self._collection, name))
            if name == own.format_2_name and self._force:
                gone = {source.key for source in left}
            elif left and taken_over and same_scope:
                gone = select.deleted_keys({source.key for source in left})
            else:
                gone = set()
            deleted += [source for source in left if source.key in gone]
            kept += [source for source in left if source.key not in gone]
        return deleted, kept

    def _refuse_if_rows_failed(self, count: int) -> None:
        """Raise UsageError if a row without a key failed, and matches no stored source.

        Such a row is known only by its path or content, so it could be any source that seems gone.
        """
        given = self._changed_keys | self._failed_paths
        stored = sources.with_keys(self._session, self._collection, given)
        if given - {source.key for source in stored}:
            raise UsageError(
                f"rows without a key failed, so {_not_pruned(count)}",
                "Their paths or pictures may only have changed.",
                'Mend those rows, give the SELECT a column "key", or add --force (force=True).',
            )


def _not_pruned(count: int) -> str:
    return f"{count:,} stored source{'s were' if count > 1 else ' was'} not pruned"


def _path_prefix(origin: Origin) -> str | None:
    """Return what the paths of a folder's files begin with, or None for a SELECT."""
    return os.path.join(origin.name, "") if origin.is_folder else None


def _belongs_to(source: SourceRow, origin: Origin) -> bool:
    """Return whether a source came from an origin, or is a deleted file under that folder."""
    if source.origin == origin.name:
        return True
    prefix = _path_prefix(origin)
    from_select = source.origin is not None and not Origin(source.origin).is_folder
    if prefix is None or from_select or not source.is_file:
        return False
    return source.key.startswith(prefix) and paths.is_absent(source.key)
