"""Decode a picture: reduce it to working size, turn it upright and convert it to sRGB."""

import os

import numpy as np
from PIL import Image

from blobsql.pictures import color_profiles, metadata, sidecars
from blobsql.pictures.opening import Readable, opened
from blobsql.pictures.orientation import inverse, oriented, oriented_size
from blobsql.pictures.picture import Picture
from blobsql.pictures.readers import Pixels, Size
from blobsql.pictures.size_limit import check_size

__all__ = ["Readable", "read"]

OPAQUE = 128  # a pixel with less alpha than this counts as transparent
BACKDROP = 255  # the grey level put in place of transparent pixels

_DEEP_GREY = ("I", "F")  # how Pillow's modes for grey of over 8 bits begin


def read(
    source: Readable, side: int, *, gps: bool = False, orientation: int | None = None
) -> Picture:
    """Decode `source`, upright and in sRGB, reduced so that its longer side is at most `side`.

    The result's `meta` includes the GPS position only if `gps` is set. `orientation` is an EXIF
    code, 1 to 8, that replaces the file's own. For a path, the default is that of its sidecar.
    Raise PictureError with the cause if the picture can't be read.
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
        if orientation != pixels.applied_orientation:
            for step in (inverse(pixels.applied_orientation), orientation):
                small, full = oriented(small, step), oriented_size(full, step)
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
    """Resize decoded pixels to `size`, as an 8-bit image in mode L, LA, RGB, RGBA or CMYK."""
    image = _eight_bit(pixels.image)
    # Premultiply by alpha, so that the colour of transparent pixels doesn't bleed into others.
    premultiplied = _in_mode(image, image.mode.replace("A", "a"))
    # `reducing_gap` averages whole blocks first, as a JPEG's reduced decoding does. That gives
    # the same texture in every format.
    small = premultiplied.resize(size, Image.Resampling.HAMMING, pixels.box, reducing_gap=1)
    return _in_mode(small, image.mode)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # `convert` would copy


def _eight_bit(image: Image.Image) -> Image.Image:
    """Convert an image of any Pillow mode to L, LA, RGB, RGBA or CMYK."""
    if image.mode.startswith(_DEEP_GREY):
        return _from_deep_grey(image)
    if image.mode == "CMYK":
        return image
    if image.mode == "La":  # Pillow converts it to nothing else
        return image.convert("LA")
    colour = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    return _in_mode(image, colour + "A" if image.has_transparency_data else colour)


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Scale 16-bit, 32-bit or float grey to 8 bits. Pillow's own conversion would clip it."""
    values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    alpha = None
    if "transparency" in image.info:
        alpha = Image.fromarray(values != image.info["transparency"])
    values *= 255 / max(1 if image.mode == "F" else 0xFFFF, values.max())
    grey = Image.fromarray(values.clip(0, out=values).round(out=values).astype(np.uint8))
    if alpha:
        grey.putalpha(alpha)
    return grey
