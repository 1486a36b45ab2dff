"""Procedures that show an image's blobs."""

from blobsql.drawing import text_map
from blobsql.pictures import labelmaps
from blobsql.procedures import arguments
from blobsql.store import blobs, pictures
from blobsql.store.session import Session


def blob_at(
    session: Session, image_id: int, x: float, y: float, collection: str | None = None
) -> list[int | None]:
    """Return the id of the blob at a point, if there is one. `x` and `y` are from 0 to 1."""
    (image,) = pictures.read(session, [arguments.integer("image_id", image_id)], collection)
    point = arguments.fraction("x", x), arguments.fraction("y", y)
    blob = labelmaps.blob_at(image.labels, image.blobs, *point)
    return [blob.id] if blob else []


def show(session: Session, image_id: int, width: int, collection: str | None = None) -> list[str]:
    """Return the lines of a text drawing of an image's blobs, `width` characters wide."""
    (image,) = pictures.read(session, [arguments.integer("image_id", image_id)], collection)
    return [
        text_map.title(image.id, image.path, image.width, image.height),
        *text_map.outlines(image.labels, image.blobs, arguments.integer("width", width, 8, 400)),
        *map(text_map.legend, image.blobs),
    ]


def mask(session: Session, blob: int, collection: str | None = None) -> list[str]:
    """Return one row: a blob's mask as a PNG, in hexadecimal."""
    row = blobs.require(session, arguments.integer("blob", blob), collection)
    (image,) = pictures.read(session, [row["image_id"]], collection)
    (found,) = (x for x in image.blobs if x.id == blob)
    return [labelmaps.mask_png(labelmaps.mask(image.labels, found)).hex()]
