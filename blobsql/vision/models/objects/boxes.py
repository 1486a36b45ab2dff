"""Box geometry, and choosing, placing and ranking boxes from the detector's proposals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blobsql.model.arrays import Floats, Ints
from blobsql.vision.models.projection import unit

# Soft suppression: a box's logit falls by this times the square of its IoU with a better box.
OVERLAP_PENALTY = 3
MAX_IOU = 0.75  # a box that overlaps a better one by this much is dropped
MIN_LOGIT = -4.5
MIN_SIDE = 0.002  # as a share of the picture's width or height
MIN_VOTER_IOU = 0.3
# Trust in the embedding of a box is 0 up to the first of these IoUs, and 1 from the second.
TRUST_IOUS = (0.2, 0.5)
AGREEMENT_POWER = 0.6  # of the number of proposals that agree on a box, in its confidence


def areas(boxes: Floats) -> Floats:
    """Return the area of each box, given as left, top, right and bottom."""
    found: Floats = (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(axis=-1)
    return found


def intersections(first: Floats, second: Floats) -> Floats:
    """Return the area that every pair of boxes shares, (len(first), len(second))."""
    a, b = first[:, None], second[None]
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return areas(np.concatenate(corners, axis=-1))


def iou(first: Floats, second: Floats) -> Floats:
    """Return the intersection over union of every pair of boxes, (len(first), len(second))."""
    shared = intersections(first, second)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-12)


def explain_away(
    embeddings: Floats,
    boxes: Floats,
    confidences: Floats,
    *,
    most: float,
    cosines: Sequence[float],
    apart: float,
    inside: float,
    around: float,
) -> Floats:
    """Remove from each box's unit embedding what a similar, more confident box accounts for.

    Both models see the whole picture, so a speck or a strip of fence beside a horse looks like a
    horse. This leaves such a box with what is its own, and the horse's best box unchanged.

    Up to the share `most` of the component along the other embedding is removed. The share rises
    over the range of `cosines` between the two, and with the other box's lead in confidence. Each
    unit of lead counts for `apart`, plus `inside` times the share of this box that is in the other,
    plus `around` times the share of the other that is in this one.
    """
    if not len(boxes):
        return embeddings
    shared, sizes = intersections(boxes, boxes), np.maximum(areas(boxes), 1e-12)
    rates = apart + inside * shared / sizes[:, None] + around * shared / sizes
    leads = (rates * (confidences - confidences[:, None])).clip(0, 1)
    shares = most * leads * np.interp(embeddings @ embeddings.T, cosines, (0, 1))
    others = embeddings[shares.argmax(axis=1)]
    components = (embeddings * others).sum(axis=1, keepdims=True) * others
    return unit(embeddings - shares.max(axis=1, keepdims=True) * components)


def coverage(boxes: Floats, side: int) -> Floats:
    """Return the share of each cell of a square grid that each box covers, (n, side, side)."""
    left, top, right, bottom = (boxes.T[:, :, None] * side - np.arange(side)).clip(0, 1)
    shares: Floats = (bottom - top)[:, :, None] * (right - left)[:, None]
    return shares


class Proposals(NamedTuple):
    """The boxes that the detector proposes, (n, 4) in 0..1, with their unit `embeddings`.

    `logits` are each box's best score among the vocabulary's things, and `surface_logits` among its
    surfaces.
    """

    boxes: Floats
    embeddings: Floats
    logits: Floats
    surface_logits: Floats

    def non_maximum_suppression(self, most: int) -> Ints:
        """Return the indices of up to `most` boxes, best first, by soft non-maximum suppression."""
        thick = (self.boxes[:, 2:] - self.boxes[:, :2]).min(axis=1) > MIN_SIDE
        rows = np.flatnonzero(thick & (self.logits > MIN_LOGIT))
        rows = rows[np.argsort(-self.logits[rows], kind="stable")]
        covered = np.triu(iou(self.boxes[rows], self.boxes[rows]), 1).max(axis=0, initial=0)
        logits = self.logits[rows] - OVERLAP_PENALTY * covered**2
        order = np.argsort(-logits, kind="stable")
        kept = (logits > MIN_LOGIT) & (covered < MAX_IOU)
        chosen: Ints = rows[order[kept[order]][:most]]
        return chosen

    def vote(self, boxes: Floats) -> Floats:
        """Replace some of the proposed boxes by the mean of those that overlap each.

        This is box voting (Gidaris and Komodakis, 2015), weighted by the odds and the squared IoU.
        """
        fits = iou(boxes, self.boxes)
        weights = (fits > MIN_VOTER_IOU) * fits**2 * np.exp(self.logits.astype(float))
        means: Floats = weights @ self.boxes / weights.sum(axis=1, keepdims=True)
        return means.clip(0, 1).astype(np.float32)

    def confidences(self, boxes: Floats) -> Floats:
        """Return, for each of any boxes, a logit that it holds one whole thing.

        Many tokens propose the box of a real thing, and only one that of a part or a speck. So
        this adds up the odds of all proposals, by their squared IoU with the box.
        """
        fits = iou(boxes.astype(np.float32), self.boxes).astype(float) ** 2
        votes = fits @ np.exp(self.logits.astype(float)) * fits.sum(axis=1) ** AGREEMENT_POWER
        logits: Floats = np.log(votes + 1e-30)
        return logits

    def embed_boxes(self, boxes: Floats) -> tuple[Floats, Floats]:
        """Return a unit embedding for each of any boxes, and the trust in it, in 0..1.

        The embedding is the mean of the overlapping proposals', weighted by their odds and by their
        IoU with the box. The trust rises with the best IoU.
        """
        fits = iou(boxes.astype(np.float32), self.boxes)
        return self._mean(fits**4, self.logits), np.interp(fits.max(axis=1), TRUST_IOUS, (0, 1))

    def embed_surfaces(self, surfaces: Floats) -> Floats:
        """Return a unit embedding for each mask, given as its coverage of a square grid."""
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
