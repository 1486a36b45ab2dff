"""Write blobs out: as a COCO file, as a YOLO set, and as crops of the original files."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from PIL import Image

from blobsql.errors import QueryError, UsageError, suggestion
from blobsql.language.term_names import plain_name
from blobsql.library import originals
from blobsql.library.coco.categories import Ids
from blobsql.library.coco.coco_writer import UNLABELLED, CocoWriter, Dataset
from blobsql.library.coco.fields import Entry, category_label
from blobsql.library.inputs import Failure, reason
from blobsql.library.roots import Roots
from blobsql.library.yolo.yolo_writer import YoloWriter
from blobsql.model.arrays import Floats
from blobsql.model.gc_pause import gc_paused
from blobsql.model.region import checked_name
from blobsql.pictures import thumbnails
from blobsql.store import annotations
from blobsql.store.annotations import ImageContents
from blobsql.store.session import Row, Session, Writer
from blobsql.text import printable, quoted

SHAPES = ("box", "polygon", "rotated")
_BATCH = 256  # images that are read from the database together
_PICTURE_BATCH = 32  # the same, if their pictures are read too
_THREADS = 4  # that read original files
_MOST_SUGGESTED = 200  # names


class Options(NamedTuple):
    """Where and how to write. `Collection.export` describes each field."""

    coco: "str | os.PathLike[str] | None"
    yolo: "str | os.PathLike[str] | None"
    crops: "str | os.PathLike[str] | None"
    names: Mapping[str, str]
    shape: str | None
    verbatim: bool
    all_blobs: bool
    roots: Roots


class Exported(NamedTuple):
    """How many images, blobs and crops were written, and the originals that could not be read."""

    images: int
    blobs: int
    crops: int
    failed: list[Failure]


def export(
    session: Writer, wanted: Mapping[int, Sequence[Row]], sought: Sequence[str], options: Options
) -> Exported:
    """Write images, by id, each with the blobs that `matched_blobs` gave.

    `sought` has the names of all that the query looked for.
    """
    _check(options)
    dataset, names = _dataset(session, list(wanted), sought, options.names)
    needs_pictures = options.yolo is not None or options.crops is not None
    size = _PICTURE_BATCH if needs_pictures else _BATCH
    images = blobs = crops = 0
    failed = []
    with ExitStack() as stack:
        coco, yolo = _writers(session, dataset, options, stack)
        for start in range(0, len(dataset.images), size):
            with gc_paused():
                stored = annotations.contents(session, dataset.images[start : start + size])
                batch = [_chosen(x, wanted[x.image.id], names, options.all_blobs) for x in stored]
                if coco:
                    for one in batch:
                        coco.add(one)
            images, blobs = images + len(batch), blobs + sum(len(x.blobs.ids) for x in batch)
            if needs_pictures and batch:
                for one, failure in _with_pictures(session, batch, yolo, options):
                    if failure:
                        failed.append(failure)
                    elif options.crops is not None:
                        crops += len(one.blobs.ids)
        if coco:
            coco.finish()
        if yolo:
            yolo.finish()
    return Exported(images, blobs, crops, failed)


def _dataset(
    session: Session, ids: Sequence[int], sought: Sequence[str], given_names: Mapping[str, str]
) -> tuple[Dataset, dict[str, str]]:
    """Read what the writers must know first. Also return the checked new names."""
    images = annotations.images(session, ids)

    @cache
    def labels() -> list[str]:
        return [*(annotations.labels(session, images[0].collection) if images else ()), *sought]

    files = Counter(image.file for image in images if image.file)
    headers = annotations.headers(session, (file for file, _ in files.most_common()))
    names = {}
    if given_names and images:
        lists = [header["coco"].get("categories") or [] for header in headers.values()]
        listed = {category_label(category) for some in lists for category in some}
        names = _new_names(given_names, {*labels(), *listed, UNLABELLED})
        for categories in lists:
            _rename(categories, names)
    return Dataset(images, headers, lambda: (names.get(x, x) for x in labels())), names


def _rename(categories: list[Entry], names: Mapping[str, str]) -> None:
    """Rename a file's categories in place, so that they keep their ids, unless a name is taken."""
    taken = set(map(category_label, categories))
    for category in categories:
        if (name := names.get(category_label(category))) and name not in taken:
            category["name"] = name
            taken.add(name)


def _writers(
    session: Session, dataset: Dataset, options: Options, stack: ExitStack
) -> tuple[CocoWriter | None, YoloWriter | None]:
    """Open the writers. Their output appears only if the `stack` closes without an error."""
    coco = yolo = None
    if options.coco is not None:
        file = stack.enter_context(stack.enter_context(_draft(options.coco)).open("wb"))
        supplied = [image.id for image in dataset.images if image.supplied]
        largest, all_whole = annotations.key_range(session, supplied)
        ids = Ids(largest, numeric=all_whole)
        coco = CocoWriter(file, dataset, ids, options.verbatim, options.shape == "polygon")
    if options.yolo is not None:
        folder = stack.enter_context(_draft(options.yolo, is_folder=True))
        yolo = YoloWriter(folder, dataset, options.shape)
    return coco, yolo


