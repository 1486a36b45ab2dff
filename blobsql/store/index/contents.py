"""Read stored images into the arrays that packs are built from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from blobsql.engine.building import Contents, Packed, build, sound
from blobsql.engine.pack import BlobFacts, Pack, serialize
from blobsql.model.arrays import Array, Ints
from blobsql.model.recipe import SCOPES, Recipe, Scope
from blobsql.store.index.tables import Tables
from blobsql.store.session import Row, Session
from blobsql.vision import features

# An image's size is the bytes of its rows, which is what reading and packing it cost.
LARGEST = 2**29  # of the images in one pack, which bounds the memory that building it takes
_CHUNK = 2**22  # of those in one statement
_LEAST_ROW = 512  # so that a pack holds 2²⁰ blobs at most
_LONGEST = 2**16  # bytes read of a value; no sound one is that long

_DTYPES = {"int8": ">i8", "int4": ">i4", "int2": ">i2", "float4": ">f4", "bool": "?"}
_BOX = ("x_min", "y_min", "x_max", "y_max")
FACTS: dict[Scope, dict[str, str]] = {
    "image": {"image_id": "int8", "width": "int4", "height": "int4"},
    "blob": {"id": "int8", "number": "int2", "center": "bool", "supplied": "bool"}
    | dict.fromkeys(("area", "x", "y", *_BOX), "float4"),
}
_IMAGES = """
    SELECT width, height, scene.* FROM {image} image JOIN {scene} scene USING (shard)
    WHERE id = image_id AND id = ANY($1::bigint[]) ORDER BY id
"""
_BLOBS = "SELECT * FROM {blob} WHERE image_id = ANY($1::bigint[]) ORDER BY image_id, number, id"


class Sized(NamedTuple):
    """Images by rising id, with their sizes."""

    ids: Ints
    sizes: Ints

    @property
    def size(self) -> int:
        return int(self.sizes.sum())

    def split(self, most: int) -> list["Sized"]:
        """Return as few even runs as keep each to about `most`."""
        ends = np.linspace(0, self.size, self.size // most + 2)[1:-1]
        cuts = self.sizes.cumsum().searchsorted(ends, "right")
        runs = zip(np.split(self.ids, cuts), np.split(self.sizes, cuts), strict=True)
        return [Sized(ids, sizes) for ids, sizes in runs if len(ids)]


def integers(data: bytes | None) -> Ints:
    """Read what `string_agg(int8send(id), '')` gives, which is far cheaper than a list."""
    return np.frombuffer(data or b"", ">i8").astype(np.int64)


def chunks(ids: Ints) -> Iterator[list[int]]:
    """Yield ids in lists that are short enough for a statement."""
    return (ids[start : start + 8192].tolist() for start in range(0, len(ids), 8192))


def sized(tables: Tables, collection: str, ids: Ints) -> Sized:
    """Return those of some images that are in a collection."""
    sql = f"""
        SELECT string_agg(int8send(id) || int8send(pg_column_size(scene.*) + (
            SELECT coalesce(sum(greatest(pg_column_size(blob.*), {_LEAST_ROW})), 0)
            FROM {{blob}} blob WHERE blob.image_id = image.id
        )), '' ORDER BY id) AS pairs
        FROM (SELECT id, collection FROM {{image}} WHERE id = ANY($1::bigint[]) OFFSET 0) image
        JOIN {{scene}} scene ON scene.image_id = id WHERE collection = $2::text
    """
    rows = (tables.execute(sql, some, collection)[0] for some in chunks(np.unique(ids)))
    return Sized(*integers(b"".join(row["pairs"] or b"" for row in rows)).reshape(-1, 2).T)


def read(tables: Tables, recipe: Recipe, images: Sized) -> Contents | None:
    """Return the contents for some images, or None if none is left.

    An image whose rows are malformed, as a role's own SQL can make them, is left out.
    """
    while len(images.ids):
        contents = _contents(tables, recipe, images)
        good = sound(contents, recipe)
        if len(good) and good.all():
            return contents
        kept = np.isin(images.ids, contents.ids[good])
        images = Sized(images.ids[kept], images.sizes[kept])
        del contents
    return None


def unstored(tables: Tables, collection: str, recipe: Recipe, ids: Ints) -> list[Pack]:
    """Return packs of some images that have no cells, and so are quick to make."""
    runs = sized(tables, collection, ids).split(LARGEST)
    found = filter(None, (read(tables, recipe, run) for run in runs))
    return [Pack(b"".join(serialize(build(x, recipe, indexed=False)))) for x in found]


def transient(session: Session, recipe: Recipe, ids: Ints, indexed: bool = False) -> list[Pack]:
    """Return a pack of a few images that is not stored, or no pack if none of them is there."""
    found = read(Tables(session), recipe, Sized(ids, np.zeros_like(ids)))
    return [Pack(b"".join(serialize(build(found, recipe, indexed))))] if found else []


def _contents(tables: Tables, recipe: Recipe, wanted: Sized) -> Contents:
    # A recipe is a writer's text, so each name is looked up before it goes into a statement.
    names = {x: [n for n in recipe.weights_of(x) if features.find(n, x)] for x in SCOPES}
    images = _Columns(FACTS["image"], names["image"])
    blobs = _Columns(FACTS["blob"] | {"image_id": "int8"}, ["borders", *names["blob"]])
    for run in wanted.split(_CHUNK):
        found = images.add(tables, _IMAGES, run.ids)
        blobs.add(tables, _BLOBS, integers(found["image_id"]))

    ids, owners = images.numbers("image_id"), blobs.numbers("image_id")
    columns = {"image": images, "blob": blobs}
    box = np.column_stack([blobs.numbers(name) for name in _BOX])
    facts = [blobs.numbers(name) for name in ("id", "area", "x", "y", "center")]
    return Contents(
        ids,
        images.numbers("width"),
        images.numbers("height"),
        np.bincount(ids.searchsorted(owners), minlength=len(ids)),
        BlobFacts._make([*facts, box, blobs.numbers("supplied")]),
        blobs.numbers("number"),
        blobs.values("borders"),
        {(scope, name): columns[scope].values(name) for scope in SCOPES for name in names[scope]},
    )


class _Columns:
    """Rows gathered by column. The server lays each column's values end to end."""

    def __init__(self, numbers: dict[str, str], values: Iterable[str]) -> None:
        sent = {name: f"{kind}send({name})" for name, kind in numbers.items()}
        self._kinds = dict(numbers)
        for name in values:
            sent[name] = f'substring("{name}" FOR {_LONGEST})'
            sent[f"{name} size"] = f'int4send(least(coalesce(length("{name}"), 0), {_LONGEST}))'
            self._kinds[f"{name} size"] = "int4"
        self._select = ", ".join(f"string_agg({x}, '') AS \"{name}\"" for name, x in sent.items())
        self._data: dict[str, bytearray] = defaultdict(bytearray)

    def add(self, tables: Tables, rows: str, ids: Ints) -> Row:
        (row,) = tables.execute(f"SELECT {self._select} FROM ({rows}) ordered", ids.tolist())
        for name, data in row.items():
            self._data[name] += data or b""
        return row

    def numbers(self, name: str) -> Array:
        sent = np.frombuffer(self._data.pop(name), _DTYPES[self._kinds[name]])
        return sent.astype(sent.dtype.newbyteorder("="))

    def values(self, name: str) -> Packed:
        return Packed(np.frombuffer(self._data.pop(name), np.uint8), self.numbers(f"{name} size"))
