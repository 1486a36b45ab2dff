"""Blobworld (Carson, Belongie, Greenspan and Malik): EM over colour, texture and position."""

import numpy as np

from blobsql.arrays import Ints
from blobsql.pictures.picture import Picture
from blobsql.pixels import cells
from blobsql.pixels.bins import color_bins
from blobsql.pixels.texture import texture
from blobsql.recipe import Recipe
from blobsql.segmenters.blobworld.boundaries import refine
from blobsql.segmenters.blobworld.components import components
from blobsql.segmenters.blobworld.grouping import group


def cut(picture: Picture, recipe: Recipe) -> Ints:
    """Return the picture's regions, of any size."""
    bins = color_bins(picture)
    if picture.opaque is not None and not picture.opaque.any():
        return np.zeros(bins.shape, np.int32)
    groups = group(texture(picture), 5, 4)
    labels = cells.to_pixels(components(groups.astype(np.int32)), bins.shape)
    if picture.opaque is not None:
        labels *= picture.opaque
    return components(refine(labels, bins))
