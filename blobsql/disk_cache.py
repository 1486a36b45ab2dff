"""Small values by their keys, in a folder that many processes share, with no lock.

A key's hash picks one of a fixed number of files. An entry is a line appended to that file, which
starts afresh when it is full. Entries may be lost at any time, and a torn one is never found.
"""

import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

_FILES = 1024
_FULL = 2**15  # bytes, so 32 MB in all: room for about 50,000 descriptors of 256 bytes
_VALUE = re.compile(rb"((?:[0-9a-f]{2})+)\n")


def recall(folder: Path, key: bytes) -> bytes | None:
    """Return the value that was kept for a key, if it is still there."""
    path, name = _place(folder, key)
    with suppress(OSError):
        _, found, rest = path.read_bytes().rpartition(name)
        if found and (value := _VALUE.match(rest)):
            return bytes.fromhex(value[1].decode())
    return None


def keep(folder: Path, key: bytes, value: bytes) -> None:
    """Keep a value, unless the disk is full or the folder's parent has just been deleted."""
    path, name = _place(folder, key)
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        with path.open("ab") as file:
            if file.tell() > _FULL:
                file.truncate(0)
            file.write(name + value.hex().encode() + b"\n")


def _place(folder: Path, key: bytes) -> tuple[Path, bytes]:
    digest = sha256(key).hexdigest()
    return folder / str(int(digest, 16) % _FILES), f"<{digest}>".encode()
