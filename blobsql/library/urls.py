"""Pictures at fsspec URLs, such as s3://photos/2024. No credential in one is stored or shown."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

from blobsql.errors import PictureError
from blobsql.library import file_types, filesystems
from blobsql.library.folder_walk import Found, Skipped
from blobsql.pictures.formats import SUFFIXES

_SCHEME = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
# A password may hold a slash, but a port is no password. Before Azure's @ stands a container, and
# an archive's is part of a name.
_NO_USER = "".join(f"(?<!{kind}://)" for kind in ("abfs", "abfss", "zip", "tar", "libarchive"))
_USER = re.compile(rf"(?<=://){_NO_USER}([^/?]*|[^/:?]*:(?!\d+/|:)[^@]*)@")
_QUERY = re.compile(r"(https?://[^?]*)\?(.*)", re.DOTALL)


def is_url(data: object) -> bool:
    return isinstance(data, str) and "://" in data and bool(_SCHEME.match(data))


def public(url: str) -> str:
    """Return a URL without its user and password, or a web address's query, which may sign it."""
    return _QUERY.sub(r"\1", _USER.sub("", url))


def key(url: str) -> str:
    """Return a name without credentials, which still tells web addresses apart by their query."""
    query = _QUERY.search(url)
    return public(url) + (f"#{sha256(query[2].encode()).hexdigest()[:16]}" if query else "")


def files(url: str) -> Iterator[Found | Skipped]:
    """Yield the file at a URL, or what is under it. Paths keep the URL's credentials.

    Looking inside a file would cost a request, so its name alone decides whether it is taken.
    """
    with _explained(url):
        place = filesystems.Place(url)
        if (info := place.info())["type"] != "directory":
            yield Found(url, info.get("size") or 0, filesystems.version(info), named=True)
            return
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            entries, subfolders = place.listing(folder)
            if folder and file_types.is_cache(folder.removesuffix("/"), entries):
                yield Skipped(place.below(folder), file_types.COPIES)
                continue
            yield from _chosen(place, folder, entries)
            for name in sorted(subfolders, reverse=True):
                if name.startswith("."):
                    yield Skipped(place.below(folder + name), file_types.HIDDEN)
                elif file_types.holds_copies(f"{place.path}/{folder}{name}"):
                    yield Skipped(place.below(folder + name), file_types.COPIES)
                else:
                    waiting.append(f"{folder}{name}/")


def read(url: str) -> bytes:
    with _explained(url):
        return filesystems.Place(url).read()


def _chosen(
    place: filesystems.Place, folder: str, entries: dict[str, Any]
) -> Iterator[Found | Skipped]:
    listing = file_types.Listing(entries)
    for name, info in sorted(entries.items()):
        url, suffix = place.below(folder + name), file_types.suffix_of(name)
        if name.startswith("."):
            yield Skipped(url, file_types.HIDDEN)
        elif objection := listing.objection(name, suffix):
            yield Skipped(url, objection)
        elif suffix not in SUFFIXES:
            yield Skipped(url, file_types.kind_of(suffix))
        else:
            beside = listing.sidecars_of(name)
            version = "\0".join(filesystems.version(entries[x]) for x in (name, *beside))
            sidecars = tuple(place.below(folder + x) for x in beside)
            yield Found(url, info.get("size") or 0, version, sidecars=sidecars)


@contextmanager
def _explained(url: str) -> Iterator[None]:
    """Turn any failure into a PictureError."""
    try:
        yield
    except Exception as error:  # each file system has errors of its own
        raise PictureError(filesystems.cause(error, partial(_without_secrets, url))) from None


def _without_secrets(url: str, text: str) -> str:
    secrets = [part for user in _USER.findall(url) for part in re.split("[:/]", user)]
    secrets += [x.partition("=")[2] for _, query in _QUERY.findall(url) for x in query.split("&")]
    for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
