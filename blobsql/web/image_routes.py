"""Stored images and uploaded ones, each with all that the page needs to draw it."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from blobsql.errors import PictureError
from blobsql.library import export
from blobsql.library.inputs import reason
from blobsql.model.arrays import Array, spread
from blobsql.model.blob import Blob
from blobsql.model.image import Original
from blobsql.pictures import formats, labelmaps
from blobsql.pictures.thumbnails import thumbnail
from blobsql.store import blobs, inventory, pictures
from blobsql.web.pool import Databases, Pool

router = APIRouter()

MOST_IMAGES = 200
# Not for ever: another database, with other images under the same ids, may get this port next.
_CACHED = {"Cache-Control": "private, max-age=300", "Vary": "Authorization"}
_SHOWN = ("jpeg", "png", "webp", "gif", "bmp", "avif")  # by every browser
_ANY_FILE = "application/octet-stream"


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
    """Return the thumbnails, label maps and blobs of those of some images that are there."""
    with pool.borrow() as db, db.session.transaction():
        keys = {image.id: image.key for image in inventory.known(db.session, None, ids)}
        found = pictures.read(db.session, [x for x in ids if x in keys], None)
    facts = ("id", "collection", "path", "width", "height", "meta")
    return [
        {name: getattr(image, name) for name in facts}
        | {"key": keys[image.id]}
        | _drawable(image.thumbnail, image.labels, image.blobs)
        for image in found
    ]


@router.get("/images/{image_id}/original")
def original(pool: Pool, image_id: int) -> Response:
    """Return the file that an image came from, if it still is what was ingested."""
    stored = _original(pool, image_id)
    try:
        data = export.contents(stored)
    except (OSError, PictureError) as error:
        raise HTTPException(404, f"can't read the original: {reason(error)}") from None
    # By its contents, since a name could make a browser run it.
    known = formats.identify(data[: formats.HEAD_SIZE])
    kind = known.name.lower() if known else ""
    return Response(data, media_type=f"image/{kind}" if kind in _SHOWN else _ANY_FILE)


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
    name = _name("photo", found.whole, *found.blobs)
    return _drawable(thumbnail(found.picture), found.labels, found.blobs) | {
        "name": name,
        "width": found.picture.width,
        "height": found.picture.height,
        "bindings": {name: found.to_dict()}
        | {f"{name}_{blob.number}": blob.to_dict() for blob in found.blobs},
    }


@router.post("/region")
def region(
    pool: Pool,
    picture: Upload,
    box: Annotated[list[float], Query()],
    collection: str | None = None,
    image_id: int | None = None,
) -> dict[str, Any]:
    """Describe a box (left, top, right and bottom, in 0..1) of a stored image, or of the body."""
    source = picture if image_id is None else _finest(pool, image_id)
    with pool.borrow() as db:
        found = db.segment(source, collection=collection).region(box=box)
    return {"name": _name("box", found), "blob": found.to_dict()}


def _original(pool: Databases, image_id: int) -> Original:
    with pool.borrow() as db:
        inventory.listed(db.session, None, [image_id])
        return pictures.originals(db.session, [image_id])[image_id]


def _finest(pool: Databases, image_id: int) -> str | bytes:
    """Return an image's file or, failing that, its thumbnail."""
    with suppress(OSError, PictureError):
        return export.readable(_original(pool, image_id))
    with pool.borrow() as db:
        return db.image(image_id).thumbnail


def _name(kind: str, *described: Blob) -> str:
    """Return a name to bind, which is the same only where all the blobs are."""
    text = "".join(blob.to_json() for blob in described)
    return f"{kind}_{blake2b(text.encode(), digest_size=4).hexdigest()}"


def _drawable(jpeg: bytes, labels: Array, found: Sequence[Blob]) -> dict[str, Any]:
    """Return a picture as the page draws it. Blobs that may overlap each have their own mask."""
    overlapping = not all(blob.borders for blob in found)
    facts = ("id", "number", "area", "x", "y", "box", "center", "colors", "label")
    return {
        "thumbnail": f"data:image/jpeg;base64,{b64encode(jpeg).decode()}",
        "labels": _runs(np.zeros_like(labels) if overlapping else labels),
        "blobs": [
            {name: getattr(blob, name) for name in facts}
            | {"mask": _edges(labels, blob) if overlapping else None}
            for blob in found
        ],
    }


def _runs(labels: Array) -> dict[str, Any]:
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


def _edges(labels: Array, blob: Blob) -> list[int]:
    """Return where each run of a mask starts and ends, row after row. A box has no runs."""
    if blob.mask == b"":
        return []
    left, top, right, bottom = labelmaps.shapes(labels, [blob]).on(labels.shape).sides.T
    rows, _ = spread(top, bottom - top)
    ends = rows * labels.shape[1] + np.repeat([left, right], bottom - top, axis=1)
    places, times = np.unique(ends, return_counts=True)
    edges: list[int] = places[times == 1].tolist()  # a run that ends where another starts goes on
    return edges
