"""Segment a picture into the detector's boxes, and masks for the large surfaces between them."""

import numpy as np
from PIL import Image
from skimage.segmentation import find_boundaries

from blobsql.model.arrays import Floats, Mask
from blobsql.model.recipe import Recipe
from blobsql.model.region import Region
from blobsql.pictures.picture import Picture
from blobsql.pictures.thumbnails import downscaled
from blobsql.vision.features import objects
from blobsql.vision.models.objects.boxes import areas
from blobsql.vision.models.projection import unit
from blobsql.vision.segmenters.semantic import split_into_parts

RANGES = {"boxes": (1, 200), "surfaces": (0, 50)}
SIDE = 128  # the longer side of a surface's mask, in pixels
THRESHOLD = 3.0  # the cost at which superpixels stop merging
MIN_SURFACE = 0.015  # as a share of the picture, not counting boundary pixels
# A region is part of a thing, not a surface, if this share of it lies inside confident boxes.
MAX_INSIDE = 0.7
# A confident box has a logit above the first of these, and covers less than the second.
CONFIDENT_LOGIT, MAX_THING_AREA = -1.5, 0.6


def prepare(recipe: Recipe) -> Recipe:
    """Check the options, and pin the models, which the feature shares."""
    recipe.check_ranges(RANGES)
    return objects.prepare(recipe)


def cut(picture: Picture, recipe: Recipe) -> list[Region]:
    """Return the picture's things and surfaces, leaving out any that are wholly transparent."""
    from blobsql.vision.models.objects.model_outputs import run_models

    outputs = run_models(picture, recipe)
    rows = outputs.proposals.non_maximum_suppression(recipe.parameters["boxes"])
    boxes, logits = outputs.proposals.boxes[rows], outputs.proposals.logits[rows]
    sure = boxes[(logits > CONFIDENT_LOGIT) & (areas(boxes) < MAX_THING_AREA)]
    masks = surfaces(_reduced(picture), outputs.tokens.early, sure)[: recipe.parameters["surfaces"]]
    if recipe.settings["box_voting"]:
        boxes = outputs.proposals.vote(boxes)
    visible = [x for x in boxes if picture.opaque is None or _within(picture.opaque, x).any()]
    return [Region(box=box) for box in visible] + [Region(mask=mask) for mask in masks]


def surfaces(picture: Picture, tokens: Floats, things: Floats) -> list[Mask]:
    """Return masks of the large uniform regions outside the boxes `things`, largest first.

    `tokens` is a grid of features over the picture, by which superpixels are merged.
    """
    labels, _, _ = split_into_parts(picture, unit(tokens), THRESHOLD)
    taken = np.zeros(labels.shape, bool)
    for box in things:
        _within(taken, box)[:] = True
    sizes, inside = np.bincount(labels.ravel()), np.bincount(labels.ravel(), taken.ravel())
    interiors = np.bincount(labels.ravel(), ~find_boundaries(labels).ravel())
    kept = (interiors > MIN_SURFACE * labels.size) & (inside < MAX_INSIDE * sizes)
    return [labels == n for n in np.argsort(-sizes, kind="stable") if n and kept[n]]


def _within(plane: Mask, box: Floats) -> Mask:
    """Return a view of the pixels that a box touches."""
    left, top, right, bottom = box * (plane.shape[::-1] * 2)
    return plane[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]


def _reduced(picture: Picture) -> Picture:
    image = downscaled(picture, SIDE)
    opaque = picture.opaque
    if opaque is not None:
        opaque = np.asarray(Image.fromarray(opaque).resize(image.size))
    return Picture(np.asarray(image), opaque, picture.width, picture.height)
