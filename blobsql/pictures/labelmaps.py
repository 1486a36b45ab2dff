"""Label maps and masks as 8-bit grey PNG files.

The database server reads and writes these, so they need only numpy and zlib: each file has one
data chunk, and no row is filtered.
"""

import struct
import zlib

import numpy as np

from blobsql.model.arrays import Bytes, Mask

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
    """Return the labels in what `encode` gave, read-only. Other PNG files are not understood."""
    columns, rows = _SIZE.unpack_from(data, _SIZE_AT)
    lines = zlib.decompressobj().decompress(data[_PIXELS_AT:], rows * (1 + columns))
    return np.frombuffer(lines, np.uint8).reshape(rows, 1 + columns)[:, 1:]


def at(labels: Bytes, x: float, y: float) -> int:
    """Return the label under a point, given in 0..1 of the width and height."""
    rows, columns = labels.shape
    return int(labels[min(int(y * rows), rows - 1), min(int(x * columns), columns - 1)])


def mask_png(mask: Mask) -> bytes:
    """Return a PNG file that is white where `mask` is true, and black elsewhere."""
    return encode(mask * np.uint8(255))


def _chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
