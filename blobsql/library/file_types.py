"""Rules that tell photos from a folder's other files by their names, and find their sidecars."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection
from functools import cache
from unicodedata import normalize

from blobsql.pictures import sidecar_names, sidecars
from blobsql.pictures.formats import RAW, SUFFIXES

# The reasons for skipping a file or folder, as the ingest's report words them.
HIDDEN = "hidden files and folders"
COPIES = "folders of previews, snapshots or deleted files"
SIDECARS = "sidecars, notes and backups"
LABELS = "label files, which are read only with --coco or --yolo (convert VOC's first)"
PAIRED = "raw files beside their JPEG or HEIC"
OURS = "blobsql's own sheets and crops"
PAGES = "later pages"
OTHERS = "other files"

# Where programs keep copies of photos. Each pattern fits a folder's name, or the end of its path.
_COPY_FOLDERS = (
    r"\$(RECYCLE\.BIN|Recycle\.Bin)|RECYCLER|System Volume Information|lost\+found",
    r"__MACOSX|Network Trash Folder|Backups\.backupdb|iPod Photo Cache",
    r"@eaDir|#recycle|#snapshot|@sharesnap|@sharebin|@SynologyDrive",  # Synology
    r"@Recycle|@Recently-Snapshot|@__thumb|@Transcode",  # QNAP
    r"~snapshot|@GMT-[\d.-]+|timeshift/snapshots",  # NetApp, Samba, Timeshift
    r"appdata_\w+/preview|files_trashbin|files_versions",  # Nextcloud
    r"[^/]*\.lrdata|CaptureOne/Cache|M4ROOT/THMBNL",  # Lightroom, Capture One, Sony's cards
    # All of a library of Photos, Aperture, iPhoto, Lightroom or Capture One but its originals.
    r"([^/]*\.((migrated)?(photos?|ap)library|lrlibrary/[^/]+|cocatalog)|iPhoto Library)"
    r"/(?!([Oo]riginals|Masters)$)[^/]+",
)
_COPY_FOLDER = re.compile(rf"(^|/)({'|'.join(_COPY_FOLDERS)})$")
_CACHE_MARKERS = ("CACHEDIR.TAG", ".ppstorage")  # the common one, and PhotoPrism's
_IMMICH_MARKER, _IMMICH_PREVIEWS = ".immich", "/thumbs"

# Files with these suffixes are skipped even if their content is a picture.
_SIDECARS = ".thm .xmp .aae .pp3 .dop .cot .lrprev .json .xml .txt .md .csv .db .ini"
_UNFINISHED = ".bak .tmp .part .crdownload"
_SIDECAR_SUFFIXES = frozenset(f"{_SIDECARS} {_UNFINISHED}".split())
_BACKUPS = ("~", "_original")  # as editors and exiftool leave them
_RAW_SUFFIXES = frozenset(RAW.suffixes.split())
ALWAYS_TAKEN = SUFFIXES - _RAW_SUFFIXES
_DEVELOPED = (".jpg", ".jpeg", ".heic", ".heif", ".hif")  # what a camera saves beside a raw file
# What the start of a label file holds: a YOLO row or set, VOC or CVAT, and COCO, LabelMe or
# Label Studio.
_LABEL_MARKS = {
    ".txt": rb"\A\s*(#.*\n\s*)*\S+([ \t,;]+-?[\d.][\d.eE+-]*){4}",
    ".yaml": rb"(?m)^(names|nc|train):",
    ".xml": rb"<annotations?[\s>]",
    ".json": rb'"(annotations|categories|licenses|shapes|image_id|file_name)"\s*:',
}
_LABEL_MARKS[".yml"] = _LABEL_MARKS[".yaml"]
_LABEL_HEAD = 4096  # bytes
_LABEL_NAME = re.compile(
    r"(?i)(^|/)(labels|annotations)/|(^|/)data\.yaml$|(coco|instances).*\.json$"
)
_PLAIN_SUFFIX = re.compile(r"\.[a-z][a-z\d]{0,4}")


def is_copies_folder(folder: str) -> bool:
    """Return whether a path, with forward slashes, is a folder of previews, backups or trash."""
    return _COPY_FOLDER.search(folder) is not None


def is_cache(folder: str, names: Collection[str]) -> bool:
    """Return whether the `names` in a folder include a file that marks it as a program's cache."""
    of_immich = folder.endswith(_IMMICH_PREVIEWS) and _IMMICH_MARKER in names
    return of_immich or any(marker in names for marker in _CACHE_MARKERS)


def suffix_of(name: str) -> str:
    """Return a file name's extension in lower case, with its dot, or "" if it has none."""
    return name[name.rfind(".") :].lower() if "." in name else ""


def reason_for_suffix(suffix: str) -> str:
    """Return the reason to report for skipping a file that is no picture, such as ".pdf files"."""
    return f"{suffix} files" if _PLAIN_SUFFIX.fullmatch(suffix) else OTHERS


def holds_labels(path: str) -> bool:
    """Return whether a local file's suffix and first bytes are those of a label file."""
    if (mark := _LABEL_MARKS.get(suffix_of(path))) is None:
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(_LABEL_HEAD)
    except OSError:
        return False
    return re.search(mark, head.removeprefix(BOM_UTF8).replace(b"\0", b"")) is not None


def is_named_as_labels(path: str) -> bool:
    """Return whether a path, with forward slashes, is one that label files usually have."""
    return suffix_of(path) in _LABEL_MARKS and _LABEL_NAME.search(path) is not None


class Listing:
    """The file names in one folder, for the rules that depend on a file's neighbours.

    `read` returns the content of the file with a given name. It is called only for the few sidecars
    whose names don't tell which picture they describe.
    """

    def __init__(self, names: Collection[str], read: Callable[[str], bytes]) -> None:
        self._names = names
        self._developed_shots: set[str] | None = None
        self.sidecars = {name for name in names if name.endswith(sidecar_names.SUFFIXES)}
        self._by_folded_name = {_folded(name): name for name in sorted(self.sidecars)}
        self._title = cache(lambda name: sidecars.takeout_title(read(name)))

    def reason_to_skip(self, name: str, suffix: str) -> str | None:
        """Return why a file is skipped by its name alone, or None if it may be a picture."""
        if suffix in _RAW_SUFFIXES:
            if self._developed_shots is None:
                self._developed_shots = {
                    _shot_name(x) for x in self._names if x.lower().endswith(_DEVELOPED)
                }
            return PAIRED if _shot_name(name) in self._developed_shots else None
        return SIDECARS if suffix in _SIDECAR_SUFFIXES or name.endswith(_BACKUPS) else None

    def sidecars_of(self, name: str) -> list[str]:
        """Return the names of the sidecars in this folder that belong to a picture."""
        return sidecar_names.sidecars_of(name, sidecar_names.Folder(self._find, self._title))

    def _find(self, sidecar: str) -> str | None:
        return sidecar if sidecar in self.sidecars else self._by_folded_name.get(_folded(sidecar))


def _folded(name: str) -> str:
    return normalize("NFC", name).lower()


def _shot_name(name: str) -> str:
    """Return what a raw file's name shares with its JPEG's. Pixel phones add .RAW-01 and so on."""
    return name.lower().rpartition(".")[0].partition(".raw-")[0]
