"""A key-value cache of bounded size, in a folder that many processes share without a lock.

A key's hash picks one of a fixed number of files. An entry is a line appended to that file, which
is emptied when it is full. Entries may be lost at any time, and a half-written one is never found.
"""

import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

FILES = 1024
FILE_BYTES = 2**15  # so 32 MB in all: room for about 50,000 descriptors of 256 bytes
_VALUE = re.compile(rb"((?:[0-9a-f]{2})+)\n")


def get(folder: Path, key: bytes) -> bytes | None:
    """Return a key's value, or None if it is not in the cache."""
    path, prefix = _file_and_prefix(folder, key)
    with suppress(OSError):
        _, found, rest = path.read_bytes().rpartition(prefix)
        if found and (value := _VALUE.match(rest)):
            return bytes.fromhex(value[1].decode())
    return None


def put(folder: Path, key: bytes, value: bytes) -> None:
    """Store a key's value. Do nothing if the disk is full, or the folder's parent is missing."""
    path, prefix = _file_and_prefix(folder, key)
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        with path.open("ab") as file:
            if file.tell() > FILE_BYTES:
                file.truncate(0)
            file.write(prefix + value.hex().encode() + b"\n")


def _file_and_prefix(folder: Path, key: bytes) -> tuple[Path, bytes]:
    """Return the file that holds a key's entry, and how the entry's line begins."""
    digest = sha256(key).hexdigest()
    return folder / str(int(digest, 16) % FILES), f"<{digest}>".encode()
