"""What a caller gives to ingest, and the items that it comes to."""

import os
import stat
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b, file_digest, sha256
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from blobsql import paths
from blobsql.errors import PictureError, UsageError
from blobsql.library import urls, walking
from blobsql.library.walking import Found, Skipped, Unreadable
from blobsql.text import quoted, storable, to_json

if TYPE_CHECKING:
    from blobsql.library.supplied import Supplied
    from blobsql.model.arrays import Array
    from blobsql.model.region import Region
    from blobsql.pictures.decoding import Readable

LONGEST_KEY = 2000  # bytes; a B-tree entry holds 2,700
LARGEST_FILE = 2**31  # bytes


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


Ingestible: TypeAlias = "Source | Readable"


class Item(NamedTuple):
    """One picture. `stamp` changes whenever it may have, so an item with a stored one is done.

    A file has a `path` (as stored) and its `data` is where to open it. Other data has a `digest`.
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


class Failure(NamedTuple):
    """What was not ingested, by its path or else its key, and why."""

    path: str
    reason: str


Entry: TypeAlias = Item | Failure | Skipped


def items(given: "Ingestible | Iterable[Ingestible]") -> Generator[Entry]:
    """Yield an item for each picture given, or found in a folder given, in order."""
    seen: dict[int, int] = {}  # the caller's keys, hashed, with their stamps
    try:
        for source in _each(given):
            try:
                if urls.is_url(source.data):
                    found = _objects(source, str(source.data))
                elif isinstance(source.data, str | os.PathLike):
                    found = _files(source, os.fspath(source.data))
                else:
                    found = iter([_in_memory(source)])
                plain = source.key is None and not source.meta
                yield from found if plain else (_once(x, seen) for x in found)
            except (OSError, ValueError) as error:  # such as a closed file, or our own
                yield Failure(_name(source), reason(error))
    finally:
        if isinstance(given, Generator):
            given.close()  # or one of rows would keep its transaction open after an error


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


def _each(given: Any) -> Iterator[Source]:
    single = isinstance(given, Source | str | bytes | bytearray | memoryview | os.PathLike)
    if (
        single
        or hasattr(given, "tobytes")
        or hasattr(given, "read")
        or not isinstance(given, Iterable)
    ):
        given = [given]
    if isinstance(given, Mapping):
        return (replace(_source(data), key=key) for key, data in given.items())
    return map(_source, given)


def _source(given: Any) -> Source:
    return given if isinstance(given, Source) else Source(given)


def _name(source: Source) -> str:
    if urls.is_url(source.data):
        return urls.public(str(source.data))
    if isinstance(source.data, str | os.PathLike):
        return paths.to_text(os.fsdecode(source.data))
    return f"<{type(source.data).__name__}>" if source.key in (None, "") else str(source.key)


def _once(item: Entry, seen: dict[int, int]) -> Entry:
    if isinstance(item, Item) and seen.setdefault(hash(item.key), item.stamp) != item.stamp:
        return Failure(
            item.path or item.key, "this key was already given to another picture or row"
        )
    return item


def _in_memory(source: Source) -> Item:
    data, size, digest = _content(source.data)
    meta = to_json(source.meta or {})
    # Without keys, two rows that share a picture can be told apart only by their metadata.
    key = _key(source) or f"sha256:{digest.hex()}" + (f"/{_stamp(meta):x}" if source.meta else "")
    stamp = _stamp(f"{key}\0{digest.hex()}\0{meta}")
    return Item(key, stamp, data, size, None, None, meta, _regions(source), digest)


def _files(source: Source, given: str) -> Iterator[Entry]:
    key, meta, regions = _key(source), to_json(source.meta or {}), _regions(source)
    if not given or "\0" in given:
        raise PictureError("not a path")
    root = paths.absolute(given)
    status = os.stat(root)
    is_folder = stat.S_ISDIR(status.st_mode)
    if is_folder and (key or regions):
        raise PictureError("a folder can't take a key or regions")
    if not is_folder and not stat.S_ISREG(status.st_mode):
        raise PictureError("not a regular file")
    for found in walking.files(root) if is_folder else [walking.named(root, status)]:
        text = paths.to_text(found.path)
        if isinstance(found, Skipped):
            yield Skipped(text, found.reason)
        elif isinstance(found, Unreadable):
            yield Failure(text, reason(found.error))
        elif key is None and len(text) * 4 > LONGEST_KEY < len(text.encode()):
            yield Failure(text, f"its path is longer than {LONGEST_KEY} bytes")
        else:
            stamp = _stamp(f"{key}\0{text}\0{found.size}\0{found.version}\0{meta}")
            place = (found.path, found.size, text, found.modified)
            yield Item(key or text, stamp, *place, meta, regions, found=found)


def _objects(source: Source, url: str) -> Iterator[Entry]:
    key, meta, regions = _key(source), to_json(source.meta or {}), _regions(source)
    for found in urls.files(url):
        path, own_key = urls.public(found.path), urls.key(found.path)
        if isinstance(found, Skipped):
            yield Skipped(path, found.reason)
        elif not found.named and (key or regions):
            raise PictureError("a folder can't take a key or regions")
        elif key is None and len(own_key.encode()) > LONGEST_KEY:
            yield Failure(path, f"its URL is longer than {LONGEST_KEY} bytes")
        else:
            stamp = _stamp(f"{key}\0{own_key}\0{found.size}\0{found.version}\0{meta}")
            place = (found.path, found.size, path, None)
            yield Item(key or own_key, stamp, *place, meta, regions, found=found)


def _content(data: Any) -> tuple[Any, int, bytes]:
    """Return data that is in memory, its size and its hash."""
    if hasattr(data, "read"):
        data = data.read()
    if isinstance(data, bytes | bytearray | memoryview):
        data = bytes(data)
        return data, len(data), sha256(data).digest()
    if hasattr(data, "dtype"):
        form: object = (data.shape, data.dtype.str)
    elif hasattr(data, "getexif"):
        extras = [data.info.get(name) for name in ("exif", "icc_profile", "transparency")]
        form = (data.size, data.mode, data.getpalette(), extras)
    elif data is None:
        raise PictureError("there is no picture")
    else:
        raise PictureError("expected a path, bytes, a PIL image or an array")
    pixels = data.tobytes()
    digest = sha256(repr(form).encode())
    digest.update(pixels)
    return data.copy(), len(pixels), digest.digest()  # the caller may reuse its buffer


def _regions(source: Source) -> "Supplied | None":
    if source.regions is None and source.labels is None:
        return None
    from blobsql.library import supplied

    return supplied.take(source.regions, source.labels)


def _stamp(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _key(source: Source) -> str | None:
    if source.key is None:
        return None
    key = str(source.key)
    if not key or not storable(key) or len(key.encode()) > LONGEST_KEY:
        raise UsageError(f"a key must be text of 1 to {LONGEST_KEY} bytes, not {quoted(key)}")
    return key
