"""Turn what a caller gives to ingest (paths, URLs, bytes, rows) into one item for each picture."""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b, file_digest, sha256
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from blobsql import paths
from blobsql.errors import PictureError, UsageError
from blobsql.library import folder_walk, urls
from blobsql.library.folder_walk import Found, Skipped, Unreadable
from blobsql.text import quoted, storable, to_json

if TYPE_CHECKING:
    from blobsql.library.supplied_regions import Supplied
    from blobsql.model.arrays import Array
    from blobsql.model.image import StoredImage
    from blobsql.model.region import Region
    from blobsql.pictures.decoding import Readable
    from blobsql.store.image_reads import BlobRow, ImageRow
    from blobsql.store.image_writes import Description

LONGEST_KEY = 2000  # bytes; a B-tree entry holds 2,700
LARGEST_FILE = 2**31  # bytes
NO_PICTURE = "there is no picture"
_SELECT = "select:"


@dataclass(frozen=True, eq=False)
class Source:
    """A picture or a folder to ingest, with a `key` of yours and `meta` to store as JSON.

    The key of a file is otherwise its path, and that of other data its hash. `regions` are used in
    place of the segmenter's, as are those of `labels`: a label map, or the path of its PNG.
    """

    data: "Readable"
    key: str | int | None = None
    meta: Mapping[str, Any] | None = None
    labels: "Array | str | os.PathLike[str] | None" = None
    regions: "Iterable[Region] | Supplied | None" = None


@dataclass(frozen=True, eq=False)
class Stamped(Source):
    """A source with its own `stamp`, such as a row's version, in place of one from its content."""

    stamp: int = 0


class Item(NamedTuple):
    """A picture to ingest, before it has been read.

    `stamp` is a hash of all that could change, such as a file's size and times: an item whose stamp
    is stored needs no work. A file has a `path` (as stored), and its `data` is where to open it.
    Data in memory has its hash in `digest`.
    """

    key: str
    stamp: int
    data: Any
    size: int
    path: str | None = None
    modified: int | None = None
    meta: str = "{}"
    regions: "Supplied | None" = None
    digest: bytes | None = None
    found: Found | None = None
    orientation: int | None = None
    origin: str | None = None
    place: int = 0  # in the input
    previous: "ImageRow | None" = None  # the key's image, when the item was given to a worker
    previous_picture: "StoredImage | None" = None  # the same, if its regions may have to be kept
    previous_blobs: "Sequence[BlobRow] | None" = None  # its blobs, if they may be the new regions

    @property
    def is_file(self) -> bool:
        """Whether its key is its path, rather than a key that the user chose."""
        return self.key == self.path

    @property
    def sidecars(self) -> Sequence[str]:
        return self.found.sidecars if self.found else ()

    @property
    def regions_hash(self) -> int:
        """The hash of its supplied regions, or 0 if it has none."""
        return stamp_of(self.regions.digest) if self.regions else 0


class Content(NamedTuple):
    """What has been read of an item: its hash, then its decoded picture, then its description.

    `regions` is the hash of the supplied regions that it is described by, or 0. `checksum` is the
    hash of its thumbnail, and `meta` the JSON of the date, camera and place that its file gives.

    Regions from an annotation file come with the text of their `record`, and with the reasons why
    any were `rejected`. If they equal the stored ones, `same_as` is the hash that those have.
    """

    size: int
    digest: bytes
    regions: int = 0
    thumbnail: bytes | None = None
    checksum: bytes | None = None
    width: int = 0
    height: int = 0
    meta: str = "{}"
    later_pages: int = 0
    description: "Description | None" = None
    record: str | None = None
    rejected: Sequence[str] = ()
    same_as: int = 0


class Unread(NamedTuple):
    """A row whose stamp is stored already, so that its picture was not fetched."""

    key: str
    stamp: int
    origin: str
    image_id: int


class Origin(NamedTuple):
    """A folder or a SELECT. In a stream of entries, it comes just before its own pictures."""

    name: str

    @classmethod
    def of_folder(cls, folder: "str | os.PathLike[str]") -> "Origin":
        return cls(paths.to_text(paths.absolute(folder)))

    @property
    def is_folder(self) -> bool:
        return not self.name.startswith(_SELECT)


class Failure(NamedTuple):
    """What was not ingested, by its path or else its key, and why."""

    path: str
    reason: str


