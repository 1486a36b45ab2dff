"""What a worker does: read, hash, decode and segment a few pictures."""

import io
import json
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image

from blobsql.errors import PictureError, SetupError
from blobsql.library import urls
from blobsql.library.inputs import LARGEST_FILE, Item, reason
from blobsql.library.supplied_regions import Supplied
from blobsql.model.recipe import Recipe
from blobsql.pictures import decoding, labelmaps, thumbnails
from blobsql.pictures.picture import Picture
from blobsql.store.image_writes import Content, Described
from blobsql.vision import segmenters

Result: TypeAlias = Content | str  # or the reason why there is none


def process(items: Sequence[Item], recipe: Recipe, gps: bool) -> list[Result]:
    """Return a result for each item. One picture's failure is no other's."""
    results: dict[int, Result] = {}
    decoded: dict[int, tuple[Content, Picture]] = {}
    for place, item in enumerate(items):
        try:
            data = read(item)
            content = Content(item.size, item.digest) if item.digest else _hashed(data)
            picture = decoding.read(data, recipe.side, gps=gps, orientation=item.orientation)
            decoded[place] = content._replace(later_pages=picture.later_pages), picture
        except Exception as error:
            results[place] = reason(error)

    if decoded:
        segmenters.precompute([picture for _, picture in decoded.values()], recipe)
    for place, (content, picture) in decoded.items():
        try:
            described = _describe(picture, recipe, items[place].regions)
            results[place] = content._replace(described=described)
        except SetupError:
            raise
        except Exception as error:
            results[place] = reason(error)
    return [results[place] for place in range(len(items))]


def read(item: Item) -> decoding.Readable:
    """Return an item's bytes, or the picture that it holds."""
    if item.size > LARGEST_FILE and item.path:
        raise PictureError(f"larger than the limit of {LARGEST_FILE >> 30} GiB")
    if urls.is_url(item.data):
        return urls.read(item.data)
    data: decoding.Readable = Path(item.data).read_bytes() if item.path else item.data
    return data


def _hashed(data: object) -> Content:
    assert isinstance(data, bytes)
    return Content(len(data), sha256(data).digest())


def _describe(picture: Picture, recipe: Recipe, supplied: Supplied | None) -> Described:
    from blobsql.vision.segmentation import segment_decoded

    found = segment_decoded(picture, recipe, supplied.read(picture) if supplied else None)
    thumbnail = thumbnails.thumbnail(picture)
    size = Image.open(io.BytesIO(thumbnail), formats=["JPEG"]).size
    if any(blob.borders for blob in found.blobs):
        labels = np.asarray(Image.fromarray(found.labels).resize(size, Image.Resampling.NEAREST))
    else:  # blobs that may overlap carry their own shapes
        labels = np.zeros(size[::-1], np.uint8)
    return Described(
        picture.width,
        picture.height,
        json.dumps(picture.meta),
        labelmaps.encode(labels),
        thumbnail,
        found.blobs,
        found.whole,
    )
