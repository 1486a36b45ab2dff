"""An `objects` collection that is large enough for quantized embeddings and a word table."""

import json
from concurrent.futures import ThreadPoolExecutor
from hashlib import blake2b

import numpy as np

import paintings
import towers
from blobsql import Region, Source
from blobsql.vision.features import objects
from blobsql.vision.models.objects import joint_space
from project import ROOT

(SHIPPED,) = (ROOT / "blobsql/vision/models/projections").glob("*-*.npz")
IMAGES, BLOBS = 640, 60  # so that each of two shards has enough blobs too
COMMON = ["dog", "cat", "person", "beach", "cup", "fork", "grass", "car"]
# Words of the vocabulary, other phrases, examples and scenes, in each form of query.
QUERIES = [
    "'dog'",
    "'red ball'",
    "b70",
    "'dog' AND ('cat' OR 'red ball')",
    "b70 AND NOT 'person'",
    "'cup' AND NOT b200",
    "NOT b300",
    "left_of('cup', 'fork')",
    "near(b70, b70)",
    "same('dog' AND NOT b400)",
    "count('dog') >= 2",
    "count(b500) = 1",
    "like(b70, min_area=0.05, position=1) AND like(b9, objects=0, position=1)",
    "blend(scene('red dog'), 'dog' WEIGHT 0.3, count('dog') >= 2 WEIGHT 0.2) AND NOT 'person'",
]


def fill(db, folder):
    """Fill the default collection. Its blobs are noisy copies of the vocabulary's embeddings."""
    random, frozen = np.random.default_rng(0), SHIPPED.read_bytes()
    corners = random.uniform(0, 0.7, (BLOBS, 2))
    boxes = np.hstack([corners, corners + random.uniform(0.05, 0.3, (BLOBS, 2))])
    source = Source(paintings.png(0), "first", regions=[Region(tuple(x)) for x in boxes])
    with ThreadPoolExecutor(1) as executor:
        db.ingest(source, recipe="objects", options=towers.write(folder), executor=executor, jobs=1)
    run = db.connection.execute
    ((recipe,),) = run("SELECT recipe FROM blobsql.collection")
    recipe["model"]["frame"] = blake2b(frozen, digest_size=16).hexdigest()
    run("UPDATE blobsql.collection SET recipe = %s, frozen = %s", [json.dumps(recipe), frozen])
    run(
        """
        INSERT INTO blobsql.image (collection, size, hash, width, height, key)
        SELECT collection, size, sha256(int4send(n)), width, height, (n %% 2)::text
        FROM blobsql.image, generate_series(2, %s) n
        """,
        [IMAGES],
    )

    meanings, words = (
        joint_space.JointProjection.from_bytes(frozen).meanings,
        joint_space.vocabulary(),
    )
    chosen = random.integers(len(words), size=(IMAGES - 1) * BLOBS)
    chosen[::23] = random.choice([words.index(x) for x in COMMON], len(chosen[::23]))
    noise = random.standard_normal((len(chosen), meanings.shape[1]), np.float32)
    vectors = meanings[chosen] + noise * random.uniform(0.04, 0.2, (len(chosen), 1))
    _copy(run, "blob", "objects", objects.SPACE.encode_all(vectors), BLOBS)
    scenes = random.standard_normal((IMAGES - 1, recipe["model"]["dimensions"]))
    _copy(run, "scene", "scene", objects.SPACE.encode_all(scenes), 1)
    db.init(reindex=True)


def _copy(run, table, feature, descriptors, each):
    """Copy the first image's rows to all the others, with these descriptors for one feature."""
    columns = run(
        """
        SELECT attname::text FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0
            AND NOT attisdropped AND attgenerated = '' AND attname NOT IN ('id', 'shard')
        """,
        [f"blobsql.{table}"],
    )
    changed = {"image_id": f"(n - 1) / {each} + 2", feature: "descriptor", "supplied": "false"}
    values = {name: changed.get(name, f'old."{name}"') for (name,) in columns}
    same_blob = f"old.number = (n - 1) %% {each} + 1" if each > 1 else "true"
    run(
        f"""
        INSERT INTO blobsql.{table} ({", ".join(values)}) SELECT {", ".join(values.values())}
        FROM unnest(%b::bytea[]) WITH ORDINALITY new (descriptor, n)
        JOIN blobsql.{table} old ON {same_blob} ORDER BY n
        """,
        [descriptors],
    )


def assert_exact(db, queries=QUERIES):
    """Check that a top k, its next page and a least score give what scoring every image does."""
    for query in queries:
        everything = [(x.image_id, x.score) for x in db.query(query, None)]
        first = db.query(query, 5)
        second = db.query(query, 5, after=first[-1].cursor)
        assert [(x.image_id, x.score) for x in (*first, *second)] == everything[:10], query
        least = everything[30][1]
        found = [(x.image_id, x.score) for x in db.query(query, None, min_score=least)]
        assert found == [x for x in everything if x[1] >= least], query
