"""The pictures that blobsql writes: stored thumbnails, and sheets and crops for users."""

import io

from PIL import Image
from PIL.ExifTags import Base

from blobsql.pictures.formats import OUR_MARK
from blobsql.pictures.picture import Picture

QUALITY = 80
LONGEST_SIDE = 384


def thumbnail(picture: Picture) -> bytes:
    """Return the picture at working size, up to LONGEST_SIDE, as a JPEG file with no metadata."""
    file, image = io.BytesIO(), Image.fromarray(picture.rgb)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(file, "JPEG", quality=QUALITY)
    return file.getvalue()


def marked(image: Image.Image) -> Image.Image:
    """Return a sheet or a crop, set to be saved with a mark that keeps it out of ingests."""
    exif = Image.Exif()
    exif[Base.Software] = OUR_MARK
    image.encoderinfo = {"exif": exif.tobytes()}
    return image
