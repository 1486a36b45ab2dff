"""An image as a value."""

from typing import NamedTuple

from blobsql.model.arrays import Bytes
from blobsql.model.blob import Blob


class StoredImage(NamedTuple):
    """An image as stored. In `labels`, 0 is no blob and n is `blobs[n - 1]`. `meta` is JSON."""

    id: int
    collection: str
    path: str | None
    width: int
    height: int
    meta: str
    thumbnail: bytes
    labels: Bytes
    blobs: tuple[Blob, ...]
