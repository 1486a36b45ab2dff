"""The largest picture that blobsql decodes, and how that limit takes the place of Pillow's.

Pillow refuses pictures of over 179 megapixels, which is less than some phones take. Its setting,
`PIL.Image.MAX_IMAGE_PIXELS`, is global and belongs to the application, so we never change it.
Instead we wrap the function that enforces it. The wrapper applies our limit while blobsql is
reading a picture in the current thread, and calls Pillow's own check at all other times.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

from blobsql.errors import PictureError

MAX_PIXELS = 250_000_000
MAX_SIDE = 1_000_000

_reading = ContextVar("reading", default=False)
_pillows_check = Image._decompression_bomb_check


def check_size(width: int, height: int) -> None:
    """Raise PictureError if a picture of this size is empty or too large."""
    if not width or not height:
        raise PictureError(f"the picture is empty: {width}×{height} pixels")
    _check_not_too_large(width, height)


@contextmanager
def instead_of_pillows() -> Iterator[None]:
    """Make Pillow apply our limit inside this block. Other threads keep Pillow's own."""
    token = _reading.set(True)
    try:
        yield
    finally:
        _reading.reset(token)


def _check_not_too_large(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise PictureError(
            f"too large: {width}×{height} pixels is over the limit of "
            f"{MAX_PIXELS // 10**6} megapixels, or {MAX_SIDE:,} on a side"
        )


def _check_for_pillow(size: tuple[int, int], *args: Any, **options: Any) -> None:
    if _reading.get():
        _check_not_too_large(*size)
    else:
        _pillows_check(size, *args, **options)


Image._decompression_bomb_check = _check_for_pillow
