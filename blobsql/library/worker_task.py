"""What a worker does: read, hash, decode and describe a few pictures."""

import io
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from PIL import Image

from blobsql.errors import PictureError, SetupError
from blobsql.library import identity, urls
from blobsql.library.inputs import LARGEST_FILE, Content, Item, reason
from blobsql.library.supplied_regions import Parsed
from blobsql.model.meta_json import file_fields, merged
from blobsql.model.recipe import Recipe
from blobsql.model.region import RegionSet
from blobsql.pictures import decoding, labelmaps, thumbnails
from blobsql.pictures.picture import Picture
from blobsql.store.image_writes import Description
from blobsql.store.sources import name_of
from blobsql.vision import segmenters

T = TypeVar("T")
Result: TypeAlias = Content | str  # text is the reason for a failure

FREE_MEMORY = 'Free some memory, raise the container\'s limit, or give a lower "--jobs".'
_loaded: set[str] = set()  # the signatures of the recipes whose models this process has loaded


def process(items: Sequence[Item], recipe: Recipe, gps: bool) -> list[Result]:
    """Return a result for each item. One picture's failure doesn't affect the others.

    A picture that its key already has, with the same regions, is decoded but not described.
    """
    results: dict[int, Result] = {}
    to_describe: dict[int, tuple[Content, Picture, Parsed | None]] = {}
    for place, item in enumerate(items):
        try:
            content, picture = _decode(item, recipe, gps)
            old = item.previous
            if old and not identity.has_picture(old, content):
                old = None
            if old and content.regions in (0, old.regions):
                results[place] = content
                continue
            parsed = item.regions.read(picture) if item.regions else None
            if old and parsed and (numbers := _stored_numbers(item, parsed, recipe)) is not None:
                results[place] = _with_record(item, content, parsed, numbers)._replace(
                    same_as=old.regions
                )
            else:
                to_describe[place] = content, picture, parsed
        except Exception as error:
            results[place] = reason(error)

    if to_describe:
        segmenters.precompute([picture for _, picture, _ in to_describe.values()], recipe)
    for place, (content, picture, parsed) in to_describe.items():
        describe = partial(_describe, items[place], content, picture, parsed, recipe)
        results[place] = result_or_reason(describe)
    return [results[place] for place in range(len(items))]


def result_or_reason(describe: Callable[[], T]) -> T | str:
    """Return one picture's description, or why it failed. Raise what is no picture's fault."""
    try:
        return describe()
    except SetupError:
        raise
    except MemoryError as error:  # A picture is at working size by now, so it is not the cause.
        raise SetupError("memory ran out", hint=FREE_MEMORY) from error
    except Exception as error:
        return reason(error)


def run_in_threads(
    recipe: Recipe, threads: int, job: Callable[[Sequence[Any]], list[Any]], items: Sequence[Any]
) -> list[Any]:
    """Run a job such as `process` in several threads, which share the models on a GPU."""
    if recipe.signature not in _loaded:
        load_models(recipe)  # before the threads start, or each might load a copy
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda item: job([item])[0], items))


def load_models(recipe: Recipe) -> None:
    """Load all that describing a picture takes, and run the recipe's models once."""
    from blobsql.vision.segmentation import warm_up

    warm_up(recipe)
    _loaded.add(recipe.signature)


def read(item: Item) -> decoding.Readable:
    """Return an item's bytes, or the picture that it holds."""
    if item.size > LARGEST_FILE and item.path:
        raise PictureError(f"larger than the limit of {LARGEST_FILE >> 30} GiB")
    if urls.is_url(item.data):
        return urls.read(item.data)
    data: decoding.Readable = Path(item.data).read_bytes() if item.path else item.data
    return data


def _decode(item: Item, recipe: Recipe, gps: bool) -> tuple[Content, Picture]:
    data, size, digest = read(item), item.size, item.digest
    if digest is None:
        assert isinstance(data, bytes)
        size, digest = len(data), sha256(data).digest()
    gps = gps or bool(item.previous and item.previous.has_gps)
    picture = decoding.read(data, recipe.side, gps=gps, orientation=item.orientation)
    thumbnail = thumbnails.thumbnail(picture)
    content = Content(
        size=size,
        digest=digest,
        regions=item.regions_hash,
        thumbnail=thumbnail,
        checksum=sha256(thumbnail).digest(),
        width=picture.width,
        height=picture.height,
        meta=file_fields(json.dumps(picture.meta)),
        later_pages=picture.later_pages,
    )
    return content, picture


def _describe(
    item: Item, content: Content, picture: Picture, parsed: Parsed | None, recipe: Recipe
) -> Content:
    """Segment a picture, or take its supplied regions, and add their descriptors to its content."""
    from blobsql.vision.segmentation import segment_decoded

    thumbnail = content.thumbnail
    assert thumbnail
    regions = parsed.regions if parsed else _previous_regions(item, content)
    if regions is not None and item.previous and not item.regions:
        content = content._replace(regions=item.previous.regions)
    if parsed and parsed.record:  # Blobs are sorted by size, so each takes its position as a key.
        keys = parsed.regions.keys
        positions = [str(position) for position in range(len(keys))]
        found = segment_decoded(picture, recipe, parsed.regions._replace(keys=positions))
        order = [int(blob.key or 0) for blob in found.blobs]
        blobs = tuple(
            replace(blob, key=keys[x]) for blob, x in zip(found.blobs, order, strict=True)
        )
        content = _with_record(item, content, parsed, {x + 1: n for n, x in enumerate(order, 1)})
    else:
        found = segment_decoded(picture, recipe, regions)
        blobs = found.blobs
    size = Image.open(io.BytesIO(thumbnail), formats=["JPEG"]).size
    if any(blob.borders for blob in found.blobs):
        labels = np.asarray(Image.fromarray(found.labels).resize(size, Image.Resampling.NEAREST))
    else:  # blobs that may overlap carry their own shapes
        labels = np.zeros(size[::-1], np.uint8)
    description = Description(
        labelmaps.encode(labels), thumbnail, blobs, found.whole, recipe.version
    )
    return content._replace(description=description)


def _stored_numbers(item: Item, parsed: Parsed, recipe: Recipe) -> dict[int, int] | None:
    """If the stored blobs are exactly these regions, return their numbers by the regions' own."""
    if item.previous_blobs is None or not (item.previous and item.previous.regions):
        return None
    if "own" in recipe.weights:  # The embeddings may have changed, and there is no model to spare.
        return None
    from blobsql.library import region_matching

    return region_matching.identical(item.previous_blobs, parsed.regions)


def _with_record(item: Item, content: Content, parsed: Parsed, numbers: dict[int, int]) -> Content:
    """Add the record of a picture's annotations, given each region's blob number."""
    assert parsed.record
    record = parsed.record.renumbered(numbers)._replace(name=name_of(item.path or item.key))
    return content._replace(record=record.to_text(), rejected=parsed.rejected)


def _previous_regions(item: Item, content: Content) -> RegionSet | None:
    """Return the regions that were supplied with a key's last picture, if this is an edit of it."""
    old, stored = item.previous, item.previous_picture
    if not (old and stored and content.thumbnail):
        return None
    if content.digest != old.hash and identity.taken_apart(old, merged(content.meta, item.meta)):
        return None
    from blobsql.library import region_matching
    from blobsql.pictures import alignment

    if (transform := alignment.align(stored.thumbnail, content.thumbnail)) is None:
        return None
    return region_matching.transformed(stored.blobs, transform, content.width, content.height)
