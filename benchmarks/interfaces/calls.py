"""Time every SQL function and view, Python call, web request and command.

    python -m benchmarks.interfaces.calls COLLECTION... [--only PATTERN] [--runs N]

`stock.py` makes the collections, of any recipe. Each gains a photo and, if it lacks them, a source
for each image and a label on each image's largest blob. Each call has two figures: its first run,
and the median of a few more, which may find their terms in a cache. What takes over three seconds
runs once.
"""

import argparse
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from itertools import count
from pathlib import Path
from time import perf_counter, time_ns
from typing import NamedTuple

import httpx2
import numpy as np

import blobsql
from benchmarks.search.queries import examples_for
from blobsql.model.distances import Embedding
from blobsql.store import catalog
from blobsql.vision import features
from blobsql.vision.words.phrase_encoder import feature_of

PHOTO = str(files("skimage.data") / "coffee.png")
TOKEN = secrets.token_hex()
LONG = 3000  # milliseconds
SENTENCE = "two dogs on a beach, no people"
THINGS = "knife or bottle"
WORDS = ["knife", "wine bottle", "paper plate"]  # the first is in the built-in vocabulary
TABLE = "timed_listings"  # has a row for each source
FURNISH = [
    """
    INSERT INTO blobsql.source (id, image_id, collection, key, path, name, stamp)
    SELECT nextval('blobsql.source_id_seq'), id, collection, file, file, id || '.jpg', id
    FROM blobsql.image, format('/photos/%%s/%%s.jpg', id / 500, id) AS file
    WHERE collection = %s AND NOT EXISTS (SELECT FROM blobsql.source WHERE image_id = image.id)
    """,
    """
    UPDATE blobsql.blob SET label = 'kind ' || image_id %% 80
    WHERE number = 1 AND image_id = ANY(ARRAY(
        SELECT id FROM blobsql.image WHERE collection = %s
        EXCEPT SELECT image_id FROM blobsql.blob WHERE label IS NOT NULL
    ))
    """,
]


class Stage(NamedTuple):
    """A collection, with the photo's `image` and its `own` blob, and 21 blobs from elsewhere."""

    db: blobsql.Database
    name: str
    image: int
    own: int
    ids: list[int]
    compound: str
    has_words: bool
    has_embeddings: bool
    folder: str

    @classmethod
    def of(cls, db, name, folder):
        recipe = catalog.find(db.session, name).recipe
        if sum(db.connection.execute(sql, [name]).rowcount for sql in FURNISH):
            db.connection.execute("ANALYZE")
        (image,) = db.ingest(PHOTO, collection=name).ids
        ids = examples_for(db, recipe, 7, seed=5).ravel().tolist()
        compound = "like(b{}) AND (like(b{}) OR like(b{}))".format(*ids)
        learned = any(isinstance(features.find(x).space, Embedding) for x in recipe.weights)
        own = db.image(image).blobs[0].id
        return cls(db, name, image, own, ids, compound, bool(feature_of(recipe)), learned, folder)

    @property
    def marks(self):
        return {"good": self.ids[:10], "bad": self.ids[10:20]}


@contextmanager
def served():
    """Yield the address of a web server, in a process of its own."""
    command = [sys.executable, "-m", "blobsql", "serve", "--port", "0"]
    settings = os.environ | {"BLOBSQL_TOKEN": TOKEN}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=settings) as server:
        try:
            yield re.search(r"http://[^?]+", server.stdout.readline())[0]
        finally:
            server.terminate()


def first_and_again(call, runs):
    """Return the milliseconds of a call's first run, and the median of the others, if any."""
    times = []
    while len(times) <= runs and sum(times) < LONG:
        start = perf_counter()
        call()
        times.append((perf_counter() - start) * 1000)
    return times[0], np.median(times[1:]) if times[1:] else None


@contextmanager
def listings(db):
    """Make a table of the sources of every collection, as an application would have."""
    db.connection.execute(
        f"""
        DROP TABLE IF EXISTS {TABLE};
        CREATE TABLE {TABLE} AS
        SELECT row_number() OVER () AS id, collection, key, path FROM blobsql.sources;
        ALTER TABLE {TABLE} ADD PRIMARY KEY (id);
        ANALYZE {TABLE}
        """
    )
    try:
        yield
    finally:
        db.connection.execute(f"DROP TABLE {TABLE}")


