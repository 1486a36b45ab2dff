"""Measure the objects recipe through the database, against SigLIP 2's whole-image embeddings.

    python -m benchmarks.quality.objects DATA coco|msrc|corel [--photos N] [--keep NAME]
        [--option boxes=32]

Figures are mean average precision over all the photos. A phrase is a class's name, and the peer is
given one sentence for each query. "Small" leaves out the photos where the class covers 2% or more.
An example is the box of a random object of 2% or more, if there is one; its photo is not scored.
COCO's photos with even ids were tuned on, so only the odd ones are used.

Ingest is compared with a plain float32 transformers loop over both models, in CPU time on one core.
It includes starting the worker, loading the models, and the server's work; the loop's doesn't.
"""

import argparse
import json
import shelve
from collections import defaultdict
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from time import process_time

import numpy as np
import psutil
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor, OwlViTForObjectDetection

from benchmarks import scratch
from benchmarks.quality import labelled
from benchmarks.quality.labelled import average_precision
from blobsql.vision import recipes
from blobsql.vision.models.objects.boxes import iou

MODELS = recipes.find("objects").model
BATCH = 4
LOOPED = 48  # one photo in so many goes through the loop, on each side of the ingest
SURFACES = ("grass", "sky", "water", "road")
DRAWS = 2  # examples of each class


class Peer:
    """Whole-image SigLIP 2, which keeps each embedding in `memory`."""

    def __init__(self, memory):
        self.memory = memory

    @cached_property
    def siglip(self):
        return AutoProcessor.from_pretrained(MODELS["model"]), AutoModel.from_pretrained(
            MODELS["model"]
        )

    def images(self, paths):
        processor, model = self.siglip
        images = [Image.open(path).convert("RGB") for path in paths]
        return model.vision_model(**processor(images=images, return_tensors="pt")).pooler_output

    def sentences(self, texts):
        processor, model = self.siglip
        tokens = processor(text=texts, padding="max_length", max_length=64, return_tensors="pt")
        return model.text_model(tokens["input_ids"]).pooler_output

    def embed(self, function, items):
        new = [item for item in map(str, items) if item not in self.memory]
        for start in range(0, len(new), BATCH):
            batch = new[start : start + BATCH]
            vectors = torch.nn.functional.normalize(function(batch).float()).numpy()
            self.memory.update(zip(batch, vectors, strict=True))
        return np.array([self.memory[str(item)] for item in items])

    def loop(self, paths):
        """Return the CPU seconds for each photo of a plain loop over both models."""
        processor = AutoProcessor.from_pretrained(MODELS["detector"])
        model = OwlViTForObjectDetection.from_pretrained(MODELS["detector"])

        def run(batch):
            images = [Image.open(path).convert("RGB") for path in batch]
            grid, _ = model.image_embedder(
                processor(images=images, return_tensors="pt").pixel_values
            )
            model.box_predictor(grid.flatten(1, 2), grid)
            model.class_predictor(grid.flatten(1, 2))
            self.images(batch)

        run(paths[:1])
        start = process_time()
        for first in range(0, len(paths), BATCH):
            run(paths[first : first + BATCH])
        return (process_time() - start) / len(paths)


def seconds(collection):
    """Return the CPU time of this process, its workers and its backend."""
    (row,) = collection.session.execute("SELECT pg_backend_pid() AS pid")
    this = psutil.Process()
    processes = {this, *this.children(recursive=True), psutil.Process(row["pid"])}
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def stored_bytes(collection):
    """Return the size of each of blobsql's tables, with its indexes.

    Packs are rewritten as a collection grows, so only their live rows count: vacuum frees the rest.
    """
    rows = collection.session.execute(
        "SELECT relname, pg_total_relation_size(oid) AS size FROM pg_class"
        " WHERE relnamespace = 'blobsql'::regnamespace AND relkind = 'r'"
    )
    sql = "SELECT coalesce(sum(pg_column_size(data)), 0) AS pack_part FROM blobsql.pack_part"
    return {row["relname"]: row["size"] for row in rows} | dict(collection.session.execute(sql)[0])


