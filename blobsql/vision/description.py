"""From regions to blobs: descriptors, geometry and colour names."""

from typing import Any

import numpy as np

from blobsql.model.blob import Blob
from blobsql.model.recipe import Scope
from blobsql.model.region import RegionSet
from blobsql.vision import features
from blobsql.vision.features import categories, texture
from blobsql.vision.pixels.names import NAMES
from blobsql.vision.regions import Regions, geometry


def blobs(regions: Regions, supplied: bool = False) -> tuple[Blob, ...]:
    """Describe each region."""
    if not regions.count:
        return ()
    center = geometry.center(regions.labels)
    borders = geometry.borders(regions.labels, regions.count) if regions.partition else None
    areas, boxes = regions.areas.tolist(), regions.boxes.tolist()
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
            borders=b"" if borders is None else borders[row].tobytes(),
            supplied=supplied,
            **_texture(descriptors),
            **_given(regions.given, row),
        )
        for row, descriptors in enumerate(_descriptors(regions, "blob"))
    )


def image(regions: Regions) -> Blob:
    """Describe all the opaque pixels of the regions' picture, by the recipe's image features."""
    one = regions.as_image()
    return Blob(one.recipe.signature, _descriptors(one, "image")[0], colors=_colors(one)[0])


def _descriptors(regions: Regions, scope: Scope) -> list[dict[str, bytes]]:
    found: list[dict[str, bytes]] = [{} for _ in range(regions.count)]
    for name in regions.recipe.weights_of(scope):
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


def _given(given: RegionSet | None, row: int) -> dict[str, Any]:
    if given is None:
        return {}
    mask = given.masks[row]
    return {
        "label": given.labels[row],
        "key": given.keys[row],
        "meta": given.metas[row],
        "mask": mask.encode() if mask else b"",
    }


def _texture(descriptors: dict[str, bytes]) -> dict[str, Any]:
    return texture.attributes(descriptors["texture"]) if "texture" in descriptors else {}
