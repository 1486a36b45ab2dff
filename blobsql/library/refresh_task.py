"""What a worker does in a refresh: describe stored regions again.

Only two kinds of feature are computed: those that run a model, and those that the collection
lacks. Any other, such as `color`, has one definition in all versions of a recipe.

Without its original, an image gets only the features that it lacks, from its thumbnail. Its other
descriptors stay. They are comparable with new ones, and were made from a sharper picture.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from blobsql.errors import PictureError
from blobsql.library.originals import OriginalFile
from blobsql.library.worker_task import result_or_reason
from blobsql.model.image import StoredImage
from blobsql.model.recipe import Recipe, Scope
from blobsql.model.region import RegionSet
from blobsql.pictures import alignment, decoding, labelmaps, thumbnails
from blobsql.pictures.picture import Picture
from blobsql.store.staging import WHOLE, Descriptors, ImageState, Staged
from blobsql.vision import description, features
from blobsql.vision.regions import Regions


class Task(NamedTuple):
    """A stored image, and its original `file`. If it `needs_original`, it gets no other result."""

    image: StoredImage
    state: ImageState
    file: OriginalFile
    needs_original: bool


def process(tasks: Sequence[Task], old: Recipe, new: Recipe) -> list[Staged | str | None]:
    """Return each image's descriptors by the `new` recipe, or as text the reason for a failure."""
    return [result_or_reason(partial(_staged, task, old, new)) for task in tasks]


def _staged(task: Task, old: Recipe, new: Recipe) -> Staged | None:
    image, original = task.image, _original(task, new.side)
    if original is None and task.needs_original:
        return None

    def wanted(scope: Scope) -> list[str]:
        names = new.weights_of(scope)
        stored = [x for x in old.weights_of(scope) if not (original and features.runs_model(x))]
        return [name for name in names if name not in stored]

    picture = original or decoding.read(image.thumbnail, new.side)
    descriptors = _describe(image, picture, new, wanted("blob"), wanted("image"))
    return Staged(task.state, original is not None, descriptors)


def _original(task: Task, side: int) -> Picture | None:
    """Return the picture that an image was made from, or None if it is gone or has changed."""
    with suppress(OSError, PictureError, ValueError):
        picture = decoding.read(task.file.readable(), side)
        # The same bytes give another picture if a sidecar has turned it since.
        stored, thumbnail = task.image.thumbnail, thumbnails.thumbnail(picture)
        transform = np.eye(3) if thumbnail == stored else alignment.align(stored, thumbnail)
        if transform is not None and np.array_equal(transform, np.eye(3)):
            return picture
    return None


def _describe(
    image: StoredImage,
    picture: Picture,
    recipe: Recipe,
    blob_features: Collection[str],
    image_features: Collection[str],
) -> Descriptors:
    """Return some features' descriptors of a stored image's blobs, and of the whole of it."""
    regions, found = _regions(image, picture, recipe), {}
    if blob_features and regions.given and regions.count:
        rows = description.descriptors(regions, "blob", blob_features)
        found = {int(str(key)): row for key, row in zip(regions.given.keys, rows, strict=True)}
    if image_features:
        (found[WHOLE],) = description.descriptors(regions.as_image(), "image", image_features)
    return found


def _regions(image: StoredImage, picture: Picture, recipe: Recipe) -> Regions:
    """Return a stored image's blobs as regions of a picture. A region's key is its blob's id."""
    blobs, nothing = image.blobs, [None] * len(image.blobs)
    stored = RegionSet(
        boxes=np.reshape([blob.box for blob in blobs], (-1, 4)),
        masks=[labelmaps.runs(image.labels, blob) for blob in blobs],
        labels=nothing,
        keys=[str(blob.id) for blob in blobs],
        metas=nothing,
        partition=any(blob.borders for blob in blobs),
    )
    detected = not stored.partition and not any(blob.supplied for blob in blobs)
    return replace(Regions.of_set(picture, recipe, stored), detected=detected)
