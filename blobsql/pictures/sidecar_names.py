"""Which files of a folder are a picture's sidecars.

An XMP sidecar is named after its picture. Google Takeout's names are less regular:

- `a.jpg` is described by `a.jpg.supplemental-metadata.json`, or in older exports by `a.jpg.json`.
- A second picture of that name becomes `a(1).jpg`, and its sidecar `a.jpg(1).json`.
- An edit, such as `a-edited.jpg`, has no sidecar of its own. The word is in the account's language.
- A sidecar's name is truncated to 46 characters and a picture's to 51, before they are numbered.
  Pictures whose names start alike can then be told apart only by the title inside each sidecar.
"""

import re
from collections.abc import Callable, Iterator
from itertools import count, islice
from os.path import splitext
from typing import NamedTuple
from unicodedata import normalize

SUFFIXES = (".xmp", ".XMP", ".json")
# Part of the version of every file that has sidecars. Raise it when sidecars come to be read
# differently, so that the next ingest reads them again and corrects what is stored.
RULES_VERSION = "2"

_MAX_SIDECAR_NAME = 46  # characters, without the number and ".json"
_MAX_PICTURE_NAME = 51  # characters, with the extension but without the number
_NUMBERED = re.compile(r"(.*)\(([1-9]\d{0,3})\)", re.DOTALL)
# Any word after a name with a digit, as cameras give, may mean "edited". After other names only
# known words do, so that beach-sunset.jpg doesn't pass for an edit of beach.jpg.
_EDITED = (
    "edited|bearbeitet|bewerkt|editado|editat|edytowane|ha editado|modificato|modifié|編集済み"
)
_EDIT = re.compile(rf"(.*)-(?:{_EDITED})|(.*\d.*)-[^\d.()_-]*", re.DOTALL | re.IGNORECASE)


class Folder(NamedTuple):
    """How to look into the folder that holds a picture.

    `find` returns a file's name as it is spelt there, or None if there is no such file. `title`
    returns the title in a Takeout sidecar, or None if it has none.
    """

    find: Callable[[str], str | None]
    title: Callable[[str], str | None]


def sidecars_of(picture: str, folder: Folder) -> list[str]:
    """Return the names of a picture's sidecars, the most specific first.

    A picture with a long name and no Takeout sidecar of its own gets the one that has its truncated
    name. `describes_another` rejects that, so the picture is stored without any date from it.
    """
    takeout = _own_takeout_sidecars(picture, folder)
    if not takeout and (shared := _shared_name(picture)) and (found := folder.find(shared)):
        takeout = [found]
    return xmp_sidecars_of(picture, folder) + takeout


def describes_another(sidecar: str, title: str | None, picture: str) -> bool:
    """Return whether a Takeout sidecar has a picture's truncated name, but is another picture's."""
    if normalize("NFC", sidecar).lower() != _shared_name(picture).lower():
        return False
    alone = Folder(lambda x: x if x == _shared_name(picture) else None, lambda _: title)
    return not _own_takeout_sidecars(picture, alone)


def xmp_sidecars_of(picture: str, folder: Folder) -> list[str]:
    """Return the names of a picture's XMP sidecars, the most specific first."""
    names = dict.fromkeys([f"{picture}.xmp", f"{splitext(picture)[0]}.xmp"])
    return [found for name in names if (found := folder.find(name))]


def _shared_name(picture: str) -> str:
    """Return the sidecar name that all pictures whose long names start alike share, or else ""."""
    stem = splitext(normalize("NFC", picture))[0]
    return _takeout_name(stem, 0) if len(stem) >= _MAX_SIDECAR_NAME else ""


def _own_takeout_sidecars(picture: str, folder: Folder) -> list[str]:
    stem, extension = splitext(normalize("NFC", picture))  # macOS may have decomposed its accents
    readings = (_takeout_sidecars(x, extension, n, folder) for x, n in _takeout_originals(stem))
    return next(filter(None, readings), [])


def _takeout_originals(stem: str) -> Iterator[tuple[str, int]]:
    """Yield each stem and number from which Takeout could have made `stem`, the likeliest first."""
    readings = list(_with_and_without_number(stem))
    yield from readings
    unnumbered, number = readings[-1]
    if edit := _EDIT.fullmatch(unnumbered):
        original = edit[1] or edit[2] or ""
        yield from [(original, number)] if number else _with_and_without_number(original)


def _with_and_without_number(stem: str) -> Iterator[tuple[str, int]]:
    """The (1) of `a(1)` may be Takeout's, or may have been part of the uploaded name."""
    numbered = _NUMBERED.fullmatch(stem)
    if not numbered or len(numbered[1]) < _MAX_SIDECAR_NAME:
        yield stem, 0
    if numbered:
        yield numbered[1], int(numbered[2])


def _takeout_sidecars(stem: str, extension: str, number: int, folder: Folder) -> list[str]:
    """Return the sidecars of the `number`th repeat of a picture's name."""
    name = stem + extension
    if len(stem) < _MAX_SIDECAR_NAME:
        names = (_takeout_name(x, number) for x in (f"{name}.supplemental-metadata", name, stem))
        return [found for x in dict.fromkeys(names) if (found := folder.find(x))]
    # Sidecars whose truncated names collide are numbered together, whatever their pictures are
    # called. One that is missing, as when an export has several parts, may have been this name's.
    colliding = (folder.find(_takeout_name(name, n)) for n in count())
    own = (x for x in colliding if x is None or _fits_title(stem, extension, folder.title(x)))
    found = next(islice(own, number, None))
    return [found] if found else []


def _takeout_name(described: str, number: int) -> str:
    return described[:_MAX_SIDECAR_NAME] + (f"({number})" if number else "") + ".json"


def _fits_title(stem: str, extension: str, title: str | None) -> bool:
    """Return whether a picture with a long name could be the one uploaded as `title`."""
    if title is None:
        return True
    rest = _truncated_part(stem)
    if len(stem + extension) >= _MAX_PICTURE_NAME:
        return _truncated_part(title).startswith(rest)
    return rest in (_truncated_part(title), _truncated_part(splitext(title)[0]))


def _truncated_part(name: str) -> str:
    """Return the end of a name that its sidecar's name lacks. Takeout replaces some punctuation."""
    return re.sub(r"[^\w.]", "_", normalize("NFC", name)[_MAX_SIDECAR_NAME:].lower())
