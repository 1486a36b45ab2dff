"""A picture's regions, and the sums over their pixels that features are made from."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from blobsql.model.arrays import Array, Bytes, Floats, Ints, offsets_of
from blobsql.model.recipe import Recipe
from blobsql.model.region import Region, RegionSet
from blobsql.model.run_lengths import Rectangles
from blobsql.pictures.picture import Picture
from blobsql.vision.pixels.kernels import kernel
from blobsql.vision.regions.geometry import Geometry

SMALLEST_BLOB = 0.01  # as a share of the picture; smaller regions of a label map are dropped
LARGEST_PARTITION = 255  # regions in a label map of bytes


@dataclass(frozen=True, eq=False)
class Regions:
    """The regions of a picture, largest first. They may overlap.

    `pixels` are the opaque ones of each in the working picture. `labels` is 0 outside every region
    and where transparent, else the number, from 1, of the smallest region there. `geometry` is
    measured on the boxes and masks that were `given`, if any, which may be finer than the pixels.
    `embeddings` has a row for each region, if they came with one. Regions are `detected` if a
    segmenter gave them as a list of boxes and masks.
    """

    picture: Picture
    recipe: Recipe
    pixels: Rectangles
    labels: Array
    geometry: Geometry
    given: RegionSet | None = None
    embeddings: "Floats | None" = None
    detected: bool = False
    # Histograms by the id() of their values, which are kept alive so that the id isn't reused.
    _counted: dict[int, tuple[Bytes, Ints]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, picture: Picture, recipe: Recipe, cut: "Array | list[Region]") -> "Regions":
        """Build from a segmenter's output. The smallest regions of a label map are dropped."""
        if isinstance(cut, list):
            return replace(cls.of_set(picture, recipe, RegionSet.of(cut)), detected=True)
        cut = (cut if picture.opaque is None else cut * picture.opaque).astype(np.intp)
        sizes = np.bincount(cut.ravel())
        sizes[0] = 0
        kept = np.argsort(-sizes, kind="stable")[: (sizes > SMALLEST_BLOB * cut.size).sum()]
        numbers = np.zeros(len(sizes), np.uint8)
        numbers[kept] = np.arange(1, len(kept) + 1)
        labels = numbers.take(cut)
        pixels = Rectangles.of_labels(labels, len(kept))
        return cls(picture, recipe, pixels, labels, Geometry.of(pixels, labels.shape))

    @classmethod
    def of_set(cls, picture: Picture, recipe: Recipe, given: RegionSet) -> "Regions":
        """Build from boxes and masks, keeping all of them."""
        rows, columns, _ = picture.rgb.shape
        shapes = Rectangles.of(given.boxes, given.masks)
        areas = (shapes.sides[:, 2:] - shapes.sides[:, :2]).prod(axis=1)
        # Rounded, so that regions of one size stay in the order given.
        order = np.argsort(-np.bincount(shapes.owners, areas).astype(np.float32), kind="stable")
        given, shapes = given.take(order.tolist()), shapes.take(order)
        exact = shapes._replace(sides=shapes.sides * (columns, rows, columns, rows))
        pixels = _opaque(picture, shapes.on((rows, columns)))
        labels, geometry = pixels.paint((rows, columns)), Geometry.of(exact, (rows, columns))
        return cls(picture, recipe, pixels, labels, geometry, given, given.embeddings)

    def as_image(self) -> "Regions":
        """Return the picture as a single region. Its embedding is that of these, mixed by area."""
        pixels, mixed = self._everything, None
        if self.embeddings is not None:
            vectors = self.embeddings.astype(np.float64)
            mixed = (self.areas / np.linalg.norm(vectors, axis=1))[None] @ vectors
        labels, geometry = pixels.paint(self.shape), Geometry.of(pixels, self.shape)
        return Regions(self.picture, self.recipe, pixels, labels, geometry, embeddings=mixed)

    @property
    def count(self) -> int:
        return len(self.pixels.offsets) - 1

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of the working picture."""
        rows, columns = self.labels.shape
        return rows, columns

    @property
    def partition(self) -> bool:
        """Whether the regions don't overlap, and are few enough for a label map of bytes."""
        return self.given is None or (self.given.partition and self.count <= LARGEST_PARTITION)

    @property
    def areas(self) -> Floats:
        """The fraction of the picture that each region covers."""
        return np.minimum(self.geometry.sizes / self.labels.size, 1)

    @property
    def boxes(self) -> Floats:
        """Each region's left, top, right and bottom, in 0..1."""
        return self.geometry.boxes if self.given is None else self.given.boxes

    def layers(self) -> Iterator[tuple[Array, int]]:
        """Yield (label map, number of regions) pairs in which no region hides another."""
        if self.partition:
            yield self.labels, self.count
        else:
            yield from ((self.pixels.take([x]).paint(self.shape), 1) for x in range(self.count))

    def histograms(self, values: Bytes, length: int) -> Ints:
        """Count opaque pixels by region and value, (count + 1, length). Row 0 is the picture's."""
        if id(values) not in self._counted:  # several features count the same layer
            counts = [_count(values, *x, length) for x in (self._everything, self.pixels)]
            self._counted[id(values)] = values, np.vstack(counts)
        return self._counted[id(values)][1]

    def means(self, values: Array) -> Floats:
        """Average a (rows, columns) array over each region. An empty region gets 0."""
        return _means(values, *self.pixels)

    def coverage(self, rows: int, columns: int, smooth: bool = False) -> Floats:
        """Stretch a grid over the picture, and return the share of each cell in each region.

        The result is (count, rows, columns). If `smooth`, each pixel is shared among the four
        nearest cells, as bilinear interpolation would.
        """
        down, across = _shares(self.shape[0], rows, smooth), _shares(self.shape[1], columns, smooth)
        return _cover(down, across, *self.pixels).astype(np.float32)

    @cached_property
    def _everything(self) -> Rectangles:
        if self.picture.opaque is None:
            return Rectangles(np.array([[0, 0, *self.shape[::-1]]]), np.arange(2))
        return Rectangles.of_labels(self.picture.opaque, 1)


