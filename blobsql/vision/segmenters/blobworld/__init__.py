"""Blobworld (Carson, Belongie, Greenspan and Malik): EM over colour, texture and position."""

import numpy as np

from blobsql.model.arrays import Ints
from blobsql.model.recipe import Recipe
from blobsql.pictures.picture import Picture
from blobsql.vision.pixels import cells
from blobsql.vision.pixels.bins import color_bins
from blobsql.vision.pixels.lab import lab
from blobsql.vision.pixels.texture import texture
from blobsql.vision.segmenters.blobworld.boundaries import refine
from blobsql.vision.segmenters.blobworld.connectivity import components
from blobsql.vision.segmenters.blobworld.grouping import FEWEST_GROUPS, group
from blobsql.vision.segmenters.blobworld.joining import join

_RANGES = {"max_groups": (FEWEST_GROUPS, 10), "restarts": (1, 16), "join": (0, 10)}


def prepare(recipe: Recipe) -> Recipe:
    """Return the recipe, once its parameters are found to be in range."""
    recipe.check_ranges(_RANGES)
    return recipe


def cut(picture: Picture, recipe: Recipe) -> Ints:
    """Return the picture's regions, of any size."""
    bins, options = color_bins(picture), recipe.parameters
    if picture.opaque is not None and not picture.opaque.any():
        return np.zeros(bins.shape, np.int32)
    groups = group(texture(picture), options["max_groups"], options["restarts"])
    labels = cells.to_pixels(components(groups), bins.shape)
    if picture.opaque is not None:
        labels *= picture.opaque
    # Moving a boundary can cut a region in two.
    labels = components(refine(labels, bins))
    return join(labels, lab(picture), options["join"])
