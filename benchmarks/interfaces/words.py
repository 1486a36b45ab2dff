"""Time phrases in SQL, new and seen before, and measure the memory of a backend that reads them.

    python -m benchmarks.interfaces.words [--db URL] [--quick]

It makes a temporary `objects` collection of a few photos, so that the search itself takes almost no
time. The server must be on this machine. The peer is `transformers` in float32 on one core, running
the same two text towers.
"""

import argparse
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median
from uuid import uuid4

import psutil
from skimage import data

import blobsql
from blobsql.store import catalog
from blobsql.vision.models.checkpoint import Checkpoint

MB = 1e6
VERBS = ["running", "sleeping", "sitting", "standing", "playing", "jumping", "walking", "eating"]
COLOURS = ["brown", "white", "grey", "golden", "spotted", "small", "large", "wet"]
SENTENCES = {
    "new sentence, of two common things": [f"a dog is {x} on a beach" for x in VERBS],
    "new sentence, of two new things": [f"a {x} goat is sleeping near a {x} cart" for x in COLOURS],
}
PEER = """
import sys, time, psutil
start, siglip, owl = time.process_time(), *sys.argv[1:]
def say(what, since):
    memory = psutil.Process().memory_full_info()
    print(f"{what:<44}{(time.process_time() - since) * 1000:9.1f}{memory.uss / 1e6:20.0f}")

from tokenizers import Tokenizer
Tokenizer.from_file(f"{siglip}/tokenizer.json").encode("a dog")
say("tokenizers: SigLIP's tokeniser alone", start)

import torch, transformers
torch.set_num_threads(1), torch.set_grad_enabled(False), transformers.logging.set_verbosity_error()
first = transformers.SiglipTextModel.from_pretrained(siglip)
second = transformers.OwlViTForObjectDetection.from_pretrained(owl).owlvit.text_model
def phrase():
    first(torch.ones(1, 64, dtype=int)), second(torch.ones(1, 10, dtype=int))
phrase()
say("transformers: first phrase of a process", start)
start = time.process_time()
phrase()
say("transformers: the next", start)
start = time.process_time()
first(torch.ones(1, 64, dtype=int))
say("transformers: a sentence, by SigLIP alone", start)
"""


class Backend:
    """A connection, and the process that serves it."""

    def __init__(self, db, collection):
        self.connection, self.collection = db.connection, collection
        self.process = psutil.Process(db.connection.info.backend_pid)

    def timed(self, query, repeats=1, function="query"):
        """Return a query's milliseconds on the backend's processor, and on the clock."""
        used, start = sum(self.process.cpu_times()[:2]), time.perf_counter()
        for _ in range(repeats):
            sql = f"SELECT * FROM blobsql.{function}(%s, collection => %s)"
            assert self.connection.execute(sql, [query, self.collection]).fetchall()
        seconds = sum(self.process.cpu_times()[:2]) - used, time.perf_counter() - start
        return [1000 * x / repeats for x in seconds]

    def private(self):
        """Return the megabytes that are this process's own: all that no file backs."""
        return sum(part.anonymous for part in self.process.memory_maps()) / MB


@contextmanager
def backend(url, collection):
    with blobsql.connect(url) as db:
        yield Backend(db, collection)


def unseen(count=1):
    return " OR ".join(f"'a dog {uuid4().int % 10**4}'" for _ in range(count))


def report(what, runs, memory=None):
    used, waited = map(median, zip(*runs, strict=True))
    print(f"{what:<44}{used:9.1f}{waited:9.1f}" + (f"{memory:11.0f}" if memory else ""))


def measure(url, name, blob, runs):
    print(f"{'median':<44}{'CPU ms':>9}{'wall ms':>9}{'own MB':>11}")
    with backend(url, name) as first:
        report("the first since the server started", [first.timed(unseen())], first.private())

    def fresh(query):
        with backend(url, name) as new:
            return new.timed(query)

    seen = unseen()
    fresh(seen)
    report("new connection: new phrase", [fresh(unseen()) for _ in range(runs)])
    report("new connection: seen phrase", [fresh(seen) for _ in range(runs)])
    report("new connection: stored example", [fresh(f"like(b{blob})") for _ in range(runs)])
    with backend(url, name) as warm:
        warm.timed(f"like(b{blob})")
        pairs = [(warm.timed(f"like(b{blob})", 100), warm.timed(seen, 100)) for _ in range(runs)]
        report("stored example", [example for example, _ in pairs], warm.private())
        report("seen phrase", [phrase for _, phrase in pairs])
        report("new phrase", [warm.timed(unseen()) for _ in range(runs)], warm.private())
        report("four new phrases", [warm.timed(unseen(4)) for _ in range(runs)], warm.private())
        for what, texts in SENTENCES.items():
            report(what, [warm.timed(x, function="search") for x in texts[:runs]])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--db")
    parser.add_argument("--quick", action="store_true", help="three runs, and no peer")
    given = parser.parse_args()
    name = f"words-{uuid4().hex[:8]}"
    with blobsql.connect(given.db) as db:
        start = time.perf_counter()
        collection = db.create_collection(name, "objects")
        try:
            sql = "SELECT sum(length(data)) FROM blobsql.words_part"
            (size,) = db.connection.execute(sql).fetchone()
            print(
                f"created in {time.perf_counter() - start:.1f} s, with {size / MB:.0f} MB of rows"
            )
            collection.ingest([data.chelsea(), data.coffee()], jobs=1)
            sql = "SELECT min(id) FROM blobsql.descriptors WHERE collection = %s"
            (blob,) = db.connection.execute(sql, [name]).fetchone()
            measure(given.db, name, blob, 3 if given.quick else 9)
            model = catalog.stored_recipe(db.session, name).model
        finally:
            collection.drop()
    if not given.quick:
        folders = [Checkpoint.pinned(model, role).folder for role in ("model", "detector")]
        subprocess.run([sys.executable, "-c", PEER, *folders], check=True)


if __name__ == "__main__":
    main()
