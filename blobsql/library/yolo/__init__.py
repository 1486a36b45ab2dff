"""Read pictures and their regions from a YOLO set."""

import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from blobsql import paths
from blobsql.errors import UsageError
from blobsql.library import file_types, folder_walk
from blobsql.library.folder_walk import Found, Skipped, Unreadable
from blobsql.library.inputs import Failure, Source, reason
from blobsql.library.yolo import config, labels
from blobsql.store.annotations import AnnotationFile
from blobsql.text import quoted

UNLISTED = "pictures that the YOLO set doesn't list"


def from_yolo(
    folder: "str | os.PathLike[str]", path: "str | os.PathLike[str]"
) -> Generator[Source | Failure | Skipped]:
    """Yield, for `ingest`, each picture under `folder` with the regions of its label file.

    `path` is the set's `data.yaml`, or a folder of label files. As for YOLO's trainers, a picture
    without a label file has no regions, provided that it is in one of the set's folders.
    """
    root, given = paths.absolute(folder), Path(paths.absolute(path))
    if not os.path.isdir(root):
        raise UsageError(
            f"{quoted(folder, 500)} is not a folder", hint="Name the pictures' folder."
        )
    described = config.read(given, Path(root))
    walked = list(folder_walk.files(root))
    pictures = [x.path for x in walked if isinstance(x, Found)]
    # A set's own folder stands for its data.yaml.
    is_set = not given.is_dir() or (described.file and described.file.parent == given)
    by_splits = is_set and described.splits
    label_files = _label_files(pictures, root, None if by_splits else given)
    if not label_files:
        raise _no_labels(given, root)
    names = described.names or _numbered_classes(label_files.values())
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    header = {"info": {}, "licenses": [], "categories": categories}
    file = AnnotationFile.of({"coco": header, "yolo": described.pose})
    keypoints = tuple(described.pose.get("kpt_shape", ())) or None

    labelled_folders = set(map(os.path.dirname, label_files))
    for picture in pictures:
        split, label_file = described.split_of(picture), label_files.get(picture)
        # Labels for one folder must not make the pictures of another lose their regions.
        is_listed = split if by_splits else os.path.dirname(picture) in labelled_folders
        if not (label_file or is_listed):
            yield Skipped(paths.to_text(picture), UNLISTED)
            continue
        try:
            text = config.read_text(label_file) if label_file else ""
        except (OSError, UsageError) as error:
            yield Failure(paths.to_text(picture), f"its label file: {reason(error)}")
            continue
        meta = {"file_name": paths.to_text(os.path.relpath(picture, root))}
        meta |= {"split": split} if split else {}
        yield Source(
            picture, meta={"yolo": meta}, regions=labels.YoloLabels(file, text, names, keypoints)
        )

    used = set(label_files.values())
    if described.file:  # Label Studio repeats the classes in notes.json.
        used |= {str(described.file), str(described.file.with_name("notes.json"))}
    orphans = set(_orphans(used, label_files.values()))
    yield from (
        Failure(paths.to_text(x), "no picture has this label file") for x in sorted(orphans)
    )
    for other in walked:
        if isinstance(other, Unreadable):
            yield Failure(paths.to_text(other.path), reason(other.error))
        elif isinstance(other, Skipped) and other.path not in used and other.path not in orphans:
            yield other._replace(path=paths.to_text(other.path))


def _label_files(pictures: list[str], root: str, given: Path | None) -> dict[str, str]:
    """Return the label file of each picture that has one. `given` may be a folder to look in.

    The trainers' own rule is to replace the last "images" in a picture's path with "labels".
    """
    folder = str(given) if given and given.is_dir() else None
    name_counts = Counter(Path(picture).stem for picture in pictures)
    found = {}
    for picture in pictures:
        beside = os.path.splitext(picture)[0] + ".txt"
        places = [
            f"{os.sep}labels{os.sep}".join(beside.rsplit(f"{os.sep}images{os.sep}", 1)),
            beside,
        ]
        if folder:
            relative = Path(beside).relative_to(root)
            places = [x for x in places if Path(x).is_relative_to(folder)] or [
                os.path.join(folder, relative),
                os.path.join(folder, *(x for x in relative.parts if x != "images")),
                *[os.path.join(folder, relative.name)] * (name_counts[relative.stem] == 1),
            ]
        if label_file := next(filter(os.path.isfile, places), None):
            found[picture] = label_file
    return found


def _numbered_classes(label_files: Iterable[str]) -> list[str]:
    """Return names for the classes of a set that has none: their numbers."""
    largest = 0
    for file in label_files:
        with suppress(OSError, UsageError):  # which is reported with its picture
            found = labels.classes(config.read_text(file))
            largest = max([largest, *(x for x in found if x < config.MOST_CLASSES)])
    return [str(number) for number in range(largest + 1)]


def _orphans(used: set[str], label_files: Iterable[str]) -> Iterator[str]:
    """Yield the label files that lie beside those that were used, but belong to no picture."""
    for folder in {os.path.dirname(file) for file in label_files}:
        for name in os.listdir(folder):
            file = os.path.join(folder, name)
            if name.endswith(".txt") and file not in used and file_types.holds_labels(file):
                yield file


def _no_labels(given: Path, root: str) -> UsageError:
    folder = given if given.is_dir() else given.parent
    if next(folder.glob("**/*.xml"), None):
        return UsageError(
            f"{quoted(folder, 500)} has XML files, as Pascal VOC does, and no YOLO label files",
            hint="Export or convert the annotations as COCO instances, or as YOLO.",
        )
    return UsageError(
        f"{quoted(given, 500)} gives no label file for any picture in {quoted(root, 500)}",
        hint="The labels of images/train/a.jpg belong in labels/train/a.txt.",
    )
