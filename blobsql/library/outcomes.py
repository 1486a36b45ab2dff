"""What an ingest reports of each input."""

from typing import NamedTuple

from blobsql.library.inputs import Failure, Item


class Dropped(NamedTuple):
    """A region, label or date that a changed picture could not keep, by its path or else its key.

    After an edit, the blob is still there on the retired image. `blob_id` is None for a date,
    and for a faulty annotation.
    """

    path: str
    blob_id: int | None
    reason: str


class Outcome(NamedTuple):
    """What became of the input at `place`.

    The `status` is "added", "changed" (its regions), "unchanged", "moved", "skipped" or "failed",
    or "removed" or "kept" for a stored source that pruning did not find in the input.
    """

    place: int
    key: str
    status: str
    image_id: int | None = None
    failure: Failure | None = None
    skipped: str | None = None
    later_pages: int = 0
    dropped: tuple[Dropped, ...] = ()

    @classmethod
    def failed(cls, item: Item, reason: str) -> "Outcome":
        return cls(item.place, item.key, "failed", None, Failure(item.path or item.key, reason))
