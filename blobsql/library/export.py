"""Write blobs out: as COCO annotations, and as crops of the original files."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from blobsql import paths
from blobsql.errors import PictureError, UsageError
from blobsql.library import urls
from blobsql.library.coco.writer import Chosen, CocoFile
from blobsql.library.inputs import Failure, reason
from blobsql.model.image import Original, StoredImage
from blobsql.pictures import decoding, thumbnails
from blobsql.store import pictures
from blobsql.store.session import Row, Session

_READ = 64  # images at once
_DECODED = 4  # originals at once
_QUALITY = 95
_UNLABELLED = "unlabelled"


class Exported(NamedTuple):
    """How many images, blobs and crops were written, and the originals that gave no crop."""

    images: int
    blobs: int
    crops: int
    failed: list[Failure]


def export(
    session: Session,
    wanted: Mapping[int, Sequence[Row] | None],
    coco: "str | os.PathLike[str] | None",
    crops: "str | os.PathLike[str] | None",
) -> Exported:
    """Write images, by id, each with the blobs that `matched_blobs` gave or, for None, with all."""
    if coco is None and crops is None:
        raise UsageError("nothing to write", hint="Name a COCO file, a folder for crops, or both.")
    originals = pictures.originals(session, list(wanted))
    images = count = cropped = 0
    failed = []
    with ExitStack() as stack:
        file = None if coco is None else stack.enter_context(CocoFile(coco, originals.values()))
        threads = stack.enter_context(ThreadPoolExecutor(_DECODED))
        for batch in _batches(session, list(originals)):
            tasks = []
            for image in batch:
                chosen, original = _chosen(image, wanted[image.id]), originals[image.id]
                images, count = images + 1, count + len(chosen)
                if file:
                    file.add(image, chosen)
                if crops is not None and chosen:
                    tasks.append(threads.submit(_crop, image, original, chosen, Path(crops)))
            for outcome in (task.result() for task in tasks):
                if isinstance(outcome, Failure):
                    failed.append(outcome)
                else:
                    cropped += outcome
    return Exported(images, count, cropped, failed)


def _batches(session: Session, ids: list[int]) -> Iterator[list[StoredImage]]:
    for start in range(0, len(ids), _READ):
        yield pictures.read(session, ids[start : start + _READ], None)


def _chosen(image: StoredImage, matches: Sequence[Row] | None) -> list[Chosen]:
    """Return the blobs that matched, each under its label, or else the term that it suits best."""
    if matches is None:
        return [Chosen(blob, blob.label or _UNLABELLED, {}) for blob in image.blobs]
    best = {x["blob_id"]: x for x in sorted(matches, key=lambda match: match["score"])}
    return [
        Chosen(blob, blob.label or _unquoted(best[blob.id]["term"]), best[blob.id])
        for blob in image.blobs
        if blob.id in best
    ]


def _unquoted(term: str) -> str:
    """Return a term, less the quotes if it is a phrase."""
    return phrase[1] if (phrase := re.fullmatch(r"'([^']+)'", term)) else term


def _crop(
    image: StoredImage, original: Original, chosen: Sequence[Chosen], folder: Path
) -> int | Failure:
    try:
        photo = _decoded(image, original)
    except (OSError, ValueError) as error:
        return Failure(image.path or original.key, reason(error))
    for blob, label, _ in chosen:
        # A label becomes one harmless part of a path.
        place = folder / (re.sub(r"[^\w -]+", "_", label)[:60].strip() or "_")
        place.mkdir(parents=True, exist_ok=True)
        left, top, right, bottom = map(round, blob.box_in(image.width, image.height))
        left, top = min(left, image.width - 1), min(top, image.height - 1)
        crop = photo.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
        thumbnails.with_own_mark(crop).save(
            place / f"b{blob.id}.jpg", quality=_QUALITY, subsampling=0
        )
    return len(chosen)


def contents(original: Original) -> bytes:
    """Return the file that an image came from, if it still is what was ingested."""
    if original.path is None:
        raise PictureError("it came from memory or a table, so there is no file to crop or open")
    if urls.is_url(original.path):
        data = urls.read(original.path)
    else:
        file = Path(os.fsdecode(paths.from_text(original.path)))
        data = file.read_bytes() if file.stat().st_size == original.size else b""
    if sha256(data).digest() != original.hash:
        raise PictureError("the file has changed since it was ingested")
    return data


def readable(original: Original) -> str | bytes:
    """Return the same file for decoding: by its path if it is local, for any sidecar's turn."""
    data, path = contents(original), original.path or ""
    return data if urls.is_url(path) else os.fsdecode(paths.from_text(path))


def _decoded(image: StoredImage, original: Original) -> Image.Image:
    """Return the file that an image came from, upright and at full size."""
    picture = decoding.read(readable(original), max(image.width, image.height))
    if (picture.width, picture.height) != (image.width, image.height):
        raise PictureError("the photo has been turned since it was ingested")
    return Image.fromarray(picture.rgb).resize((image.width, image.height))
