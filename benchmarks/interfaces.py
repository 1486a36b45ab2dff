"""Time every SQL function and view, Python call and command on one collection.

    python benchmarks/interfaces.py COLLECTION

`stock.py` makes the collection. Each figure is the median of a few runs, after one to warm up.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import blobsql
from blobsql.store import catalog
from search import examples_for


def report(name, call):
    times = []
    while len(times) < 6 and sum(times) < 3000:
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1000)
    print(f"{np.median(times[1:] or times):10.1f} ms  {name}", flush=True)


def statements(db, name, ids, image, path):
    a, b, c, *_ = ids
    first = db.images(limit=1, collection=name)[0].id
    own = db.image(image).blobs[0].id
    deep = f"like(b{a})"
    for level, blob in enumerate(ids[1:16]):
        deep = f"like(b{blob}) {('AND', 'OR')[level % 2]} ({deep})"
    compound = f"like(b{a}) AND (like(b{b}) OR like(b{c}))"
    members = f"FROM blobsql.images WHERE collection = '{name}'"

    def query(text, more=""):
        return f"blobsql.query($${text}$$, collection => '{name}'{more})"

    return {
        "like": query(f"like(b{a})"),
        "compound": query(compound),
        "AND of twenty": query(" AND ".join(f"like(b{x})" for x in ids[:20])),
        "OR of twenty": query(" OR ".join(f"like(b{x})" for x in ids[:20])),
        "nested 15 deep": query(deep),
        "NOT alone": query(f"NOT like(b{a})"),
        "touches": query(f"touches(b{a}, b{b})"),
        "inside": query(f"inside(b{a}, b{b})"),
        "sketch": query("above(sketch(color='blue'), sketch(color='green', y=0.8))"),
        "position alone": query("like(sketch(x=0.1, y=0.1))"),
        "whole image": query(f"like(i{image})"),
        "k = 1,000": query(compound, ", k => 1000"),
        "k = NULL": query(compound, ", k => NULL"),
        "query_groups, 100 groups": f"""
(
            SELECT g.* FROM (SELECT array_agg(id) ids, array_agg((id % 100)::text) x {members}) m,
                blobsql.query_groups('{compound}', ids, x, 3, collection => '{name}') g) g""",
        "compile": f"blobsql.compile('{compound}', collection => '{name}')",
        "compiled SQL, 1,000 images": f"""
            ({db.compile(compound, collection=name)}) c WHERE image_id < {first + 1000}""",
        "explain": f"blobsql.explain('{compound}', {image}, collection => '{name}')",
        "similar_blobs": f"blobsql.similar_blobs({own})",
        "classify": f"""blobsql.classify('{{"a": {a}, "b": {b}}}', collection => '{name}')""",
        "distance": f"blobsql.distance({a}, {b})",
        "show": f"blobsql.show({image})",
        "blob_at": f"blobsql.blob_at({image}, 0.5, 0.5)",
        "mask": f"blobsql.mask({own})",
        "thumbnail": f"blobsql.thumbnail({image})",
        "image_id": f"blobsql.image_id('{Path(path).name}', '{name}')",
        "view collections": "blobsql.collections",
        "view images, all": f"(SELECT * {members}) i",
        "view blobs, joined to a query": f"{query(compound)} JOIN blobsql.blobs USING (image_id)",
        "view blobs, mostly orange": f"""
            (SELECT b.id FROM blobsql.blobs b JOIN blobsql.images i ON i.id = image_id
            WHERE collection = '{name}' AND color_name = 'orange') b""",
    }, compound


def main(name):
    with blobsql.connect() as db, tempfile.TemporaryDirectory() as folder:
        ids = examples_for(db, catalog.find(db.session, name).recipe, 7, seed=5).ravel().tolist()
        handle = db.collection(name)
        path = handle.images(limit=1)[0].path
        (image,) = handle.ingest(path).ids  # a copied collection has no sources
        selects, compound = statements(db, name, ids, image, path)
        for title, source in selects.items():
            report(f"SQL {title}", lambda x=source: db.connection.execute(f"SELECT * FROM {x}"))

        for title, call in {
            "connect": lambda: blobsql.connect().close(),
            "query": lambda: db.query(compound, collection=name),
            "query, k=None": lambda: db.query(compound, None, collection=name),
            "sheet": lambda: db.query(compound, collection=name).sheet(),
            "segment": lambda: handle.segment(path),
            "ingest of a stored file": lambda: handle.ingest(path),
            "upload and remove": lambda: handle.remove(
                handle.ingest(handle.segment(path).picture.rgb).ids
            ),
        }.items():
            report(f"Python {title}", call)

        def remove_a_tenth():
            with db.connection.transaction(force_rollback=True):
                handle.remove(handle.where("id % 10 = 0"))

        report("Python remove a tenth", remove_a_tenth)

        for arguments in (
            ["-c", "import blobsql"],
            ["-m", "blobsql", "--help"],
            ["-m", "blobsql", "collections"],
            ["-m", "blobsql", "query", compound, "-c", name],
            ["-m", "blobsql", "query", compound, "-c", name, "--sheet", f"{folder}/sheet.png"],
            ["-m", "blobsql", "query", "like(:q)", "-c", name, "--bind", f"q={path}@0.5,0.5"],
            ["-m", "blobsql", "compile", compound, "-c", name],
            ["-m", "blobsql", "show", str(image)],
            ["-m", "blobsql", "ingest", path, "-c", name],
            ["-m", "blobsql", "doctor"],
        ):
            title = " ".join(
                x for x in arguments[1:] if x.replace("-", "").replace(" ", "").isalpha()
            )
            command = [sys.executable, *arguments]
            report(title, lambda x=command: subprocess.run(x, check=True, capture_output=True))


if __name__ == "__main__":
    main(sys.argv[1])
