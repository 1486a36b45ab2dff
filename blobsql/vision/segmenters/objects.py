"""A box round each thing that a detector finds, and a mask for each large surface between them."""

import numpy as np
from PIL import Image
from skimage.segmentation import find_boundaries
from skimage.transform import resize_local_mean

from blobsql.model.arrays import Floats, Mask
from blobsql.model.recipe import Recipe
from blobsql.model.region import Region
from blobsql.pictures.picture import Picture
from blobsql.pictures.thumbnails import downscaled
from blobsql.vision.features import objects
from blobsql.vision.models.frame import unit
from blobsql.vision.models.objects.boxes import areas
from blobsql.vision.segmenters.semantic import parts_of

RANGES = {"boxes": (1, 200), "surfaces": (0, 50)}
SIDE = 128  # of the surfaces' masks
THRESHOLD = 3.0  # the cost at which merging stops
SMALLEST_SURFACE = 0.015  # of the picture, without its rim: an edge alone is no surface
# A surface is only part of a thing if this much of it lies in boxes of at least this logit.
MOSTLY, SURE = 0.7, -1.5
BACKDROP = 0.6  # a box over this much of the picture hides no surface


def prepare(recipe: Recipe) -> Recipe:
    """Check the options, and pin the models, which the feature shares."""
    recipe.check_ranges(RANGES)
    return objects.prepare(recipe)


def cut(picture: Picture, recipe: Recipe) -> list[Region]:
    """Return the picture's things and surfaces, leaving out any that are wholly transparent."""
    from blobsql.vision.models.objects.model_outputs import sight

    seen = sight(picture, recipe)
    rows = seen.proposals.likeliest(recipe.parameters["boxes"])
    boxes, logits = seen.proposals.boxes[rows], seen.proposals.logits[rows]
    sure = boxes[(logits > SURE) & (areas(boxes) < BACKDROP)]
    masks = surfaces(_reduced(picture), seen.materials, sure)[: recipe.parameters["surfaces"]]
    side = len(seen.look.values)
    shares = [resize_local_mean(mask, (side, side)) for mask in masks]
    between = seen.proposals.over(np.reshape(shares, (-1, side, side)))
    return [
        Region(box=box, embedding=embedding)
        for box, embedding in zip(boxes, seen.proposals.at(boxes)[0], strict=True)
        if picture.opaque is None or _within(picture.opaque, box).any()
    ] + [Region(mask=mask, embedding=x) for mask, x in zip(masks, between, strict=True)]


def surfaces(picture: Picture, tokens: Floats, things: Floats) -> list[Mask]:
    """Return the large regions that a grid of tokens shows outside some boxes, largest first."""
    labels, _, _ = parts_of(picture, unit(tokens), THRESHOLD)
    taken = np.zeros(labels.shape, bool)
    for box in things:
        _within(taken, box)[:] = True
    sizes, inside = np.bincount(labels.ravel()), np.bincount(labels.ravel(), taken.ravel())
    interiors = np.bincount(labels.ravel(), ~find_boundaries(labels).ravel())
    kept = (interiors > SMALLEST_SURFACE * labels.size) & (inside < MOSTLY * sizes)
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
