"""Read a file's sidecars, and recognise the pictures that blobsql itself drew.

Sidecars are read before any worker runs, since a file whose content is stored never reaches one.
"""

import json
from contextlib import suppress

from blobsql.errors import PictureError
from blobsql.library import file_types, urls
from blobsql.library.folder_walk import Skipped
from blobsql.library.inputs import LARGEST_FILE, Failure, Item
from blobsql.pictures import sidecars
from blobsql.pictures.formats import OUR_MARK
from blobsql.text import to_json

_MARK_WITHIN = 512  # bytes of a file's start


def with_sidecar_metadata(item: Item, gps: bool) -> Item | Skipped | Failure:
    """Return an item with what its sidecars say, unless it is a picture that blobsql drew."""
    found = item.found
    if not found or not item.path or found.size > LARGEST_FILE:
        return item
    remote = urls.is_url(found.path)
    if not found.named and not remote and _is_ours(found.path):
        return Skipped(item.path, file_types.OURS)
    if not found.sidecars:
        return item

    from blobsql.pictures import metadata, opening

    load = urls.read if remote else sidecars.load
    try:
        sidecar_data = sidecars.parse(found.path, ((path, load(path)) for path in found.sidecars))
        if not any(sidecar_data):
            return item
        with opening.opened(urls.read(found.path) if remote else found.path) as reader:
            known = metadata.describe(reader, gps=gps, sidecar_data=sidecar_data)
    except PictureError as error:
        return Failure(item.path, error.message)
    known.pop("camera", None)
    return item._replace(
        meta=to_json(known | json.loads(item.meta)), orientation=sidecar_data.orientation
    )


def _is_ours(path: str) -> bool:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return OUR_MARK.encode() in file.read(_MARK_WITHIN)
    return False
