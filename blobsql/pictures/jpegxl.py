"""JPEG XL, through libjxl."""

import io
import re
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO

import imagecodecs
import numpy as np
import pillow_jxl
from PIL import Image

from blobsql.pictures.readers import Jpeg, Pixels, Reader, Size, turn, turned_size
from blobsql.pictures.size_limit import check_size

_MOST_METADATA = 2**24  # bytes in a compressed box
_EXIF_START = re.compile(rb"II\*\0|MM\0\*")  # after an offset, which some writers leave out


class JpegXl(Reader):
    """The decoder turns the picture upright, whatever EXIF says. A repacked JPEG is read as one."""

    def __init__(self, stream: BinaryIO) -> None:
        self._content = stream.read()

    def size(self) -> Size:
        # pillow_jxl tells nothing until it has decoded all. imagecodecs, given no room for the
        # pixels in an array of the right type, says how much it needs.
        for kind in (np.uint8, np.uint16, np.float16, np.float32):
            try:
                imagecodecs.jpegxl_decode(self._content, index=0, out=np.empty(0, kind))
            except ValueError as error:
                if needed := re.search(r" shape=\((\d+), (\d+)", str(error)):
                    return int(needed[2]), int(needed[1])
        raise ValueError("its size can't be read")

    def pixels(self, least: Size) -> Pixels:
        orientation = self.orientation()
        if not isinstance(self._decoded, Jpeg):
            return self._decoded.pixels(least)._replace(turned=orientation)
        image = self._decoded.pixels(turned_size(least, orientation)).image
        return Pixels(turn(image, orientation), None, orientation)

    def exif(self) -> Image.Exif:
        return self._decoded.exif()

    def xmp(self) -> bytes:
        return self._decoded.xmp()

    @cached_property
    def _decoded(self) -> Reader:
        check_size(*self.size())  # since even its tags can't be had without its pixels
        is_jpeg, header, data, profile, boxes = pillow_jxl.Decoder(num_threads=0)(self._content)
        if is_jpeg:
            return Jpeg(io.BytesIO(data))
        mode, size = header.mode.replace("F;16", "F"), (header.width, header.height)
        if mode == "LA":  # whose samples may have two bytes, the high one last
            depth = len(data) // (2 * header.width * header.height)
            data = data[depth - 1 :: depth]
        image = Image.frombytes(mode, size, data)
        image.info["icc_profile"] = profile
        for box in boxes:
            with suppress(Exception):
                kind, body = box.box_type, box.data
                if kind == b"brob":
                    kind, body = body[:4], imagecodecs.brotli_decode(body[4:], out=_MOST_METADATA)
                if kind == b"Exif" and (start := _EXIF_START.search(body)):
                    image.info["exif"] = body[start.start() :]
                elif kind == b"xml ":
                    image.info["xmp"] = body
        return Reader(image)