Entry: TypeAlias = Item | Unread | Origin | Failure | Skipped
Ingestible: TypeAlias = "Source | Readable | Entry"
_READY = (Unread, Source, Item, Origin, Failure, Skipped)
# From an origin to the ids of its stored images, by stamp.
StoredStamps: TypeAlias = Callable[[str], Mapping[int, int]]


class Feed(ABC):
    """A stream of sources, such as a SELECT's rows, that can avoid fetching the stored ones."""

    @abstractmethod
    def entries(self, stored: StoredStamps) -> Generator[Origin | Source | Unread]: ...


def items(
    given: "Ingestible | Iterable[Ingestible]", stored: StoredStamps = lambda _: {}
) -> Generator[Entry]:
    """Yield an item for each picture given, or found in a folder given, in order."""
    seen: dict[int, int] = {}  # the caller's keys, hashed, with their stamps
    given, origin = given.entries(stored) if isinstance(given, Feed) else given, None
    try:
        for source in _as_sources(given):
            if not isinstance(source, Source):
                origin = source.name if isinstance(source, Origin) else origin
                yield _unless_key_repeats(source, seen) if isinstance(source, Unread) else source
                continue
            try:
                if urls.is_url(source.data):
                    found = _objects(source, str(source.data), origin)
                elif isinstance(source.data, str | os.PathLike):
                    found = _files(source, os.fspath(source.data), origin)
                else:
                    found = iter([_in_memory(source, origin)])
                if isinstance(source, Stamped):
                    found = _with_stamp(found, source.stamp)
                plain = source.key is None and not source.meta
                yield from found if plain else (_unless_key_repeats(x, seen) for x in found)
            except (OSError, ValueError) as error:  # such as a closed file, or our own
                yield Failure(_name(source), reason(error))
    finally:
        if isinstance(given, Generator):
            given.close()  # or one of rows would keep its transaction open after an error


def stamp_of(text: str | bytes) -> int:
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def digest_of(item: Item) -> bytes | None:
    """Return the hash of an item's content, or None if it is left to a worker to read."""
    if item.digest or item.size > LARGEST_FILE:
        return item.digest
    if urls.is_url(item.data):
        return None  # fetching it is a worker's job
    try:
        with open(item.data, "rb", buffering=0) as file:
            return file_digest(file, sha256).digest()
    except OSError:
        return None


def reason(error: BaseException) -> str:
    """Return the cause of a failure, without the file's name."""
    if isinstance(error, PictureError | UsageError):
        return error.message
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"{type(error).__name__}: {error}"


def _as_sources(given: Any) -> Iterator[Source | Entry]:
    single = isinstance(given, (*_READY, str, bytes, bytearray, memoryview, os.PathLike))
    # An array of one dimension, such as a table's column of paths, is a list.
    pixels = hasattr(given, "tobytes") and getattr(given, "ndim", None) != 1
    if single or pixels or hasattr(given, "read") or not isinstance(given, Iterable):
        given = [given]
    if isinstance(given, Mapping):
        return (
            replace(data, key=key) if isinstance(data, Source) else Source(data, key)
            for key, data in given.items()
        )
    return (x if isinstance(x, _READY) else Source(x) for x in given)


def _name(source: Source) -> str:
    if urls.is_url(source.data):
        return urls.without_credentials(str(source.data))
    if isinstance(source.data, str | os.PathLike):
        return paths.to_text(os.fsdecode(source.data))
    return f"<{type(source.data).__name__}>" if source.key in (None, "") else str(source.key)


def _unless_key_repeats(item: Entry, seen: dict[int, int]) -> Entry:
    if (
        isinstance(item, Item | Unread)
        and seen.setdefault(hash(item.key), item.stamp) != item.stamp
    ):
        name = isinstance(item, Item) and item.path
        return Failure(name or item.key, "this key was already given to another picture or row")
    return item


def _with_stamp(entries: Iterator[Entry], stamp: int) -> Iterator[Entry]:
    return (x._replace(stamp=stamp) if isinstance(x, Item) else x for x in entries)


