"""A decoded picture, with a cache for the layers, such as Lab colour, computed from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

from blobsql.model.arrays import Bytes, Mask

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Picture:
    """An upright sRGB picture at working size.

    `rgb` is (rows, columns, 3). `opaque` is (rows, columns), or None if no pixel is transparent.
    `width` and `height` are those of the upright picture at full size. `orientation` is the EXIF
    orientation that made it upright. `later_pages` counts the file's pages that were not read.
    """

    rgb: Bytes
    opaque: "Mask | None"
    width: int
    height: int
    meta: dict[str, Any] = field(default_factory=dict)
    layers: dict[object, Any] = field(default_factory=dict, repr=False)
    orientation: int = 1
    later_pages: int = 0


def layer(compute: Callable[[Picture], T]) -> Callable[[Picture], T]:
    """Cache a function's result in its picture, so that the segmenter and features share it."""

    @wraps(compute)
    def cached(picture: Picture) -> T:
        if compute not in picture.layers:
            picture.layers[compute] = compute(picture)
        result: T = picture.layers[compute]
        return result

    return cached
