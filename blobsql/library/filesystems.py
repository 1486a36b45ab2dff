"""One interface to fsspec's file systems: object stores, web servers and archives."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from http import HTTPStatus
from threading import get_ident
from time import sleep
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote
from uuid import uuid4

T = TypeVar("T")
Info: TypeAlias = dict[str, Any]
Entries: TypeAlias = tuple[dict[str, Info], set[str]]  # a folder's files by name; its subfolders

_RETRY_PAUSES = (0.5, 1, 2, 4)  # seconds before each new try
_LONGEST_PAUSE = 60  # that a server may ask for
# The HTTP statuses, and aiohttp's errors for a dropped connection, that are worth another try.
_RETRIED_STATUSES = {408, 429, 500, 502, 503, 504}
_RETRIED_ERRORS = {"ServerDisconnectedError", "ClientPayloadError", "ClientOSError"}
# The fields in which file systems report a file's version, the most reliable first.
_VERSION_FIELDS = "ETag etag generation CRC mtime LastModified last_modified modify Last-Modified"
_ARCHIVE = re.compile(r"(zip|tar|libarchive)://(.*?)::(.*)", re.DOTALL)
_CHAINED_URL = re.compile(r"\w+::|dir://")  # Elsewhere, :: is part of a name.
# A web address is sent as it is written, and through the environment's proxy.
_WEB_OPTIONS = {"encoded": True, "client_kwargs": {"trust_env": True}}
UNESCAPED = "!#$%&'()*+,/:;=?@[]|^{}"  # Escaping these could break a URL's signature.


class Location:
    """A file or folder at a URL. `path` is its path within its fsspec file system."""

    def __init__(self, url: str) -> None:
        import fsspec  # type: ignore[import-untyped]

        self._prefix, self._archive_suffix = url, ""
        self._tree: dict[str, Entries] = {}  # folders that have been listed ahead
        if archive := _ARCHIVE.fullmatch(url):
            kind, path, outer = archive.groups()
            outer = outer if "://" in outer else os.path.abspath(os.path.expanduser(outer))
            self._prefix, self._archive_suffix = f"{kind}://{path}", f"::{outer}"
            known = version(Location(outer).info())
            self._system = _open_archive(kind, outer, known, get_ident())
            self.path = path.strip("/")
        elif _CHAINED_URL.match(url):
            self._system, self.path = fsspec.url_to_fs(url)
        elif url.startswith(("http://", "https://")):
            self._system = fsspec.filesystem("http", **_WEB_OPTIONS)
            self.path = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", quote(url, UNESCAPED))
        else:
            kind = fsspec.get_filesystem_class(fsspec.core.split_protocol(url)[0])
            self._system = kind(**kind._get_kwargs_from_urls(url))
            self.path = kind._strip_protocol(url)

    def child_url(self, relative: str) -> str:
        """Return the URL of a path that is relative to this folder."""
        return f"{self._prefix.removesuffix('/')}/{relative}{self._archive_suffix}"

    def info(self) -> Info:
        """Return fsspec's current description of it, with its type, size and version."""
        if self._archive_suffix and not self.path:
            return {"type": "directory"}
        self._system.invalidate_cache()
        info: Info = _with_retries(self._system.info, self.path)
        return info

    def read(self) -> bytes:
        """Return the file's bytes."""
        return bytes(_with_retries(self._system.cat_file, self.path))

    def open(self) -> Any:
        """Open the file for reading bytes."""
        return _with_retries(self._system.open, self.path)

    def listing(self, folder: str) -> Entries:
        """Return the files and subfolders of a folder under this one, given as "" or as "a/b/"."""
        if folder not in self._tree:
            root = self.path.rstrip("/") + "/" if self.path else ""
            # Two things are listed recursively: an archive, since that is quicker, and a bucket's
            # folder with an empty name, as in a//b.jpg, which `ls` can't enter.
            in_archive = bool(self._archive_suffix)
            found = [] if in_archive else _with_retries(self._system.ls, root + folder, detail=True)
            if in_archive or any(_is_nameless(x, root + folder) for x in found):
                found = _with_retries(self._system.find, root + folder, detail=True).values()
            self._system.invalidate_cache()  # or it would keep every listing
            tree: dict[str, Entries] = defaultdict(lambda: ({}, set()), {folder: ({}, set())})
            start = len((root + folder).lstrip("/"))
            for info in found:
                _add_to_tree(tree, folder, info["name"].lstrip("/")[start:], info)
            self._tree |= tree
        return self._tree.pop(folder)


def version(info: Info) -> str:
    """Return text that changes whenever a file does, such as its ETag.

    If the file system reports no such field the text is random, so every ingest reads the file.
    """
    versions = (str(info[name]) for name in _VERSION_FIELDS.split() if info.get(name))
    return next(versions, uuid4().hex)


def error_message(error: BaseException, censor: Callable[[str], str]) -> str:
    """Describe a failed request. `censor` removes credentials from the error's own text."""
    error = _root_cause(error)
    status = getattr(error, "status", None)
    if isinstance(error, FileNotFoundError | KeyError) or status == HTTPStatus.NOT_FOUND:
        return "no such file or directory"
    if status:
        return f"the server answered {status} {censor(getattr(error, 'message', ''))}".strip()
    return f"{type(error).__name__}: {censor(str(error))}"


def _root_cause(error: BaseException) -> BaseException:
    """Return the real error behind fsspec's "not found", which it raises for any HTTP failure."""
    hidden = error.__cause__ if isinstance(error, FileNotFoundError) else None
    from_http = isinstance(hidden, TimeoutError) or type(hidden).__module__.startswith("aiohttp")
    return hidden if hidden and from_http else error


def _with_retries(request: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
    """Make a request, and retry it while a web server is busy. Cloud clients retry themselves."""
    for pause in _RETRY_PAUSES:
        try:
            return request(*arguments, **options)
        except Exception as failure:
            error = _root_cause(failure)
            status = getattr(error, "status", None)
            if status not in _RETRIED_STATUSES and type(error).__name__ not in _RETRIED_ERRORS:
                raise
            asked = (getattr(error, "headers", None) or {}).get("Retry-After", "")
            sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)
    return request(*arguments, **options)


# Opening an archive reads its whole table of contents, which must not be done for each member.
@lru_cache(maxsize=4)
def _open_archive(kind: str, url: str, _version: str, _thread: int) -> Any:
    import fsspec

    return fsspec.filesystem(kind, fo=Location(url).open(), skip_instance_cache=True)


def _is_nameless(info: Info, folder: str) -> bool:
    """Return whether an entry of a folder's listing is a subfolder whose name is empty."""
    return bool(info["type"] == "directory" and info["name"].lstrip("/") == folder.lstrip("/"))


def _add_to_tree(tree: dict[str, Entries], folder: str, relative: str, info: Info) -> None:
    """Add an entry of a recursive listing to `tree`, with each folder on the way to it."""
    *steps, name = relative.split("/")
    for step in steps:
        tree[folder][1].add(step)
        folder += f"{step}/"
    if info["type"] != "directory":
        files = tree[folder][0]
        if name:  # A bucket may hold an empty object for a folder.
            files[name] = info
    elif name:
        tree[folder][1].add(name)
