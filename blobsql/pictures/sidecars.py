"""The files in which programs keep what they know of a photo: XMP, and Google Takeout's JSON."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from blobsql.pictures.formats import RAW

SUFFIXES = (".xmp", ".XMP", ".json")
LARGEST = 2**26  # bytes

_TAKEOUT_NAME = re.compile(r"(.*?)(?:-edited)?(\(\d+\))?(\.[^.]*)?", re.DOTALL)
_TAKEOUT_LONGEST = 46  # characters, after which it cuts a sidecar's name
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}RDF"
_PREFIXES = {
    "{http://ns.adobe.com/exif/1.0/": "exif",
    "{http://ns.adobe.com/photoshop/1.0/": "photoshop",
    "{http://ns.adobe.com/tiff/1.0/": "tiff",
    "{http://ns.adobe.com/xap/1.0/": "xmp",
}


class Notes(NamedTuple):
    """What a picture's sidecars say: XMP's properties, Takeout's record and the way up."""

    xmp: Mapping[str, str] = {}
    takeout: Mapping[str, Any] = {}
    orientation: int | None = None


def names(name: str) -> list[str]:
    """Return the names that a picture's sidecars may have, the surest first."""
    stem = name.rpartition(".")[0] or name
    found = [f"{name}.xmp", f"{stem}.xmp"]
    originals = [(name, "")]
    if "(" in name or "-edited" in name:
        # Takeout describes both a(1).jpg and a-edited(1).jpg in a.jpg(1).json.
        parts = _TAKEOUT_NAME.fullmatch(name)
        assert parts
        originals.append((parts[1] + (parts[3] or ""), parts[2] or ""))
    for original, number in originals:
        for described in (f"{original}.supplemental-metadata", original):
            found.append(f"{described[:_TAKEOUT_LONGEST]}{number}.json")
    return list(dict.fromkeys([*found, f"{stem}.json"]))


def beside(path: str) -> list[str]:
    """Return the paths of a file's sidecars, without listing its folder."""
    name = os.path.basename(path)
    prefix, found = path.removesuffix(name), []
    for sidecar in names(name):
        spellings = [sidecar, sidecar[:-3] + "XMP"] if sidecar.endswith(".xmp") else [sidecar]
        found += [prefix + x for x in spellings if os.access(prefix + x, os.F_OK)][:1]
    return found


def load(path: str) -> bytes:
    """Return a sidecar's content, or none if it can't be read."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read() if os.fstat(file.fileno()).st_size <= LARGEST else b""
    return b""


def notes(picture: str, contents: Iterable[tuple[str, bytes]]) -> Notes:
    """Read a picture's sidecars, each given with its path. A damaged one says nothing."""
    xmp: dict[str, str] = {}
    takeout: dict[str, Any] = {}
    for path, content in contents:
        if path.endswith(".json"):
            with suppress(ValueError, RecursionError):
                if isinstance(record := json.loads(content), dict) and "photoTakenTime" in record:
                    takeout = record | takeout
        elif stated := properties(content):
            if "tiff:Orientation" in stated and _is_a_raw_files(path, picture):
                del stated["tiff:Orientation"]  # What was developed from that is upright already.
            xmp = stated | xmp
    turn = xmp.get("tiff:Orientation", "")
    return Notes(xmp, takeout, int(turn) if re.fullmatch("[1-8]", turn) else None)


def orientation_beside(path: str) -> int | None:
    return notes(path, ((x, load(x)) for x in beside(path) if x[-5:] != ".json")).orientation


def properties(packet: bytes) -> dict[str, str]:
    """Return an XMP packet's simple properties, by names such as exif:DateTimeOriginal."""
    from xml.etree import ElementTree

    found: dict[str, str] = {}
    with suppress(ElementTree.ParseError, ValueError, LookupError):
        for rdf in ElementTree.fromstring(packet.lstrip()).iter(_RDF):
            for description in rdf:
                for tag, text in [*description.items(), *((x.tag, x.text) for x in description)]:
                    space, _, name = tag.partition("}")
                    if space in _PREFIXES and text and text.strip():
                        found.setdefault(f"{_PREFIXES[space]}:{name}", text.strip())
    return found


def _is_a_raw_files(sidecar: str, picture: str) -> bool:
    """Return whether a sidecar such as a.xmp belongs to a raw file other than this picture."""
    suffixes = [*RAW.suffixes.split(), *RAW.suffixes.upper().split()]
    stem = os.path.splitext(sidecar)[0]
    return not picture.endswith(tuple(suffixes)) and any(os.path.exists(stem + x) for x in suffixes)