def _given(source: Source) -> "tuple[str | None, str, Supplied | None, str]":
    """Return a source's key, metadata and regions, and the end of its stamp's text."""
    key, meta = _key(source), to_json(source.meta or {})
    if source.regions is None and source.labels is None:
        return key, meta, None, meta
    from blobsql.library import supplied_regions

    regions = supplied_regions.take(source.regions, source.labels)
    assert regions is not None
    header = regions.file.digest if regions.file else ""
    return key, meta, regions, f"{meta}\0{regions.digest.hex()}{header}"


def _in_memory(source: Source, origin: str | None) -> Item:
    data, size, digest = _content(source.data)
    key, meta, regions, rest = _given(source)
    # Without keys, two rows that share a picture can be told apart only by their metadata.
    key = key or f"sha256:{digest.hex()}" + (f"/{stamp_of(meta):x}" if source.meta else "")
    stamp = stamp_of(f"{key}\0{digest.hex()}\0{rest}")
    return Item(key, stamp, data, size, None, None, meta, regions, digest, origin=origin)


def _files(source: Source, given: str, origin: str | None) -> Iterator[Entry]:
    key, meta, regions, rest = _given(source)
    if not given or "\0" in given:
        raise PictureError("not a path")
    root = paths.absolute(given)
    status = os.stat(root)
    is_folder = stat.S_ISDIR(status.st_mode)
    if is_folder and (key or regions):
        raise PictureError("a folder can't take a key or regions")
    if not is_folder and not stat.S_ISREG(status.st_mode):
        raise PictureError("not a regular file")
    if is_folder and not origin:
        yield (start := Origin.of_folder(root))
        origin = start.name
    for found in folder_walk.files(root) if is_folder else [folder_walk.single_file(root, status)]:
        text = paths.to_text(found.path)
        if isinstance(found, Skipped):
            yield Skipped(text, found.reason)
        elif isinstance(found, Unreadable):
            yield Failure(text, reason(found.error))
        elif key is None and len(text) * 4 > LONGEST_KEY < len(text.encode()):
            yield Failure(text, f"its path is longer than {LONGEST_KEY} bytes")
        else:
            stamp = stamp_of(f"{key}\0{text}\0{found.size}\0{found.version}\0{rest}")
            place = (found.path, found.size, text, found.modified)
            yield Item(key or text, stamp, *place, meta, regions, None, found, None, origin)


def _objects(source: Source, url: str, origin: str | None) -> Iterator[Entry]:
    key, meta, regions, rest = _given(source)
    if not (origin or key or regions):
        yield (start := Origin(urls.key(url).rstrip("/")))
        origin = start.name
    for found in urls.files(url):
        path, own_key = urls.without_credentials(found.path), urls.key(found.path)
        if isinstance(found, Skipped):
            yield Skipped(path, found.reason)
        elif not found.named and (key or regions):
            raise PictureError("a folder can't take a key or regions")
        elif key is None and len(own_key.encode()) > LONGEST_KEY:
            yield Failure(path, f"its URL is longer than {LONGEST_KEY} bytes")
        else:
            stamp = stamp_of(f"{key}\0{own_key}\0{found.size}\0{found.version}\0{rest}")
            place = (found.path, found.size, path, None)
            yield Item(key or own_key, stamp, *place, meta, regions, None, found, None, origin)


def _content(data: Any) -> tuple[Any, int, bytes]:
    """Return data that is in memory, its size and its hash."""
    if hasattr(data, "read"):
        data = data.read()
    if isinstance(data, bytes | bytearray | memoryview):
        data = bytes(data)
        return data, len(data), sha256(data).digest()
    if hasattr(data, "dtype") and hasattr(data, "tobytes"):
        form: object = (data.shape, data.dtype.str)
    elif hasattr(data, "getexif"):
        extras = [data.info.get(name) for name in ("exif", "icc_profile", "transparency")]
        form = (data.size, data.mode, data.getpalette(), extras)
    elif data is None:
        raise PictureError(NO_PICTURE)
    else:
        raise PictureError("expected a path, bytes, a PIL image or a numpy array")
    pixels = data.tobytes()
    digest = sha256(repr(form).encode())
    digest.update(pixels)
    return data.copy(), len(pixels), digest.digest()  # the caller may reuse its buffer


def _key(source: Source) -> str | None:
    if source.key is None:
        return None
    key = str(source.key)
    if not key or not storable(key) or len(key.encode()) > LONGEST_KEY:
        raise UsageError(f"a key must be text of 1 to {LONGEST_KEY} bytes, not {quoted(key)}")
    return key
