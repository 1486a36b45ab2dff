"""Compact watershed superpixels, which are smaller than a patch and follow the picture's edges."""

import numpy as np
from scipy.ndimage import gaussian_filter  # type: ignore[import-untyped, unused-ignore]
from skimage.segmentation import watershed

from blobsql.model.arrays import Floats, Ints, Mask

PIECES = 400
COMPACTNESS = 0.02  # edge strength for each pixel from a piece's seed
BLUR = 1.0  # pixels
# Shading changes L within an object, so a change of hue is better evidence of its edge.
CHANNELS = np.array([1, 2, 2], np.float32)


def edges(planes: Floats) -> Floats:
    """Return the length of the gradient of L, a and b planes, in CIELAB units for each pixel."""
    smooth = gaussian_filter(planes, BLUR, axes=(1, 2)) * CHANNELS[:, None, None]
    padded = np.pad(smooth, [(0, 0), (1, 1), (1, 1)], mode="edge")
    down = padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    across = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
    strength: Floats = np.sqrt((down**2 + across**2).sum(axis=0)) / 2
    return strength


def superpixels(strength: Floats, opaque: "Mask | None") -> Ints:
    """Flood the edge strength from a grid of seeds. Transparent pixels get 0, the rest 1 and up."""
    pieces: Ints = watershed(strength, PIECES, compactness=COMPACTNESS)
    return pieces if opaque is None else pieces * opaque
