"""Where a region's centroid is, in 0..1 of the width and of the height, y downward."""

from math import nan

from blobsql.model.distances import Euclidean
from blobsql.vision.features import Feature

BLOB = Feature(
    "the squared distance between centroids, each in 0..1 of the width and height",
    Euclidean(2),
    lambda regions: regions.geometry.centroids,
    {"x": (0, 1), "y": (0, 1)},
    lambda x=nan, y=nan: (x, y),
    spread=0.23,
)
