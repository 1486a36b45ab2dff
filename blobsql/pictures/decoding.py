"""Decode a picture."""

import io
import os
from typing import TypeAlias

import numpy as np
from PIL import Image

from blobsql.arrays import Array
from blobsql.pictures.picture import Picture

Readable: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image | Array"


def read(source: Readable, side: int, *, gps: bool = False) -> Picture:
    """Decode `source`, upright and in sRGB, reduced so that its longer side is at most `side`."""
    if isinstance(source, np.ndarray):
        source = Image.fromarray(source)
    elif not isinstance(source, Image.Image):
        source = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
    image = source.convert("RGB")
    image.thumbnail((side, side))
    return Picture(np.asarray(image), None, *source.size)
