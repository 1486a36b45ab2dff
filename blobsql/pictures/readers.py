"""The `Reader` interface that every format has, and the readers that need only Pillow.

They use Pillow's classes directly, so that no file reaches a decoder for another format.
"""

import io
import re
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pkgutil import resolve_name
from threading import Lock
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from PIL import Image, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import Base

from blobsql.errors import PictureError

Size: TypeAlias = tuple[int, int]

MAX_PNG_TEXT = 2**27  # bytes of a PNG file's metadata, after decompression


class Pixels(NamedTuple):
    """A decoded image, whose `info` has its colour profile.

    `box` is the part of the image that holds the picture, if the decoder has padded it.
    `applied_orientation` is the EXIF orientation that the decoder has already applied.
    """

    image: Image.Image
    box: tuple[float, float, float, float] | None = None
    applied_orientation: int = 1


class Reader:
    """Gives a picture's size, tags and pixels. Only `pixels` needs to decode it.

    This base class wraps a PIL image. Each file format has a subclass.
    """

    def __init__(self, image: Image.Image) -> None:
        self._image = image

    def size(self) -> Size:
        """Return the full width and height, in the orientation of the result of `pixels`."""
        return self._image.size

    def pixels(self, min_size: Size) -> Pixels:
        """Decode the picture. Where that is quicker, it may be reduced as far as `min_size`."""
        self._image.load()
        return Pixels(self._image)

    def exif(self) -> Image.Exif:
        """Return the EXIF tags, which may be empty."""
        return self._image.getexif()

    def xmp(self) -> bytes:
        """Return the embedded XMP packet, which may be empty."""
        return bytes(self._image.info.get("xmp") or b"")

    def orientation(self) -> int:
        """Return the EXIF orientation, 1 to 8, that makes the stored pixels upright."""
        with suppress(Exception):  # Any field can be of any type.
            if (found := int(self.exif().get(Base.Orientation, 1))) in range(1, 9):
                return found
        return 1

    def later_pages(self) -> int:
        """Return how many pages the file has besides the one that is read."""
        return 0


class PillowFile(Reader):
    """Reads a file with one of Pillow's classes. A subclass names that class in `plugin`."""

    plugin: str

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        super().__init__(resolve_name(self.plugin)(stream))

    def pixels(self, min_size: Size) -> Pixels:
        drafted = self._image.draft(None, min_size)
        self._image.load()
        return Pixels(self._image, drafted[1] if drafted else None)

    def _content(self) -> bytes:
        self._stream.seek(0)
        return self._stream.read()


class WebP(PillowFile):
    plugin = "PIL.WebPImagePlugin:WebPImageFile"


class Gif(PillowFile):
    plugin = "PIL.GifImagePlugin:GifImageFile"


class Bmp(PillowFile):
    plugin = "PIL.BmpImagePlugin:BmpImageFile"


class Pnm(PillowFile):
    plugin = "PIL.PpmImagePlugin:PpmImageFile"


class Jpeg(PillowFile):
    """Reads a JPEG, even without an end marker: some phones put a video or other data there."""

    plugin = "PIL.JpegImagePlugin:JpegImageFile"
    _END = b"\xff\xd9"
    # These find the end of the pixel data: the first marker that can't be part of a scan, or
    # of a progressive file's series of scans.
    _AFTER_SCAN = re.compile(rb"\xff[^\0\xff\xd0-\xd7]|\Z")
    _AFTER_SCANS = re.compile(rb"\xff[^\0\xff\xd0-\xd7\xc4\xda\xdd]|\Z")
    _FILLERS = (bytes(64), b"\xad\x5a" * 32)

    def pixels(self, min_size: Size) -> Pixels:
        start, progressive = self._stream.tell(), self._image.info.get("progressive")
        try:
            return super().pixels(min_size)
        except OSError:
            content = self._content()
            after = (self._AFTER_SCANS if progressive else self._AFTER_SCAN).search(content, start)
            assert after
            scans = content[: after.start()]
            # The scans are complete if appending different filler gives the same pixels. A
            # progressive file is compared at full size, since its last scans add only fine detail.
            test_size = None if progressive else min_size
            if len({self._digest(scans + x + self._END, test_size) for x in self._FILLERS}) > 1:
                raise
        self._image = JpegImagePlugin.JpegImageFile(io.BytesIO(scans + self._END))
        return super().pixels(min_size)

    @staticmethod
    def _digest(content: bytes, size: Size | None) -> bytes:
        """Return a hash of the pixels that a JPEG file decodes to."""
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        image.draft(None, size)
        return sha256(image.tobytes()).digest()


class Png(PillowFile):
    """Reads a PNG, allowing more metadata than Pillow does by default."""

    plugin = "PIL.PngImagePlugin:PngImageFile"
    _LIMITS = ("MAX_TEXT_CHUNK", "MAX_TEXT_MEMORY")
    _limits_lock = Lock()

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._with_text_limit(self._open)

    def pixels(self, min_size: Size) -> Pixels:
        self._with_text_limit(self._load)  # metadata may follow the pixels too
        return Pixels(self._image)

    def exif(self) -> Image.Exif:
        return Image.Image.getexif(self._image)  # The plugin's own would decode the pixels.

    def _open(self) -> None:
        self._stream.seek(0)
        self._image = image = PngImagePlugin.PngImageFile(self._stream)
        if (key := image.info.get("transparency")) is None:
            return
        # Pillow scales pixels to 8 bits, but not the colour that stands for transparent.
        match image.tile[0].args:
            case "1":
                image.info["transparency"] = 0xFF if key else 0
            case "L;2":
                image.info["transparency"] = (key & 0b11) * 0x55
            case "L;4":
                image.info["transparency"] = (key & 0xF) * 0x11
            case "RGB;16B":
                image.info["transparency"] = tuple(value >> 8 for value in key)

    def _load(self) -> None:
        self._image.load()

    def _with_text_limit(self, step: Callable[[], Any]) -> None:
        """Run `step`. If it hits Pillow's limits on metadata, retry with them briefly raised."""
        try:
            step()
            return
        except ValueError as error:
            if "MAX_TEXT" not in str(error):
                raise
        settings = vars(PngImagePlugin)
        with self._limits_lock:
            before = {name: settings[name] for name in self._LIMITS}
            settings.update(dict.fromkeys(self._LIMITS, MAX_PNG_TEXT))
            try:
                self._open()
                step()
            except ValueError as error:
                if "MAX_TEXT" not in str(error):
                    raise
                raise PictureError(
                    f"too large: over {MAX_PNG_TEXT >> 20} MiB of metadata"
                ) from None
            finally:
                settings.update(before)
