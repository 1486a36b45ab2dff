"""Read sidecars, the files that hold a photo's metadata beside it: XMP, and Takeout's JSON."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from unicodedata import normalize

from blobsql.pictures import sidecar_names
from blobsql.pictures.formats import HEIC, RAW

MAX_BYTES = 2**26
OWN_ORIENTATION = 0  # a sidecar states an orientation, but that of another version of the photo

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}RDF"
_PREFIXES = {
    "{adobe:ns:meta/": "x",
    "{http://ns.adobe.com/exif/1.0/": "exif",
    "{http://ns.adobe.com/photoshop/1.0/": "photoshop",
    "{http://ns.adobe.com/tiff/1.0/": "tiff",
    "{http://ns.adobe.com/xap/1.0/": "xmp",
}
# The names that Apple Photos, icloudpd and osxphotos give to a rendered edit.
_RENDERED_EDIT = re.compile(r"^IMG_E\d|^FullSizeRender|[-_](adjusted|edited)\b", re.IGNORECASE)


class SidecarData(NamedTuple):
    """What a picture's sidecars say.

    `xmp` has the XMP properties, and `takeout` is Takeout's record. `orientation` is the EXIF
    orientation that replaces the file's own, or OWN_ORIENTATION, or None if no sidecar states one.
    """

    xmp: Mapping[str, str] = {}
    takeout: Mapping[str, Any] = {}
    orientation: int | None = None


def beside(path: str) -> list[str]:
    """Return the paths of a local file's sidecars, without listing its folder."""
    prefix, name, folder = _locate(path)
    return [prefix + x for x in sidecar_names.sidecars_of(name, folder)]


def orientation_beside(path: str) -> int | None:
    """Return the orientation that a local file's XMP sidecars give it, as in `SidecarData`."""
    prefix, name, folder = _locate(path)
    paths = (prefix + x for x in sidecar_names.xmp_sidecars_of(name, folder))
    return parse(path, ((x, load(x)) for x in paths)).orientation


def load(path: str) -> bytes:
    """Return a local sidecar's content. It is empty if the file is unreadable or too large."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read() if os.fstat(file.fileno()).st_size <= MAX_BYTES else b""
    return b""


def parse(picture: str, contents: Iterable[tuple[str, bytes]]) -> SidecarData:
    """Parse the sidecars of the picture at a path. Each is given as its path and its content.

    Where they disagree, the earlier one counts. A damaged one is ignored.
    """
    xmp: dict[str, str] = {}
    takeout: dict[str, Any] = {}
    orientation = None
    for path, content in contents:
        if (name := _file_name(path)).endswith(".json"):
            if not sidecar_names.describes_another(
                name, takeout_title(content), _file_name(picture)
            ):
                takeout = _takeout_record(content) | takeout
            continue
        stated = xmp_properties(content)
        xmp = stated | xmp
        if not orientation and re.fullmatch("[1-8]", code := stated.get("tiff:Orientation", "")):
            orientation = OWN_ORIENTATION if _is_of_original(stated, path, picture) else int(code)
    return SidecarData(xmp, takeout, orientation)


def takeout_title(content: bytes) -> str | None:
    """Return the name under which a Takeout sidecar's picture was uploaded, if it says."""
    title = _takeout_record(content).get("title")
    return title if isinstance(title, str) and title else None


def xmp_properties(packet: bytes) -> dict[str, str]:
    """Return an XMP packet's simple properties, by names such as exif:DateTimeOriginal."""
    from xml.etree import ElementTree

    found: dict[str, str] = {}
    with suppress(ElementTree.ParseError, ValueError, LookupError):
        root = ElementTree.fromstring(packet.lstrip())
        fields: list[tuple[str, str | None]] = [*root.items()]
        for rdf in root.iter(_RDF):
            for description in rdf:  # A property may be an attribute or an element.
                fields += [*description.items(), *((x.tag, x.text) for x in description)]
        for tag, text in fields:
            namespace, _, name = tag.partition("}")
            if namespace in _PREFIXES and text and text.strip():
                found.setdefault(f"{_PREFIXES[namespace]}:{name}", text.strip())
    return found


def _takeout_record(content: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(content), dict) and "photoTakenTime" in record:
            return record
    return {}


def _file_name(path: str) -> str:
    """Return the name in a path or URL. That of zip://a.jpg::photos.zip is a.jpg."""
    return os.path.basename(re.sub(r"(://.*?)::.*", r"\1", path))


def _locate(path: str) -> tuple[str, str, sidecar_names.Folder]:
    """Split a local path into its folder's prefix and its name, and add a view of that folder."""
    name = os.path.basename(path)
    prefix = path.removesuffix(name)

    def find(sidecar: str) -> str | None:
        variant = sidecar[:-3] + "XMP" if sidecar.endswith(".xmp") else normalize("NFD", sidecar)
        spellings = dict.fromkeys([sidecar, variant])
        return next((x for x in spellings if os.access(prefix + x, os.F_OK)), None)

    return prefix, name, sidecar_names.Folder(find, lambda x: takeout_title(load(prefix + x)))


def _is_of_original(xmp: Mapping[str, str], sidecar: str, picture: str) -> bool:
    """Return whether a sidecar's orientation is that of an original from which `picture` was made.

    An edit or a converted copy is already upright, or has a correct orientation of its own.
    """
    writer = xmp.get("x:xmptk", "")
    if writer.startswith("icloudpd"):  # It writes the same sidecar beside every version.
        return True
    # In digiKam, which writes with Exiv2, a user may really have rotated the edit.
    if _RENDERED_EDIT.search(_file_name(picture)) and "Exiv2" not in writer:
        return True

    # a.xmp is shared by a.jpg and by the raw or HEIC file that it was converted from.
    extension = os.path.splitext(_file_name(picture))[1].lower()
    if meant_for := xmp.get("photoshop:SidecarForExtension"):
        return f".{meant_for.lower()}" != extension
    if extension in RAW.suffixes.split():
        return False
    stem = os.path.splitext(sidecar)[0]
    originals = {*RAW.suffixes.split(), *HEIC.suffixes.split()} - {extension}
    return any(os.path.exists(stem + x) or os.path.exists(stem + x.upper()) for x in originals)