def statements(stage):
    db, name, image, own, ids, compound, *_ = stage
    a, b, *_ = ids
    first = db.images(limit=1, collection=name)[0].id
    within = f"collection => '{name}'"
    members = f"FROM blobsql.images WHERE collection = '{name}'"
    good, bad = stage.marks.values()

    def query(text, more=""):
        return f"blobsql.query($${text}$$, {within}{more})"

    keys = f"ARRAY(SELECT key FROM {TABLE} WHERE collection = '{name}' LIMIT 1000)"
    everything = query(compound, ", k => NULL")
    (cursor,) = db.connection.execute(f"SELECT cursor FROM {query(compound)} OFFSET 19").fetchone()
    return {
        "like": query(f"like(b{a})"),
        "compound": query(compound),
        "AND of twenty": query(" AND ".join(f"like(b{x})" for x in ids[:20])),
        "NOT alone": query(f"NOT like(b{a})"),
        "touches": query(f"touches(b{a}, b{b})"),
        "nested relation": query(f"near(above(b{a}, b{b}), b{own})"),
        "same": query(f"same(b{a} AND b{b})"),
        "count": query(f"count(b{a}) >= 3"),
        "label": query("label('kind 7')"),
        "sketch": query("above(sketch(color='blue'), sketch(color='green', y=0.8))"),
        "whole image": query(f"like(i{image})"),
        "taken": query(f"like(b{b}) AND NOT taken('2021')"),
        "named": query("named('coffee')"),
        "keys, 1,000": query(compound, f", keys => {keys}"),
        "twenty marks": query(":q", f", bindings => '{json.dumps({'q': stage.marks})}'"),
        "second page": query(compound, f", after => '{cursor}'"),
        "k = 1,000": query(compound, ", k => 1000"),
        "k = NULL": everything,
        "k = NULL, id and score": f"(SELECT image_id, score FROM {everything}) q",
        "shows, one row": f"blobsql.shows('{name}', '{PHOTO}'::text, '{compound}')",
        "shows, every row": f"""(
            SELECT sum(blobsql.shows('{name}', key, '{compound}'))
            FROM {TABLE} WHERE collection = '{name}') s""",
        "detect, 20 images": f"blobsql.detect('{compound}', 0, k => 20, {within})",
        "query_groups, 100 groups": f"""(
            SELECT g.* FROM (SELECT array_agg(id) ids, array_agg((id % 100)::text) x {members}) m,
                blobsql.query_groups('{compound}', ids, x, 3, {within}) g) g""",
        "compile": f"blobsql.compile('{compound}', {within})",
        "compiled SQL, 100 images": f"""
            ({db.compile(compound, collection=name)}) c WHERE image_id < {first + 100}""",
        "explain": f"blobsql.explain('{compound}', {image}, {within})",
        "similar_blobs": f"blobsql.similar_blobs({own})",
        "similar_blobs, an expression": f"blobsql.similar_blobs('near(b{a}, b{b})', {within})",
        "classify": f"""blobsql.classify('{{"a": {a}, "b": {b}}}', {within})""",
        "audit": f"blobsql.audit('{name}', 50)",
        "teach, twenty marks": f"blobsql.teach('timed', ARRAY{good}, ARRAY{bad}, {within})",
        "distance": f"blobsql.distance({a}, {b})",
        "embedding": f"blobsql.embedding({own})",
        "show": f"blobsql.show({image})",
        "blob_at": f"blobsql.blob_at({image}, 0.5, 0.5)",
        "mask": f"blobsql.mask({own})",
        "thumbnail": f"blobsql.thumbnail({image})",
        "image_id": f"blobsql.image_id('coffee.png', '{name}')",
        "image_id, in another case": f"blobsql.image_id('Coffee.PNG', '{name}')",
        "view collections": "blobsql.collections",
        "view examples": "blobsql.examples",
        "view following": "blobsql.following",
        "view images, all": f"(SELECT * {members}) i",
        "view blobs, joined to a query": f"{query(compound)} JOIN blobsql.blobs USING (image_id)",
        "view blobs, of one label": "(SELECT id FROM blobsql.blobs WHERE label = 'kind 7') b",
    }


