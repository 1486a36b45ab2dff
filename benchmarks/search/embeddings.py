"""Time searches of embeddings against FAISS's int8 scan and pgvector's HNSW, each on one core.

    python -m benchmarks.search.embeddings COLLECTION [--only FORM...] [--queries N]
        [--examples COLLECTION] [--pgvector PREFIX]

`stock.py --like` makes the collection from a real one, and `queries.py` says what PREFIX is. Each
query is timed in SQL, on an open connection, and the peer runs right after it. The kinds of term:

    words     words of the vocabulary, with the cache of bounds emptied
    new       other phrases, or blobs of other photos, with that cache emptied
    again     the same query once more, on another connection
    searched  the same terms, after another connection has searched for each of them alone

A scan empties the processor's caches. So that a connection is as warm as a busy one, or as HNSW's,
it first searches for two unrelated words of the vocabulary. `--cold` leaves that out.

No phrase is put through the text model while it is timed: `interfaces/words.py` measures that.
FAISS gets all of a query's terms in one call, and their shortlists are then combined. That is not
exact, so it flatters FAISS. It can't test a relation or a count, which are timed as an AND.

`--only sentence` times `search` and `facets`, and `--only doctor` the check of the index.
"""

import argparse
import time
from functools import partial, reduce

import numpy as np

import blobsql
from benchmarks.search import peers
from benchmarks.search.queries import HNSW, K, ours, shortlists, timed
from blobsql.language.plan import matches
from blobsql.procedures.query_preparation import Request, prepare
from blobsql.store import catalog
from blobsql.store.index import verification

FORMS = {
    "one": "{0}",
    "and": "{0} AND {1}",
    "compound": "{0} AND ({1} OR {2})",
    "and_not": "{0} AND NOT {1}",
    "relation": "left_of({0}, {1})",
    "same": "same({0} AND {3})",
    "count": "count({0}) >= 3",
    "not": "NOT {0}",
    "any_of_20": " OR ".join(f"{{{n}}}" for n in range(20)),
    "all_of_20": " AND ".join(f"{{{n}}}" for n in range(20)),
}
# Three things that are seen together, and something else that the first may be.
WORDS = [
    ("cup", "fork", "spoon", "mug"),
    ("dog", "ball", "sofa", "pet"),
    ("car", "road sign", "bus", "taxi"),
    ("laptop", "computer mouse", "keyboard", "electronics"),
    ("chair", "table", "houseplant", "wood"),
    ("bottle", "drinking glass", "sink", "drink"),
    ("boat", "bird", "umbrella", "sailing boat"),
    ("bicycle", "rucksack", "bench", "vehicle"),
    ("book", "bed", "television", "paper"),
]
PHRASES = [
    ("coffee cup", "dinner fork", "teaspoon", "something white"),
    ("brown dog", "frisbee", "couch", "something black"),
    ("parked car", "traffic light", "city bus", "cab"),
    ("open laptop", "mouse", "computer keyboard", "screen"),
    ("dining chair", "dining table", "potted plant", "something wooden"),
    ("wine bottle", "wine glass", "kitchen sink", "something green"),
    ("small boat", "sea bird", "parasol", "yacht"),
    ("bike", "backpack", "park bench", "something red"),
    ("paperback", "double bed", "tv", "stack of paper"),
]
SENTENCES = [
    "two dogs on a beach, no people",
    "a man riding a skateboard down a ramp",
    "a plate of pasta with broccoli on a wooden table",
    "a red double-decker bus on a busy street",
    "a cat asleep on a laptop",
    "three giraffes under a tree",
    "a woman with an umbrella in the rain",
    "a kitchen with a stove and a fridge",
    "a child flying a kite in a park",
]
# For HNSW: each image's score by cosines, and the terms whose shortlists are scored.
BY_COSINES = {
    "and": ("least({A}, {B})", "ab"),
    "compound": ("least({A}, greatest({B}, {C}))", "abc"),
    "and_not": ("least({A}, 1 - {B})", "a"),
}
UNRELATED = ["'sky'", "'cloud'"]
FORGET = """
    DO $$
    from blobsql.server.plpython import ServerSession
    (ServerSession().cache_folder() / "bounds").unlink(missing_ok=True)
    $$ LANGUAGE plpython3u
"""


