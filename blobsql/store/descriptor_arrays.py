"""Read many blobs' descriptors at once, as arrays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from blobsql.errors import UsageError
from blobsql.model.arrays import Bytes, Floats, Ints
from blobsql.model.distances import Embedding
from blobsql.store import blobs, catalog
from blobsql.store.index.contents import decode_ids
from blobsql.store.session import Row, Session
from blobsql.vision import features

_PAGE_ROWS = 8192


class Embeddings(NamedTuple):
    """Blobs' learned descriptors: `vectors` has a float32 row of unit length for each of `ids`."""

    ids: Ints
    vectors: Floats


def embeddings(session: Session, collection: str | None, ids: Iterable[int] | None) -> Embeddings:
    """Return the embeddings of the blobs with `ids`, in that order, or else of all, by id."""
    wanted = None if ids is None else [int(x) for x in ids]
    if wanted and not collection:
        collection = blobs.require(session, wanted[0], None)["collection"]
    found = catalog.find(session, collection or catalog.DEFAULT)
    spaces = {x: features.find(x).space.of(found.recipe.model) for x in found.recipe.weights}
    name, space = next(((x, s) for x, s in spaces.items() if isinstance(s, Embedding)), ("", None))
    if space is None:
        raise UsageError(
            f"recipe {found.recipe.name} has no learned descriptor",
            hint="The recipes objects, semantic and own have one.",
        )
    pages = _pages(session, found.name, f'id, "{name}"', "true", wanted)
    read = [(np.array([row["id"] for row in page]), concatenate(page, name)[0]) for page in pages]
    found_ids = np.concatenate([np.empty(0, np.int64), *(x for x, _ in read)])
    codes = np.concatenate([np.empty(0, np.uint8), *(x for _, x in read)])
    codes = codes.view(np.int8).reshape(len(found_ids), space.dimensions or 0)
    if wanted is not None:
        if unknown := set(wanted).difference(found_ids.tolist()):
            raise UsageError(f"unknown blob b{min(unknown)}")
        places = found_ids.searchsorted(wanted)
        found_ids, codes = found_ids[places], codes[places]
    vectors = codes.astype(np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return Embeddings(found_ids, vectors)


def labelled(session: Session, collection: str, names: Iterable[str]) -> list[Row]:
    """Return each labelled blob's id, image id and label, and the features in `names`."""
    columns = ", ".join(["id, image_id, label", *(f'"{name}"' for name in names)])
    return [x for page in _pages(session, collection, columns, "label IS NOT NULL") for x in page]


def concatenate(rows: Sequence[Row], name: str) -> tuple[Bytes, Ints]:
    """Return the descriptors in the rows' column `name` as one array, and the size of each."""
    descriptors = [row[name] or b"" for row in rows]
    return np.frombuffer(b"".join(descriptors), np.uint8), np.fromiter(map(len, descriptors), int)


def _pages(
    session: Session, collection: str, columns: str, condition: str, ids: list[int] | None = None
) -> Iterator[Sequence[Row]]:
    """Yield blobs' rows in batches, by id. Without `ids`, retired images are left out."""
    select = (
        f"SELECT {columns} FROM blobsql.descriptors WHERE {blobs.OF_COLLECTION} AND {condition}"
    )
    if ids is not None:
        ids = sorted(set(blobs.ids_in_range(ids)))
        for start in range(0, len(ids), _PAGE_ROWS):
            sql = f"{select} AND id = ANY($2::bigint[]) ORDER BY id"
            yield session.execute(sql, collection, ids[start : start + _PAGE_ROWS])
        return
    sql, after = f"{select} AND NOT retired AND id > $2::bigint ORDER BY id LIMIT {_PAGE_ROWS}", 0
    while page := session.execute(sql, collection, after):
        yield page
        after = page[-1]["id"]


def ids_with_label(session: Session, collection: str, label: str) -> tuple[Ints, Ints]:
    """Return the sorted ids of the blobs that have a label, and those of their images.

    Labels can change, so they are read from the table and not from the index.
    """
    (row,) = session.execute(
        f"""
        SELECT string_agg(int8send(id) || int8send(image_id), '') AS ids FROM blobsql.descriptors
        WHERE blobsql.fold(label) = blobsql.fold($2::text) AND label IS NOT NULL
            AND {blobs.OF_COLLECTION}
        """,
        collection,
        label,
    )
    ids = decode_ids(row["ids"])
    return np.sort(ids[::2]), np.unique(ids[1::2])
