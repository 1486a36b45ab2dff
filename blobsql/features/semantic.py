"""What a region shows, as a vision transformer sees it."""

from typing import TYPE_CHECKING

from blobsql.arrays import Floats
from blobsql.feature import Feature
from blobsql.pixels.learned.frame import DIMENSIONS, Frame
from blobsql.spaces import Embedding

if TYPE_CHECKING:
    from blobsql.regions import Regions

# The score is exp(−SCALE·(1 − cosine)): this puts the line between match and non-match near 0.5.
SCALE = 1.25
# Patches on a region's edge also show its neighbours, so they count for much less than their share.
FOCUS = 3


def describe(regions: "Regions") -> Floats:
    from blobsql.pixels.learned.pooling import pool
    from blobsql.pixels.learned.tokens import coordinates

    sums = pool(coordinates(regions.picture, regions.recipe), regions.labels, regions.count, FOCUS)
    return Frame.from_bytes(regions.recipe.frozen).settle(sums)


def describe_whole(regions: "Regions") -> Floats:
    from blobsql.pixels.learned.tokens import tokens

    whole = tokens(regions.picture, regions.recipe).whole
    return Frame.from_bytes(regions.recipe.frozen).whole.project(whole[None])


SPACE = Embedding(DIMENSIONS, SCALE)
BLOB = Feature(
    f"{SCALE} times the squared distance between unit embeddings of the blobs' patches",
    SPACE,
    describe,
)
IMAGE = Feature(
    f"{SCALE} times the squared distance between unit embeddings of the whole images",
    SPACE,
    describe_whole,
)
