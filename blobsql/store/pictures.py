"""Read stored images, with their thumbnails, label maps and blobs."""

from collections.abc import Iterable

from blobsql.errors import UsageError
from blobsql.model.blob import Blob
from blobsql.model.image import Original, StoredImage
from blobsql.pictures import labelmaps
from blobsql.store import blobs, catalog
from blobsql.store.session import Session


def read(
    session: Session, ids: Iterable[int], collection: str | None, skip_unknown: bool = False
) -> list[StoredImage]:
    """Return images in the order of `ids`. Raise UsageError for one that is unknown, or skip it.

    If a recipe's blobs can overlap, each has its own mask, and the label map `labels` is blank.
    `painted` fills it in.
    """
    ids = list(ids)
    rows = session.execute(
        """
        SELECT id, collection, path, width, height, meta::text, thumbnail, labels
        FROM blobsql.image
        JOIN blobsql.picture ON (picture.image_id, picture.shard) = (image.id, image.shard)
        WHERE id = ANY($1::bigint[]) AND collection = coalesce($2::text, collection)
        """,
        blobs.ids_in_range(ids),
        collection,
    )
    images = {row["id"]: row for row in rows}
    for row in images.values():
        row["labels"] = labelmaps.decode(row["labels"])
    if (unknown := [x for x in ids if x not in images]) and not skip_unknown:
        raise UsageError(f"unknown image i{unknown[0]}")

    recipes = {x: catalog.find(session, x).recipe for x in {row["collection"] for row in rows}}
    found: dict[int, list[Blob]] = {x: [] for x in images}
    # Not from the view, whose join may be planned as a walk through all images.
    sql = """
        SELECT *, meta::text AS meta FROM blobsql.blob
        WHERE image_id = ANY($1::bigint[]) ORDER BY number
    """
    for row in session.execute(sql, list(images)):
        recipe = recipes[images[row["image_id"]]["collection"]]
        found[row["image_id"]].append(blobs.to_blob(row, recipe))
    return [StoredImage(**images[x], blobs=tuple(found[x])) for x in ids if x in images]


def painted(image: StoredImage) -> StoredImage:
    """Return an image with its label map, drawing that from the blobs' masks if it is blank."""
    if image.labels.any():
        return image
    shape = image.labels.shape
    return image._replace(labels=labelmaps.shapes(image.labels, image.blobs).on(shape).paint(shape))


def originals(session: Session, ids: list[int]) -> dict[int, Original]:
    """Return what is known of images' original files, in the order of `ids`. Skip unknown ids."""
    rows = session.execute(
        """
        SELECT image.id, image.path,
            coalesce(source.size, image.size) AS size, coalesce(source.hash, image.hash) AS hash
        FROM blobsql.image
        LEFT JOIN blobsql.source ON (source.image_id, source.shard) = (image.id, image.shard)
            AND source.key = image.key COLLATE "C"
        WHERE image.id = ANY($1::bigint[])
        """,
        ids,
    )
    found = {row["id"]: Original(**row) for row in rows}
    return {x: found[x] for x in ids if x in found}
