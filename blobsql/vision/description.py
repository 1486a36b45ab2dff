"""From regions to blobs: descriptors, geometry and colour names."""

from dataclasses import replace
from typing import Any

import numpy as np

from blobsql.model.blob import Blob
from blobsql.model.recipe import Recipe, Scope
from blobsql.pictures.picture import Picture
from blobsql.vision import features
from blobsql.vision.features import categories, texture
from blobsql.vision.pixels.names import NAMES
from blobsql.vision.regions import Regions, geometry


def blobs(regions: Regions) -> tuple[Blob, ...]:
    """Describe each region."""
    center = geometry.center(regions.labels)
    borders = geometry.borders(regions.labels, regions.count)
    areas, boxes = regions.areas.tolist(), regions.geometry.boxes.tolist()
    # Rounded as the position descriptor is, so that relations agree whichever of them they read.
    centroids = regions.geometry.centroids.astype(np.float32).tolist()
    colors = _colors(regions)
    return tuple(
        Blob(
            regions.recipe.signature,
            descriptors,
            number=row + 1,
            area=areas[row],
            x=centroids[row][0],
            y=centroids[row][1],
            box=tuple(boxes[row]),
            center=row + 1 == center,
            colors=colors[row],
            borders=borders[row].tobytes(),
            **_texture(descriptors),
        )
        for row, descriptors in enumerate(_descriptors(regions, "blob"))
    )


def example(regions: Regions, number: int) -> Blob:
    """Describe a single region that is none of its picture's blobs."""
    (blob,) = blobs(regions)
    return replace(blob, number=number, center=False, borders=b"")


def whole(picture: Picture, recipe: Recipe) -> Blob:
    """Describe all the opaque pixels of a picture by the recipe's whole-image features."""
    regions = Regions.single(picture, recipe, np.ones(picture.rgb.shape[:2], bool))
    return Blob(recipe.signature, _descriptors(regions, "image")[0], colors=_colors(regions)[0])


def _descriptors(regions: Regions, scope: Scope) -> list[dict[str, bytes]]:
    if not regions.count:
        return []
    found: list[dict[str, bytes]] = [{} for _ in range(regions.count)]
    for name in regions.recipe.weights if scope == "blob" else regions.recipe.image_weights:
        feature = features.find(name, scope)
        for descriptors, vector in zip(found, feature.describe(regions), strict=True):
            descriptors[name] = feature.space.encode(vector)
    return found


def _colors(regions: Regions) -> list[dict[str, float]]:
    shares = categories.describe(regions)
    orders = np.argsort(-shares, axis=1, kind="stable")
    return [
        {NAMES[index]: row[index] for index in order if row[index]}
        for row, order in zip(shares.round(4).tolist(), orders.tolist(), strict=True)
    ]


def _texture(descriptors: dict[str, bytes]) -> dict[str, Any]:
    return texture.attributes(descriptors["texture"]) if "texture" in descriptors else {}
