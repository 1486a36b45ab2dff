"""The small copy of a picture that is stored with it, to show in results."""

import io

from PIL import Image

from blobsql.pictures.picture import Picture

QUALITY = 80


def thumbnail(picture: Picture) -> bytes:
    """Return the picture at working size as a JPEG file, with no metadata."""
    file = io.BytesIO()
    Image.fromarray(picture.rgb).save(file, "JPEG", quality=QUALITY)
    return file.getvalue()
