"""Read the files that stored images came from, provided that they haven't changed since."""

import io
import os
from hashlib import sha256
from pathlib import Path

from PIL import ExifTags, Image

from blobsql import paths
from blobsql.errors import PictureError
from blobsql.library import urls
from blobsql.library.roots import Roots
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
    return _verified(original, data)


def _verified(original: Original, data: bytes) -> bytes:
    """Return some bytes, or raise PictureError if they are not those that an image came from."""
    if sha256(data).digest() != original.hash:
        raise PictureError("the file has changed since it was ingested")
    return data


def readable(
    original: Original, roots: Roots | None = None, in_row: bytes | None = None
) -> str | bytes:
    """Return an image's file for decoding. A local one is given by its path, for its sidecars.

    A followed table's picture is `in_row`, or else is read under `roots`: others chose its path.
    """
    if roots is not None:
        if not (in_row or original.path):
            raise PictureError("its row is gone, or this role may not read the whole table")
        return _verified(original, in_row or roots.read(original.path or "")[1])
    data, path = contents(original), original.path or ""
    return data if urls.is_url(path) else _local_path(path)


def decoded(file: str | bytes, size: tuple[int, int]) -> Image.Image:
    """Return what `readable` gave, upright and at its full `size`."""
    picture = decoding.read(file, max(size))
    if (picture.width, picture.height) != size:
        raise PictureError("the photo has been turned since it was ingested")
    return Image.fromarray(picture.rgb).resize(size)


def plain_file(file: str | bytes) -> tuple[bytes, str] | None:
    """Return a file's bytes and a suffix, if it is in a common format and is stored upright."""
    if isinstance(file, str) and sidecars.orientation_beside(file):
        return None
    data = Path(file).read_bytes() if isinstance(file, str) else file
    try:
        with Image.open(io.BytesIO(data), formats=list(_COMMON_FORMATS)) as image:
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) in (0, 1)
            suffix = _COMMON_FORMATS.get(image.format or "", ".jpg")  # MPO is a kind of JPEG
    except OSError:
        return None
    own = Path(file).suffix if isinstance(file, str) else ""
    if own.lower().replace("jpeg", "jpg") == suffix:
        suffix = own
    return (data, suffix) if is_upright else None


def _local_path(path: str) -> str:
    return os.fsdecode(paths.from_text(path))
