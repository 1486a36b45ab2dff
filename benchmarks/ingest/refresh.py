"""Time the last step of a refresh, for which a collection's writers wait.

    python -m benchmarks.ingest.refresh COLLECTION

It needs a collection of the recipe `objects`, such as one from `search.stock`. The descriptors that
it has are staged as if they were new, so it ends as it began. The first step of a real refresh runs
the models, and takes what `ingest.objects` measures.
"""

import argparse
import time

import blobsql

STAGE = r"""
    INSERT INTO blobsql.staged
        (image_id, shard, regions, version, from_original, blob_ids, descriptors)
    SELECT image.id, image.shard, regions, (recipe ->> 'version')::integer, true,
        array_agg(blob.id), json_object_agg(
            blob.id, json_build_object('objects', replace(encode(objects, 'base64'), E'\n', ''))
        )
    FROM blobsql.image JOIN blobsql.collection ON name = image.collection
    JOIN blobsql.blob ON image_id = image.id
    WHERE name = %s GROUP BY 1, 2, 3, 4 ON CONFLICT DO NOTHING
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collection")
    name = parser.parse_args().collection
    with blobsql.connect() as db:
        db.connection.execute(STAGE, [name])
        start = time.perf_counter()
        images = db.collection(name).refresh().images
        seconds = time.perf_counter() - start
    print(
        f"{images:,} images in {seconds:.1f} s: {seconds / images * 1000:.1f} s for each thousand"
    )


if __name__ == "__main__":
    main()
