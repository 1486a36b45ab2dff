"""The records of a stored image, and of the file that it came from."""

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


class Original(NamedTuple):
    """The file that an image came from, with the size and hash that it had."""

    id: int
    path: str | None
    size: int
    hash: bytes
