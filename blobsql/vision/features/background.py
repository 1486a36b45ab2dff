"""The colour histogram of everything outside a region (section 5.1)."""

from typing import TYPE_CHECKING

from blobsql.model.arrays import Ints
from blobsql.vision.features import Feature, color

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions


def describe(regions: "Regions") -> Ints:
    counts = color.counts(regions)
    outside: Ints = counts[0] - counts[1:]
    return outside


BLOB = Feature(
    "the color distance between the histograms of all pixels outside each blob",
    color.SPACE,
    describe,
    spread=0.31,
)
