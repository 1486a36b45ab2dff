"""The regions that a user supplies with a picture, on their way from the caller to a worker."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from hashlib import blake2b, file_digest
from typing import NamedTuple

import numpy as np

from blobsql.errors import PictureError, UsageError
from blobsql.model.arrays import Array
from blobsql.model.region import Region, RegionSet
from blobsql.pictures.picture import Picture
from blobsql.store.annotations import AnnotationFile, Record


class Parsed(NamedTuple):
    """A picture's regions, and why some annotations were `rejected`.

    In the `record`, a placement's number is its region's position in `regions`, from 1.
    """

    regions: RegionSet
    record: Record | None = None
    rejected: Sequence[str] = ()


class Supplied(ABC):
    """One picture's regions. `digest` changes whenever they do, and they hold `size` bytes.

    The caller makes one for every picture of every ingest, so costly work is left to `read`.
    """

    digest: bytes
    size: int = 0
    file: AnnotationFile | None = None  # if they come from a COCO file or a YOLO set

    @abstractmethod
    def read(self, picture: Picture) -> Parsed:
        """Return the regions, in a worker that has decoded the picture."""


def take(
    regions: "Iterable[Region] | Supplied | None", labels: "Array | str | os.PathLike[str] | None"
) -> Supplied | None:
    """Check and copy a source's `regions` or `labels`."""
    if labels is None:
        if regions is None or isinstance(regions, Supplied):
            return regions
        return _InMemory(RegionSet.of(regions))
    if regions is not None:
        raise UsageError("give regions or labels, not both")
    if isinstance(labels, str | os.PathLike):
        return _LabelFile(os.path.abspath(labels))
    return _InMemory(RegionSet.of_labels(labels))


class _InMemory(Supplied):
    def __init__(self, regions: RegionSet) -> None:
        self._regions = regions
        arrays = [regions.boxes, *(mask.lines for mask in regions.masks if mask)]
        arrays += [] if regions.embeddings is None else [regions.embeddings]
        sizes = [mask and (mask.shape, len(mask.lines)) for mask in regions.masks]
        text = ascii((regions.labels, regions.keys, regions.metas, regions.partition, sizes))
        digest = blake2b(text.encode(), digest_size=16)
        for array in arrays:
            digest.update(array.tobytes())
        self.digest, self.size = digest.digest(), len(text) + sum(x.nbytes for x in arrays)

    def read(self, picture: Picture) -> Parsed:
        return Parsed(self._regions)


class _LabelFile(Supplied):
    def __init__(self, path: str) -> None:
        self._path = path
        if not os.path.isfile(path):
            raise PictureError(f"its label map is missing: {path}")
        with open(path, "rb") as file:
            self.digest = file_digest(file, blake2b).digest()[:16]

    def read(self, picture: Picture) -> Parsed:
        from PIL import Image

        try:
            with Image.open(self._path, formats=["PNG", "TIFF"]) as image:
                labels = np.asarray(image)
        except OSError as error:
            raise PictureError(f"its label map can't be read: {error}") from error
        if labels.ndim == 3:  # editors save grey with colour channels, or with alpha
            if labels.shape[2] > 2 and (labels[..., 1:3] != labels[..., :1]).any():
                raise PictureError("its label map is in colour; save it as a grey or palette PNG")
            labels = labels[..., 0] * (labels[..., -1] > 0)
        return Parsed(RegionSet.of_labels(labels))
