"""Read JPEG XL files with libjxl."""

import io
import re
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO

import imagecodecs
import numpy as np
import pillow_jxl
from PIL import Image

from blobsql.pictures.orientation import oriented, oriented_size
from blobsql.pictures.readers import Jpeg, Pixels, Reader, Size
from blobsql.pictures.size_limit import check_size

_MAX_METADATA = 2**24  # bytes in a compressed metadata box, after decompression
_EXIF_START = re.compile(rb"II\*\0|MM\0\*")  # Some writers omit the offset to it.


class JpegXl(Reader):
    """Reads a JPEG XL. libjxl applies the file's own orientation, whatever EXIF says.

    A losslessly recompressed JPEG is restored, and read as a JPEG.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self._content = stream.read()

    def size(self) -> Size:
        # Neither library can read just the header. But if imagecodecs is given an empty output
        # array of the right type, its error message names the shape that it needs.
        for kind in (np.uint8, np.uint16, np.float16, np.float32):
            try:
                imagecodecs.jpegxl_decode(self._content, index=0, out=np.empty(0, kind))
            except ValueError as error:
                if needed := re.search(r" shape=\((\d+), (\d+)", str(error)):
                    return int(needed[2]), int(needed[1])
        raise ValueError("its size can't be read")

    def pixels(self, min_size: Size) -> Pixels:
        orientation = self.orientation()
        if not isinstance(self._decoded, Jpeg):
            return self._decoded.pixels(min_size)._replace(applied_orientation=orientation)
        image = self._decoded.pixels(oriented_size(min_size, orientation)).image
        return Pixels(oriented(image, orientation), None, orientation)

    def exif(self) -> Image.Exif:
        return self._decoded.exif()

    def xmp(self) -> bytes:
        return self._decoded.xmp()

    @cached_property
    def _decoded(self) -> Reader:
        check_size(*self.size())  # Even reading the tags decodes all the pixels.
        is_jpeg, header, data, profile, boxes = pillow_jxl.Decoder(num_threads=0)(self._content)
        if is_jpeg:
            return Jpeg(io.BytesIO(data))
        mode, size = header.mode.replace("F;16", "F"), (header.width, header.height)
        if mode == "LA":  # If its samples have two bytes, keep the high one, which is last.
            depth = len(data) // (2 * header.width * header.height)
            data = data[depth - 1 :: depth]
        image = Image.frombytes(mode, size, data)
        image.info["icc_profile"] = profile
        for box in boxes:
            with suppress(Exception):
                kind, body = box.box_type, box.data
                if kind == b"brob":
                    kind, body = body[:4], imagecodecs.brotli_decode(body[4:], out=_MAX_METADATA)
                if kind == b"Exif" and (start := _EXIF_START.search(body)):
                    image.info["exif"] = body[start.start() :]
                elif kind == b"xml ":
                    image.info["xmp"] = body
        return Reader(image)
