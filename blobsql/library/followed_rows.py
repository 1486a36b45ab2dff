"""A worker's two transactions on a followed table: claim some rows, and store their descriptions.

Both lock the rows' places in the queue first, and the table's triggers do too. So what they read of
the table stays true until they commit.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

import psycopg

from blobsql.errors import Error
from blobsql.library import batches, collection_lifecycle, removal
from blobsql.library.inputs import Content, Failure, Item, reason
from blobsql.library.outcomes import Outcome
from blobsql.library.roots import LARGEST_PICTURE, TOO_LARGE
from blobsql.model.recipe import Recipe
from blobsql.store import following, image_reads, locks, sources
from blobsql.store.following import FollowedTable, TableRow
from blobsql.store.session import Writer
from blobsql.store.sources import SourceRow
from blobsql.text import printable

T = TypeVar("T")

_CLAIMED_BYTES = 2**26  # of pictures in one claim, beyond the first


class Claim(NamedTuple):
    """A row that needs describing. `picture` is its bytes, if they are in the table."""

    row: TableRow
    bulk: bool
    picture: bytes | None


class Failed(NamedTuple):
    """Why a row has no description. With `retry`, the cause may pass though the row stays."""

    reason: str
    retry: bool


Result = tuple[Item, Content] | Failed


class FollowedRows:
    """One followed table, as one worker serves it."""

    def __init__(self, session: Writer, worker: int, table: FollowedTable, recipe: Recipe) -> None:
        self._session, self._worker, self._collection = session, worker, table.collection
        self.table, self.recipe = table, recipe

    def claim(
        self, in_progress: Collection[str], examined: int, wanted: int
    ) -> tuple[list[Claim], list[Outcome]]:
        """Look at up to `examined` waiting rows, and claim up to `wanted` that need describing.

        The rows that need none are settled here, and their outcomes are returned.
        """
        session, name = self._session, self._collection

        def work() -> tuple[list[Claim], list[Outcome]]:
            bulk = following.lock_waiting(session, name, self._worker, in_progress, examined)
            if not bulk:
                return [], []
            locks.lock_collection(session, name)
            needed, outcomes = self._settle(list(bulk))
            chosen, size = [], 0
            for row in needed[:wanted]:
                if size < _CLAIMED_BYTES:
                    chosen.append(row)
                    size += row.size
            keys = [row.key for row in chosen]
            following.claim(session, name, self._worker, keys)
            in_table = keys if self.table.is_bytea else []
            pictures = following.read_pictures(session, self.table, in_table)
            # A row that is missing now has left with its partition, which fires no trigger.
            present = [row for row in chosen if row.location is not None or row.key in pictures]
            return [Claim(x, bulk[x.key], pictures.get(x.key)) for x in present], outcomes

        return locks.in_transaction(session, work)

    def _settle(self, keys: list[str]) -> tuple[list[TableRow], list[Outcome]]:
        """Settle the keys that are gone, unchanged or hopeless. Return the other rows, in order."""
        session, name = self._session, self._collection
        found = following.read_rows(session, self.table, keys)
        rows, counts = {row.key: row for row in found}, Counter(row.key for row in found)
        stored = sources.with_keys(session, name, keys)
        images = image_reads.rows(session, {source.image_id for source in stored})

        def fit(source: SourceRow) -> tuple[bool, bool]:
            same_picture = source.key in rows and rows[source.key].stamp == source.stamp
            return same_picture, not images[source.image_id].retired

        # After changes of key, a key may have several sources. The one that fits its row stays.
        kept = {x.key: x for x in sorted(stored, key=fit) if x.key in rows}
        surplus = [x for x in stored if x is not kept.get(x.key) and counts[x.key] < 2]
        failures = {
            source.key: Failed(why, retry=True)
            for source, why in _each_on_error(session, surplus, self._remove)
        }
        for key, row in rows.items():
            if counts[key] > 1:
                failures[key] = Failed("several rows have this key", retry=False)
            elif row.size > LARGEST_PICTURE:
                failures[key] = Failed(TOO_LARGE, retry=False)
        outcomes = [self._fail(key, failure) for key, failure in failures.items()]

        gone = [key for key in keys if key not in rows and key not in failures]
        following.forget(session, name, gone)
        had_image = {source.key for source in stored}
        outcomes += [Outcome(0, x, "removed" if x in had_image else "skipped") for x in gone]

        current = {key for key, source in kept.items() if all(fit(source))} - failures.keys()
        following.set_meta(session, name, [rows[key] for key in current])
        following.mark_done(session, name, current)
        outcomes += [Outcome(0, key, "unchanged", kept[key].image_id) for key in current]

        needed = [rows[x] for x in keys if x in rows and x not in current and x not in failures]
        following.retire(session, name, [row.key for row in needed if row.key in kept])
        return needed, outcomes

    def _remove(self, gone: Sequence[SourceRow]) -> None:
        removal.remove_sources(self._session, self._collection, gone)

    def store(self, results: dict[str, Result]) -> list[Outcome]:
        """Store results, by key. A row that has changed since it was claimed is left waiting."""
        session, name = self._session, self._collection

        def work() -> list[Outcome]:
            keys = following.lock_claimed(session, name, self._worker, results)
            if not keys:
                return []
            recipe = collection_lifecycle.lock_or_create(session, name, self.recipe)
            failures = {x: why for x in keys if isinstance(why := results[x], Failed)}
            rows = following.read_rows(session, self.table, keys - failures.keys())
            following.set_meta(session, name, rows)
            metas = {(row.key, row.stamp): row.meta for row in rows}
            pictures = [
                (x[0]._replace(meta=meta), x[1])
                for x in results.values()
                if not isinstance(x, Failed) and (meta := metas.get((x[0].key, x[0].stamp)))
            ]
            outcomes: list[Outcome] = []

            def write(some: Sequence[tuple[Item, Content]]) -> None:
                written, _ = batches.store(session, name, recipe, some)
                outcomes.extend(filter(None, written))

            for (item, _), refusal in _each_on_error(session, pictures, write):
                failures[item.key] = Failed(refusal, retry=True)
            failures |= {x.key: Failed(x.failure.reason, True) for x in outcomes if x.failure}
            stored = [outcome for outcome in outcomes if not outcome.failure]
            following.mark_done(session, name, [outcome.key for outcome in stored])
            return stored + [self._fail(key, failure) for key, failure in failures.items()]

        return locks.in_transaction(session, work)

    def _fail(self, key: str, failure: Failed) -> Outcome:
        why = printable(failure.reason)
        following.mark_failed(self._session, self._collection, key, why, failure.retry)
        return Outcome(0, key, "failed", None, Failure(key, why))


def _each_on_error(
    session: Writer, items: Sequence[T], write: Callable[[Sequence[T]], None]
) -> list[tuple[T, str]]:
    """Write items together or, if a user's constraint or trigger refuses that, one by one.

    Return those that were refused, each with the reason.
    """
    try:
        if items:
            with session.transaction():
                write(items)
    except (
        psycopg.IntegrityError,
        psycopg.DataError,
        psycopg.errors.RaiseException,
        Error,
    ) as error:
        if len(items) > 1:
            return [x for item in items for x in _each_on_error(session, [item], write)]
        why = error.message if isinstance(error, Error) else error.diag.message_primary
        return [(items[0], why or reason(error))]
    return []
