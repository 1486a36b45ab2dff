"""Build a model's ONNX graph once, and keep it in the user's cache folder.

A graph's folder is named by a hash of everything that decides it, the code that builds it included.
It is written under another name and then renamed, so processes need no lock.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from blobsql import paths
from blobsql.errors import SetupError
from blobsql.vision.models.checkpoint import Checkpoint, file_digest

_BUILDERS = "blobsql.vision.models.objects.graphs"
_SOURCES = ("onnx_builder.py", "objects/graphs.py", "objects/transformer.py")
_GRAPH, _CHECKSUM = "graph.onnx", "checksum"
_KEPT_SECONDS = 30 * 24 * 3600  # after a graph's last use


class Spec(NamedTuple):
    """The graph that a function of `objects/graphs.py` builds from a checkpoint and `arguments`.

    The function is given by name, so that loading a cached graph needn't import `onnx`.
    """

    builder: str
    checkpoint: Checkpoint
    arguments: tuple[Any, ...] = ()


@contextmanager
def built(spec: Spec) -> Iterator[Path]:
    """Yield the path of a graph. One that is missing or damaged is built again.

    If the cache can't be written, the graph is built in a temporary folder for this use alone.
    """
    try:
        folder = _cached(spec)
    except OSError:
        with TemporaryDirectory(prefix="blobsql-", ignore_cleanup_errors=True) as temporary:
            try:
                _build(spec, Path(temporary))
            except OSError as error:
                raise SetupError(
                    f'could not prepare model "{spec.checkpoint.name}"',
                    str(error),
                    "Free 500 MB of disk, or set BLOBSQL_CACHE to a folder that has room.",
                ) from error
            yield Path(temporary, _GRAPH)
    else:
        yield folder / _GRAPH


def _cached(spec: Spec) -> Path:
    cache = paths.cache_folder() / "graphs"
    folder = cache / f"{spec.builder}-{_key(spec)}"
    if not _is_whole(folder):
        cache.mkdir(exist_ok=True)
        _remove_unused(cache)
        with TemporaryDirectory(dir=cache) as temporary:
            (new := Path(temporary, "new")).mkdir()
            _build(spec, new)
            if folder.exists() and not _is_whole(folder):
                shutil.rmtree(folder)
            with suppress(OSError):  # Another process may have been quicker.
                new.rename(folder)
    with suppress(OSError):
        os.utime(folder)
    return folder


def _key(spec: Spec) -> str:
    sources = [(Path(__file__).parent / name).read_bytes() for name in _SOURCES]
    digest = hashlib.sha256(b"".join(sources) + spec.checkpoint.checksum.encode())
    for argument in spec.arguments:
        digest.update(
            argument.tobytes() if isinstance(argument, np.ndarray) else ascii(argument).encode()
        )
    return digest.hexdigest()[:32]


def _build(spec: Spec, folder: Path) -> None:
    from blobsql.vision.models.onnx_builder import writing

    with writing(folder / _GRAPH) as graph:
        getattr(import_module(_BUILDERS), spec.builder)(graph, spec.checkpoint, *spec.arguments)
    (folder / _CHECKSUM).write_bytes(_checksum(folder))


def _checksum(folder: Path) -> bytes:
    return b"".join(map(file_digest, sorted(folder.glob(f"{_GRAPH}*"))))


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder) != b""
    except FileNotFoundError:
        return False


def _remove_unused(cache: Path) -> None:
    """Remove the graphs of earlier releases, and what killed builds left."""
    for folder in cache.iterdir():
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(folder)