def operands(db, collection, count, examples):
    """Return, for each kind of operand, `count` lists of at least twenty."""
    sql = "SELECT id FROM blobsql.descriptors WHERE collection = %s ORDER BY id"
    blobs = db.connection.execute(sql, (examples or f"queries-{collection.recipe.name}",))
    chosen = np.random.default_rng(1).choice(np.ravel(blobs.fetchall()), (count, 20))
    kinds = {}
    sql = "SELECT words IS NOT NULL FROM blobsql.collection WHERE name = %s"
    if db.connection.execute(sql, (collection.name,)).fetchone()[0]:
        for kind, groups in (("words", WORDS), ("phrases", PHRASES)):
            lists = (np.roll(groups, -n, axis=0).ravel()[:20] for n in range(count))
            kinds[kind] = [[f"'{x}'" for x in some] for some in lists]
    return kinds | {"examples": [[f"b{x}" for x in some] for some in chosen]}


def milliseconds(call):
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


class Searcher:
    """Two open connections to a collection, which have mapped all of its index."""

    def __init__(self, db, other, name, blob, unrelated):
        self.db, self.other, self.name, self.unrelated = db, other, name, unrelated
        sql = "SELECT count(*) FROM blobsql.query(%s, k => NULL, collection => %s)"
        self.time(blob)  # which loads blobsql in the backend
        for each in (db, other):
            self.forget()
            each.connection.execute(sql, (blob, name))
            for form in ("one", "count", "not"):
                self.time(FORMS[form].format(blob), each)

    def descriptors(self, text):
        """Return the descriptors of a query's terms, and have the server read any phrases."""
        self.db.connection.execute(
            "SELECT blobsql.compile(%s, collection => %s)", (text, self.name)
        )
        plan, _ = prepare(self.db.session, Request(text, collection=self.name))
        return [x.parts[0].descriptor for x in matches(plan)]

    def forget(self):
        self.db.connection.execute(FORGET)

    def time(self, text, db=None):
        timed(ours(db or self.db, self.name, self.unrelated))
        return milliseconds(*ours(db or self.db, self.name, [text]))

    def kinds_of_term(self, form, given):
        """Return the times of a query when it is new, run again, and of terms searched before."""
        text = FORMS[form].format(*given)
        self.forget()
        new, again = self.time(text), self.time(text, self.other)
        self.forget()
        for number, operand in enumerate(given):
            if f"{{{number}}}" in FORMS[form]:
                self.time(operand, self.other)
        return new, again, self.time(text)


class Faiss:
    """FAISS's flat index of a collection's blobs, as signed bytes."""

    def __init__(self, db, collection, feature):
        packs = peers.packs_of(db, collection)
        self.columns = [pack.tables["blob"].columns[feature].codes for pack in packs]
        self.flat = peers.faiss_bytes(self.columns)
        self.images = np.concatenate(
            [x.ids.repeat(np.diff(x.tables["blob"].starts)) for x in packs]
        )

    def time(self, descriptors):
        """Time the quicker of FAISS's search and, for many terms, one numpy scan for them all."""
        queries = np.float32([np.frombuffer(x, np.int8) for x in descriptors])
        ways = [self._search, self._shared_scan][: 1 + (len(queries) > 4)]
        return min(milliseconds(partial(way, queries)) for way in ways)

    def _search(self, queries):
        _, rows = self.flat.search(queries, 5 * K if len(queries) == 1 else 50 * K)
        return reduce(np.intersect1d, self.images[rows])

    def _shared_scan(self, queries):
        for codes in self.columns:
            for start in range(0, len(codes), 1024):
                codes[start : start + 1024].astype(np.float32) @ queries.T


def against_faiss(searcher, faiss, kinds, forms):
    print(f"{'median ms':<20}{'FAISS':>7}{'new':>15}{'again':>15}{'searched':>15}")
    for form in forms:
        for kind, lists in kinds.items():
            times = []
            for given in lists[: 3 if "20" in form else None]:
                descriptors = searcher.descriptors(FORMS[form].format(*given))
                times.append([*searcher.kinds_of_term(form, given), faiss.time(descriptors)])
            *mine, peer = np.median(times, axis=0)
            cells = "".join(f"{x:8.1f}{peer / x:6.1f}×" for x in mine[: 3 - (kind == "words")])
            print(f"{form:<11}{kind:<9}{peer:7.1f}{cells}", flush=True)


