"""Write a COCO file, one image at a time."""

import json
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple
from uuid import UUID

import orjson

from blobsql.library.coco import fields, restore, rle
from blobsql.library.coco.categories import Categories, Ids
from blobsql.library.coco.fields import IMAGE_FIELDS, Entry, id_text, whole_number
from blobsql.store.annotations import ExportedImage, ImageContents, Record
from blobsql.store.sources import name_of

UNLABELLED = "unlabelled"


class Dataset(NamedTuple):
    """What a writer must know before the first image.

    `headers` are by file id, starting with the file that most of the images came from.
    `all_labels` returns the labels of the whole collection, and then the names in the query.
    """

    images: Sequence[ExportedImage]
    headers: Mapping[UUID, Entry]
    all_labels: Callable[[], Iterable[str]]


class CocoWriter:
    """Writes to a binary `file`. Call `add` for each image, and then `finish`.

    Whatever came from a COCO file keeps its id, unless an earlier entry has taken that.
    `annotation_ids` hands out the annotations' ids. `polygons` turns masks into polygons.
    """

    def __init__(
        self, file: IO[bytes], dataset: Dataset, annotation_ids: Ids, verbatim: bool, polygons: bool
    ) -> None:
        self._file, self._verbatim, self._polygons = file, verbatim, polygons
        self._headers = {name: x["coco"] for name, x in dataset.headers.items()}
        lists = {name: x.get("categories") or [] for name, x in self._headers.items()}
        self._categories = Categories(lists, dataset.all_labels, verbatim)
        self._licenses, self._license_ids = _merged_licenses(self._headers)
        self._image_ids = Ids.for_given((x.coco.get("id") for x in dataset.images), verbatim)
        self._annotation_ids = annotation_ids
        # What has no given id takes its id in the database, unless that could be a given one.
        self._largest_given_image = self._image_ids.largest
        self._largest_given_annotation = annotation_ids.largest
        folders = [posixpath.dirname(x.path) for x in dataset.images if x.path and x.path[0] == "/"]
        self._root = posixpath.join(posixpath.commonpath(folders), "") if folders else ""
        self._images: list[bytes] = []
        self._separator = b"\n"
        file.write(b'{"annotations": [')

    def add(self, contents: ImageContents) -> None:
        image_ids = self._add_entries(contents.image, contents.record)
        first_id, entries = next(iter(image_ids.values())), []
        for entry, row in restore.annotations(contents, self._verbatim):
            if row is not None and "image_id" not in entry:
                entry["image_id"] = first_id
                self._complete_new(entry, contents, row)
            else:
                self._set(entry, "image_id", image_ids[id_text(entry.get("image_id"))])
                if row is not None:
                    self._complete_given(entry, contents, row)
            if self._polygons and row is not None:
                _trace_mask(entry)
            entries.append(entry)
        if entries:  # one line for each image
            self._file.write(self._separator + self._json(entries)[1:-1])
            self._separator = b",\n"

    def finish(self) -> None:
        header: Entry = {} if self._headers else {"info": {}, "licenses": []}
        for other in reversed(self._headers.values()):
            header |= other
        if self._licenses:
            header["licenses"] = self._licenses
        categories = self._categories
        used = [x for n, x in enumerate(categories.entries) if n not in categories.unused]
        header["categories"] = used if self._verbatim else list(map(fields.with_numbers, used))
        self._file.write(b'\n],\n"images": [\n' + b",\n".join(self._images) + b"\n],\n")
        self._file.write(json.dumps(header)[1:].encode() + b"\n")

    def _add_entries(self, image: ExportedImage, record: Record | None) -> dict[str, Any]:
        """Add an image's entries, and return their ids by those that its file gave them."""
        ids: dict[str, Any] = {}
        for given_id, entry in self._entries(image, record):
            if given_id not in ids:
                wanted = entry.get("id")
                if wanted is None and image.id > self._largest_given_image:
                    wanted = image.id
                ids[given_id] = self._image_ids.take(wanted)
            elif not self._verbatim:
                continue  # the file repeats an entry
            self._set(entry, "id", ids[given_id])
            if new_license := self._license_ids.get((image.file, id_text(entry.get("license")))):
                entry["license"] = new_license
            self._images.append(self._json(entry))
        return ids

    def _entries(self, image: ExportedImage, record: Record | None) -> list[tuple[str, Entry]]:
        """Return an image's entries for "images", each with the id that its annotations name."""
        path, size = image.path or image.key, {"width": image.width, "height": image.height}
        own_name = {"file_name": path.removeprefix(self._root)}
        if not (record and (entries := json.loads(record.images))):
            name = {} if path.endswith(f"/{image.coco.get('file_name')}") else own_name
            ours = {"blobsql": {"image_id": image.id, "path": image.path}}
            return [("", {"id": None} | image.coco | name | size | ours)]
        ids = [id_text(entry.get("id")) for entry in entries]
        if image.coco:  # It holds the first entry's other fields, with any changes by a user.
            entries[0] = image.coco | {x: entries[0][x] for x in IMAGE_FIELDS if x in entries[0]}
        for entry in entries if record.edit or not self._verbatim else ():
            is_renamed = name_of(path) != record.name
            entry |= size | (own_name if is_renamed or not entry.get("file_name") else {})
        return list(zip(ids, entries, strict=True))

    def _complete_new(self, entry: Entry, contents: ImageContents, row: int) -> None:
        """Give its id and its category to an annotation that came from no COCO file."""
        blob, key = contents.blobs.ids[row], contents.blobs.keys[row]
        wanted = key and whole_number(key)
        if wanted is None and blob > self._largest_given_annotation:
            wanted = blob
        entry["id"] = self._annotation_ids.take(wanted)
        label, given = contents.blobs.labels[row] or UNLABELLED, entry.get("category_id")
        place = self._categories.position(label, contents.image.file, given)
        entry["category_id"] = self._categories.entries[place]["id"]
        entry["blobsql"] = {"blob_id": blob, "key": key}
        if blob in contents.matches:
            entry["blobsql"].update(contents.matches[blob])

    def _complete_given(self, entry: Entry, contents: ImageContents, row: int) -> None:
        """Make the id of a COCO file's annotation unique, and its category that of its label."""
        blobs, given = contents.blobs, entry.get("category_id")
        if not self._verbatim:
            entry["id"] = self._annotation_ids.take(entry.get("id"))
        # Without a listed category, a blob got no label, or that id as its label.
        label = blobs.labels[row]
        if not (self._verbatim and label == (None if given is None else id_text(given))):
            place = self._categories.position(label or UNLABELLED, contents.image.file, given)
            self._set(entry, "category_id", self._categories.entries[place]["id"])
        if match := contents.matches.get(blobs.ids[row]):
            entry["blobsql"] = {"blob_id": blobs.ids[row], "key": blobs.keys[row], **match}

    def _set(self, entry: Entry, field: str, value: Any) -> None:
        """Set a field that holds an id. If `verbatim`, the same id keeps its spelling."""
        if not (self._verbatim and id_text(entry.get(field)) == id_text(value)):
            entry[field] = value

    def _json(self, entry: Entry | list[Entry]) -> bytes:
        """Return JSON in ASCII, since many readers open a COCO file in the system's encoding."""
        if not self._verbatim:  # orjson is much faster, but writes NaN as null
            with suppress(orjson.JSONEncodeError):  # an integer of over 64 bits
                if (text := orjson.dumps(entry)).isascii():
                    return text
        return json.dumps(entry).encode()


