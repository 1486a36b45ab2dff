"""Read what an ingest needs to know of the stored images."""

import json
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias
from zlib import crc32

from blobsql.model.meta_json import FILE_FIELDS
from blobsql.store import sources
from blobsql.store.session import Session

Box: TypeAlias = tuple[float, float, float, float]


class ImageRow(NamedTuple):
    """A stored image. The migrations describe its columns, and all metadata is JSON text.

    `meta` holds only the user's fields, and `file_fields` the rest of that column. `file_meta` is
    what the file itself last said, if that is known. `checksum` is the thumbnail's.
    """

    id: int
    hash: bytes
    size: int
    checksum: bytes
    width: int
    height: int
    regions: int = 0
    path: str | None = None
    meta: str = "{}"
    file_fields: str = "{}"
    file_meta: str | None = None
    shared: bool = False
    retired: bool = False
    former: int | None = None
    modified: int | None = None

    @property
    def has_gps(self) -> bool:
        return "gps" in json.loads(self.file_fields)


class BlobRow(NamedTuple):
    """A stored blob's shape and annotations, without its descriptors.

    `label_given` and `meta_given` are checksums of the label and metadata as they were supplied.
    """

    id: int
    number: int
    box: Box
    mask: bytes | None
    supplied: bool
    key: str | None
    label: str | None
    meta: str | None
    label_given: int | None
    meta_given: int | None

    @property
    def was_updated(self) -> bool:
        """Whether a user has changed its label, or added metadata, since it was stored."""
        added_meta = self.meta is not None and self.meta_given is None
        return added_meta or checksum(self.label) != self.label_given


def checksum(text: str | None) -> int | None:
    """Return what `label_given` or `meta_given` holds for a supplied value."""
    return None if text is None else crc32(text.encode()) - 2**31


def has_per_image_policy(session: Session) -> bool:
    """Return whether a row-level policy can tell two images of one collection apart."""
    return bool(session.execute("SELECT true WHERE blobsql.has_per_image_policy()"))


def stored_sizes(session: Session, collection: str, sizes: Iterable[int]) -> set[int]:
    """Return those of some sizes, in bytes, that stored content has."""
    sql = _matching("size", "bigint")
    return {row["size"] for row in session.execute(sql, collection, list(sizes))}


def stored_hashes(session: Session, collection: str, hashes: Iterable[bytes]) -> set[bytes]:
    """Return those of some hashes that stored content has."""
    sql = _matching("hash", "bytea")
    return {row["hash"] for row in session.execute(sql, collection, list(hashes))}


def _matching(column: str, kind: str) -> str:
    return " UNION ".join(
        f"SELECT {column} FROM blobsql.{table}"
        f" WHERE {column} = ANY($2::{kind}[]) AND (collection = $1::text) IS TRUE"
        for table in ("image", "source")
    )


def candidates(
    session: Session,
    collection: str,
    hashes: Iterable[bytes],
    metas: Iterable[str],
    source_ids: Iterable[int],
    times: Iterable[int | None],
) -> list[int]:
    """Return the ids of the images with some hashes that a source might share or restore.

    Of the live images, that is the first with each of the users' `metas`. Of the retired ones, it
    is the earlier versions of some sources, and those whose files had these modification `times`.
    """
    sql = """
        SELECT min(id) AS id FROM blobsql.image
        WHERE hash = ANY($2::bytea[]) AND (collection = $1::text) IS TRUE AND CASE WHEN retired
            THEN former = ANY($5::bigint[]) OR modified = ANY($6::bigint[])
            ELSE meta - $3::text[] = ANY($4::jsonb[]) END
        GROUP BY shard, hash, regions, meta - $3::text[], CASE WHEN retired THEN id END
    """
    lists = map(list, (hashes, FILE_FIELDS, metas, source_ids, times))
    return [row["id"] for row in session.execute(sql, collection, *lists)]


def rows(session: Session, ids: Iterable[int]) -> dict[int, ImageRow]:
    """Return images by id."""
    sql = """
        SELECT id, hash, size, checksum, width, height, regions, path, shared, retired, former,
            modified, (meta - $2::text[])::text AS meta, file_meta::text,
            (meta - ARRAY(SELECT jsonb_object_keys(meta - $2::text[])))::text AS file_fields
        FROM blobsql.image
        JOIN blobsql.picture ON (picture.image_id, picture.shard) = (image.id, image.shard)
        WHERE id = ANY($1::bigint[]) AND image_id = ANY($1::bigint[]) ORDER BY id
    """
    found = session.execute(sql, wanted, list(FILE_FIELDS)) if (wanted := list(ids)) else ()
    return {row["id"]: ImageRow(**row) for row in found}


def by_key(session: Session, collection: str, keys: Iterable[str]) -> dict[str, ImageRow]:
    """Return the image of each of some keys that is stored."""
    stored = sources.with_keys(session, collection, keys)
    images = rows(session, {source.image_id for source in stored})
    return {x.key: images[x.image_id] for x in stored if x.image_id in images}


def annotated(session: Session, ids: Iterable[int]) -> set[int]:
    """Return those of some images in which a blob has a label or metadata, or was supplied."""
    sql = """
        SELECT DISTINCT image_id FROM blobsql.blob
        WHERE image_id = ANY($1::bigint[]) AND (supplied OR label IS NOT NULL OR meta IS NOT NULL)
    """
    found = session.execute(sql, wanted) if (wanted := list(ids)) else ()
    return {row["image_id"] for row in found}


def blob_rows(session: Session, ids: Iterable[int]) -> dict[int, list[BlobRow]]:
    """Return the blobs of each of some images, by image id, oldest first."""
    sql = """
        SELECT image_id, id, number, ARRAY[x_min, y_min, x_max, y_max] AS box, mask, supplied, key,
            label, meta::text, label_given, meta_given
        FROM blobsql.blob WHERE image_id = ANY($1::bigint[]) ORDER BY id
    """
    found: dict[int, list[BlobRow]] = {image: [] for image in ids}
    for row in session.execute(sql, list(found)) if found else ():
        found[row["image_id"]].append(BlobRow(*(row[name] for name in BlobRow._fields)))
    return found


def thumbnail(session: Session, image: int) -> bytes:
    """Return an image's thumbnail, a JPEG file."""
    return _picture(session, image, "thumbnail")


def label_map(session: Session, image: int) -> bytes:
    """Return an image's label map, a PNG file."""
    return _picture(session, image, "labels")


def _picture(session: Session, image: int, column: str) -> bytes:
    sql = f"SELECT {column} FROM blobsql.picture WHERE image_id = $1::bigint"
    return bytes(session.execute(sql, image)[0][column])
