"""What every format's reader gives, and the readers that need only Pillow.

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

MOST_TEXT = 2**27  # bytes of a PNG file's metadata, once it is inflated

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def turn(image: Image.Image, orientation: int) -> Image.Image:
    """Apply an EXIF orientation."""
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def turned_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation > 4 else size


class Pixels(NamedTuple):
    """A decoded image, whose `info` has its colour profile.

    `box` is the part that shows the picture, if not all does. `turned` is the EXIF orientation
    that the decoder has applied by itself.
    """

    image: Image.Image
    box: tuple[float, float, float, float] | None = None
    turned: int = 1


class Reader:
    """A picture whose size and tags can be had before its pixels. This one reads a PIL image."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image

    def size(self) -> Size:
        """Return the full width and height, the same way up as `pixels`."""
        return self._image.size

    def pixels(self, least: Size) -> Pixels:
        """Decode the picture: in full or, where that is quicker, at no less than `least`."""
        self._image.load()
        return Pixels(self._image)

    def exif(self) -> Image.Exif:
        return self._image.getexif()

    def xmp(self) -> bytes:
        return bytes(self._image.info.get("xmp") or b"")

    def orientation(self) -> int:
        """Return the EXIF orientation, 1 to 8, that makes the stored pixels upright."""
        with suppress(Exception):  # Any field can be of any type.
            if (found := int(self.exif().get(Base.Orientation, 1))) in range(1, 9):
                return found
        return 1

    def later_pages(self) -> int:
        return 0


class PillowFile(Reader):
    """A file that the Pillow class called `plugin` reads."""

    plugin: str

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        super().__init__(resolve_name(self.plugin)(stream))

    def pixels(self, least: Size) -> Pixels:
        drafted = self._image.draft(None, least)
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
    """Some phones put a video, or notes of their own, where the end marker belongs."""

    plugin = "PIL.JpegImagePlugin:JpegImageFile"
    _END = b"\xff\xd9"
    # The first marker that can't stand inside a scan, or among a progressive file's scans.
    _AFTER_SCAN = re.compile(rb"\xff[^\0\xff\xd0-\xd7]|\Z")
    _AFTER_SCANS = re.compile(rb"\xff[^\0\xff\xd0-\xd7\xc4\xda\xdd]|\Z")
    _FILLERS = (bytes(64), b"\xad\x5a" * 32)

    def pixels(self, least: Size) -> Pixels:
        start, progressive = self._stream.tell(), self._image.info.get("progressive")
        try:
            return super().pixels(least)
        except OSError:
            content = self._content()
            after = (self._AFTER_SCANS if progressive else self._AFTER_SCAN).search(content, start)
            assert after
            scans = content[: after.start()]
            # They are complete if what follows them changes no pixel. A progressive file's last
            # scans show only at full size.
            tried = None if progressive else least
            if len({self._digest(scans + x + self._END, tried) for x in self._FILLERS}) > 1:
                raise
        self._image = JpegImagePlugin.JpegImageFile(io.BytesIO(scans + self._END))
        return super().pixels(least)

    @staticmethod
    def _digest(content: bytes, size: Size | None) -> bytes:
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        image.draft(None, size)
        return sha256(image.tobytes()).digest()


class Png(PillowFile):
    plugin = "PIL.PngImagePlugin:PngImageFile"
    _LIMITS = ("MAX_TEXT_CHUNK", "MAX_TEXT_MEMORY")
    _raising = Lock()

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._with_room(self._open)

    def pixels(self, least: Size) -> Pixels:
        self._with_room(self._load)  # metadata may follow the pixels too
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

    def _with_room(self, step: Callable[[], Any]) -> None:
        """Take a step. If Pillow's limits on metadata stop it, raise them while it is retaken."""
        try:
            step()
            return
        except ValueError as error:
            if "MAX_TEXT" not in str(error):
                raise
        settings = vars(PngImagePlugin)
        with self._raising:
            before = {name: settings[name] for name in self._LIMITS}
            settings.update(dict.fromkeys(self._LIMITS, MOST_TEXT))
            try:
                self._open()
                step()
            except ValueError as error:
                if "MAX_TEXT" not in str(error):
                    raise
                raise PictureError(f"too large: over {MOST_TEXT >> 20} MiB of metadata") from None
            finally:
                settings.update(before)
