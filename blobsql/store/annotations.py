"""Store COCO and YOLO annotations as they were given, and read what an export needs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID, uuid4

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.model.blob import BOX_COLUMNS
from blobsql.store import bulk
from blobsql.store.blobs import OF_COLLECTION
from blobsql.store.session import Session

Matrix: TypeAlias = list[list[float]]
_GEOMETRY = (*BOX_COLUMNS, "area")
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
    supplied: bool  # whether its regions were


class BlobColumns(NamedTuple):
    """Some blobs of one image. Each column has an entry for each blob, as `Blob` has it."""

    ids: list[int]
    numbers: list[int]
    boxes: Floats
    areas: Floats
    masks: list[bytes | None]
    labels: list[str | None]
    keys: list[str | None]
    metas: list[str | None]

    def take(self, rows: list[int]) -> "BlobColumns":
        """Return the blobs at some positions."""
        columns = ([x[n] for n in rows] if isinstance(x, list) else x[rows] for x in self)
        return BlobColumns._make(columns)


class ImageContents(NamedTuple):
    """An image, its blobs, its record, and its label map as a PNG if a blob needs that.

    An export adds `matches`: by blob id, the `term` and `score` with which a query found it.
    """

    image: ExportedImage
    blobs: BlobColumns
    record: Record | None
    label_map: bytes | None
    matches: Mapping[int, Mapping[str, Any]] = {}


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
            annotation_file AS file, regions <> 0 AS supplied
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


def contents(session: Session, wanted: Sequence[ExportedImage]) -> list[ImageContents]:
    """Return the contents of images, leaving out any that have been removed meanwhile."""
    ids = [image.id for image in wanted]
    blobs = _blob_columns(session, ids)
    sql = """
        SELECT image_id, annotations,
            CASE WHEN image_id = ANY($2::text::bigint[]) THEN labels END AS labels
        FROM blobsql.picture WHERE image_id = ANY($1::text::bigint[])
    """
    mapped = [image for image in ids if None in blobs[image].masks]
    rows = {x["image_id"]: x for x in session.execute(sql, bulk.literal(ids), bulk.literal(mapped))}
    found = []
    for image in wanted:
        if row := rows.get(image.id):
            record = Record.from_text(row["annotations"]) if row["annotations"] else None
            found.append(ImageContents(image, blobs[image.id], record, row["labels"]))
    return found


def _blob_columns(session: Session, images: Sequence[int]) -> dict[int, BlobColumns]:
    """Return each image's blobs, in the order of their numbers.

    A row for each blob would take most of an export's time. So the server concatenates the numbers,
    and lists the other columns only for blobs that are more than plain boxes.
    """
    kinds = {"image_id": "int8", "id": "int8", "number": "int2"}
    kinds |= dict.fromkeys(_GEOMETRY, "float4")
    numeric = (f"string_agg({kind}send({x}), '') AS {x}" for x, kind in kinds.items())
    listed = {"ids": "id", "masks": "mask", "labels": "label", "keys": "key", "metas": "meta::text"}
    is_more = "mask IS DISTINCT FROM '' OR label IS NOT NULL OR key IS NOT NULL OR meta IS NOT NULL"
    lists = (f"array_agg({x}) FILTER (WHERE {is_more}) AS {name}" for name, x in listed.items())
    sql = f"""
        SELECT {", ".join([*numeric, *lists])}
        FROM blobsql.blob WHERE image_id = ANY($1::text::bigint[])
    """
    (row,) = session.execute(sql, bulk.literal(images))
    owners, ids, numbers, *geometry = (
        np.frombuffer(row[x] or b"", f">{kind[0]}{kind[-1]}") for x, kind in kinds.items()
    )
    others = np.full((4, len(ids)), None, object)
    others[0] = b""
    by_id = ids.argsort()
    places = by_id[ids.searchsorted(row["ids"] or [], sorter=by_id)]
    for column, name in zip(others, ("masks", "labels", "keys", "metas"), strict=True):
        column[places] = np.array(row[name] or [], object)

    order = np.lexsort((numbers, owners))
    sides = np.column_stack(geometry)[order].astype(np.float64)
    columns = ids[order].tolist(), numbers[order].tolist(), sides[:, :4], sides[:, 4]
    everything = BlobColumns(*columns, *others[:, order].tolist())
    starts, ends = (owners[order].searchsorted(images, x).tolist() for x in ("left", "right"))
    return {
        image: BlobColumns._make(column[start:end] for column in everything)
        for image, start, end in zip(images, starts, ends, strict=True)
    }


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
    sql = f"""
        SELECT DISTINCT label FROM blobsql.descriptors
        WHERE label IS NOT NULL AND {OF_COLLECTION} AND NOT retired
    """
    return sorted(row["label"] for row in session.execute(sql, collection))
