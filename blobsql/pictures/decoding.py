"""Decode a picture: reduce it to working size, turn it upright and convert it to sRGB."""

import os

import numpy as np
from PIL import Image

from blobsql.pictures import color_profiles, metadata, sidecars
from blobsql.pictures.opening import Readable, opened
from blobsql.pictures.picture import Picture
from blobsql.pictures.readers import Pixels, Size, turn, turned_size
from blobsql.pictures.size_limit import check_size

__all__ = ["Readable", "read"]

OPAQUE = 128  # the least alpha of a pixel that counts
BACKDROP = 255  # the grey level put in place of transparent pixels

_UNDOING = {6: 8, 8: 6}  # Each other orientation undoes itself.
_DEEP_GREY = ("I", "F")


def read(
    source: Readable, side: int, *, gps: bool = False, orientation: int | None = None
) -> Picture:
    """Decode `source`, upright and in sRGB, reduced so that its longer side is at most `side`.

    `meta` holds the place where it was taken only if `gps` is set. An EXIF `orientation`, which for
    a path is its sidecar's by default, replaces the file's own. Raise PictureError with the cause
    if it can't be read.
    """
    with opened(source) as reader:
        if orientation is None and isinstance(source, str | os.PathLike):
            orientation = sidecars.orientation_beside(os.fsdecode(source))
        full = reader.size()
        check_size(*full)
        scale = min(side / max(full), 1)
        size = max(round(full[0] * scale), 1), max(round(full[1] * scale), 1)
        pixels = reader.pixels(size)
        small = _reduced(pixels, size)
        orientation = orientation or reader.orientation()
        if orientation != pixels.turned:
            for step in (_UNDOING.get(pixels.turned, pixels.turned), orientation):
                small, full = turn(small, step), turned_size(full, step)
        rgb = np.asarray(color_profiles.to_srgb(small, pixels.image.info))
        meta, later_pages = metadata.describe(reader, gps=gps), reader.later_pages()

    opaque = np.asarray(small.getchannel("A")) >= OPAQUE if "A" in small.mode else None
    if opaque is None or opaque.all():
        opaque = None
    else:
        rgb = np.where(opaque[..., None], rgb, BACKDROP)
        rgb.flags.writeable = False  # like Pillow's arrays, so that numba compiles for one type
    return Picture(rgb, opaque, *full, meta, orientation=orientation, later_pages=later_pages)


def _reduced(pixels: Pixels, size: Size) -> Image.Image:
    """Bring decoded pixels to `size`. The mode is L, LA, RGB, RGBA or CMYK."""
    plain = _eight_bit(pixels.image)
    # Colour is weighted by alpha while it is averaged, so that what is hidden doesn't bleed.
    weighted = _in_mode(plain, plain.mode.replace("A", "a"))
    # Whole boxes first, as in a JPEG's reduced decoding, so that all formats keep the same texture.
    small = weighted.resize(size, Image.Resampling.HAMMING, pixels.box, reducing_gap=1)
    return _in_mode(small, plain.mode)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # `convert` would copy


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(_DEEP_GREY):
        return _from_deep_grey(image)
    if image.mode == "CMYK":
        return image
    if image.mode == "La":  # Pillow converts it to nothing else
        return image.convert("LA")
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
