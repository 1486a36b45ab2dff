"""Some images of a pack, looked at together."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blobsql.engine.pack import BlobFacts, Pack
from blobsql.language.plan import Match, Plan, blob_roles, matches, terms
from blobsql.model.arrays import Floats, Ints, Mask, reduce_runs
from blobsql.model.recipe import Scope

Pulse: TypeAlias = Callable[[], None]  # called often during long work; it may raise to stop it

# These bound a batch's memory, and the time between pulses.
_BLOBS = 8192
_NUMBERS = 2**21  # in the descriptors of one feature
_ROLES = 64  # places in an image's result that weigh as much as one blob


def split(pack: Pack, images: Ints, step: Plan) -> Iterator["Batch"]:
    """Divide some images into batches that are small enough to score by a plan."""
    starts = pack.tables["blob"].starts
    least = 1 + sum(len(blob_roles(term)) for term in terms(step)) // _ROLES
    sizes = np.maximum(starts[1:].take(images) - starts.take(images), least)
    return (Batch(pack, images[some]) for some in chunks(sizes, _most_rows(step)))


def split_rows(pack: Pack, match: Match, rows: Ints) -> Iterator["Batch"]:
    """Divide the images of some rows likewise, as if they had no other rows."""
    rows = np.sort(rows)
    owners, first = pack.tables[match.scope].owners(rows), np.ones(len(rows) + 1, bool)
    np.not_equal(owners[1:], owners[:-1], out=first[1:-1])
    (starts,) = first.nonzero()
    for some in chunks(starts[1:] - starts[:-1], _most_rows(match)):
        runs = starts[some.start : some.stop + 1]
        chosen = rows[runs[0] : runs[-1]], runs - runs[0]
        yield Batch(pack, owners.take(runs[:-1]), {match.scope: chosen})


def _most_rows(step: Plan) -> int:
    longest = max((len(x.point) for match in matches(step) for x in match.parts), default=1)
    return min(_BLOBS, _NUMBERS // longest)


def chunks(sizes: Ints, most: int) -> Iterator[slice]:
    """Divide some items into runs whose sizes add up to `most` or less, or that hold one item."""
    ends, start = sizes.cumsum(), 0
    while start < len(sizes):
        end = max(int(ends.searchsorted(ends[start] - sizes[start] + most, "right")), start + 1)
        yield slice(start, end)
        start = end


def eligible(match: Match, blobs: BlobFacts, rows: Ints) -> "Mask | None":
    """Return which rows a match may choose from, or None if any."""
    if not match.filtered:
        return None
    areas = blobs.area.take(rows)
    allowed: Mask = (areas >= match.min_area) & (areas <= match.max_area)
    return allowed & blobs.center.take(rows) if match.center else allowed


class Reading:
    """Some rows of one table. It keeps what it reads, since a query's terms mostly share that."""

    def __init__(self, pack: Pack, rows: Ints) -> None:
        self._pack, self._rows = pack, rows
        self._gathered: dict[tuple[str, bool], Any] = {}

    def distances(self, match: Match) -> Floats:
        """Return each row's weighted distance. A row that it may not choose is at infinity."""
        pack, rows = self._pack, self._rows
        # Matches share what is read, whatever their areas. Centre blobs are few, and read apart.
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


def greatest(values: Floats, runs: Ints, least: float = 0) -> tuple[Floats, Ints]:
    """Return each run's greatest value and where it first stands, or −1 if none passes `least`."""
    best = reduce_runs(np.maximum, values, runs, least)
    (places,) = (values == best.repeat(runs[1:] - runs[:-1])).nonzero()
    return best, pick(places, np.where(best > least, places.searchsorted(runs[:-1]), -1))


def pick(values: Ints, places: Ints, absent: int = -1) -> Ints:
    """Return the values at some places, and `absent` for the place −1."""
    if not len(values):
        return np.full(places.shape, absent)
    return np.where(places < 0, absent, values.take(places))


class Batch:
    """Its images' rows stand end to end. A blob's index among them is its place."""

    def __init__(
        self, pack: Pack, images: Ints, rows: dict[Scope, tuple[Ints, Ints]] | None = None
    ) -> None:
        self.pack, self.images, self._rows = pack, images, rows or {}

    def rows(self, scope: Scope = "blob") -> tuple[Ints, Ints]:
        """Return the images' rows, and where each image's run of them starts."""
        if scope not in self._rows:
            self._rows[scope] = self.pack.tables[scope].rows(self.images)
        return self._rows[scope]

    @cached_property
    def owners(self) -> Ints:
        """For each place, the index of its image in `images`."""
        _, runs = self.rows()
        return np.arange(len(self.images)).repeat(runs[1:] - runs[:-1])

    def pairs(self, j: Ints, k: Ints) -> "Pairs":
        """Return the geometry of the blobs at some places, each j in the image of its k."""
        rows, _ = self.rows()
        return Pairs(self.pack, self.images.take(self.owners.take(j)), rows.take(j), rows.take(k))


class Pairs(NamedTuple):
    """Pairs of rows, as `relations.BlobPairs`."""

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