def _opaque(picture: Picture, pixels: Rectangles) -> Rectangles:
    if picture.opaque is None or not len(pixels.sides):
        return pixels
    masks = (
        pixels.take([row]).paint(picture.opaque.shape) for row in range(len(pixels.offsets) - 1)
    )
    parts = [Rectangles.of_labels(mask * picture.opaque, 1).sides for mask in masks]
    return Rectangles(np.concatenate(parts), offsets_of(np.array([len(part) for part in parts])))


def _shares(pixels: int, cells: int, smooth: bool) -> Floats:
    """Return how much of each cell on one axis the first n pixels fill, (pixels + 1, cells)."""
    edges = np.arange(pixels + 1)[:, None] * cells / pixels - np.arange(cells)
    if not smooth:
        return edges.clip(0, 1)
    places = ((np.arange(pixels) + 0.5) * cells / pixels - 0.5).clip(0, cells - 1)
    tents = np.maximum(1 - abs(places[:, None] - np.arange(cells)), 0) * cells / pixels
    return np.vstack([np.zeros(cells), tents.cumsum(axis=0)])


@kernel
def _count(values: Bytes, sides: Ints, offsets: Ints, length: int) -> Ints:
    counts = np.zeros((len(offsets) - 1, length), np.intp)
    # Adjacent pixels mostly hit one counter. Four tables let their increments run in parallel.
    tables = np.zeros((4, length), np.intp)
    for region in range(len(counts)):
        for left, top, right, bottom in sides[offsets[region] : offsets[region + 1]]:
            for y in range(top, bottom):
                run = values[y, left:right]
                for x in range(len(run)):
                    tables[x & 3, run[x]] += 1
        for table in tables:
            for value in range(length):
                counts[region, value] += table[value]
                table[value] = 0
    return counts


@kernel
def _means(values: Array, sides: Ints, offsets: Ints) -> Floats:
    means = np.zeros(len(offsets) - 1)
    for region in range(len(means)):
        total, size = 0.0, 0
        for left, top, right, bottom in sides[offsets[region] : offsets[region + 1]]:
            size += (right - left) * (bottom - top)
            for y in range(top, bottom):
                run = values[y, left:right]
                for x in range(len(run)):
                    total += run[x]
        means[region] = total / max(size, 1)
    return means


@kernel
def _cover(down: Floats, across: Floats, sides: Ints, offsets: Ints) -> Floats:
    covered = np.zeros((len(offsets) - 1, down.shape[1], across.shape[1]))
    for region in range(len(covered)):
        for left, top, right, bottom in sides[offsets[region] : offsets[region + 1]]:
            for row in range(down.shape[1]):
                share = down[bottom, row] - down[top, row]
                if share > 0:
                    for x in range(across.shape[1]):
                        covered[region, row, x] += share * (across[right, x] - across[left, x])
    return covered
