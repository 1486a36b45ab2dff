"""No segmenting: the centre of a 3×3 grid is the one region (second paper, section 5.2)."""

import numpy as np

from blobsql.errors import UsageError
from blobsql.model.arrays import Ints
from blobsql.model.recipe import Recipe
from blobsql.pictures.picture import Picture


def prepare(recipe: Recipe) -> Recipe:
    """Check the options."""
    if (cells := recipe.parameters["cells"]) not in (1, 2):
        raise UsageError(
            f'option "cells" must be 1 or 2: {cells!r}',
            hint="1 is the centre cell; 2 adds the cell below it.",
        )
    return recipe


def cut(picture: Picture, recipe: Recipe) -> Ints:
    """Return a map that is 1 in the centre cell, and with two `cells` in the one below it too."""
    rows, columns = picture.rgb.shape[:2]
    top, left = rows // 3, columns // 3
    bottom = rows - top if recipe.parameters["cells"] == 1 else rows
    labels = np.zeros((rows, columns), np.uint8)
    labels[top:bottom, left : columns - left] = 1
    return labels
