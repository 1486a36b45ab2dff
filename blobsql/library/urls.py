"""Pictures at fsspec URLs, such as s3://photos/2024. No credential in one is stored or shown."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import uuid4

from blobsql.errors import PictureError
from blobsql.library.walking import Found as File
from blobsql.library.walking import Skipped, is_wanted

_SCHEME = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
# A password may hold a slash, but a port is no password. Before Azure's @ stands a container.
_USER = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)([^/?]*|[^/:?]*:(?!\d+/|:)[^@]*)@")
_QUERY = re.compile(r"(https?://[^?]*)\?(.*)", re.DOTALL)
# What file systems call the fact that changes with a file's content, the surest first.
_VERSIONS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "modify")


class Found(NamedTuple):
    """A file. `url` still has its credentials, and `version` changes whenever the file may have."""

    url: str
    size: int
    version: str


def is_url(data: object) -> bool:
    return isinstance(data, str) and "://" in data and bool(_SCHEME.match(data))


def public(url: str) -> str:
    """Return a URL without its user and password, or a web address's query, which may sign it."""
    return _QUERY.sub(r"\1", _USER.sub("", url))


def key(url: str) -> str:
    """Return a name without credentials, which still tells web addresses apart by their query."""
    query = _QUERY.search(url)
    return public(url) + (f"#{sha256(query[2].encode()).hexdigest()[:16]}" if query else "")


def walk(url: str) -> Iterator[Found]:
    """Yield the file at a URL, or the pictures under it, listing one folder at a time."""
    with _opened(url) as (system, root):
        system.invalidate_cache()
        if (info := system.info(root))["type"] != "directory":
            yield _found(url, info)
            return
        for _, _, files in system.walk(root, detail=True, on_error="raise"):
            for _, info in sorted(files.items()):
                relative = info["name"].removeprefix(root).lstrip("/")
                if is_wanted(relative):
                    yield _found(f"{url.removesuffix('/')}/{relative}", info)
            system.invalidate_cache()  # or it would keep every listing


def files(url: str) -> Iterator[File | Skipped]:
    return (File(*found, named=found.url == url) for found in walk(url))


def read(url: str) -> bytes:
    with _opened(url) as (system, path):
        return bytes(system.cat_file(path))


def _found(url: str, info: dict[str, Any]) -> Found:
    # A file with no version is read at every ingest, though never stored twice.
    version = next((str(info[name]) for name in _VERSIONS if info.get(name)), None)
    return Found(url, info.get("size") or 0, version or uuid4().hex)


@contextmanager
def _opened(url: str) -> Iterator[tuple[Any, str]]:
    """Yield a URL's file system and its path there, and turn any failure into a PictureError."""
    try:
        from fsspec import url_to_fs  # type: ignore[import-untyped]

        yield url_to_fs(url)
    except FileNotFoundError:
        raise PictureError("no such file or directory") from None
    except Exception as error:  # each file system has errors of its own, which may quote the URL
        raise PictureError(_without_secrets(f"{type(error).__name__}: {error}", url)) from None


def _without_secrets(text: str, url: str) -> str:
    secrets = [part for user in _USER.findall(url) for part in re.split("[:/]", user)]
    secrets += [x.partition("=")[2] for _, query in _QUERY.findall(url) for x in query.split("&")]
    for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