def ingest(collection, paths, peer, options):
    """Print the time and the room that new photos take."""
    looped = max(len(paths) // LOOPED, 1)
    loop = peer.loop(paths[:looped])
    sizes, start = stored_bytes(collection), seconds(collection)
    report = collection.ingest(paths, recipe="objects", options=options, jobs=1)
    each = (seconds(collection) - start) / len(paths)
    grown = {table: size - sizes[table] for table, size in stored_bytes(collection).items()}
    loop = (loop + peer.loop(paths[-looped:])) / 2
    print(report)
    print(f"ingest {each:.2f} s a photo, the loop {loop:.2f} s: {loop / each:.2f}× the loop")
    print(f"text model, once for a database: {grown.pop('words_part') / 1e6:.0f} MB")
    print(f"frame, once for a collection: {grown.pop('collection') / 1e6:.1f} MB")
    shares = {table: round(size / len(paths) / 1000, 1) for table, size in grown.items() if size}
    print(f"storage {sum(shares.values()):.1f} kB a photo: {shares}", flush=True)


def questions(data):
    """Yield a kind of query, the query, the peer's sentence, the photos to score and the truth."""
    everything = np.ones(len(data.photos), bool)
    for a in data.classes:
        yield "one phrase", f"'{a}'", f"a photo of a {a}.", everything, data.holds(a)
        small = np.array([photo.shares[a] < labelled.LARGE for photo in data.photos])
        yield "small things", f"'{a}'", f"a photo of a {a}.", small, data.holds(a)
    for pair in data.pairs:
        a, b = pair
        both = data.holds(a) & data.holds(b)
        yield "AND", f"'{a}' AND '{b}'", f"a photo of a {a} and a {b}.", everything, both
        for a, b in (pair, pair[::-1]):
            text, sentence = f"'{a}' AND NOT '{b}'", f"a photo of a {a} without a {b}."
            yield "AND NOT", text, sentence, everything, data.holds(a) & ~both


def scores(collection, ids, text, **bindings):
    found = {row.image_id: row.score for row in collection.query(text, k=None, bindings=bindings)}
    return np.array([found.get(number, 0) for number in ids])


def words(collection, ids, data, peer):
    asked = [x for x in questions(data) if (x[3] & x[4]).any()]
    images = peer.embed(peer.images, [photo.path for photo in data.photos])
    sentences = peer.embed(peer.sentences, [sentence for _, _, sentence, _, _ in asked])
    found = defaultdict(list)
    for (kind, text, _, among, truth), sentence in zip(asked, sentences, strict=True):
        rivals = scores(collection, ids, text), images @ sentence
        found[kind].append([average_precision(x[among], truth[among]) for x in rivals])
    for kind, precisions in found.items():
        ours, theirs = np.mean(precisions, axis=0)
        print(f"{kind:13}{ours:.3f}, peer {theirs:.3f}: {ours / theirs:.2f}×", end=" ")
        print(f"over {len(precisions)} queries", flush=True)


def surfaces(collection, ids, data):
    """Print precision and recall at 0.5, on every second photo: the others were tuned on."""
    asked = {name: data.holds(name) for name in SURFACES}
    asked |= {f"{x} and grass": data.holds(x) & data.holds("grass") for x in ("cow", "sheep")}
    for text, truth in asked.items():
        said, truth = scores(collection, ids, text)[1::2] >= 0.5, truth[1::2]
        right = (said & truth).sum()
        print(f"{text}: precision {right / max(said.sum(), 1):.2f},", end=" ")
        print(f"recall {right / max(truth.sum(), 1):.2f} of {truth.sum()}")


def boxes(collection, ids, data):
    fits, counts = [], []
    for number, photo in zip(ids, data.photos, strict=True):
        stored = np.array([blob.box for blob in collection.image(number).blobs])
        counts.append(len(stored))
        fits.extend(iou(np.reshape([x[1] for x in photo.objects], (-1, 4)), stored).max(axis=1))
    print(f"{np.mean(counts):.1f} blobs a photo;", end=" ")
    print(f"{np.mean(np.array(fits) >= 0.5):.1%} of {len(fits)} objects have one at IoU 0.5")


def examples(collection, ids, data, draws):
    random, precisions = np.random.default_rng(0), []
    for name in data.classes:
        chosen = data.examples(name)
        for draw in random.integers(len(chosen), size=draws) if data.holds(name).sum() > 1 else ():
            place, box = chosen[draw]
            example = collection.segment(data.photos[place].path).region(box=box)
            found = scores(collection, ids, ":a", a=example), data.holds(name)
            precisions.append(average_precision(*(np.delete(x, place) for x in found)))
    print(f"one example  {np.mean(precisions):.3f} over {len(precisions)} queries")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with coco/, msrc/ and corel5k/")
    parser.add_argument("set", choices=["coco", "msrc", "corel"])
    parser.add_argument("--photos", type=int, help="only the first so many")
    parser.add_argument("--draws", type=int, default=DRAWS)
    parser.add_argument("--option", action="append", default=[], help="the recipe's, NAME=JSON")
    parser.add_argument("--keep", help="a collection to keep, or to use again")
    parser.add_argument("--memory", help="a file that keeps the peer's embeddings between runs")
    arguments = parser.parse_args()
    options = {x: json.loads(y) for x, y in (option.split("=") for option in arguments.option)}

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    data = getattr(labelled, arguments.set)(arguments.folder)
    data.photos = data.photos[: arguments.photos]
    paths = [photo.path for photo in data.photos]
    with ExitStack() as stack:
        peer = Peer(stack.enter_context(shelve.open(arguments.memory)) if arguments.memory else {})
        collection = stack.enter_context(scratch.collection(arguments.keep))
        if not collection.images(limit=1):
            ingest(collection, paths, peer, options)
        ids = collection.ingest(paths, jobs=1).ids
        words(collection, ids, data, peer)
        if arguments.set == "msrc":
            surfaces(collection, ids, data)
        if arguments.set == "coco":
            boxes(collection, ids, data)
            if arguments.draws:
                examples(collection, ids, data, arguments.draws)


if __name__ == "__main__":
    main()
