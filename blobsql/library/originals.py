"""Read the files that stored images came from, provided that they haven't changed since."""

import io
from collections.abc import Collection
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from blobsql import paths
from blobsql.errors import PictureError
from blobsql.library import urls
from blobsql.library.roots import Roots
from blobsql.model.image import Original
from blobsql.pictures import decoding, sidecars
from blobsql.store import following, pictures
from blobsql.store.session import Writer

_COMMON_FORMATS = {"JPEG": ".jpg", "PNG": ".png", "BMP": ".bmp", "WEBP": ".webp"}
_NO_FILE = "it came from memory or a table, so there is no file to crop or open"
_NO_ROW = "its row is gone, or this role may not read the whole table"


class OriginalFile(NamedTuple):
    """Where an image's file is, and how it may be read. It can be sent to a worker.

    Only an image of a followed table has `roots`. Its picture is `in_row`, or else is read under
    those roots, since whoever writes the table chose its path.
    """

    stored: Original
    roots: Roots | None
    in_row: bytes | None

    def read(self) -> bytes:
        """Return the file's bytes. Raise PictureError if there is none, or it has changed."""
        path = self.stored.path
        if self.in_row:
            data = self.in_row
        elif path is None:
            raise PictureError(_NO_ROW if self.roots else _NO_FILE)
        elif self.roots:
            _, data = self.roots.read(path)
        elif urls.is_url(path):
            data = urls.read(path)
        else:
            file = Path(paths.to_local(path))
            data = file.read_bytes() if file.stat().st_size == self.stored.size else b""
        if sha256(data).digest() != self.stored.hash:
            raise PictureError("the file has changed since it was ingested")
        return data

    def readable(self) -> str | bytes:
        """Return the file for decoding. A local one is given by its path, for its sidecars."""
        data, path = self.read(), self.stored.path
        return data if self.roots or not path or urls.is_url(path) else paths.to_local(path)


def find(
    session: Writer, collection: str, ids: Collection[int], roots: Roots
) -> dict[int, OriginalFile]:
    """Return the files of a collection's images, by id. Skip unknown ids."""
    followed = following.was_followed(session, collection)
    in_rows = following.originals(session, collection, ids) if followed else {}
    return {
        image: OriginalFile(stored, roots if followed else None, in_rows.get(image))
        for image, stored in pictures.originals(session, list(ids)).items()
    }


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
