"""Decode a picture: reduce it to working size, turn it upright and convert it to sRGB."""

import warnings

import numpy as np
from PIL import Image

from blobsql.pictures import metadata, profiles
from blobsql.pictures.opening import Readable, opened
from blobsql.pictures.picture import Picture

__all__ = ["Readable", "read"]

OPAQUE = 128  # the least alpha of a pixel that counts
BACKDROP = 255  # the grey level put in place of transparent pixels

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = range(5, 9)
_DEEP_GREY = ("I", "F")


def read(
    source: Readable, side: int, *, gps: bool = False, orientation: int | None = None
) -> Picture:
    """Decode `source`, upright and in sRGB, reduced so that its longer side is at most `side`.

    `meta` holds the place where it was taken only if `gps` is set. Raise PictureError with the
    cause if it can't be read.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.|pillow_heif\.")
        with opened(source) as image:
            width, height = image.size
            # A caller's own image must keep its size, so it is never decoded at a smaller one.
            small = _reduced(image, side, draft=image is not source)
            orientation = orientation or metadata.orientation(image)
            meta = metadata.describe(image, gps=gps)
            if orientation in _UPRIGHT:
                small = small.transpose(_UPRIGHT[orientation])
            rgb = np.asarray(profiles.to_srgb(small, image.info.get("icc_profile")))

    opaque = np.asarray(small.getchannel("A")) >= OPAQUE if "A" in small.mode else None
    if opaque is None or opaque.all():
        opaque = None
    else:
        rgb = np.where(opaque[..., None], rgb, BACKDROP)
        rgb.flags.writeable = False  # like Pillow's arrays, so that numba compiles for one type
    if orientation in _SIDEWAYS:
        width, height = height, width
    return Picture(rgb, opaque, width, height, meta, orientation=orientation)


def _reduced(image: Image.Image, side: int, *, draft: bool) -> Image.Image:
    """Decode the pixels, and fit them in `side`. The mode is L, LA, RGB, RGBA or CMYK."""
    scale = min(side / max(image.size), 1)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    drafted = image.draft(None, size) if draft else None
    image.load()
    plain = _eight_bit(image)
    # Colour is weighted by alpha while it is averaged, so that what is hidden doesn't bleed.
    weighted = _in_mode(plain, plain.mode.replace("A", "a"))
    # Whole boxes first, as in a JPEG's reduced decoding, so that all formats keep the same texture.
    small = weighted.resize(
        size, Image.Resampling.HAMMING, drafted[1] if drafted else None, reducing_gap=1
    )
    return _in_mode(small, plain.mode)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # `convert` would copy


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(_DEEP_GREY):
        return _from_deep_grey(image)
    if image.mode == "CMYK":
        return image
    colour = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    return _in_mode(image, colour + "A" if image.has_transparency_data else colour)


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Scale 16-bit, 32-bit or float grey, which Pillow's own conversion would clip to white."""
    values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    alpha = None
    if "transparency" in image.info:
        alpha = Image.fromarray(values != image.info["transparency"])
    values *= 255 / max(1 if image.mode == "F" else 0xFFFF, values.max())
    grey = Image.fromarray(values.clip(0, out=values).round(out=values).astype(np.uint8))
    if alpha:
        grey.putalpha(alpha)
    return grey