def _trace_mask(entry: Entry) -> None:
    """Replace an annotation's run-length mask, if it has one, with polygons."""
    if isinstance(mask := entry.get("segmentation"), dict) and mask:
        entry["segmentation"] = rle.outlines(mask)


def _merged_licenses(
    headers: Mapping[UUID, Entry],
) -> tuple[list[Any], dict[tuple[UUID | None, str], Any]]:
    """Return the licences of all files, and the ids that had to change, by file and old id."""
    lists = {
        file: header["licenses"]
        for file, header in headers.items()
        if isinstance(header.get("licenses"), list)
    }
    if len(lists) < 2:
        return next(iter(lists.values()), []), {}
    listed = [(file, x) for file, some in lists.items() for x in some if isinstance(x, dict)]
    ids = Ids.for_given((x.get("id") for _, x in listed), verbatim=True)
    merged: dict[str, Entry] = {}
    changed: dict[tuple[UUID | None, str], Any] = {}
    for file, entry in listed:
        if (text := json.dumps(entry, sort_keys=True)) not in merged:
            merged[text] = entry | {"id": ids.take(entry.get("id"))}
        if merged[text]["id"] != entry.get("id"):
            changed[file, id_text(entry.get("id"))] = merged[text]["id"]
    return list(merged.values()), changed