def sentences(searcher, faiss, count):
    """Time `search`, against one scan of FAISS."""
    sql, times = "SELECT * FROM blobsql.search(%s, collection => %s)", []
    for text in SENTENCES[:count]:
        first, again = (
            partial(x.connection.execute, sql, (text, searcher.name))
            for x in (searcher.db, searcher.other)
        )
        first()
        searcher.forget()
        mine = milliseconds(first), milliseconds(again)
        times.append([*mine, faiss.time(searcher.descriptors("'dog'"))])
    *mine, peer = np.median(times, axis=0)
    print(f"{'a sentence':<20}{peer:7.1f}" + "".join(f"{x:8.1f}{peer / x:6.1f}×" for x in mine))

    sql = "SELECT * FROM blobsql.facets(%s)"
    facets = partial(searcher.db.connection.execute, sql, (searcher.name,))
    mine = np.median([milliseconds(facets) for _ in range(count)])
    print(f"{'facets':<20}{peer:7.1f}{mine:8.1f}{peer / mine:6.1f}×")


def against_hnsw(searcher, connection, feature, kinds, forms):
    """HNSW gets the shortest shortlists that find 95% of the answer that pgvector's scan gives."""
    vectors = peers.Vectors(searcher.db, searcher.name, {feature: 1})
    table = peers.Table(connection, f"pgvector_{searcher.name}_half", vectors, kind="halfvec")
    table.add_hnsw()
    connection.execute(peers.SESSIONS["serial"])
    print(f"{'median ms':<20}{'HNSW':>7}{'new':>15}{'again':>15}{'searched':>15}")
    for form in (x for x in forms if x == "one" or x in BY_COSINES):
        score, listed = BY_COSINES.get(form, ("{A}", "a"))
        exact = f"SELECT image_id, 0 FROM {{table}} GROUP BY 1 ORDER BY {score} DESC, 1 LIMIT {K}"
        each = (f"(SELECT image_id FROM {{table}} ORDER BY {{{x}}} LIMIT {{n}})" for x in listed)
        among = f"WHERE image_id = ANY(ARRAY({' UNION '.join(each)})) GROUP BY"
        template = HNSW["like"] if form == "one" else exact.replace("GROUP BY", among)
        for kind, lists in kinds.items():
            triples = [[{feature: searcher.descriptors(x)[0]} for x in y[:3]] for y in lists]
            _, wanted = timed(table.run(exact, triple) for triple in triples)
            wanted = [[row[::-1] for row in rows] for rows in wanted]
            times, setting = shortlists(table, template, triples, wanted)
            peer = np.median(times)
            mine = np.median([searcher.kinds_of_term(form, given) for given in lists], axis=0)
            cells = "".join(f"{x:8.1f}{peer / x:6.1f}×" for x in mine)
            print(f"{form:<11}{kind:<9}{peer:7.1f}{cells}  {setting}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("collection")
    parser.add_argument("--only", nargs="*", choices=[*FORMS, "sentence", "doctor"])
    parser.add_argument("--queries", type=int, default=9)
    parser.add_argument("--examples", help="their collection, if not queries-RECIPE")
    parser.add_argument("--cold", action="store_true", help="run no unrelated query before each")
    parser.add_argument("--pgvector", help="compare with HNSW, in place of FAISS")
    given = parser.parse_args()
    forms = [x for x in given.only or FORMS if x in FORMS]

    with blobsql.connect() as db, blobsql.connect() as other:
        collection = catalog.find(db.session, given.collection)
        if given.only == ["doctor"]:
            took = milliseconds(partial(verification.verify, db.session, collection))
            print(f"doctor's check of the index: {took / 1000:.1f} s")
            return
        (feature,) = (name for name, weight in collection.recipe.weights.items() if weight)
        kinds = operands(db, collection, given.queries, given.examples)
        unrelated = UNRELATED if "words" in kinds and not given.cold else []
        searcher = Searcher(db, other, collection.name, kinds["examples"][0][-1], unrelated)
        if given.pgvector:
            with blobsql.connect() as peer:
                peers.use_pgvector(peer.connection, given.pgvector)
                kinds = dict(list(kinds.items())[:2])
                against_hnsw(searcher, peer.connection, feature, kinds, forms)
            return
        faiss = Faiss(db, collection, feature)
        against_faiss(searcher, faiss, kinds, forms)
        if "words" in kinds and (not given.only or "sentence" in given.only):
            sentences(searcher, faiss, given.queries)


if __name__ == "__main__":
    main()
