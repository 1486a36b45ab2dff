"""Run-length encoded masks, and regions as sets of rectangles.

A box is one rectangle, and a mask has one for each run of pixels. So code that measures or draws
rectangles serves partitions, boxes and masks alike. The server uses this module, so it may need
only numpy.
"""

import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blobsql.model.arrays import Array, Floats, Ints, Mask, concat_ranges, offsets_of

_HEADER = struct.Struct("<III")  # rows, columns, runs
_TIE = 1e-9  # keeps an edge that passes through a pixel's centre on one side of it


class Runs(NamedTuple):
    """A mask of `shape`, (rows, columns). Each of `lines` is a run: its row, left and right."""

    shape: tuple[int, int]
    lines: Ints

    @classmethod
    def of(cls, mask: Mask) -> "Runs":
        """Find the runs of a boolean mask."""
        lines, _ = scan(mask)
        return cls(mask.shape, lines)

    def sides(self) -> Floats:
        """Return the left, top, right and bottom of each run, in 0..1."""
        sides: Floats = _sides(self.lines) / (self.shape[::-1] * 2)
        return sides

    def encode(self) -> bytes:
        """Compress the mask without loss, to about a byte for each run."""
        steps = np.diff(self.lines, axis=0, prepend=0).T.astype("<i4")
        return _HEADER.pack(*self.shape, len(self.lines)) + zlib.compress(steps.tobytes(), 1)

    @classmethod
    def decode(cls, data: bytes) -> "Runs":
        """Read what `encode` gave."""
        rows, columns, count = _HEADER.unpack_from(data)
        steps = zlib.decompressobj().decompress(data[_HEADER.size :], 12 * count)
        return cls((rows, columns), np.frombuffer(steps, "<i4").reshape(3, count).T.cumsum(axis=0))


def scan(labels: Array) -> tuple[Ints, Array]:
    """Return the runs of a map that are not 0, in reading order, and the value of each."""
    columns, flat = labels.shape[1], labels.ravel()
    begins = np.ones(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
    begins[::columns] = True
    edges = np.flatnonzero(begins)
    values = flat.take(edges[:-1])
    (kept,) = values.nonzero()
    starts = edges.take(kept)
    row, left = np.divmod(starts, columns)
    lines = np.stack([row, left, left + edges.take(kept + 1) - starts], axis=1)
    return lines.astype(np.int32), values.take(kept)


def _sides(lines: Ints) -> Ints:
    sides: Ints = lines.take([1, 0, 2, 0], axis=1).astype(np.intp)
    sides[:, 3] += 1
    return sides


class Rectangles(NamedTuple):
    """Regions as disjoint rectangles: region i has `sides[offsets[i]:offsets[i + 1]]`.

    Each row of `sides` is left, top, right and bottom: floats in 0..1, or whole pixels.
    """

    sides: Array
    offsets: Ints

    @classmethod
    def of(
        cls, boxes: "Floats | Sequence[Sequence[float]]", masks: Sequence[Runs | None]
    ) -> "Rectangles":
        """Return each region's mask, or else its box, in 0..1."""
        sides = np.asarray(boxes, np.float64).reshape(-1, 4)
        if not any(masks):
            return cls(sides, np.arange(len(sides) + 1))
        parts = [
            mask.sides() if mask else box[None] for box, mask in zip(sides, masks, strict=True)
        ]
        return cls(np.concatenate(parts), offsets_of(np.array([len(part) for part in parts])))

    @classmethod
    def of_labels(cls, labels: Array, count: int) -> "Rectangles":
        """Return regions 1..count of a label map, in pixels."""
        lines, numbers = scan(labels)
        sides = _sides(lines.take(np.argsort(numbers, kind="stable"), axis=0))
        return cls(sides, offsets_of(np.bincount(numbers, minlength=count + 1)[1:]))

    @property
    def owners(self) -> Ints:
        """The region that each rectangle belongs to."""
        return np.arange(len(self.offsets) - 1).repeat(np.diff(self.offsets))

    def on(self, shape: Sequence[int]) -> "Rectangles":
        """Convert from 0..1 to the pixels of a grid of `shape`.

        A region gets the pixels whose centres lie in it, and always at least one.
        """
        extent = np.array([shape[1], shape[0]])
        places = self.sides * np.tile(extent, 2)
        sides = np.ceil(places - (0.5 + _TIE)).astype(np.intp)
        hit = (sides[:, 0] < sides[:, 2]) & (sides[:, 1] < sides[:, 3])
        owners, count = self.owners, len(self.offsets) - 1
        missed = np.bincount(owners[hit], minlength=count) == 0
        # A region that slips between the centres takes the pixels under its middle rectangle.
        for middle in (self.offsets[:-1] + self.offsets[1:])[missed] // 2:
            under = ((places[middle, :2] + places[middle, 2:]) // 2).clip(0, extent - 1)
            thin = sides[middle, :2] == sides[middle, 2:]
            sides[middle] = np.where(np.tile(thin, 2), [*under, *under + 1], sides[middle])
            hit[middle] = True
        return Rectangles(sides[hit], offsets_of(np.bincount(owners[hit], minlength=count)))

    def take(self, regions: "Ints | list[int]") -> "Rectangles":
        """Return some of the regions, in the order given."""
        starts = self.offsets.take(regions)
        rows, offsets = concat_ranges(starts, self.offsets[1:].take(regions) - starts)
        return Rectangles(self.sides.take(rows, axis=0), offsets)

    def paint(self, shape: Sequence[int]) -> Array:
        """Return a map of pixels in which region i is i + 1, and later ones cover earlier ones."""
        ends = self.offsets.tolist()
        labels = np.zeros(shape, np.uint8 if len(ends) <= 256 else np.uint16)
        for number in range(1, len(ends)):
            sides = self.sides[ends[number - 1] : ends[number]]
            if len(sides) == 1:
                left, top, right, bottom = sides[0].tolist()
                labels[top:bottom, left:right] = number
            else:
                heights = sides[:, 3] - sides[:, 1]
                rows, _ = concat_ranges(sides[:, 1], heights)
                left, right = sides[:, 0].repeat(heights), sides[:, 2].repeat(heights)
                labels.ravel()[concat_ranges(rows * shape[1] + left, right - left)[0]] = number
        return labels
