"""Read cameras' raw files with LibRaw."""

import io
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO

import numpy as np
import rawpy
from PIL import Image
from PIL.ExifTags import Base

from blobsql.errors import PictureError
from blobsql.pictures import color_profiles
from blobsql.pictures.readers import Jpeg, Pixels, Reader, Size

_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # the EXIF code for each value of LibRaw's `flip`
_ASPECT_TOLERANCE = 0.03  # A preview lacks the sensor's outermost pixels.
_WHITE_PERCENTILE = 99  # the percentile of a developed picture that is white, as in LibRaw


class Raw(Reader):
    """Reads a raw file's embedded preview if that is large enough, and else develops the file."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def size(self) -> Size:
        return self._sizes.width, self._sizes.height

    def pixels(self, min_size: Size) -> Pixels:
        width, height = self.size()
        if self._preview:
            preview_width, preview_height = self._preview.size()
            same_aspect = (
                abs(preview_width * height / (preview_height * width) - 1) < _ASPECT_TOLERANCE
            )
            if same_aspect and preview_width >= min_size[0] * (1 - _ASPECT_TOLERANCE):
                with suppress(OSError):
                    return self._preview.pixels(min_size)
        # How many of the sensor's 2×2 cells lie across one pixel of the result.
        cells = min(width // min_size[0], height // min_size[1]) // 2
        if cells > 1 and _is_bayer(self._file):
            return Pixels(_binned(self._file, cells))
        rgb = self._file.postprocess(
            half_size=cells > 0, use_camera_wb=True, user_flip=0, gamma=(2.4, 12.92)
        )
        return Pixels(Image.fromarray(rgb[..., 0] if rgb.shape[2] == 1 else rgb[..., :3]))

    def exif(self) -> Image.Exif:
        return self._exif

    def xmp(self) -> bytes:
        return bytes(self._exif.get(Base.XMLPacket) or b"")

    def orientation(self) -> int:
        return _ORIENTATIONS[self._sizes.flip % 8]

    @cached_property
    def _file(self) -> rawpy.RawPy:
        self._stream.seek(0)
        try:
            return rawpy.imread(self._stream)
        except rawpy.LibRawFileUnsupportedError:
            raise PictureError("a raw file that LibRaw doesn't know, or a damaged one") from None

    @cached_property
    def _sizes(self) -> rawpy.ImageSizes:
        return self._file.sizes  # cached, because developing the file changes them

    @cached_property
    def _preview(self) -> Reader | None:
        with suppress(rawpy.LibRawError, NotImplementedError, OSError, SyntaxError):
            data = self._file.extract_thumb().data
            if isinstance(data, bytes):
                return Jpeg(io.BytesIO(data))
            return Reader(Image.fromarray(data.squeeze()))
        return None

    @cached_property
    def _exif(self) -> Image.Exif:
        exif = Image.Exif()
        self._stream.seek(0)
        with suppress(SyntaxError):  # raised if the container is not TIFF
            exif.load_from_fp(self._stream)
            return exif
        if self._preview:
            exif = self._preview.exif()
            # If a preview has no tags, LibRaw adds a few, and puts the time taken in DateTime.
            if Base.DateTime in exif:
                exif[Base.DateTimeOriginal] = exif[Base.DateTime]
        return exif


def _is_bayer(file: rawpy.RawPy) -> bool:
    """Return whether a file has a 2×2 Bayer pattern and its own colour matrix."""
    if file.raw_type != rawpy.RawType.Flat or file.color_desc != b"RGBG":
        return False
    pattern = file.raw_pattern
    return pattern is not None and pattern.shape == (2, 2) and file.color_matrix[0, 0] > 0.125


def _binned(file: rawpy.RawPy, count: int) -> Image.Image:
    """Develop a raw file quickly, by averaging `count` × `count` Bayer cells into each pixel.

    LibRaw can bin only one cell into a pixel, which is slow for a large sensor.
    """
    mosaic, step = file.raw_image_visible, 2 * count
    rows, columns = mosaic.shape[0] // step, mosaic.shape[1] // step
    sums = mosaic[: rows * step].reshape(rows, count, 2, -1).sum(axis=1, dtype=np.float32)
    sums = sums[..., : columns * step].reshape(rows, 2, columns, count, 2)
    cells = np.einsum("rycnx->rycx", sums) / count**2

    as_shot = file.camera_whitebalance[:3]
    balance = as_shot if min(as_shot) > 0 else file.daylight_whitebalance[:3]
    camera_rgb = np.zeros((rows, columns, 3), np.float32)
    for y, x in np.ndindex(2, 2):
        colour = file.raw_color(file.sizes.top_margin + y, file.sizes.left_margin + x)
        black = file.black_level_per_channel[colour]
        level = (cells[:, y, :, x] - black) / (file.white_level - black)
        is_green = colour % 2  # A cell has two green pixels, which are averaged.
        camera_rgb[..., 1 if is_green else colour] += level / (1 + is_green)
    light = (camera_rgb * balance / min(balance)).clip(0, 1) @ file.color_matrix[:, :3].T
    white = np.percentile(light[::2, ::2], _WHITE_PERCENTILE, axis=(0, 1)).max()
    return color_profiles.from_linear(light / max(white, 1e-4))
