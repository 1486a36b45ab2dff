"""The file formats that blobsql reads. No other decoder is ever given a file."""

import re
from typing import NamedTuple


class Format(NamedTuple):
    """A picture format. `signature` is a regular expression for a file's first bytes.

    `suffixes` are its extensions, separated by spaces. `reader` names a callable in this package
    that makes a `Reader` from a stream; its module is imported only when a file needs it.
    """

    name: str
    suffixes: str
    signature: bytes
    reader: str


# fmt: off
# Most raw files have TIFF's signature. `tiff.reader` recognises those by their tags.
RAW = Format(
    "camera raw",
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef"
    " .raf .rw2 .rwl .sr2 .srf .srw",
    rb"II\*\0....(CR\x02|IIII)|....ftypcrx |II....HEAPCCDR|FUJIFILMCCD|IIR[OS]\x08|MMOR\0|IIU\0"
    rb"|\0MRM",
    "raw:Raw",
)
HEIC = Format("HEIC", ".heic .heif .hif", rb"....ftyp(he[iv][cxms]|mif1|msf1)", "heif:Heic")
FORMATS = (
    Format("JPEG", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8\xff", "readers:Jpeg"),
    Format("PNG", ".png .apng", rb"\x89PNG", "readers:Png"),
    RAW,
    Format("TIFF", ".tif .tiff", rb"II[*+]\0|MM\0[*+]", "tiff:reader"),
    Format("WebP", ".webp", rb"RIFF....WEBP", "readers:WebP"),
    Format("GIF", ".gif", rb"GIF8[79]a", "readers:Gif"),
    Format("BMP", ".bmp", rb"BM.{13}\0\0\0", "readers:Bmp"),
    Format("PNM", ".pnm .pbm .pgm .ppm", rb"P[1-6]\s", "readers:Pnm"),
    # An AVIF file may also match HEIC's signature, so AVIF comes first.
    Format("AVIF", ".avif .avifs", rb"....ftyp(....)*?avi[fs]", "heif:Avif"),
    HEIC,
    Format("JPEG XL", ".jxl", rb"\xff\x0a|\0\0\0\x0cJXL ", "jpegxl:JpegXl"),
)
# fmt: on
SUFFIXES = frozenset(suffix for known in FORMATS for suffix in known.suffixes.split())
HEAD_SIZE = 48
OUR_MARK = "blobsql (a sheet or a crop)"  # the EXIF Software tag of the pictures that we write


def identify(head: bytes) -> Format | None:
    """Return the format of a file whose first HEAD_SIZE bytes are `head`."""
    return next((known for known in FORMATS if re.match(known.signature, head, re.DOTALL)), None)
