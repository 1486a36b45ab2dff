"""From the hundreds of boxes that a detector proposes to those worth keeping."""

from typing import NamedTuple

import numpy as np

from blobsql.model.arrays import Floats, Ints
from blobsql.vision.models.frame import unit

# A box loses this much of its logit, times the square of its IoU with a likelier one.
CROWDING = 3
SAME_BOX = 0.75  # the IoU at which it is dropped
UNLIKELY = -4.5  # the logit at which it is dropped
THINNEST = 0.002  # of the picture's width or height
# The detector speaks for a region not at all below the first IoU, and fully from the second.
TRUSTED = (0.2, 0.5)


def areas(boxes: Floats) -> Floats:
    """Return the area of each box, given as left, top, right and bottom."""
    found: Floats = (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(axis=-1)
    return found


def overlaps(first: Floats, second: Floats) -> Floats:
    """Return the intersection over union of each of some boxes with each of others."""
    a, b = first[:, None], second[None]
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    shared = areas(np.concatenate(corners, axis=-1))
    return shared / np.maximum(areas(a) + areas(b) - shared, 1e-12)


def coverage(boxes: Floats, side: int) -> Floats:
    """Return the share of each cell of a square grid that each box covers, (n, side, side)."""
    left, top, right, bottom = (boxes.T[:, :, None] * side - np.arange(side)).clip(0, 1)
    shares: Floats = (bottom - top)[:, :, None] * (right - left)[:, None]
    return shares


class Proposals(NamedTuple):
    """`boxes`, (n, 4) in 0..1, with unit `embeddings` and the logits of a thing and a surface."""

    boxes: Floats
    embeddings: Floats
    logits: Floats
    surface_logits: Floats

    def likeliest(self, most: int) -> Ints:
        """Return the rows of up to `most` boxes, the likeliest first, each thing once."""
        thick = (self.boxes[:, 2:] - self.boxes[:, :2]).min(axis=1) > THINNEST
        rows = np.flatnonzero(thick & (self.logits > UNLIKELY))
        rows = rows[np.argsort(-self.logits[rows], kind="stable")]
        covered = np.triu(overlaps(self.boxes[rows], self.boxes[rows]), 1).max(axis=0, initial=0)
        logits = self.logits[rows] - CROWDING * covered**2
        order = np.argsort(-logits, kind="stable")
        kept = (logits > UNLIKELY) & (covered < SAME_BOX)
        chosen: Ints = rows[order[kept[order]][:most]]
        return chosen

    def at(self, boxes: Floats) -> tuple[Floats, Floats]:
        """Return what the detector sees in any boxes, and how far to trust that, in 0..1.

        It is the mean of the proposals there, each weighted by its odds and by how well it fits.
        """
        fits = overlaps(boxes.astype(np.float32), self.boxes)
        return self._mean(fits**4, self.logits), np.interp(fits.max(axis=1), TRUSTED, (0, 1))

    def over(self, surfaces: Floats) -> Floats:
        """Return what the detector sees in some surfaces, given their coverage of a square grid."""
        masks, boxes = (
            x.reshape(len(x), surfaces.shape[1] ** 2)
            for x in (surfaces, coverage(self.boxes, surfaces.shape[1]))
        )
        shared = masks @ boxes.T
        fits = shared / (masks.sum(axis=1)[:, None] + boxes.sum(axis=1) - shared)
        return self._mean(fits**2 + 1e-12, self.surface_logits)

    def _mean(self, fits: Floats, logits: Floats) -> Floats:
        weights = unit(fits * np.exp(logits.astype(float) - logits.max()))
        return unit(weights.astype(np.float32) @ self.embeddings)
