"""Choose the reader for a path, bytes or an array, and turn any failure into a PictureError."""

import io
import os
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import BinaryIO, TypeAlias

import numpy as np
from PIL import Image

from blobsql.errors import PictureError
from blobsql.model.arrays import Array
from blobsql.pictures import formats, size_limit
from blobsql.pictures.readers import Reader

Readable: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image | Array"


@contextmanager
def opened(source: Readable) -> Iterator[Reader]:
    """Open `source` and yield its reader, without decoding a file's pixels.

    Any exception raised inside the block becomes a PictureError.
    """
    with warnings.catch_warnings(), size_limit.instead_of_pillows():
        warnings.filterwarnings("ignore", module=r"PIL\.|pillow_heif\.")
        if isinstance(source, np.ndarray):
            yield Reader(_from_array(source))
        elif isinstance(source, Image.Image):
            with _as_picture_errors("PIL image"):
                yield Reader(source)
        else:
            with _open_stream(source) as stream:
                found = _detect_format(stream)
                with _as_picture_errors(f"{found.name} file"):
                    yield resolve_name(f"blobsql.pictures.{found.reader}")(stream)


def _open_stream(source: object) -> BinaryIO:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        raise PictureError(
            f"not a picture: got {type(source).__name__}",
            hint="Pass a path, a file's bytes, a PIL image or a numpy array.",
        )
    path = Path(source)
    try:
        # Opening a named pipe would wait for ever.
        if stat.S_ISREG(path.stat().st_mode):
            return path.open("rb")
    except OSError as error:
        raise PictureError(f"can't open the file: {error.strerror}") from error
    except ValueError as error:
        raise PictureError(f"can't open the file: {error}") from error
    raise PictureError("not a regular file")


def _detect_format(stream: BinaryIO) -> formats.Format:
    with _as_picture_errors("file"):
        head = stream.read(formats.HEAD_SIZE)
        stream.seek(0)
    if not head:
        raise PictureError("the file is empty")
    if found := formats.identify(head):
        return found
    names = ", ".join(known.name for known in formats.FORMATS)
    raise PictureError(f"not a picture in a supported format ({names})")


@contextmanager
def _as_picture_errors(kind: str) -> Iterator[None]:
    """Turn any exception into a PictureError about a `kind` of input, such as "PNG file"."""
    try:
        yield
    except PictureError:
        raise
    except ImportError as error:
        raise PictureError(f"this {kind} needs the package {error.name}") from error
    except MemoryError as error:
        raise PictureError(f"not enough memory to decode this {kind}") from error
    except Exception as error:  # Decoders raise a dozen unrelated types on bad data.
        detail = "".join(filter(str.isprintable, str(error)[:200]))
        raise PictureError(f"truncated or damaged {kind}: {detail}") from error


def _from_array(array: Array) -> Image.Image:
    """Check an array's shape and type, and convert it to an 8-bit image."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2 and array.shape[2:] not in ((2,), (3,), (4,)):
        raise PictureError(
            f"not a picture: an array of shape {array.shape}",
            hint="Pass (rows, columns) for grey, or (rows, columns, 3 or 4) for RGB or RGBA.",
        )
    size_limit.check_size(array.shape[1], array.shape[0])
    if array.dtype.kind == "f":
        if not 0 <= array.min() <= array.max() <= 1:
            raise PictureError(
                f"a float array must lie in 0..1, not {array.min():g}..{array.max():g}",
                hint="Scale or clip it, or convert it to uint8.",
            )
        array = (array * 255).round()
    elif array.dtype.kind == "u" and array.itemsize == 2:
        array = array >> 8
    elif array.dtype != np.uint8:
        raise PictureError(
            f"not a picture: an array of {array.dtype}",
            hint="Convert it to uint8, to uint16, or to floats in 0..1.",
        )
    return Image.fromarray(array.astype(np.uint8, copy=False))
