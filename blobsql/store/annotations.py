"""Store COCO and YOLO annotations as they were given, and read what an export needs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID, uuid4

from blobsql.store import bulk
from blobsql.store.session import Session

Matrix: TypeAlias = list[list[float]]
_WHOLE = "key ~ '^(0|-?[1-9][0-9]{0,17})$'"


class AnnotationFile(NamedTuple):
    """A file's `header`: the JSON of all but its images and annotations. `id` is random.

    The header is {"coco": the file's other fields}, with "yolo" as well for a YOLO set.
    """

    id: UUID
    header: str
    digest: str  # of the header

    @classmethod
    def of(cls, header: Mapping[str, Any]) -> "AnnotationFile":
        text = json.dumps(header)
        return cls(uuid4(), text, blake2b(text.encode(), digest_size=16).hexdigest())


class Placement(NamedTuple):
    """The `number` of an annotation's blob, and the frame that its coordinates are in.

    The frame is the picture at some `width` and `height`, before an EXIF `orientation` is applied.
    """

    number: int
    width: int
    height: int
    orientation: int


class Record(NamedTuple):
    """An image's entries in its file, and its annotations: two JSON lists, in COCO's form.

    `placements` has one for each annotation, or None if that was rejected. `name` is that of the
    picture's file when it was ingested. If the picture has been edited since, `edit` is the
    transform from the upright original: see `pictures.alignment`.
    """

    images: str
    annotations: str
    placements: Sequence[Placement | None]
    name: str = ""
    edit: Matrix | None = None

    def renumbered(self, numbers: Mapping[int, int]) -> "Record":
        """Replace blob numbers. One that is not in `numbers` becomes 0, which no blob has."""
        moved = [x and x._replace(number=numbers.get(x.number, 0)) for x in self.placements]
        return self._replace(placements=moved)

    def to_text(self) -> str:
        """Join the fields with a character that JSON never holds, so that none is encoded twice."""
        return "\x1e".join([self.images, self.annotations, json.dumps(self[2:])])

    @classmethod
    def from_text(cls, text: str) -> "Record":
        images, annotations, rest = text.split("\x1e")
        placements, name, edit = json.loads(rest)
        return cls(images, annotations, [x and Placement(*x) for x in placements], name, edit)


class ExportedImage(NamedTuple):
    """An image to export. `coco` and `yolo` are those fields of its metadata."""

    id: int
    collection: str
    key: str
    path: str | None
    width: int
    height: int
    coco: dict[str, Any]
    yolo: dict[str, Any]
    file: UUID | None


class ExportedBlob(NamedTuple):
    """A blob to export. Its fields are those of `Blob`."""

    id: int
    number: int
    left: float
    top: float
    right: float
    bottom: float
    area: float
    mask: bytes | None
    label: str | None
    key: str | None
    meta: str | None


class ImageContents(NamedTuple):
    """An image's blobs, its record, and its label map as a PNG if a blob needs that."""

    blobs: list[ExportedBlob]
    record: Record | None
    labels: bytes | None


# Writing


def add_files(session: Session, files: Iterable[AnnotationFile]) -> None:
    """Insert those of some files that are not stored yet."""
    sql = "INSERT INTO blobsql.annotation_file VALUES ($1::uuid, $2::text) ON CONFLICT DO NOTHING"
    for file in files:
        session.execute(sql, file.id, file.header)


def update(session: Session, images: Mapping[int, tuple[UUID | None, str | None]]) -> None:
    """Set the file id and the record's text of images, by id.

    A record of None keeps the stored one. A file of None, for other kinds of region, clears both.
    """
    record = "CASE WHEN new.annotation_file IS NOT NULL"
    record += " THEN coalesce(new.annotations, picture.annotations) END"
    bulk.update(
        session,
        "picture",
        {"image_id": "int8", "annotation_file": "uuid", "annotations": "text"},
        [(image, *values) for image, values in images.items()],
        {"annotations": record},
    )


def delete_unused_files(session: Session) -> None:
    """Delete the headers of the files that no image uses any more."""
    session.execute("SELECT blobsql.delete_unused_annotation_files()")


# Reading


def record_of(session: Session, image: int) -> tuple[UUID, Record] | None:
    """Return an image's file id and record, if it has them."""
    sql = """
        SELECT annotation_file AS file, annotations FROM blobsql.picture
        WHERE image_id = $1::bigint AND annotations IS NOT NULL
    """
    rows = session.execute(sql, image)
    return (rows[0]["file"], Record.from_text(rows[0]["annotations"])) if rows else None


def headers(session: Session, files: Iterable[UUID]) -> dict[UUID, dict[str, Any]]:
    """Return the headers of files, in the order of their ids as given."""
    sql = "SELECT id, header FROM blobsql.annotation_file WHERE id = ANY($1::uuid[])"
    rows = session.execute(sql, ids) if (ids := list(files)) else ()
    found = {row["id"]: row["header"] for row in rows}
    return {x: json.loads(found[x]) for x in ids if x in found}


def images(session: Session, ids: Sequence[int]) -> list[ExportedImage]:
    """Return images in the order of `ids`. Skip unknown ids."""
    sql = """
        SELECT id, collection, coalesce(key, '') AS key, path, width, height,
            (meta -> 'coco')::text AS coco, (meta -> 'yolo')::text AS yolo,
            annotation_file AS file
        FROM blobsql.image
        JOIN blobsql.picture ON (picture.image_id, picture.shard) = (image.id, image.shard)
        WHERE id = ANY($1::text::bigint[])
    """
    found = {}
    for row in session.execute(sql, bulk.literal(ids)):
        for name in ("coco", "yolo"):
            fields = row[name] and json.loads(row[name])
            row[name] = fields if isinstance(fields, dict) else {}
        found[row["id"]] = ExportedImage(**row)
    return [found[x] for x in ids if x in found]


def contents(session: Session, ids: Sequence[int]) -> dict[int, ImageContents]:
    """Return the contents of images, by id. Blobs are in the order of their numbers."""
    wanted = bulk.literal(ids)
    sql = """
        SELECT image_id, id, number, x_min, y_min, x_max, y_max, area, mask, label, key, meta::text
        FROM blobsql.blob WHERE image_id = ANY($1::text::bigint[]) ORDER BY number
    """
    blobs: dict[int, list[ExportedBlob]] = {image: [] for image in ids}
    for row in session.execute(sql, wanted):
        blobs[row.pop("image_id")].append(ExportedBlob._make(row.values()))
    mapped = [image for image, some in blobs.items() if some and some[0].mask is None]
    sql = """
        SELECT image_id, annotations,
            CASE WHEN image_id = ANY($2::text::bigint[]) THEN labels END AS labels
        FROM blobsql.picture WHERE image_id = ANY($1::text::bigint[])
    """
    found = {}
    for row in session.execute(sql, wanted, bulk.literal(mapped)):
        record = Record.from_text(row["annotations"]) if row["annotations"] else None
        found[row["image_id"]] = ImageContents(blobs[row["image_id"]], record, row["labels"])
    return found


def key_range(session: Session, ids: Sequence[int]) -> tuple[int, bool]:
    """Return the largest whole number among the keys of images' blobs, and whether all are such."""
    sql = f"""
        SELECT coalesce(max(key::bigint) FILTER (WHERE {_WHOLE}), 0) AS largest,
            coalesce(bool_and(key ~ '^(0|-?[1-9][0-9]*)$'), true) AS whole
        FROM blobsql.blob WHERE image_id = ANY($1::text::bigint[]) AND key IS NOT NULL
    """
    (row,) = session.execute(sql, bulk.literal(ids))
    return row["largest"], row["whole"]


def labels(session: Session, collection: str) -> list[str]:
    """Return the different labels in a collection, sorted."""
    sql = """
        SELECT DISTINCT label FROM blobsql.blob
        JOIN blobsql.image ON (image.id, image.shard) = (blob.image_id, blob.shard)
        WHERE label IS NOT NULL AND collection = $1::text AND NOT retired
    """
    return sorted(row["label"] for row in session.execute(sql, collection))
