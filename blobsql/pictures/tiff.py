"""Read TIFF files: the usual layouts with Pillow, and the others with tifffile."""

import logging
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from blobsql.errors import PictureError
from blobsql.model.arrays import Array, Bytes
from blobsql.pictures.orientation import oriented_size
from blobsql.pictures.readers import PillowFile, Pixels, Reader, Size

if TYPE_CHECKING:
    from tifffile import TiffPage

# The photometric interpretations, and the Pillow mode of each without alpha.
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB, _MOSAIC = 0, 1, 2, 3, 5, 6, 8, 32803
_MODES = {_WHITE_IS_ZERO: "L", _GREY: "L", _RGB: "RGB", _CMYK: "CMYK", _LAB: "LAB"}
_ALPHAS = {1: "a", 2: "A"}  # Pillow's band for each ExtraSamples code: premultiplied, or not
_PREVIEW, _MASK = 1, 4  # bits of a page's NewSubfileType
_MAX_BYTES = 2**32  # of decoded samples
_WHITE_PERCENTILE = 99  # the percentile of an HDR picture's values that becomes white
_QUIET = logging.NullHandler()  # keeps tifffile's warnings from being printed


def reader(stream: BinaryIO) -> Reader:
    """Return the reader for a file with TIFF's signature, which may be a camera's raw file."""
    pillow = None
    with suppress(SyntaxError):
        pillow = Tiff(stream)
    if pillow and pillow.is_plain():
        return pillow
    pages = _pages(stream)
    first = pages[0]
    full_pages = [x for x in (*pages, *(first.pages or ())) if _is_full_page(x) and x.imagewidth]
    # A raw file says that it is a DNG, or starts with the sensor's mosaic, or starts with a
    # camera's preview and has no full-size RGB page.
    starts_with_preview = Base.Make in first.tags and first not in full_pages[:1]
    if (
        Base.DNGVersion in first.tags
        or first.photometric == _MOSAIC
        or (starts_with_preview and not any(x.photometric == _RGB for x in full_pages))
    ):
        from blobsql.pictures.raw import Raw

        return Raw(stream)
    page = full_pages[0] if full_pages else first
    if pillow and page is first and page.photometric == _YCBCR:
        return pillow
    return DeepTiff(stream, page, max(len(full_pages) - 1, 0))


class Tiff(PillowFile):
    """Reads a TIFF with Pillow, which applies the EXIF orientation as it decodes."""

    plugin = "PIL.TiffImagePlugin:TiffImageFile"

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        self._tags: dict[int, Any] = dict(self._image.tag_v2)  # type: ignore[attr-defined]
        self._stored = self._tags[Base.ImageWidth], self._tags[Base.ImageLength]
        self._orientation = super().orientation()

    def is_plain(self) -> bool:
        """Return whether Pillow decodes this layout correctly, and it is no raw file's preview."""
        tags = self._tags
        return (
            max(tags.get(Base.BitsPerSample, [1])) <= 8
            and max(tags.get(Base.SampleFormat, [1])) == 1
            and (tags.get(Base.PlanarConfiguration, 1) == 1 or len(self._image.getbands()) == 1)
            and not tags.get(Base.NewSubfileType, 0) & _PREVIEW
            and Base.DNGVersion not in tags
        )

    def size(self) -> Size:
        return oriented_size(self._stored, self._orientation)

    def pixels(self, min_size: Size) -> Pixels:
        return super().pixels(min_size)._replace(applied_orientation=self._orientation)

    def orientation(self) -> int:
        return self._orientation

    def later_pages(self) -> int:
        if getattr(self._image, "is_animated", False):
            with suppress(Exception):
                return sum(map(_is_full_page, _pages(self._stream)[1:]))
        return 0


class DeepTiff(Reader):
    """Reads a page that Pillow can't, such as one of 16-bit colour or in separate planes."""

    def __init__(self, stream: BinaryIO, page: "TiffPage", later_pages: int) -> None:
        self._stream, self._page, self._later_pages = stream, page, later_pages

    def size(self) -> Size:
        return self._page.imagewidth, self._page.imagelength

    def pixels(self, min_size: Size) -> Pixels:
        page = self._page
        if page.photometric not in (*_MODES, _PALETTE):
            raise PictureError(f"a TIFF file in an unsupported colour space, {page.photometric:d}")
        if page.nbytes > _MAX_BYTES:
            raise PictureError(f"too large: over {_MAX_BYTES >> 30} GiB of samples")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        if page.photometric == _PALETTE:
            colours = (np.asarray(page.colormap).T >> 8).astype(np.uint8)
            image = Image.fromarray(colours[samples[..., 0]])
        else:
            image = self._to_image(samples)
        image.info["icc_profile"] = page.iccprofile
        return Pixels(image)

    def exif(self) -> Image.Exif:
        exif, file = Image.Exif(), self._page.parent
        exif.bigtiff, exif.endian = file.is_bigtiff, file.byteorder
        exif.load_from_fp(self._stream, file.pages.first.offset)
        return exif

    def xmp(self) -> bytes:
        return bytes(self.exif().get(Base.XMLPacket) or b"")

    def later_pages(self) -> int:
        return self._later_pages

    def _to_image(self, samples: Array) -> Image.Image:
        """Convert the page's samples, (rows, columns, channels), to an 8-bit image."""
        page = self._page
        mode = _MODES[page.photometric]
        count = Image.getmodebands(mode)
        to_bytes = partial(_to_bytes, bits=page.bitspersample, is_grey=mode == "L")
        bands = to_bytes(samples[..., :count])
        if page.photometric == _WHITE_IS_ZERO:
            bands = ~bands
        extra = page.extrasamples[0] if page.extrasamples else 2  # if unstated, plain alpha
        if mode in ("L", "RGB") and samples.shape[2] > count and extra in _ALPHAS:
            bands = np.dstack([bands, to_bytes(samples[..., count])])
            mode += _ALPHAS[extra]
        image = Image.frombytes(mode, self.size(), bands.tobytes())
        return image.convert(mode.upper()) if mode.endswith("a") else image


def _pages(stream: BinaryIO) -> "list[TiffPage]":
    import tifffile

    tifffile.logger().addHandler(_QUIET)
    stream.seek(0)
    # tifffile's modes for microscope files would load some pages without their tags.
    file = tifffile.TiffFile(stream, is_lsm=False, is_ndpi=False, is_scanimage=False)
    return [page.aspage() for page in file.pages]


def _is_full_page(page: "TiffPage") -> bool:
    """Return whether a page is a picture in its own right, not a preview or a mask."""
    return not page.subfiletype & (_PREVIEW | _MASK)


def _to_bytes(samples: Array, bits: int, is_grey: bool) -> Bytes:
    """Scale integer or float samples to 0..255."""
    if samples.dtype.kind == "u" and bits == 16 and not is_grey:
        return (samples >> 8).astype(np.uint8)
    values = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    white: float
    if samples.dtype.kind == "f":
        brightest = values.max() if is_grey else np.percentile(values[::4, ::4], _WHITE_PERCENTILE)
        white = max(1, float(brightest))
    elif samples.dtype.kind == "i" and values.min() < 0:
        values += 2 ** (bits - 1)
        white = 2**bits - 1
    else:  # Few files of 32 bits use more than 16 of them.
        white = max(2 ** min(bits - (samples.dtype.kind == "i"), 16) - 1, values.max())
    values *= 255 / white
    return values.clip(0, 255, out=values).round(out=values).astype(np.uint8)
