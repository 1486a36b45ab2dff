"""Batches: groups of a pack's images that are small enough to be scored at once."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from blobsql.engine.pack import BlobAttributes, Pack
from blobsql.language.plan import Match, Plan, blob_roles, matches, terms
from blobsql.model.arrays import Floats, Ints, Mask, split_by_size
from blobsql.model.recipe import Scope

# These bound a batch's memory, and the time between checks for a cancel.
_MAX_ROWS = 8192
_MAX_NUMBERS = 2**21  # in the descriptors of one feature
_IDS_PER_ROW = 24  # this many blobs in an image's result take as much memory as one row


class Batch:
    """Some images of a pack, with their rows concatenated.

    A blob's *position* is its index among those rows. `rows` replaces the rows of a table, in the
    form that the method `rows` returns.
    """

    def __init__(
        self, pack: Pack, images: Ints, rows: dict[Scope, tuple[Ints, Ints]] | None = None
    ) -> None:
        self.pack, self.images, self._rows = pack, images, rows or {}

    def rows(self, scope: Scope = "blob") -> tuple[Ints, Ints]:
        """Return the images' rows in a table, and the offsets at which each image's rows start."""
        if scope not in self._rows:
            self._rows[scope] = self.pack.tables[scope].rows(self.images)
        return self._rows[scope]

    @cached_property
    def owners(self) -> Ints:
        """For each position, the index in `images` of the blob's image."""
        _, offsets = self.rows()
        return np.arange(len(self.images)).repeat(offsets[1:] - offsets[:-1])

    def pairs(self, j: Ints, k: Ints) -> "PairGeometry":
        """Return the geometry of the pairs of blobs at positions `j` and `k`, each in one image."""
        rows, _ = self.rows()
        images = self.images.take(self.owners.take(j))
        return PairGeometry(self.pack, images, rows.take(j), rows.take(k))


def batches(pack: Pack, images: Ints, plan: Plan) -> Iterator[Batch]:
    """Divide some images into batches that are small enough to score by a plan."""
    starts = pack.tables["blob"].starts
    result_size = 1 + sum(len(blob_roles(term)) for term in terms(plan)) // _IDS_PER_ROW
    sizes = np.maximum(starts[1:].take(images) - starts.take(images), result_size)
    return (Batch(pack, images[some]) for some in split_by_size(sizes, _max_rows(plan)))


def batches_of_rows(pack: Pack, match: Match, rows: Ints) -> Iterator[Batch]:
    """Divide some rows into batches, in which their images appear to have no other rows."""
    rows = np.sort(rows)
    owners, is_first = pack.tables[match.scope].owners(rows), np.ones(len(rows) + 1, bool)
    np.not_equal(owners[1:], owners[:-1], out=is_first[1:-1])
    (starts,) = is_first.nonzero()
    for some in split_by_size(starts[1:] - starts[:-1], _max_rows(match)):
        offsets = starts[some.start : some.stop + 1]
        chosen = rows[offsets[0] : offsets[-1]], offsets - offsets[0]
        yield Batch(pack, owners.take(offsets[:-1]), {match.scope: chosen})


def _max_rows(plan: Plan) -> int:
    longest = max((len(x.point) for match in matches(plan) for x in match.parts), default=1)
    return min(_MAX_ROWS, _MAX_NUMBERS // longest)


def eligible(match: Match, blobs: BlobAttributes, rows: Ints) -> "Mask | None":
    """Return which rows meet a match's conditions on area and `center`, or None if it has none."""
    if not match.filtered:
        return None
    areas = blobs.area.take(rows)
    allowed: Mask = (areas >= match.min_area) & (areas <= match.max_area)
    return allowed & blobs.center.take(rows) if match.center else allowed


class RowReader:
    """Computes exact distances to some rows of one table, reading each feature only once."""

    def __init__(self, pack: Pack, rows: Ints) -> None:
        self._pack, self._rows = pack, rows
        self._gathered: dict[tuple[str, bool], Any] = {}

    def distances(self, match: Match) -> Floats:
        """Return each row's weighted distance to a match's example, or infinity if ineligible."""
        pack, rows = self._pack, self._rows
        # Matches with different limits on area share one read. A match with `center` has its own,
        # because centre blobs are few.
        read = pack.blobs.center.take(rows) if match.center else slice(None)
        distances = np.zeros(len(rows))
        for part in match.parts:
            if (key := (part.feature, match.center)) not in self._gathered:
                column = pack.tables[match.scope].columns[part.feature]
                self._gathered[key] = part.space.gather(column, rows[read])
            distances[read] += part.weight * part.measure(self._gathered[key])
        if (allowed := eligible(match, pack.blobs, rows)) is not None:
            distances[~allowed] = np.inf
        return distances


class PairGeometry(NamedTuple):
    """Pairs of rows `j` and `k` of a pack. `relations.BlobPairs` documents the methods."""

    pack: Pack
    images: Ints
    j: Ints
    k: Ints

    def sizes(self) -> tuple[Floats, Floats]:
        width, height = (
            x.take(self.images).astype(np.float64) for x in (self.pack.widths, self.pack.heights)
        )
        return width, height

    def offsets(self) -> tuple[Floats, Floats]:
        dx, dy = (
            np.subtract(axis.take(self.k), axis.take(self.j), dtype=np.float64) * size
            for axis, size in zip((self.pack.blobs.x, self.pack.blobs.y), self.sizes(), strict=True)
        )
        return dx, dy

    def partitioned(self) -> Mask:
        return self.pack.borders.known(self.j)

    def borders(self) -> tuple[Floats, Floats]:
        return self.pack.borders.along(self.j, self.k), self.pack.borders.along(self.k, self.j)

    def boxes(self) -> tuple[Floats, Floats]:
        j, k = (
            self.pack.blobs.box.take(rows, axis=0).T.astype(np.float64, order="C")
            for rows in (self.j, self.k)
        )
        return j, k

    def supplied(self) -> Mask:
        return self.pack.blobs.supplied.take(self.j) | self.pack.blobs.supplied.take(self.k)
