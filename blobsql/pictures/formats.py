"""The file formats that blobsql reads. No other decoder is ever given a file."""

import re
from typing import NamedTuple


class Format(NamedTuple):
    """A format: its files' endings, a pattern for their first bytes, and its Pillow class."""

    name: str
    suffixes: str
    signature: bytes
    reader: str


# fmt: off
# Most raw files begin as TIFF files do, and are told from them by their tags.
RAW = Format(
    "camera raw",
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef"
    " .raf .rw2 .rwl .sr2 .srf .srw",
    rb"II\*\0....(CR\x02|IIII)|....ftypcrx |II....HEAPCCDR|FUJIFILMCCD|IIR[OS]|MMOR|IIU\0|\0MRM",
    "blobsql.pictures.raw:RawFile",
)
FORMATS = (
    Format("JPEG", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8\xff",
           "PIL.JpegImagePlugin:JpegImageFile"),
    Format("PNG", ".png .apng", rb"\x89PNG", "PIL.PngImagePlugin:PngImageFile"),
    Format("TIFF", ".tif .tiff", rb"II[*+]\0|MM\0[*+]", "PIL.TiffImagePlugin:TiffImageFile"),
    Format("WebP", ".webp", rb"RIFF....WEBP", "PIL.WebPImagePlugin:WebPImageFile"),
    Format("GIF", ".gif", rb"GIF8[79]a", "PIL.GifImagePlugin:GifImageFile"),
    Format("BMP", ".bmp", rb"BM.{13}\0\0\0", "PIL.BmpImagePlugin:BmpImageFile"),
    Format("PNM", ".pnm .pbm .pgm .ppm", rb"P[1-6]\s", "PIL.PpmImagePlugin:PpmImageFile"),
    # AVIF is a kind of HEIF, and may say so first, so it is tried first.
    Format("AVIF", ".avif .avifs", rb"....ftyp(....)*?avi[fs]",
           "PIL.AvifImagePlugin:AvifImageFile"),
    Format("HEIC", ".heic .heif .hif", rb"....ftyp(he[iv][cxms]|mif1|msf1)",
           "pillow_heif:HeifImageFile"),
)
# fmt: on
SUFFIXES = frozenset(suffix for known in FORMATS for suffix in known.suffixes.split())
HEAD_SIZE = 48
OUR_MARK = "blobsql (a sheet or a crop)"  # the EXIF Software of the pictures that we draw


def identify(head: bytes) -> Format | None:
    """Return the format of a file whose first HEAD_SIZE bytes are `head`."""
    return next((known for known in FORMATS if re.match(known.signature, head, re.DOTALL)), None)
