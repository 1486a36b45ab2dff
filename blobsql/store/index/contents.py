"""Read stored images into the arrays that packs are built from."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from blobsql.engine.pack import BlobAttributes, Pack, serialize
from blobsql.engine.pack_builder import ByteStrings, Contents, build, valid_images
from blobsql.model.arrays import Array, Ints, is_in
from blobsql.model.blob import BOX_COLUMNS
from blobsql.model.recipe import SCOPES, Recipe, Scope
from blobsql.store.index.tables import Tables
from blobsql.store.session import Row, Session
from blobsql.vision import features

# An image's size is about the bytes of its descriptors, which is what reading and packing it cost.
MAX_PACK_BYTES = 2**29  # which bounds the memory that building a pack takes
_STATEMENT_BYTES = 2**22
_BATCH_IMAGES = 512
_MAX_IMAGE_BYTES = 2**27  # more than any ingest writes
_MIN_ROW_BYTES = 512  # so that a pack holds 2²⁰ blobs at most

_DTYPES = {"int8": ">i8", "int4": ">i4", "int2": ">i2", "float4": ">f4", "bool": "?"}
NUMERIC_COLUMNS: dict[Scope, dict[str, str]] = {
    "image": {"image_id": "int8", "width": "int4", "height": "int4"},
    "blob": {"id": "int8", "number": "int2", "center": "bool", "supplied": "bool"}
    | dict.fromkeys(("area", "x", "y", *BOX_COLUMNS), "float4"),
}
_ROWS: dict[Scope, str] = {
    "image": """
        SELECT width, height, scene.* FROM {image} image JOIN {scene} scene USING (shard)
        WHERE id = image_id AND id = ANY($1::bigint[])
    """,
    "blob": "SELECT * FROM {blob} WHERE image_id = ANY($1::bigint[])",
}
_ORDER: dict[Scope, str] = {"image": "id", "blob": "image_id, number, id"}


class ImageSizes(NamedTuple):
    """Image ids in ascending order, and each image's size in bytes."""

    ids: Ints
    sizes: Ints

    @property
    def size(self) -> int:
        return int(self.sizes.sum())

    def split(self, max_bytes: int) -> list["ImageSizes"]:
        """Split into the fewest equal groups that each have at most about `max_bytes`."""
        ends = np.linspace(0, self.size, self.size // max_bytes + 2)[1:-1]
        cuts = self.sizes.cumsum().searchsorted(ends, "right")
        runs = zip(np.split(self.ids, cuts), np.split(self.sizes, cuts), strict=True)
        return [ImageSizes(ids, sizes) for ids, sizes in runs if len(ids)]


def decode_ids(data: bytes | None) -> Ints:
    """Decode ids selected as `string_agg(int8send(id), '')`, which is far faster than an array."""
    return np.frombuffer(data or b"", ">i8").astype(np.int64)


def chunks(ids: Ints) -> Iterator[list[int]]:
    """Yield ids in lists that are short enough for a statement."""
    return (ids[start : start + 8192].tolist() for start in range(0, len(ids), 8192))


def measure(tables: Tables, recipe: Recipe, ids: Ints) -> ImageSizes:
    """Return the sizes of these images, leaving out any that is gone or impossibly large."""

    def rows(table: str, scope: Scope) -> str:
        lengths = " + ".join(["0::bigint", *map(_length, _bytea_columns(recipe, scope))])
        return f"""
            SELECT image_id, greatest({lengths}, {_MIN_ROW_BYTES}) AS size FROM {table}
            WHERE image_id = ANY($1::bigint[])
        """

    sql = f"""
        SELECT string_agg(int8send(image_id) || int8send(size), '' ORDER BY image_id) AS pairs
        FROM (
            SELECT image_id, sum(size)::bigint AS size
            FROM ({rows("{blob}", "blob")} UNION ALL {rows("{scene}", "image")}) sizes GROUP BY 1
        ) images WHERE size <= {_MAX_IMAGE_BYTES}
    """
    found = (tables.execute(sql, some)[0]["pairs"] or b"" for some in chunks(np.unique(ids)))
    return ImageSizes(*decode_ids(b"".join(found)).reshape(-1, 2).T)


def read(tables: Tables, recipe: Recipe, images: ImageSizes) -> tuple[Contents, Ints] | None:
    """Read these images' rows into arrays, and return those with each image's checksum.

    An image is left out if it is gone, or if a user's own SQL has made its rows malformed. Return
    None if that leaves none.
    """
    while len(images.ids):
        contents, sums = _contents(tables, recipe, images)
        good = valid_images(contents, recipe)
        if len(good) and good.all():
            return contents, sums
        kept = is_in(images.ids, contents.ids[good])
        images = ImageSizes(images.ids[kept], images.sizes[kept])
        del contents
    return None


def checksums(tables: Tables, recipe: Recipe, ids: Ints) -> Ints:
    """Return the checksums that `read` would give for some sorted ids, fetching no rows."""
    sums = np.zeros(len(ids), np.int64)
    for scope in SCOPES:
        sql = f"""
            SELECT string_agg(int8send(image_id) || int8send(checksum), '') AS pairs FROM (
                SELECT image_id, bit_xor({_row_hash(recipe, scope)}) AS checksum
                FROM ({_ROWS[scope]}) found GROUP BY image_id, shard
            ) images
        """
        for some in chunks(ids):
            found, each = decode_ids(tables.execute(sql, some)[0]["pairs"]).reshape(-1, 2).T
            sums[ids.searchsorted(found)] ^= each
    return sums


def packs_of_image(session: Session, recipe: Recipe, image_id: int) -> list[Pack]:
    """Return a list with a pack of this one image. It is empty if the image can't be searched."""
    return packs_from_rows(Tables(session), recipe, np.array([image_id]))


def packs_from_rows(tables: Tables, recipe: Recipe, ids: Ints, indexed: bool = False) -> list[Pack]:
    """Build packs in memory from images' rows. Unless `indexed`, they only support a full scan."""
    groups = measure(tables, recipe, ids).split(MAX_PACK_BYTES)
    found = (read(tables, recipe, group) for group in groups)
    return [Pack(b"".join(serialize(build(x[0], recipe, indexed)))) for x in found if x]


def batches_from_rows(tables: Tables, recipe: Recipe, ids: Ints) -> Iterator[tuple[Pack, Ints]]:
    """Build small packs of these images one at a time, and yield each with all of its places."""
    for start in range(0, len(ids), _BATCH_IMAGES):
        for pack in packs_from_rows(tables, recipe, ids[start : start + _BATCH_IMAGES]):
            yield pack, np.arange(len(pack))


def _bytea_columns(recipe: Recipe, scope: Scope) -> list[str]:
    """Name the bytea columns that a pack holds, checking each name since it goes into SQL."""
    names = [name for name in recipe.weights_of(scope) if features.find(name, scope)]
    return ["borders", *names] if scope == "blob" else names


def _row_hash(recipe: Recipe, scope: Scope) -> str:
    """Return SQL for a hash of all that a pack holds of a row. An image's checksum is their XOR."""
    names = ", ".join(f'"{x}"' for x in (*NUMERIC_COLUMNS[scope], *_bytea_columns(recipe, scope)))
    return f"hash_record_extended(ROW({names}), 0)"


def _length(column: str) -> str:
    return f'coalesce(length("{column}"), 0)'


def _contents(tables: Tables, recipe: Recipe, wanted: ImageSizes) -> tuple[Contents, Ints]:
    images, blobs = _ColumnReader(recipe, "image"), _ColumnReader(recipe, "blob")
    for run in wanted.split(_STATEMENT_BYTES):
        found = images.add(tables, run.ids)
        blobs.add(tables, decode_ids(found["image_id"]))

    ids, owners = images.numbers("image_id"), blobs.numbers("image_id")
    columns = {"image": images, "blob": blobs}
    box = np.column_stack([blobs.numbers(name) for name in BOX_COLUMNS])
    facts = [blobs.numbers(name) for name in ("id", "area", "x", "y", "center")]
    places, sums = ids.searchsorted(owners), images.numbers("checksum")
    np.bitwise_xor.at(sums, places, blobs.numbers("checksum"))
    contents = Contents(
        ids,
        images.numbers("width"),
        images.numbers("height"),
        np.bincount(places, minlength=len(ids)),
        BlobAttributes._make([*facts, box, blobs.numbers("supplied")]),
        blobs.numbers("number"),
        blobs.values("borders"),
        {
            (scope, name): columns[scope].values(name)
            for scope in SCOPES
            for name in recipe.weights_of(scope)
        },
    )
    return contents, sums


class _ColumnReader:
    """Collects rows column by column. The server concatenates each column into one bytea."""

    def __init__(self, recipe: Recipe, scope: Scope) -> None:
        self._rows = f"{_ROWS[scope]} ORDER BY {_ORDER[scope]}"
        self._kinds = NUMERIC_COLUMNS[scope] | {"image_id": "int8"}
        sent = {name: f"{kind}send({name})" for name, kind in self._kinds.items()}
        sent["checksum"], self._kinds["checksum"] = f"int8send({_row_hash(recipe, scope)})", "int8"
        for name in _bytea_columns(recipe, scope):
            sent |= {name: f'"{name}"', f"{name} size": f"int4send({_length(name)})"}
            self._kinds[f"{name} size"] = "int4"
        self._select = ", ".join(f"string_agg({x}, '') AS \"{name}\"" for name, x in sent.items())
        self._data: dict[str, bytearray] = defaultdict(bytearray)

    def add(self, tables: Tables, ids: Ints) -> Row:
        # Without the OFFSET, Citus would aggregate each shard's rows apart, and lose their order.
        sql = f"SELECT {self._select} FROM ({self._rows} OFFSET 0) ordered"
        (row,) = tables.execute(sql, ids.tolist())
        for name, data in row.items():
            self._data[name] += data or b""
        return row

    def numbers(self, name: str) -> Array:
        sent = np.frombuffer(self._data.pop(name), _DTYPES[self._kinds[name]])
        return sent.astype(sent.dtype.newbyteorder("="))

    def values(self, name: str) -> ByteStrings:
        return ByteStrings(
            np.frombuffer(self._data.pop(name), np.uint8), self.numbers(f"{name} size")
        )
