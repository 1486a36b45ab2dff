"""API routes for pictures, blobs and masks, of both stored images and uploads."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from blobsql.errors import PictureError
from blobsql.library import originals
from blobsql.library.inputs import reason
from blobsql.library.roots import Roots
from blobsql.model.arrays import Array, concat_ranges
from blobsql.model.blob import Blob
from blobsql.pictures import formats, labelmaps
from blobsql.pictures.thumbnails import thumbnail
from blobsql.store import blobs, inventory, pictures
from blobsql.web.pool import DatabasePool, Pool

router = APIRouter()

MOST_IMAGES = 200
# Not for ever: another database, with other images under the same ids, may get this port next.
_CACHE_HEADERS = {"Cache-Control": "private, max-age=300", "Vary": "Authorization"}
_BROWSER_FORMATS = ("jpeg", "png", "webp", "gif", "bmp", "avif")  # by every browser
_DOWNLOAD_TYPE = "application/octet-stream"


async def _body(request: Request) -> bytes:
    return await request.body()


async def _roots(request: Request) -> Roots:
    roots: Roots = request.state.roots
    return roots


Upload = Annotated[bytes, Depends(_body)]
ServerRoots = Annotated[Roots, Depends(_roots)]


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
    """Return the thumbnail, label map and blobs of each image, leaving out unknown ids."""
    with pool.borrow() as db, db.session.transaction():
        keys = {image.id: image.key for image in inventory.existing(db.session, None, ids)}
        found = pictures.read(db.session, [x for x in ids if x in keys], None)
    fields = ("id", "collection", "path", "width", "height", "meta")
    return [
        {name: getattr(image, name) for name in fields}
        | {"key": keys[image.id]}
        | _picture_json(image.thumbnail, image.labels, image.blobs)
        for image in found
    ]


@router.get("/images/{image_id}/original")
def original(pool: Pool, roots: ServerRoots, image_id: int) -> Response:
    """Return an image's original file, unless it has changed since it was ingested."""
    try:
        data = _original(pool, roots, image_id).read()
    except (OSError, PictureError) as error:
        raise HTTPException(404, f"can't read the original: {reason(error)}") from None
    # The type comes from the content. One taken from the name could make a browser run the file.
    known = formats.identify(data[: formats.HEAD_SIZE])
    kind = known.name.lower() if known else ""
    return Response(
        data, media_type=f"image/{kind}" if kind in _BROWSER_FORMATS else _DOWNLOAD_TYPE
    )


@router.get("/images/{image_id}/thumbnail.jpg")
def stored_thumbnail(pool: Pool, image_id: int) -> Response:
    """Return an image at the size at which it was segmented."""
    with pool.borrow() as db:
        return Response(
            db.image(image_id).thumbnail, media_type="image/jpeg", headers=_CACHE_HEADERS
        )


@router.get("/blobs/{blob_id}")
def blob(pool: Pool, blob_id: int) -> dict[str, Any]:
    """Return a blob with its descriptors, and the id of its image."""
    with pool.borrow() as db:
        image_id = blobs.require(db.session, blob_id, None)["image_id"]
        return {"image_id": image_id, "blob": db.blob(blob_id).to_dict()}


@router.get("/blobs/{blob_id}/mask.png")
def mask(pool: Pool, blob_id: int) -> Response:
    """Return a picture the size of the thumbnail that is white on a blob."""
    with pool.borrow() as db:
        return Response(db.mask(blob_id), media_type="image/png", headers=_CACHE_HEADERS)


@router.post("/segment")
def segment(pool: Pool, picture: Upload, collection: str | None = None) -> dict[str, Any]:
    """Segment the picture in the body with a collection's recipe, without storing it."""
    with pool.borrow() as db:
        found = db.segment(picture, collection=collection)
    name = _binding_name("photo", found.whole, *found.blobs)
    return _picture_json(thumbnail(found.picture), found.labels, found.blobs) | {
        "name": name,
        "width": found.picture.width,
        "height": found.picture.height,
        "bindings": {name: found.to_dict()}
        | {f"{name}_{blob.number}": blob.to_dict() for blob in found.blobs},
    }


@router.post("/region")
def region(
    pool: Pool,
    roots: ServerRoots,
    picture: Upload,
    box: Annotated[list[float], Query()],
    collection: str | None = None,
    image_id: int | None = None,
) -> dict[str, Any]:
    """Describe a box (left, top, right and bottom, in 0..1) of a stored image, or of the body."""
    source = picture if image_id is None else _best_picture(pool, roots, image_id)
    with pool.borrow() as db:
        found = db.segment(source, collection=collection).region(box=box)
    return {"name": _binding_name("box", found), "blob": found.to_dict()}


def _original(pool: DatabasePool, roots: Roots, image_id: int) -> originals.OriginalFile:
    with pool.borrow() as db:
        (image,) = inventory.require(db.session, None, [image_id])
        return originals.find(db.session, image.collection, [image_id], roots)[image_id]


def _best_picture(pool: DatabasePool, roots: Roots, image_id: int) -> str | bytes:
    """Return an image's file or, failing that, its thumbnail."""
    with suppress(OSError, PictureError):
        return _original(pool, roots, image_id).readable()
    with pool.borrow() as db:
        return db.image(image_id).thumbnail


def _binding_name(kind: str, *described: Blob) -> str:
    """Return a name for an upload's binding, made from a hash of its blobs."""
    text = "".join(blob.to_json() for blob in described)
    return f"{kind}_{blake2b(text.encode(), digest_size=4).hexdigest()}"


def _picture_json(jpeg: bytes, labels: Array, found: Sequence[Blob]) -> dict[str, Any]:
    """Return a picture as the page draws it. Blobs that may overlap each have their own mask."""
    overlapping = not all(blob.borders for blob in found)
    fields = ("id", "number", "area", "x", "y", "box", "center", "colors", "label")
    return {
        "thumbnail": f"data:image/jpeg;base64,{b64encode(jpeg).decode()}",
        "labels": _run_length_encode(np.zeros_like(labels) if overlapping else labels),
        "blobs": [
            {name: getattr(blob, name) for name in fields}
            | {"mask": _mask_runs(labels, blob) if overlapping else None}
            for blob in found
        ],
    }


def _run_length_encode(labels: Array) -> dict[str, Any]:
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


def _mask_runs(labels: Array, blob: Blob) -> list[int]:
    """Return where each run of a mask starts and ends, row after row. A box has no runs."""
    if blob.mask == b"":
        return []
    left, top, right, bottom = labelmaps.shapes(labels, [blob]).on(labels.shape).sides.T
    rows, _ = concat_ranges(top, bottom - top)
    ends = rows * labels.shape[1] + np.repeat([left, right], bottom - top, axis=1)
    places, times = np.unique(ends, return_counts=True)
    edges: list[int] = places[times == 1].tolist()  # a run that ends where another starts goes on
    return edges
