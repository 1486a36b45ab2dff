"""Turn a picture's regions into blobs, with descriptors, geometry and colour names."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from blobsql.model.blob import Blob
from blobsql.model.recipe import Scope
from blobsql.vision import features
from blobsql.vision.features import categories, texture
from blobsql.vision.pixels.color_names import NAMES
from blobsql.vision.regions import Regions, geometry


def blobs(regions: Regions, supplied: bool = False) -> tuple[Blob, ...]:
    """Return a blob for each region, with the descriptors of all the recipe's features."""
    if not (count := regions.count):
        return ()
    signature, center = regions.recipe.signature, geometry.center(regions.labels)
    # Rounded as the position descriptor is, so that relations agree whichever of them they read.
    x, y = regions.geometry.centroids.astype(np.float32).T.tolist()
    described = descriptors(regions, "blob", regions.recipe.weights)
    fields: dict[str, Iterable[Any]] = {
        "descriptors": described,
        "number": range(1, count + 1),
        "area": regions.areas.tolist(),
        "x": x,
        "y": y,
        "box": map(tuple, regions.boxes.tolist()),
        "center": (number == center for number in range(1, count + 1)),
        "colors": _colors(regions),
    }
    if regions.partition:
        fields["borders"] = map(bytes, geometry.borders(regions.labels, count))
    if "texture" in regions.recipe.weights:
        textures = (texture.attributes(x["texture"]) for x in described)
        fields["contrast"], fields["anisotropy"] = zip(*textures, strict=True)
    if given := regions.given:
        fields |= {"label": given.labels, "key": given.keys, "meta": given.metas}
        fields["mask"] = (mask.encode() if mask else b"" for mask in given.masks)
    return tuple(Blob(signature, supplied=supplied, **row) for row in _rows(fields))


def image(regions: Regions) -> Blob:
    """Return one blob for the whole picture, described by the recipe's image features."""
    one = regions.as_image()
    (described,) = descriptors(one, "image", one.recipe.image_weights)
    return Blob(one.recipe.signature, described, colors=_colors(one)[0])


def descriptors(regions: Regions, scope: Scope, names: Iterable[str]) -> list[dict[str, bytes]]:
    """Return each region's descriptors for some features."""
    found = {name: features.find(name, scope) for name in names}
    return _rows({name: x.space.encode_all(x.describe(regions)) for name, x in found.items()})


def _colors(regions: Regions) -> list[dict[str, float]]:
    shares = categories.describe(regions)
    orders = np.argsort(-shares, axis=1, kind="stable")
    return [
        {NAMES[index]: row[index] for index in order if row[index]}
        for row, order in zip(shares.round(4).tolist(), orders.tolist(), strict=True)
    ]


def _rows(columns: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
