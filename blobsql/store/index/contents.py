"""Read stored images into the arrays that packs are built from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from blobsql.engine.building import Contents, Packed, build
from blobsql.engine.pack import BlobFacts, Pack, serialize
from blobsql.model.arrays import Array, Ints
from blobsql.model.recipe import SCOPES, Recipe
from blobsql.store.index.tables import Tables
from blobsql.store.session import Row, Session

_CHUNK = 1024  # images for each statement
_IMAGE_FACTS = {"image_id": np.int64, "width": np.int32, "height": np.int32}
_BLOB_FACTS = {"id": np.int64, "area": np.float32, "x": np.float32, "y": np.float32, "center": bool}
_BOX = dict.fromkeys(("x_min", "y_min", "x_max", "y_max"), np.float32)


def all_images(tables: Tables, collection: str, retired: bool = False) -> Ints:
    """Return the ids of a collection's images that the caller may see."""
    (row,) = tables.execute(
        """
        SELECT string_agg(int8send(id), '') AS ids FROM {image} image
        WHERE collection = $1::text AND (NOT retired OR $2::boolean)
        """,
        collection,
        retired,
    )
    return np.frombuffer(row["ids"] or b"", ">i8").astype(np.int64)


def read(tables: Tables, recipe: Recipe, ids: Ints) -> Contents | None:
    """Return the contents for those of some images that still exist, or None if none does."""
    images, blobs = _Columns(), _Columns()
    ids = np.unique(ids)
    for start in range(0, len(ids), _CHUNK):
        rows = tables.execute(
            """
            SELECT width, height, scene.* FROM {image} image
            JOIN {scene} scene ON (scene.image_id, scene.shard) = (image.id, image.shard)
            WHERE image.id = ANY($1::bigint[]) ORDER BY image.id
            """,
            ids[start : start + _CHUNK].tolist(),
        )[:]
        images.add(rows, _IMAGE_FACTS, list(recipe.image_weights))
        rows = tables.execute(
            """
            SELECT * FROM {blob} blob WHERE image_id = ANY($1::bigint[]) ORDER BY image_id, number
            """,
            [row["image_id"] for row in rows],
        )[:]
        blobs.add(
            rows,
            _BLOB_FACTS | _BOX | {"image_id": np.int64, "number": np.int16},
            ["borders", *recipe.weights],
        )
    if not images.count:
        return None

    ids, owners = images.numbers("image_id"), blobs.numbers("image_id")
    box = np.column_stack([blobs.numbers(name) for name in _BOX])
    columns = {"image": images, "blob": blobs}
    return Contents(
        ids,
        images.numbers("width"),
        images.numbers("height"),
        np.bincount(ids.searchsorted(owners), minlength=len(ids)),
        BlobFacts._make([*map(blobs.numbers, _BLOB_FACTS), box, np.zeros(len(box), bool)]),
        blobs.numbers("number"),
        blobs.values("borders"),
        {
            (scope, name): columns[scope].values(name)
            for scope in SCOPES
            for name in recipe.weights_of(scope)
        },
    )


def transient(session: Session, recipe: Recipe, ids: Ints) -> list[Pack]:
    """Return a pack of some images that is not stored, or no pack if none of them is there."""
    found = read(Tables(session), recipe, ids)
    return [Pack(b"".join(serialize(build(found, recipe))))] if found else []


class _Columns:
    """Rows gathered by column: numbers as arrays, and bytea values end to end."""

    def __init__(self) -> None:
        self.count = 0
        self._numbers: dict[str, list[Array]] = defaultdict(list)
        self._data: dict[str, bytearray] = defaultdict(bytearray)

    def add(self, rows: Sequence[Row], numbers: Mapping[str, type], values: list[str]) -> None:
        self.count += len(rows)
        for name, dtype in numbers.items():
            self._numbers[name].append(np.array([row[name] for row in rows], dtype))
        for name in values:
            pieces = [row[name] for row in rows]
            self._data[name] += b"".join(pieces)
            self._numbers[name].append(np.fromiter(map(len, pieces), np.int32, len(pieces)))

    def numbers(self, name: str) -> Array:
        return np.concatenate(self._numbers.pop(name))

    def values(self, name: str) -> Packed:
        return Packed(np.frombuffer(self._data.pop(name), np.uint8), self.numbers(name))
