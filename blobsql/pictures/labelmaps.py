"""Label maps, which give each pixel the number of its blob, and are stored as grey PNG files.

The database server reads and writes these, so they need only numpy and zlib: each file has one
data chunk, and no row is filtered.
"""

import struct
import zlib
from collections.abc import Sequence

import numpy as np

from blobsql.model.arrays import Array, Bytes, Mask
from blobsql.model.blob import Blob
from blobsql.model.run_lengths import Rectangles, Runs

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY = bytes([8, 0, 0, 0, 0])  # bit depth, colour type, compression, filtering, interlacing
_SIZE = struct.Struct(">II")
_SIZE_AT, _PIXELS_AT = 16, 41
_COMPRESSION = 3


def encode(labels: Bytes) -> bytes:
    """Return a PNG file whose grey levels are `labels`, (rows, columns)."""
    rows, columns = labels.shape
    lines = np.zeros((rows, 1 + columns), np.uint8)  # Each starts with its filter type, 0.
    lines[:, 1:] = labels
    return (
        _SIGNATURE
        + _chunk(b"IHDR", _SIZE.pack(columns, rows) + _GREY)
        + _chunk(b"IDAT", zlib.compress(lines.tobytes(), _COMPRESSION))
        + _chunk(b"IEND", b"")
    )


def decode(data: bytes) -> Bytes:
    """Return the read-only labels in a file that `encode` wrote. It reads no other PNG files."""
    columns, rows = _SIZE.unpack_from(data, _SIZE_AT)
    lines = zlib.decompressobj().decompress(data[_PIXELS_AT:], rows * (1 + columns))
    return np.frombuffer(lines, np.uint8).reshape(rows, 1 + columns)[:, 1:]


def shapes(labels: Array, blobs: Sequence[Blob]) -> Rectangles:
    """Return the shapes of some of an image's blobs, in coordinates from 0 to 1.

    Each comes from the blob's own mask or box if it has one, and else from the label map.
    """
    masks = [runs(labels, blob) for blob in blobs]
    return Rectangles.of([blob.box for blob in blobs], masks)


def runs(labels: Array, blob: Blob) -> Runs | None:
    """Return a blob's run-length mask, or None if the blob is a plain box."""
    if blob.mask is None:
        return Runs.of(labels == blob.number)
    return Runs.decode(blob.mask) if blob.mask else None


def mask(labels: Array, blob: Blob, shape: Sequence[int] | None = None) -> Mask:
    """Return a blob's mask, with the `shape` (rows, columns), by default that of `labels`."""
    shape = shape or labels.shape
    return shapes(labels, [blob]).on(shape).paint(shape).view(bool)


def blob_at(labels: Array, blobs: Sequence[Blob], x: float, y: float) -> Blob | None:
    """Return the smallest blob under a point, given in 0..1 of the width and height."""
    found = shapes(labels, blobs)
    point = np.minimum([x, y], 1 - 1e-9)  # the picture's far edges belong to its last pixels
    under = ((found.sides[:, :2] <= point) & (point < found.sides[:, 2:])).all(axis=1)
    return blobs[found.owners[under].max()] if under.any() else None


def mask_png(mask: Mask) -> bytes:
    """Return a PNG file that is white where `mask` is true, and black elsewhere."""
    return encode(mask * np.uint8(255))


def _chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