def _check(options: Options) -> None:
    if options.coco is None and options.yolo is None and options.crops is None:
        raise UsageError(
            "nothing to write", hint="Name a COCO file, or a folder for a YOLO set or for crops."
        )
    if options.shape not in (None, *SHAPES):
        raise UsageError(
            f"unknown shape {quoted(options.shape)}{suggestion(str(options.shape), SHAPES)}"
        )
    if options.yolo is None and options.shape in ("box", "rotated"):
        raise UsageError(f'the shape "{options.shape}" is only for a YOLO set')
    if options.yolo is not None and os.path.exists(options.yolo) and os.listdir(options.yolo):
        raise UsageError(
            f"{quoted(options.yolo, 500)} is not empty",
            "A trainer would read its files as part of the new set.",
            "Name a new folder, or delete that one first.",
        )


def _new_names(given: Mapping[str, str], known: set[str]) -> dict[str, str]:
    """Return new names by the `known` name that each replaces, which may be given as a term."""
    names = {}
    for old, new in given.items():
        with suppress(QueryError):
            old = old if old in known else plain_name(old)
        if old not in known:
            hint = suggestion(old, sorted(known)) if len(known) < _MOST_SUGGESTED else ""
            raise UsageError(f"nothing is called {quoted(old)}{printable(hint)}")
        names[old] = str(checked_name(new, "name"))
    return names


@contextmanager
def _draft(target: "str | os.PathLike[str]", is_folder: bool = False) -> Iterator[Path]:
    """Create a hidden file or folder, which replaces `target` if the block succeeds."""
    target = Path(target).absolute()
    draft = target.with_name(f".{uuid4().hex}")
    try:
        draft.mkdir(parents=True) if is_folder else draft.touch()
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(target)) from None
    try:
        yield draft
        if is_folder and target.is_dir():  # It may be a mount, or the shell's working folder.
            for child in draft.iterdir():
                shutil.move(child, target)
        else:
            draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True) if is_folder else draft.unlink(missing_ok=True)


def _chosen(
    contents: ImageContents, matches: Sequence[Row], names: Mapping[str, str], all_blobs: bool
) -> ImageContents:
    """Keep the blobs to write, each under its label, or else the name of what it matched."""
    blobs, found = contents.blobs, {x["blob_id"]: x["label"] for x in matches}
    if not all_blobs:
        blobs = blobs.take([row for row, blob in enumerate(blobs.ids) if blob in found])
        how = {x["blob_id"]: {"term": x["term"], "score": x["score"]} for x in matches}
        contents = contents._replace(matches=how)
    if found or names:
        labels = [x or found.get(blob) for x, blob in zip(blobs.labels, blobs.ids, strict=True)]
        blobs = blobs._replace(labels=[names.get(x or UNLABELLED, x) for x in labels])
    return contents._replace(blobs=blobs)


def _with_pictures(
    session: Writer, batch: Sequence[ImageContents], yolo: YoloWriter | None, options: Options
) -> Iterator[tuple[ImageContents, Failure | None]]:
    """Write images' crops and their part of a YOLO set. Yield each image, with any failure."""
    collection, ids = batch[0].image.collection, [one.image.id for one in batch]
    files = originals.find(session, collection, ids, options.roots)
    tasks = []
    with ThreadPoolExecutor(_THREADS) as threads:
        for one in (x for x in batch if x.image.id in files):
            read = files[one.image.id].readable
            place = yolo.reserve(one.image) if yolo else None
            tasks.append((one, place, threads.submit(_write_pictures, one, read, place, options)))
    for one, place, task in tasks:
        if not (failure := task.result()) and yolo and place:
            yolo.add(one, place)
        yield one, failure


def _write_pictures(
    one: ImageContents, read: Callable[[], str | bytes], place: Path | None, options: Options
) -> Failure | None:
    """Write an image's crops, and its picture at its `place` in a YOLO set.

    A picture that a trainer might not read, or might not turn, is saved as an upright JPEG.
    """
    image, to_crop = one.image, options.crops is not None and one.blobs.ids
    if not (place or to_crop):
        return None
    try:
        file = read()
        plain = originals.plain_file(file) if place else None
        needs_pixels = to_crop or (place and not plain)
        photo = originals.decoded(file, (image.width, image.height)) if needs_pixels else None
    except (OSError, ValueError) as error:
        return Failure(image.path or image.key, reason(error))
    if place:
        place.parent.mkdir(parents=True, exist_ok=True)
        if plain:
            data, suffix = plain
            Path(f"{place}{suffix}").write_bytes(data)
        elif photo:
            _save_jpeg(photo, Path(f"{place}.jpg"))
    if photo and options.crops is not None:
        for blob, box, label in zip(one.blobs.ids, one.blobs.boxes, one.blobs.labels, strict=True):
            _write_crop(photo, blob, box, Path(options.crops), label or UNLABELLED)
    return None


def _write_crop(photo: Image.Image, blob: int, box: Floats, crops: Path, label: str) -> None:
    folder = crops / (re.sub(r"[^\w -]+", "_", label)[:60].strip() or "_")  # one harmless name
    folder.mkdir(parents=True, exist_ok=True)
    left, top, right, bottom = map(round, (box * (photo.size * 2)).tolist())
    left, top = min(left, photo.width - 1), min(top, photo.height - 1)
    crop = photo.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    _save_jpeg(thumbnails.with_own_mark(crop), folder / f"b{blob}.jpg")


def _save_jpeg(picture: Image.Image, path: Path) -> None:
    picture.save(path, quality=95, subsampling=0)
