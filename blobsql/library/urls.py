"""Pictures at fsspec URLs, such as s3://photos/2024. No credential in one is stored or shown."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

from blobsql.errors import PictureError
from blobsql.library import file_types, filesystems
from blobsql.library.folder_walk import Found, Skipped
from blobsql.pictures.formats import SUFFIXES
from blobsql.pictures.sidecar_names import RULES_VERSION

_SCHEME = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
# _USER matches "user:password@", where the password may hold a slash. It must not match a port,
# Azure's "container@account", or an @ in the name of an archive's member.
_NO_USER = "".join(f"(?<!{kind}://)" for kind in ("abfs", "abfss", "zip", "tar", "libarchive"))
_USER = re.compile(rf"(?<=://){_NO_USER}([^/?]*|[^/:?]*:(?!\d+/|:)[^@]*)@")
_QUERY = re.compile(r"(https?://[^?]*)\?(.*)", re.DOTALL)


def is_url(data: object) -> bool:
    """Return whether a value is a string that begins with a URL's scheme."""
    return isinstance(data, str) and "://" in data and bool(_SCHEME.match(data))


def without_credentials(url: str) -> str:
    """Return a URL without its credentials: the user, the password and any HTTP query."""
    return _QUERY.sub(r"\1", _USER.sub("", url))


def key(url: str) -> str:
    """Return the key to store for a URL. It has no credentials, but a hash of any HTTP query."""
    query = _QUERY.search(url)
    return without_credentials(url) + (
        f"#{sha256(query[2].encode()).hexdigest()[:16]}" if query else ""
    )


def files(url: str) -> Iterator[Found | Skipped]:
    """Yield the file at a URL, or everything under it. Paths keep the URL's credentials.

    Files are chosen by name alone, since reading the start of each would cost a request.
    """
    with as_picture_errors(url):
        location = filesystems.Location(url)
        if (info := location.info())["type"] != "directory":
            yield Found(url, info.get("size") or 0, filesystems.version(info), named=True)
            return
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            entries, subfolders = location.listing(folder)
            if folder and file_types.is_cache(folder.removesuffix("/"), entries):
                yield Skipped(location.child_url(folder), file_types.COPIES)
                continue
            yield from _pictures_in(location, folder, entries)
            for name in sorted(subfolders, reverse=True):
                if name.startswith("."):
                    yield Skipped(location.child_url(folder + name), file_types.HIDDEN)
                elif file_types.is_copies_folder(f"{location.path}/{folder}{name}"):
                    yield Skipped(location.child_url(folder + name), file_types.COPIES)
                else:
                    waiting.append(f"{folder}{name}/")


def read(url: str) -> bytes:
    """Return the bytes at a URL, or raise PictureError."""
    with as_picture_errors(url):
        return filesystems.Location(url).read()


def _pictures_in(
    location: filesystems.Location, folder: str, entries: dict[str, Any]
) -> Iterator[Found | Skipped]:
    """Yield each file of one folder: as Found if its name is a picture's, and else as Skipped."""

    def read_sidecar(name: str) -> bytes:
        with suppress(PictureError):  # It is read again, and reported, with its picture.
            return read(location.child_url(folder + name))
        return b""

    listing = file_types.Listing(entries, read_sidecar)
    for name, info in sorted(entries.items()):
        url, suffix = location.child_url(folder + name), file_types.suffix_of(name)
        if name.startswith("."):
            yield Skipped(url, file_types.HIDDEN)
        elif file_types.is_named_as_labels(folder + name):
            yield Skipped(url, file_types.LABELS)
        elif reason := listing.reason_to_skip(name, suffix):
            yield Skipped(url, reason)
        elif suffix not in SUFFIXES:
            yield Skipped(url, file_types.reason_for_suffix(suffix))
        else:
            sidecar_names = listing.sidecars_of(name)
            version = "\0".join(filesystems.version(entries[x]) for x in (name, *sidecar_names))
            if sidecar_names:
                version += f"\0{RULES_VERSION}"
            sidecars = tuple(location.child_url(folder + x) for x in sidecar_names)
            yield Found(url, info.get("size") or 0, version, sidecars=sidecars)


@contextmanager
def as_picture_errors(url: str) -> Iterator[None]:
    """Turn any failure into a PictureError whose message holds none of the URL's credentials."""
    try:
        yield
    except PictureError:
        raise
    except Exception as error:  # each file system has errors of its own
        raise PictureError(
            filesystems.error_message(error, partial(_without_secrets, url))
        ) from None


def _without_secrets(url: str, text: str) -> str:
    secrets = [part for user in _USER.findall(url) for part in re.split("[:/]", user)]
    secrets += [x.partition("=")[2] for _, query in _QUERY.findall(url) for x in query.split("&")]
    for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