def statements_in_words(stage):
    within = f"collection => '{stage.name}'"
    page = f"ARRAY(SELECT id FROM blobsql.images WHERE collection = '{stage.name}' LIMIT 1000)"
    return {
        "a phrase": f"blobsql.query('bicycle', {within})",
        "scene": f"blobsql.query($$scene('a foggy harbour at dawn')$$, {within})",
        "interpret": f"blobsql.interpret('a red bus near two taxis', {within})",
        "search, one word": f"blobsql.search('umbrella', {within})",
        "search, a sentence": f"blobsql.search('{SENTENCE}', {within})",
        "search, with a date": f"blobsql.search('cat in 2016', {within})",
        "search, a file name": f"blobsql.search('IMG_4821', {within})",
        "detect, all that reach 0.5": f"blobsql.detect('{THINGS}', {within})",
        "tags": f"blobsql.tags({stage.image})",
        "tags, given words": f"blobsql.tags({stage.image}, words => ARRAY{WORDS})",
        "facets": f"blobsql.facets({within})",
        "facets, among 1,000": f"blobsql.facets({within}, among => {page})",
        "facets, given words": f"blobsql.facets({within}, words => ARRAY{WORDS})",
    }


def python_calls(stage):
    db, name, image, own, _, compound, *_, folder = stage
    handle = db.collection(name)
    query = partial(db.query, compound, collection=name)
    export = partial(db.export, compound, collection=name)
    thousand = [x.id for x in handle.images(limit=1000)]
    sql = "SELECT id FROM blobsql.blobs WHERE image_id = ANY(%s) AND number = 1"
    blobs = [x for (x,) in db.connection.execute(sql, [thousand])]
    pixels = handle.segment(PHOTO).picture.rgb

    def undone(call, *arguments):
        with db.connection.transaction(force_rollback=True):
            call(*arguments)

    return {
        "connect": lambda: blobsql.connect().close(),
        "query": query,
        "query, k=None": partial(query, k=None),
        "sheet": lambda: query().sheet(),
        "image": partial(handle.image, image),
        "images, a page": partial(handle.images, limit=50),
        "export 20 images as COCO": partial(export, coco=f"{folder}/out.json"),
        "export 1,000 images whole": partial(
            handle.export, among=thousand, coco=f"{folder}/out.json"
        ),
        "export 1,000 images as YOLO": lambda: handle.export(
            among=thousand, yolo=tempfile.mkdtemp(dir=folder)
        ),
        "export a photo's crops": partial(handle.export, among=[image], crops=folder),
        "embeddings of 1,000 blobs": stage.has_embeddings and partial(handle.embeddings, blobs),
        "set_labels of 1,000 blobs": partial(undone, handle.set_labels, dict.fromkeys(blobs, "x")),
        "attach to 1,000 images": partial(undone, handle.attach, {x: {"n": x} for x in thousand}),
        "teach": partial(handle.teach, "timed", [own]),
        "judge": partial(undone, handle.judge, compound, "looks", thousand[:15], thousand[:5]),
        "create_collection, which exists": partial(db.create_collection, name),
        "shows": partial(db.shows, PHOTO, compound, collection=name),
        "follow a table of every source": partial(undone, db.follow, TABLE, "id", "path"),
        "refresh, with nothing to do": handle.refresh,
        "segment": partial(handle.segment, PHOTO),
        "ingest a stored file": partial(handle.ingest, PHOTO),
        "upload and remove": lambda: handle.remove(handle.ingest(pixels).ids),
        "remove 1,000 images": partial(undone, handle.remove, thousand),
    }


def python_calls_in_words(stage):
    handle = stage.db.collection(stage.name)
    numbers = count(time_ns() % 10**6)  # since the server remembers phrases
    return {
        "query, a new phrase": lambda: handle.query(f"'bus {next(numbers)}'"),
        "search": partial(handle.search, SENTENCE),
        "search, a new sentence": lambda: handle.search(
            f"a cat on a bus near gate x{next(numbers)}"
        ),
        "detect": partial(handle.detect, THINGS),
        "tags": partial(handle.tags, stage.image),
        "facets": handle.facets,
    }


