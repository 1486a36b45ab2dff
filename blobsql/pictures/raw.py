"""Cameras' raw files, through LibRaw."""

import io
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO

import rawpy
from PIL import Image
from PIL.ExifTags import Base

from blobsql.errors import PictureError
from blobsql.pictures.readers import Jpeg, Pixels, Reader, Size

_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # by LibRaw's `flip`
_SHAPE_TOLERANCE = 0.03  # A preview lacks the sensor's outermost pixels.


class Raw(Reader):
    """The camera's own preview serves if it is large enough. Otherwise the file is developed."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def size(self) -> Size:
        return self._sizes.width, self._sizes.height

    def pixels(self, least: Size) -> Pixels:
        width, height = self.size()
        if self._preview:
            across, down = self._preview.size()
            same_shape = abs(across * height / (down * width) - 1) < _SHAPE_TOLERANCE
            if same_shape and across >= least[0] * (1 - _SHAPE_TOLERANCE):
                with suppress(OSError):
                    return self._preview.pixels(least)
        half = width >= 2 * least[0]
        rgb = self._file.postprocess(
            half_size=half, use_camera_wb=True, user_flip=0, gamma=(2.4, 12.92)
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
        return self._file.sizes  # as they are before developing changes them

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
        with suppress(SyntaxError):  # unless it is no TIFF file outside
            exif.load_from_fp(self._stream)
            return exif
        if self._preview:
            exif = self._preview.exif()
            # LibRaw gives a preview without tags a few of the file's, with the time as DateTime.
            if Base.DateTime in exif:
                exif[Base.DateTimeOriginal] = exif[Base.DateTime]
        return exif
