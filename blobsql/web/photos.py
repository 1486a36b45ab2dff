"""Stored images and uploaded ones, each with all that the page needs to draw it."""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import blake2b
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, Query, Request, Response

from blobsql.model.arrays import Bytes
from blobsql.model.blob import Blob
from blobsql.pictures.storing import thumbnail
from blobsql.store import blobs, pictures
from blobsql.web.pool import Pool

router = APIRouter()

MOST_IMAGES = 200
# Not for ever: another database, with other images under the same ids, may get this port next.
_CACHED = {"Cache-Control": "private, max-age=300"}


async def _body(request: Request) -> bytes:
    return await request.body()


Upload = Annotated[bytes, Depends(_body)]


@router.get("/images")
def images(
    pool: Pool,
    collection: str | None = None,
    after: Annotated[int, Query(ge=0, le=blobs.LARGEST_ID)] = 0,
    limit: Annotated[int, Query(ge=1, le=MOST_IMAGES)] = 50,
) -> list[dict[str, Any]]:
    """List images by rising id, from the one after an id."""
    with pool.borrow() as db:
        return [image._asdict() for image in db.images(after, limit, collection=collection)]


@router.get("/pictures")
def stored_pictures(
    pool: Pool, ids: Annotated[list[int], Query(alias="id", max_length=MOST_IMAGES)]
) -> list[dict[str, Any]]:
    """Return the thumbnails, label maps and blobs of several images at once."""
    with pool.borrow() as db, db.session.transaction():
        found = pictures.read(db.session, ids, None)
    facts = ("id", "collection", "path", "width", "height", "meta")
    return [
        {name: getattr(image, name) for name in facts}
        | _drawable(image.thumbnail, image.labels, image.blobs)
        for image in found
    ]


@router.get("/images/{image_id}/thumbnail.jpg")
def stored_thumbnail(pool: Pool, image_id: int) -> Response:
    """Return an image at the size at which it was segmented."""
    with pool.borrow() as db:
        return Response(db.image(image_id).thumbnail, media_type="image/jpeg", headers=_CACHED)


@router.get("/blobs/{blob_id}")
def blob(pool: Pool, blob_id: int) -> dict[str, Any]:
    """Return a blob with its descriptors, and the id of its image."""
    with pool.borrow() as db:
        image_id = blobs.one(db.session, blob_id, None)["image_id"]
        return {"image_id": image_id, "blob": db.blob(blob_id).to_dict()}


@router.get("/blobs/{blob_id}/mask.png")
def mask(pool: Pool, blob_id: int) -> Response:
    """Return a picture the size of the thumbnail that is white on a blob."""
    with pool.borrow() as db:
        return Response(db.mask(blob_id), media_type="image/png", headers=_CACHED)


@router.post("/segment")
def segment(pool: Pool, picture: Upload, collection: str | None = None) -> dict[str, Any]:
    """Cut the picture in the body as a collection would, without storing it."""
    with pool.borrow() as db:
        found = db.segment(picture, collection=collection)
    name = _name("photo", found.whole)
    return _drawable(thumbnail(found.picture), found.labels, found.blobs) | {
        "name": name,
        "width": found.picture.width,
        "height": found.picture.height,
        "bindings": {name: found.to_dict()}
        | {f"{name}_{blob.number}": blob.to_dict() for blob in found.blobs},
    }


@router.post("/region")
def region(
    pool: Pool, picture: Upload, box: Annotated[list[float], Query()], collection: str | None = None
) -> dict[str, Any]:
    """Describe a box (left, top, right and bottom, in 0..1) of the picture in the body."""
    with pool.borrow() as db:
        found = db.segment(picture, collection=collection).region(box=box)
    return {"name": _name("box", found), "blob": found.to_dict()}


def _name(kind: str, described: Blob) -> str:
    """Return a name to bind, which is the same whenever the descriptors are."""
    return f"{kind}_{blake2b(described.to_json().encode(), digest_size=3).hexdigest()}"


def _drawable(jpeg: bytes, labels: Bytes, found: Iterable[Blob]) -> dict[str, Any]:
    facts = ("id", "number", "area", "x", "y", "box", "center", "colors")
    return {
        "thumbnail": f"data:image/jpeg;base64,{b64encode(jpeg).decode()}",
        "labels": _runs(labels),
        "blobs": [{name: getattr(blob, name) for name in facts} for blob in found],
    }


def _runs(labels: Bytes) -> dict[str, Any]:
    """Encode a label map, read row after row, as runs of one label."""
    flat = labels.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    rows, columns = labels.shape
    return {
        "rows": rows,
        "columns": columns,
        "starts": starts.tolist(),
        "values": flat[starts].tolist(),
    }