def requests(stage):
    db, name, image, _, _, compound, *_ = stage
    within, photo, box = {"collection": name}, Path(PHOTO).read_bytes(), [0, 0, 0.5, 0.5]
    query = {"query": compound, **within}
    page = [x.id for x in db.images(limit=20, collection=name)]
    return {
        "GET collections": {},
        "GET vocabulary": {"params": within},
        "GET find": {"params": within | {"text": "coffee"}},
        "GET images": {"params": within},
        "GET pictures": {"params": {"id": page}},
        "GET images/{image}/thumbnail.jpg": {},
        "GET images/{image}/original": {},
        "GET blobs/{own}": {},
        "GET blobs/{own}/mask.png": {},
        "GET audit": {"params": within},
        "GET judgements": {"params": within},
        "POST parse": {"json": {"query": compound}},
        "POST query": {"json": query},
        "POST rank": {"json": query | {"image_id": page[0]}},
        "POST explain": {"json": query | {"image_id": image}},
        "POST candidates": {"json": query},
        "POST export": {"json": query | {"format": "coco"}},
        "POST code": {"json": query | {"language": "compiled"}},
        "POST teach": {"json": within | stage.marks | {"name": "timed"}},
        "POST segment": {"content": photo, "params": within},
        "POST region": {"params": within | {"image_id": image, "box": box}},
    }


def requests_in_words(stage):
    typed = {"query": SENTENCE, "collection": stage.name}
    page = [x.id for x in stage.db.images(limit=200, collection=stage.name)]
    return {
        "POST interpret": {"json": typed},
        "POST search": {"json": typed},
        "POST facets": {"json": {"collection": stage.name, "among": page}},
        "GET images/{image}/tags": {},
    }


def commands(stage):
    _, name, image, own, _, compound, *_, folder = stage
    query = ["query", compound, "-c", name]
    return {
        "--help": ["--help"],
        "collections": ["collections"],
        "query": query,
        "query --sheet": [*query, "--sheet", f"{folder}/sheet.png"],
        "query --bind FILE": ["query", "like(:q)", "-c", name, "--bind", f"q={PHOTO}@0,0,0.5,0.5"],
        "why": ["why", compound, f"i{image}", "-c", name],
        "teach": ["teach", "timed", "--good", str(own)],
        "export": ["export", compound, "-c", name, "--coco", f"{folder}/out.json"],
        "audit": ["audit", "-c", name],
        "show": ["show", f"i{image}"],
        "ingest a stored file": ["ingest", PHOTO, "-c", name],
        "worker --once, with no row waiting": ["worker", "--once"],
        "refresh, with nothing to do": ["refresh", "-c", name],
        "doctor": ["doctor"],
    }


def commands_in_words(stage):
    return {
        "search": ["search", SENTENCE, "-c", stage.name],
        "detect": ["detect", THINGS, "-c", stage.name],
        "tags": ["tags", f"i{stage.image}"],
    }


def calls(stage, web):
    """Yield the title of each thing to time, and a function that does it."""

    def fetch(route, options):
        web.request(*route.format(**stage._asdict()).split(), **options).raise_for_status()

    def python(*arguments):
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    def entries(for_any_recipe, in_words):
        return (for_any_recipe(stage) | (in_words(stage) if stage.has_words else {})).items()

    for title, source in entries(statements, statements_in_words):
        yield f"SQL: {title}", partial(stage.db.connection.execute, f"SELECT * FROM {source}")
    for title, call in entries(python_calls, python_calls_in_words):
        if call:
            yield f"Python: {title}", call
    for route, options in entries(requests, requests_in_words):
        yield f"Web: {re.sub('{.*}', 'ID', route)}", partial(fetch, route, options)
    for title, arguments in entries(commands, commands_in_words):
        yield f"Command: {title}", partial(python, "-m", "blobsql", *arguments)


def cell(call, runs):
    times = first_and_again(call, runs) if call else ()
    return "; ".join(f"{x:,.{int(x < 10)}f}" for x in times if x is not None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="+", metavar="COLLECTION")
    parser.add_argument("--only", default="", help="a regular expression for the titles")
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    with (
        blobsql.connect() as db,
        served() as site,
        httpx2.Client(
            base_url=f"{site}api/",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=600,
            trust_env=False,
        ) as web,
        tempfile.TemporaryDirectory() as folder,
    ):
        stages = [Stage.of(db, name, folder) for name in given.names]
        with listings(db):
            columns = [dict(calls(stage, web)) for stage in stages]
            print("| ms: first; again |", " | ".join(given.names), "|")
            print("|---" * (1 + len(columns)) + "|")
            for title in dict.fromkeys(title for column in columns for title in column):
                if re.search(given.only, title):
                    cells = (cell(column.get(title), given.runs) for column in columns)
                    print(f"| {title} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
