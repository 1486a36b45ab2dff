"""Read what describes a YOLO set: its `data.yaml`, or a file of class names."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from blobsql.errors import UsageError
from blobsql.text import quoted

SPLITS = ("train", "val", "test")
MOST_CLASSES = 100_000
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_YAML_FILES = ("data.yaml", "dataset.yaml", "data.yml")
_POSE_FIELDS = ("kpt_shape", "flip_idx")


class Config(NamedTuple):
    """A set's class `names`, if it has any, and its `pose` fields, which an export writes back.

    `splits` gives the split of each folder or picture that the set lists, by its path. `file` is
    the file that was read.
    """

    names: list[str] | None = None
    pose: Mapping[str, Any] = {}
    splits: Mapping[str, str] = {}
    file: Path | None = None

    def split_of(self, picture: str) -> str | None:
        """Return the split that lists a picture or a folder above it."""
        path, previous = picture, None
        while path not in self.splits and path != previous:
            path, previous = os.path.dirname(path), path
        return self.splits.get(path)


def read(path: Path, pictures: Path) -> Config:
    """Read a `data.yaml`, or the description that is in or just above a folder of label files."""
    if not path.is_dir():
        return _from_yaml(path, pictures)
    in_labels = [x for x in (path, *path.parents[:1]) if x.name == "labels"]
    for folder in (path, *path.parents[: 2 if in_labels else 1]):
        for name in (*_YAML_FILES, *NAME_FILES):
            if not (file := folder / name).is_file():
                continue
            if name in _YAML_FILES:
                return _from_yaml(file, pictures)
            lines = [line.strip() for line in read_text(file).rstrip().splitlines()]
            return Config([line or str(n) for n, line in enumerate(lines)], file=file)
    return Config()


def read_text(file: "Path | str") -> str:
    """Return the text of a file in UTF-8. Raise UsageError if it is in another encoding."""
    try:
        return Path(file).read_text("utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{quoted(file, 500)} is not in UTF-8", hint="Save it as UTF-8.") from None


def _from_yaml(file: Path, pictures: Path) -> Config:
    def refusal(cause: object) -> UsageError:
        hint = "Name the set's data.yaml, or the folder of its label files."
        return UsageError(f"{quoted(file, 500)} is not a YOLO data.yaml: {cause}", hint=hint)

    if file.suffix.lower() in (".json", ".xml"):
        raise refusal("it is JSON, so try --coco" if file.suffix == ".json" else "it is XML")
    try:
        # This loader gives only text, so classes named "no", "null" or "010" keep their names.
        data = yaml.load(file.read_bytes(), yaml.BaseLoader)
    except (RecursionError, yaml.YAMLError) as error:
        raise refusal(" ".join(str(error).split())[:300]) from None
    if not isinstance(data, dict) or not (data.get("names") or data.get("nc")):
        raise refusal('it has no "names"')
    try:
        names = _names(data.get("names"), data.get("nc"))
        pose = {x: _integers(data[x]) for x in _POSE_FIELDS if data.get(x)}
        if "kpt_shape" in pose and pose["kpt_shape"][1:] not in ([2], [3]):
            raise ValueError('"kpt_shape" is not a number of points, and then 2 or 3')
    except (TypeError, ValueError) as error:
        raise refusal(error) from None

    roots = [file.parent / str(data.get("path") or ""), file.parent, pictures]
    splits: dict[str, str] = {}
    for split in SPLITS:
        places = data.get(split) or (split == "val" and data.get("validation")) or []
        for place in places if isinstance(places, list) else [places]:
            for path in _listed(place, roots) if isinstance(place, str) else ():
                splits.setdefault(path, split)
    return Config(names, pose, splits, file)


def _integers(values: Any) -> list[int]:
    return [int(x) for x in values]


def _names(names: Any, count: Any) -> list[str]:
    """Return each class's name, from a list or a mapping. A class without one gets its number."""
    if isinstance(names, list):
        names = dict(enumerate(names))
    if names and not (isinstance(names, dict) and all(isinstance(x, str) for x in names.values())):
        raise ValueError('its "names" are not a list of names')
    by_class = {int(number): name for number, name in (names or {}).items()}
    total = max(by_class) + 1 if by_class else int(count)
    if total > MOST_CLASSES:
        raise ValueError(f"it has more than {MOST_CLASSES:,} classes")
    return [by_class.get(number) or str(number) for number in range(total)]


def _listed(place: str, roots: list[Path]) -> Iterator[str]:
    """Yield the folder that a split names, or each picture in the text file that it names."""
    if (path := _located(place, roots)) is None:
        return
    if os.path.isdir(path):
        yield path
        return
    lines = filter(None, map(str.strip, read_text(path).splitlines()))
    yield from filter(None, (_located(line, [Path(path).parent, *roots]) for line in lines))


def _located(place: str, roots: list[Path]) -> str | None:
    """Find a path, or else its longest suffix, under one of some folders.

    Sets are often copied from another machine, and Roboflow's paths start with a needless "../".
    """
    parts = PurePosixPath(place.replace("\\", "/")).parts or (".",)
    for start in range(len(parts)):
        for root in roots:
            if os.path.exists(path := os.path.normpath(root.joinpath(*parts[start:]))):
                return path
    return None
