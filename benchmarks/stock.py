"""Fill a database with the collections that the search benchmarks use.

    python benchmarks/stock.py DATA NAME COUNT [--recipe NAME] [--like COLLECTION [--noise X]]

The images are crops, flips and colour shifts of the Corel photos, ingested as any others are.
With --like they are instead copies of another collection's rows with perturbed descriptors, which
is far quicker; past 100,000 they have no thumbnails. Each recipe also gets a collection of other
photos, queries-RECIPE, to take examples from.
"""

import argparse
import io
import os
from pathlib import Path

import numpy as np
from PIL import Image
from psycopg.rows import dict_row

import blobsql
from blobsql.model.spaces import Embedding, Histogram
from blobsql.store import catalog, writing
from blobsql.vision import features, recipes

COUNT_NOISE = 0.35  # the standard deviation of the logarithm of a factor on each bin's count
VALUE_NOISE = 0.15  # that of the noise on other numbers, as a share of their own
ENTRY = np.dtype([("bin", "u1"), ("count", "<u2")])
COPIES_AT_ONCE = 10_000
MOST_WITH_PICTURES = 100_000


def varied(data, count, side):
    """Yield every photo once as it is, and then changed at random."""
    files = sorted([*data.glob("corel1k/*/*.jpg"), *data.glob("corel5k/images/*")])
    for number in range(count):
        path = files[number % len(files)]
        if number < len(files):
            yield path
            continue
        random = np.random.default_rng(number)
        with Image.open(path) as photo:
            size = np.array(photo.size)
            part = size * random.uniform(0.6, 1, 2)
            corner = (size - part) * random.random(2)
            target = np.rint(part * min(side, size.max()) / part.max()).astype(int)
            crop = photo.convert("RGB").resize(tuple(target), 2, (*corner, *(corner + part)))
        gains = random.uniform(0.8, 1.2) * random.uniform(0.92, 1.08, 3)
        crop = crop.point((np.arange(256) * gains[:, None]).clip(0, 255).astype(int).ravel())
        file = io.BytesIO()
        (crop.transpose(0) if random.random() < 0.5 else crop).save(file, "JPEG", quality=92)
        yield blobsql.Source(file.getvalue(), f"varied/{number}")


def perturbed(descriptors, space, random, noise):
    data = np.frombuffer(b"".join(descriptors), np.uint8).copy()
    if isinstance(space, Histogram):
        counts = data.view(ENTRY)["count"]
        counts[:] = (counts * random.lognormal(0, COUNT_NOISE * noise, len(counts))).clip(1, 65535)
    else:
        values = data.view("i1" if isinstance(space, Embedding) else "<f4")
        values = values.reshape(len(descriptors), -1)
        spread = values.std(axis=0) * (3 if isinstance(space, Embedding) else 1) * VALUE_NOISE
        noisy = values + spread * noise * random.standard_normal(values.shape, np.float32)
        values[:] = noisy.clip(values.min(axis=0), values.max(axis=0))
    ends, data = np.cumsum([len(x) for x in descriptors]).tolist(), data.tobytes()
    return [data[end - len(x) : end] for x, end in zip(descriptors, ends, strict=True)]


def copy_rows(db, table, rows, recipe, ids, random, noise):
    """Copy rows of `blob` or `scene` to other images, perturbing their descriptors."""
    scope = "blob" if table == "blob" else "image"
    columns = {x: [row[x] for row in rows] for x in rows[0] if x not in ("id", "shard")}
    columns["image_id"] = [ids[x] for x in columns["image_id"]]
    for name in recipe.weights_of(scope):
        columns[name] = perturbed(columns[name], features.find(name, scope).space, random, noise)
    if scope == "blob":
        columns["x"], columns["y"] = (
            np.frombuffer(b"".join(columns["position"]), "<f4").reshape(-1, 2).T.tolist()
        )
    described = db.connection.execute(f"SELECT * FROM blobsql.{table} LIMIT 0").description
    types = {x.name: x.type_display for x in described}
    values = zip(*columns.values(), strict=True)
    db.session.copy(f"blobsql.{table}", {x: types[x] for x in columns}, values)


def multiply(db, source, name, count, seed=0, noise=1):
    recipe = catalog.stored_recipe(db.session, source)
    catalog.create(db.session, name, recipe)
    cursor = db.connection.cursor(row_factory=dict_row, binary=True)
    originals = [image.id for image in db.images(limit=count, collection=source)]
    random, done, waiting = np.random.default_rng(seed), 0, []
    while done < count:
        start = done % len(originals)
        some = originals[start : start + min(COPIES_AT_ONCE, count - done)]
        added = cursor.execute(
            """
            INSERT INTO blobsql.image (collection, size, tenancy, hash, width, height, path)
            SELECT %s, id, 0, sha256(int8send(%s::bigint)), width, height, path
            FROM blobsql.image WHERE id = ANY(%s) ORDER BY id RETURNING id, size
            """,
            (name, done, some),
        )
        ids = {row["size"]: row["id"] for row in added}
        for table, order in (("blob", "id"), ("scene", "image_id")):
            sql = f"SELECT * FROM blobsql.{table} WHERE image_id = ANY(%s) ORDER BY {order}"
            rows = cursor.execute(sql, (some,)).fetchall()
            copy_rows(db, table, rows, recipe, ids, random, noise)
        if count <= MOST_WITH_PICTURES:
            cursor.execute(
                """
                INSERT INTO blobsql.picture (image_id, labels, thumbnail)
                SELECT image.id, labels, thumbnail FROM blobsql.image
                JOIN blobsql.picture ON image_id = size WHERE image.id = ANY(%s)
                """,
                (list(ids.values()),),
            )
        done, waiting = done + len(some), waiting + list(ids.values())
        if len(waiting) >= 100_000 or done == count:
            writing.index(db.session, name, waiting, settle=True)
            waiting = []


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("name")
    parser.add_argument("count", type=int)
    parser.add_argument("--recipe", default="blobworld")
    parser.add_argument("--like")
    parser.add_argument("--noise", type=float, default=1, help="0.01 gives near-duplicates")
    given = parser.parse_args()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with blobsql.connect() as db:
        if given.like:
            multiply(db, given.like, given.name, given.count, noise=given.noise)
        else:
            recipe, side = given.recipe, recipes.find(given.recipe).side
            others = [given.data / "bsds500/images/val", given.data / "msrc/images"]
            db.ingest(others, collection=f"queries-{recipe}", recipe=recipe)
            pictures = varied(given.data, given.count, side)
            print(db.ingest(pictures, collection=given.name, recipe=recipe))
        db.connection.execute("VACUUM ANALYZE")


if __name__ == "__main__":
    main()
