"""Read the paths and URLs in a user's table, but only under the roots that a worker was given.

Whoever writes the table chooses them, so neither "..", a symbolic link nor a redirect may lead out.
"""

import os
import re
import stat
import time
from base64 import b64encode
from collections.abc import Iterable
from contextlib import ExitStack
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any
from urllib import request
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit

from blobsql import paths
from blobsql.errors import PictureError, UsageError
from blobsql.library import filesystems, inputs, urls
from blobsql.text import quoted

LARGEST_PICTURE = 2**28  # bytes
TOO_LARGE = f"larger than the limit of {LARGEST_PICTURE >> 20} MiB"

_OUTSIDE = "it is outside the worker's roots"
_NO_ROOTS = 'the paths and URLs of a followed table are read only with "--root FOLDER_OR_URL"'
_WEB = ("http", "https")
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")  # which have no links
_SILENCE_SECONDS, _DOWNLOAD_SECONDS = 20, 300
# A step that some server or client takes to mean "go up": "..", "..;x" or one with a backslash.
_PARENT_STEP = re.compile(r"(^|/)\.\.(/|;|$)|\\")


class Roots:
    """Folders and URLs under which pictures may be read."""

    def __init__(self, roots: Iterable["str | os.PathLike[str]"]) -> None:
        roots = [roots] if isinstance(roots, str | os.PathLike) else roots
        self._roots = [_checked_root(os.fspath(root)) for root in roots]

    def read(self, location: str) -> tuple[str, bytes]:
        """Return a picture's path as it is stored, and its bytes, or raise PictureError.

        A relative path is tried under each root in turn.
        """
        location = _file_url_as_path(location)
        failure = PictureError(_OUTSIDE if self._roots else _NO_ROOTS)
        if urls.is_url(location) or os.path.isabs(location):
            candidates = [location]
        else:
            candidates = [_joined(root, location) for root in self._roots]
        for candidate in candidates:
            try:
                if urls.is_url(candidate):
                    return urls.without_credentials(candidate), self._read_url(candidate)
                return paths.to_text(candidate), self._read_file(candidate)
            except PictureError as error:
                failure = error if self._roots else failure
            except (OSError, ValueError) as error:
                failure = PictureError(inputs.reason(error))
        raise failure

    def _read_file(self, path: str) -> bytes:
        real = Path(os.path.realpath(path))
        for root in self._roots:
            if not urls.is_url(root) and real.is_relative_to(folder := os.path.realpath(root)):
                with open(_open_without_links(folder, real), "rb") as file:
                    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                        raise PictureError("not a regular file")
                    return _read_limited(file)
        raise PictureError(_OUTSIDE)

    def _read_url(self, url: str) -> bytes:
        self.check_url(url)
        with urls.as_picture_errors(url):
            if urlsplit(url).scheme in _WEB:
                return self._download(url)
            location = filesystems.Location(url)
            if (location.info().get("size") or 0) > LARGEST_PICTURE:
                raise PictureError(TOO_LARGE)
            return location.read()

    def check_url(self, url: str) -> None:
        """Raise PictureError unless a URL is under a root, however its server decodes it."""
        given = urlsplit(url)
        is_web = given.scheme in _WEB
        # An object's name may hold "?" and "#", which urlsplit takes for the end of the path.
        path = given.path if is_web else url.partition(given.netloc)[2]
        while (decoded := unquote(path)) != path:
            path = decoded
        if _PARENT_STEP.search(path) or not url.isprintable() or not (is_web or "::" not in url):
            raise PictureError(_OUTSIDE)
        for root in map(urlsplit, filter(urls.is_url, self._roots)):
            hosts = {
                x.netloc.rpartition("@")[2].lower() if is_web else x.netloc for x in (root, given)
            }
            under = unquote(given.path).startswith(unquote(root.path) + "/")
            if root.scheme == given.scheme and len(hosts) == 1 and under:
                return
        raise PictureError(_OUTSIDE)

    def _download(self, url: str) -> bytes:
        given = urlsplit(url)
        user, _, host = given.netloc.rpartition("@")
        query = request.Request(quote(given._replace(netloc=host).geturl(), filesystems.UNESCAPED))
        query.add_header("User-Agent", "blobsql")
        if user:
            credentials = b64encode(unquote(user).encode()).decode()
            query.add_unredirected_header("Authorization", f"Basic {credentials}")
        opener = request.build_opener(_CheckedRedirects(self))
        try:
            with opener.open(query, timeout=_SILENCE_SECONDS) as response:
                data = _read_limited(response)
                if response.length:  # what remains of the length that the server announced
                    raise HTTPException("the download was cut short")
                return data
        except HTTPError as error:
            with error:
                raise PictureError(f"the server answered {error.code}") from None


class _CheckedRedirects(request.HTTPRedirectHandler):
    def __init__(self, roots: Roots) -> None:
        self._roots = roots

    def redirect_request(self, *arguments: Any) -> request.Request | None:
        _, response, *_, url = arguments
        response.close()  # or its body would be read, however long it is
        try:
            self._roots.check_url(url)
        except PictureError:
            raise PictureError("it redirects to a URL outside the worker's roots") from None
        return super().redirect_request(*arguments)


def _checked_root(root: str) -> str:
    root = _file_url_as_path(root)
    if not urls.is_url(root):
        if not os.path.isdir(folder := paths.absolute(root)):
            raise UsageError(f"the root {quoted(root, 500)} is not a folder")
        return folder
    parts = urlsplit(root)
    if parts.scheme not in _WEB + _OBJECT_STORES or not parts.netloc or parts.query:
        raise UsageError(
            f"{quoted(urls.without_credentials(root), 500)} can't be a root",
            hint=f"Use a folder, or a URL without a query: {', '.join(_WEB + _OBJECT_STORES)}.",
        )
    return root.rstrip("/")


def _file_url_as_path(location: str) -> str:
    return paths.to_local(location) if location.startswith("file://") else location


def _joined(root: str, relative: str) -> str:
    if not urls.is_url(root):
        return os.path.join(root, relative)
    return f"{root}/{quote(relative) if urlsplit(root).scheme in _WEB else relative}"


def _open_without_links(folder: str, path: Path) -> int:
    """Open a resolved path step by step, so that no step can have become a link since."""
    if os.open not in os.supports_dir_fd:  # Windows, where making a link takes a privilege
        return os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # a named pipe would block
    *steps, name = path.relative_to(folder).parts or (".",)
    with ExitStack() as stack:
        parent = None
        for step in (folder, *steps):
            parent = os.open(step, flags | os.O_DIRECTORY, dir_fd=parent)
            stack.callback(os.close, parent)
        if stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
            raise PictureError("not a regular file")
        return os.open(name, flags, dir_fd=parent)


def _read_limited(file: IO[bytes]) -> bytes:
    data, deadline = bytearray(), time.monotonic() + _DOWNLOAD_SECONDS
    while part := file.read1(2**20):  # type: ignore[attr-defined]
        data += part
        if len(data) > LARGEST_PICTURE:
            raise PictureError(TOO_LARGE)
        if time.monotonic() > deadline:
            raise PictureError(f"reading it took more than {_DOWNLOAD_SECONDS} seconds")
    return bytes(data)
