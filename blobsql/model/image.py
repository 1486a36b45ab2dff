"""An image as a value."""

from typing import NamedTuple

from blobsql.model.arrays import Array
from blobsql.model.blob import Blob


class StoredImage(NamedTuple):
    """An image as stored. `meta` is JSON.

    In `labels`, 0 is no blob and n is `blobs[n - 1]`: the smallest, where several overlap.
    """

    id: int
    collection: str
    path: str | None
    width: int
    height: int
    meta: str
    thumbnail: bytes
    labels: Array
    blobs: tuple[Blob, ...]
