"""Make the thumbnails that are stored, and mark the sheets and crops that are saved for users."""

import io

from PIL import Image
from PIL.ExifTags import Base

from blobsql.pictures.formats import OUR_MARK
from blobsql.pictures.picture import Picture

QUALITY = 80
LONGEST_SIDE = 384


def thumbnail(picture: Picture) -> bytes:
    """Return the picture at working size, up to LONGEST_SIDE, as a JPEG file with no metadata."""
    file = io.BytesIO()
    downscaled(picture, LONGEST_SIDE).save(file, "JPEG", quality=QUALITY)
    return file.getvalue()


def downscaled(picture: Picture, side: int) -> Image.Image:
    """Return a picture with its longer side at most `side` pixels, and its shorter at least one."""
    image = Image.fromarray(picture.rgb)
    if max(image.size) > side * min(image.size):  # `Image.thumbnail` may round this to no pixels
        return image.resize((side, 1) if image.width > image.height else (1, side), reducing_gap=2)
    image.thumbnail((side, side))
    return image


def with_own_mark(image: Image.Image) -> Image.Image:
    """Return `image`, set to be saved with an EXIF tag that makes ingests skip the file."""
    exif = Image.Exif()
    exif[Base.Software] = OUR_MARK
    image.encoderinfo = {"exif": exif.tobytes()}
    return image
