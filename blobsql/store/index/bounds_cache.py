"""The cache in which searches leave their bounds: one file of fixed size, shared without a lock.

An entry is a header and a value. It goes in one of a few places that its key's hash picks, and
overwrites whatever is there if none is free. The header has that hash and the value's checksum, so
an entry that is half written or partly overwritten is never found.
"""

import os
import random
from contextlib import suppress
from hashlib import sha512
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zlib import crc32

FILE_BYTES = 2**28  # room for about 1,000 terms at 100,000 images
_PLACES = 4  # that an entry may have
_TAG_BYTES, _HEADER_BYTES = 28, 32
_MIN_ENTRY_BYTES = 4096


class BoundsCache(NamedTuple):
    """One tenant's entries in a folder's cache. `scope` comes from `cache_scope.of`.

    A fault of the disk only loses entries.
    """

    folder: Path
    scope: bytes
    file_bytes: int = FILE_BYTES

    def get(self, key: bytes, size: int) -> bytes | None:
        """Return a key's value, which has `size` bytes, or None if it is not in the cache."""
        tag, offsets = self._tag_and_offsets(key, size)
        with suppress(OSError), open(f"{self.folder}/bounds", "rb", buffering=0) as file:
            for offset in offsets:
                if (header := _header_at(file, offset)).startswith(tag):
                    value = file.read(size)
                    return value if len(value) == size and header == _header(tag, value) else None
        return None

    def put(self, key: bytes, value: bytes) -> None:
        """Store a key's value."""
        tag, offsets = self._tag_and_offsets(key, len(value))
        with suppress(OSError), open(f"{self.folder}/bounds", "r+b", 0, opener=_create) as file:
            tags = [_header_at(file, offset)[:_TAG_BYTES] for offset in offsets]
            own = [x for x, found in zip(offsets, tags, strict=True) if found == tag]
            free = [x for x, found in zip(offsets, tags, strict=True) if not any(found)]
            if offsets:
                file.seek((own or free or random.sample(offsets, 1))[0])
                file.write(_header(tag, value) + value)

    def _tag_and_offsets(self, key: bytes, size: int) -> tuple[bytes, list[int]]:
        """Return what an entry's header starts with, and where the entry may be."""
        digest = sha512(self.scope + key).digest()
        # Entries start at multiples of a power of two, so that few of them overlap.
        room = max(1 << (size + _HEADER_BYTES - 1).bit_length(), _MIN_ENTRY_BYTES)
        first, slots = int.from_bytes(digest[_TAG_BYTES:][:8]), self.file_bytes // room
        return digest[:_TAG_BYTES], [(first + n) % slots * room for n in range(min(_PLACES, slots))]


def _header(tag: bytes, value: bytes) -> bytes:
    return tag + crc32(value).to_bytes(4)


def _header_at(file: BinaryIO, offset: int) -> bytes:
    file.seek(offset)
    return file.read(_HEADER_BYTES)


def _create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)
