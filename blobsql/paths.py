"""File paths: their form in the database, and the folders that blobsql uses on this machine."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

_URI = "file://"


def absolute(path: "str | os.PathLike[str]") -> str:
    """Return an absolute path, expanding "~". Symbolic links stay, unless the path has ".."."""
    text = os.path.expanduser(path)
    # ".." after a link leads out of the link's target, which only the file system knows.
    return os.path.realpath(text) if ".." in text.split(os.sep) else os.path.abspath(text)


def to_text(path: str) -> str:
    """Return a path as text to store: unchanged or, if its bytes are not UTF-8, a file:// URI."""
    if path.isascii():
        return path
    raw = os.fsencode(path)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return _URI + quote_from_bytes(raw)


def from_text(text: str) -> bytes:
    """Return the bytes of a stored path."""
    return unquote_to_bytes(text.removeprefix(_URI)) if text.startswith(_URI) else text.encode()


def to_local(text: str) -> str:
    """Return a stored path in the form that `open` takes. It is the inverse of `to_text`."""
    return os.fsdecode(from_text(text))


def is_absent(text: str) -> bool:
    """Return whether a stored path surely doesn't exist. It is false for a URL, or if in doubt."""
    if "://" in text and not text.startswith(_URI) and not os.path.isabs(text):
        return False
    try:
        os.stat(from_text(text))
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def home_folder() -> Path:
    """Return the folder of the embedded server's data and log."""
    import platformdirs  # which a database server, unlike a client, does not have

    return _folder("BLOBSQL_HOME", platformdirs.user_data_dir("blobsql"))


def cache_folder() -> Path:
    """Return the user's folder for downloads, creating it if need be."""
    import platformdirs

    # Root's server runs under another account, which can't read programs in root's own folder.
    default = platformdirs.site_cache_dir if is_root() else platformdirs.user_cache_dir
    folder = _folder("BLOBSQL_CACHE", default("blobsql"))
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o755)  # whatever the umask
    return folder


def is_root() -> bool:
    """Return whether this process runs as root."""
    return os.name == "posix" and os.geteuid() == 0


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().resolve()
