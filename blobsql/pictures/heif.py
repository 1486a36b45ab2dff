"""Read HEIC and AVIF files, which share the HEIF container and its colour tags."""

import io
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from PIL import Image
from PIL.ExifTags import IFD, Base

from blobsql.pictures.readers import PillowFile, Pixels, Size

_ROTATION_BOXES = (b"\0\0\0\x09irot", b"\0\0\0\x09imir")


class Avif(PillowFile):
    """Reads an AVIF with Pillow, or with imagecodecs if it is too large for Pillow."""

    plugin = "PIL.AvifImagePlugin:AvifImageFile"

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        # Pillow doesn't give the colour tags. libheif does, with no need to decode anything.
        with suppress(Exception):
            self._image.info["nclx_profile"] = self._header()["nclx_profile"]

    def pixels(self, min_size: Size) -> Pixels:
        width, height = self.size()
        if Image.MAX_IMAGE_PIXELS is None or width * height <= Image.MAX_IMAGE_PIXELS // 2:
            return super().pixels(min_size)
        # Pillow's decoder stops at half of that setting: 45 megapixels, by default.
        import imagecodecs

        samples = imagecodecs.avif_decode(self._content(), index=0)
        if samples.dtype != np.uint8:
            samples = (samples >> (self._header()["bit_depth"] - 8)).astype(np.uint8)
        image = Image.fromarray(samples)
        image.info = self._image.info
        return Pixels(image)

    def _header(self) -> dict[str, Any]:
        """Return what libheif reads from the container, such as the bit depth."""
        return dict(
            pillow_heif.open_heif(io.BytesIO(self._content()), convert_hdr_to_8bit=False).info
        )


class Heic(PillowFile):
    """Reads a HEIC. libheif applies the container's rotation; without one, EXIF's is used."""

    plugin = "pillow_heif:HeifImageFile"

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        self._exif_orientation = self._image.info.get("original_orientation") or 1
        is_applied = self._exif_orientation != 1 and self._is_upright()
        self._applied = self._exif_orientation if is_applied else 1

    def pixels(self, min_size: Size) -> Pixels:
        return super().pixels(min_size)._replace(applied_orientation=self._applied)

    def orientation(self) -> int:
        return self._exif_orientation if self._exif_orientation in range(1, 9) else 1

    def later_pages(self) -> int:
        return int(getattr(self._image, "n_frames", 1)) - 1

    def _is_upright(self) -> bool:
        """Return whether the decoded pixels already have the EXIF orientation applied.

        They do if the container rotates them, or if a converter did and left the tag behind.
        """
        content, (width, height) = self._content(), self.size()
        with suppress(Exception):
            details = self.exif().get_ifd(IFD.Exif)
            if width == details[Base.ExifImageHeight] != height == details[Base.ExifImageWidth]:
                return True
        return any(box in content for box in _ROTATION_BOXES)
