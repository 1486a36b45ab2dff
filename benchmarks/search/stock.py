"""Fill a database with the collections that the search benchmarks use.

    python -m benchmarks.search.stock DATA NAME COUNT [--recipe NAME]
        [--like COLLECTION [--noise X]]

The images are crops, flips and colour shifts of the Corel photos, ingested as any others are.
With --like they are instead copies of another collection's rows, which is far quicker: each
embedding is a blend of two real ones, and other descriptors are perturbed. Past 100,000 they have
no thumbnails. Each recipe also gets a collection of other photos, queries-RECIPE, for examples.
"""

import argparse
import io
import os
from pathlib import Path

import numpy as np
from PIL import Image

import blobsql
from blobsql.model.distances import Embedding, Histogram, Shares
from blobsql.model.recipe import SCOPES
from blobsql.store import catalog, index
from blobsql.vision import features, recipes

COUNT_NOISE = 0.35  # the standard deviation of the logarithm of a factor on each bin's count
VALUE_NOISE = 0.15  # that of the noise on other numbers, as a share of their own
BLEND = 20, 45  # degrees by which an embedding is turned towards another
ENTRY = np.dtype([("bin", "u1"), ("count", "<u2")])
COPIES_AT_ONCE = 2000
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


def blended(codes, owners, random, noise):
    """Turn each embedding towards another, an image's blobs towards those of one other place."""
    units = codes.astype(np.float32)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    shifts = random.integers(len(units), size=owners.max() + 1)[owners]
    turned = units[(np.arange(len(units)) + shifts) % len(units)]
    turned *= np.tan(np.radians(random.uniform(*BLEND, owners.max() + 1)))[owners, None] * noise
    turned += units
    turned *= 127 / abs(turned).max(axis=1, keepdims=True).clip(1e-9)
    return np.rint(turned, out=turned)


def perturbed(descriptors, owners, space, random, noise):
    data = np.frombuffer(b"".join(descriptors), np.uint8).copy()
    if isinstance(space, Histogram):
        counts = data.view(ENTRY)["count"]
        counts[:] = (counts * random.lognormal(0, COUNT_NOISE * noise, len(counts))).clip(1, 65535)
    elif isinstance(space, Embedding):
        codes = data.view("i1").reshape(len(descriptors), -1)
        codes[:] = blended(codes, owners, random, noise)
    else:
        values = data.view("<f4").reshape(len(descriptors), -1)
        spread = values.std(axis=0) * VALUE_NOISE * noise
        noisy = values + spread * random.standard_normal(values.shape, np.float32)
        values[:] = noisy.clip(values.min(axis=0), values.max(axis=0))
    ends, data = np.cumsum([len(x) for x in descriptors]).tolist(), data.tobytes()
    return [data[end - len(x) : end] for x, end in zip(descriptors, ends, strict=True)]


def copy_rows(db, scope, recipe, ids, random, noise):
    """Copy the rows of `blob` or `scene` from some images to others, with other descriptors."""
    table, key = ("blobsql.blob", "id") if scope == "blob" else ("blobsql.scene", "image_id")
    spaces = {name: features.find(name, scope).space for name in recipe.weights_of(scope)}
    spaces = {name: space for name, space in spaces.items() if not isinstance(space, Shares)}
    cursor = db.connection.cursor(binary=True)
    keys, images, *values = zip(
        *cursor.execute(
            f"SELECT {key}, image_id, {', '.join(spaces)} FROM {table} "
            "WHERE image_id = ANY(%s) ORDER BY image_id, 1",
            (list(ids),),
        ),
        strict=True,
    )
    owners = np.unique(images, return_inverse=True)[1]
    changed = {"image_id": [ids[image] for image in images]}
    for (name, space), descriptors in zip(spaces.items(), values, strict=True):
        changed[name] = perturbed(descriptors, owners, space, random, noise)
    if "position" in changed:
        positions = np.frombuffer(b"".join(changed["position"]), "<f4").reshape(-1, 2)
        changed["x"], changed["y"] = positions.T.tolist()
    columns = cursor.execute(
        """
        SELECT attname::text FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0
            AND NOT attisdropped AND attgenerated = '' AND attname NOT IN ('id', 'shard')
        """,
        (table,),
    )
    chosen = {name: f"{'new' if name in changed else 'old'}.{name}" for (name,) in columns}
    cursor.execute(
        f"""
        INSERT INTO {table} ({", ".join(chosen)}) SELECT {", ".join(chosen.values())}
        FROM unnest(%b{", %b" * len(changed)}) new (original, {", ".join(changed)})
        JOIN {table} old ON old.{key} = original
        """,
        (list(keys), *changed.values()),
    )


def multiply(db, source, name, count, seed=0, noise=1, pictures=True):
    recipe = catalog.stored_recipe(db.session, source)
    sql = "SELECT words FROM blobsql.collection WHERE name = %s"
    catalog.create(db.session, name, recipe, *db.connection.execute(sql, (source,)).fetchone())
    originals = [image.id for image in db.images(limit=count, collection=source)]
    random, done = np.random.default_rng(seed), 0
    while done < count:
        start = done % len(originals)
        some = originals[start : start + min(COPIES_AT_ONCE, count - done)]
        added = db.connection.execute(
            """
            INSERT INTO blobsql.image (collection, size, hash, width, height, path, key)
            SELECT %s, id, sha256(int8send(id) || int8send(%s::bigint)), width, height, path, key
            FROM blobsql.image WHERE id = ANY(%s) ORDER BY id RETURNING size, id
            """,
            (name, done, some),
        )
        ids = dict(added.fetchall())
        for scope in SCOPES:
            copy_rows(db, scope, recipe, ids, random, noise)
        if pictures and count <= MOST_WITH_PICTURES:
            db.connection.execute(
                """
                INSERT INTO blobsql.picture (image_id, labels, thumbnail)
                SELECT image.id, labels, thumbnail FROM blobsql.image
                JOIN blobsql.picture ON image_id = size WHERE image.id = ANY(%s)
                """,
                (list(ids.values()),),
            )
        done += len(some)
    index.compact(db.session, name)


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
