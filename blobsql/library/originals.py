"""Read the files that stored images came from, provided that they haven't changed since."""

import io
import os
from hashlib import sha256
from pathlib import Path

from PIL import ExifTags, Image

from blobsql import paths
from blobsql.errors import PictureError
from blobsql.library import urls
from blobsql.model.image import Original
from blobsql.pictures import decoding, sidecars

_COMMON_FORMATS = {"JPEG": ".jpg", "PNG": ".png", "BMP": ".bmp", "WEBP": ".webp"}


def contents(original: Original) -> bytes:
    """Return the bytes of an image's file. Raise PictureError if it has none, or has changed."""
    if original.path is None:
        raise PictureError("it came from memory or a table, so there is no file to crop or open")
    if urls.is_url(original.path):
        data = urls.read(original.path)
    else:
        file = Path(_local_path(original.path))
        data = file.read_bytes() if file.stat().st_size == original.size else b""
    return verified(original, data)


def verified(original: Original, data: bytes) -> bytes:
    """Return some bytes, or raise PictureError if they are not those that an image came from."""
    if sha256(data).digest() != original.hash:
        raise PictureError("the file has changed since it was ingested")
    return data


def readable(original: Original) -> str | bytes:
    """Return an image's file for decoding. A local one is given by its path, for its sidecars."""
    data, path = contents(original), original.path or ""
    return data if urls.is_url(path) else _local_path(path)


def decoded(original: Original, size: tuple[int, int]) -> Image.Image:
    """Return an image's file, upright and at its full `size`."""
    picture = decoding.read(readable(original), max(size))
    if (picture.width, picture.height) != size:
        raise PictureError("the photo has been turned since it was ingested")
    return Image.fromarray(picture.rgb).resize(size)


def plain_file(original: Original) -> tuple[bytes, str] | None:
    """Return a file's bytes and a suffix, if it is in a common format and is stored upright."""
    data, path = contents(original), original.path or ""
    if not urls.is_url(path) and sidecars.orientation_beside(_local_path(path)):
        return None
    try:
        with Image.open(io.BytesIO(data), formats=list(_COMMON_FORMATS)) as image:
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) in (0, 1)
            suffix = _COMMON_FORMATS.get(image.format or "", ".jpg")  # MPO is a kind of JPEG
    except OSError:
        return None
    own = os.path.splitext(path)[1]
    if own.lower().replace("jpeg", "jpg") == suffix:
        suffix = own
    return (data, suffix) if is_upright else None


def _local_path(path: str) -> str:
    return os.fsdecode(paths.from_text(path))
