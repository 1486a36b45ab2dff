"""Time searches of embeddings against FAISS's int8 scan and pgvector's halfvec.

    python -m benchmarks.search.embeddings COLLECTION [--only FORM...] [--queries N]
        [--real COLLECTION] [--pgvector PREFIX [--hnsw]]

`stock.py --like` makes the collection from a real one, and `queries.py` says what PREFIX is. Each
query runs as SQL, timed by the clock, and in this process on one core, timed by its CPU time. FAISS
runs right after it, timed both ways. Phrases name things that go together; examples are unrelated
blobs of other photos. With --real it also compares how many rows the scan keeps in the two.
"""

import argparse
import time
from functools import partial

import numpy as np

import blobsql
from benchmarks.search import peers
from benchmarks.search.queries import HNSW, K, ours, shortlists, timed
from blobsql.engine import quantized_index
from blobsql.engine.search import Selection, Stages, search
from blobsql.engine.tuning import Tuning
from blobsql.language.plan import matches
from blobsql.procedures.query_preparation import Request, prepare
from blobsql.store import catalog

FORMS = {
    "one": "{0}",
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
PHRASES = [
    ("cup", "fork", "spoon", "something white"),
    ("dog", "frisbee", "couch", "something black"),
    ("car", "traffic light", "bus", "taxi"),
    ("laptop", "mouse", "keyboard", "screen"),
    ("chair", "dining table", "potted plant", "something wooden"),
    ("bottle", "wine glass", "sink", "something green"),
    ("boat", "bird", "umbrella", "sailing boat"),
    ("bicycle", "backpack", "bench", "something red"),
    ("book", "bed", "tv", "stack of paper"),
]
NEAREST = """
    SELECT image_id, min(d) FROM (SELECT image_id, {a} AS d FROM {table} ORDER BY 2 LIMIT 400) x
    GROUP BY 1 ORDER BY 2, 1 LIMIT 20
"""
EXACT_AND = """
    SELECT image_id, 0 FROM {table} GROUP BY 1 ORDER BY least({A}, greatest({B}, {C})) DESC LIMIT 20
"""
RANKS = (200, 20)  # thresholds are the cosines that one image in this many reaches
ONE_THREAD = Tuning(rows_for_second_thread=2**62)


def operands(db, collection, count, examples=None):
    """Return, for each kind of operand, `count` lists of at least twenty."""
    sql = "SELECT id FROM blobsql.descriptors WHERE collection = %s ORDER BY id"
    blobs = db.connection.execute(
        sql, (examples or f"queries-{collection.recipe.name}",)
    ).fetchall()
    chosen = np.random.default_rng(1).choice(np.ravel(blobs), (count, 20))
    kinds = {"example": [[f"b{x}" for x in some] for some in chosen]}
    sql = "SELECT words IS NOT NULL FROM blobsql.collection WHERE name = %s"
    if db.connection.execute(sql, (collection.name,)).fetchone()[0]:
        lists = (np.roll(PHRASES, -n, axis=0).ravel() for n in range(count))
        kinds["phrase"] = [[f"'{x}'" for x in some] for some in lists]
    return kinds


def plan(db, collection, text):
    return prepare(db.session, Request(text, collection=collection.name))[0]


def both_times(call):
    """Return a call's milliseconds by the clock, and of CPU."""
    start, used = time.perf_counter(), time.process_time()
    call()
    return (time.perf_counter() - start) * 1000, (time.process_time() - used) * 1000


def shared_scan(columns, queries):
    """Multiply every row by all the queries, reading it once: the plain way that suits many."""
    for codes in columns:
        for start in range(0, len(codes), 1024):
            codes[start : start + 1024].astype(np.float32) @ queries.T


def against_faiss(db, collection, feature, kinds, forms):
    packs = peers.packs_of(db, collection)
    columns = [pack.tables["blob"].columns[feature].codes for pack in packs]
    flat = peers.faiss_bytes(columns)
    # As the peer's copy just was, every embedding is read once, so that no query maps its pages.
    everything = "SELECT count(*) FROM blobsql.query(%s, k => NULL, collection => %s)"
    db.connection.execute(everything, (kinds["example"][0][-1], collection.name))
    print(
        f"{'median ms':<19}{'SQL':>7}{'peer':>7}{'ratio':>7}{'one core':>12}{'peer':>7}{'ratio':>7}"
    )
    for form in forms:
        for kind, lists in kinds.items():
            times = []
            for number, given in enumerate(lists[: 3 if "20" in form else None]):
                text = FORMS[form].format(*given)
                planned, (in_sql,) = plan(db, collection, text), ours(db, collection.name, [text])
                alone = partial(
                    search, planned, packs, K, 0, Selection(), lambda: None, Stages(), ONE_THREAD
                )
                if not number:  # so that the files are mapped in both processes
                    assert [row[1] for row in in_sql()] == alone().ids.tolist()
                examples = [np.frombuffer(x.parts[0].descriptor, np.int8) for x in matches(planned)]
                queries = np.float32(examples)
                mine = both_times(in_sql)[0], both_times(alone)[1]
                if "20" in form:
                    theirs = both_times(partial(shared_scan, columns, queries))
                else:
                    theirs = np.multiply(
                        both_times(partial(flat.search, queries[:1], 100)), len(queries)
                    )
                times.append([*mine, *theirs])
            sql, cpu, peer, peer_cpu = np.median(times, axis=0)
            print(
                f"{form:<10} {kind:<8}{sql:7.1f}{peer:7.1f}{peer / sql:7.1f}"
                f"{cpu:12.1f}{peer_cpu:7.1f}{peer_cpu / cpu:7.1f}",
                flush=True,
            )
    print("The peer is one FAISS scan for each term; for twenty terms, one numpy scan for all.")
    held = sum(
        x.tables["blob"].quantized[feature].codes.nbytes
        for x in packs
        if x.tables["blob"].quantized
    )
    print(f"Quantization keeps {held / sum(x.nbytes for x in columns):.0%} of the bytes.")


def kept(db, collection, feature, kinds):
    """Print what share of the largest pack's rows the quantized scan keeps."""
    table = max(peers.packs_of(db, collection), key=len).tables["blob"]
    column = table.columns[feature]
    index = table.quantized.get(feature) or quantized_index.Quantized.of(column, lambda: None)
    for kind, lists in kinds.items():
        shares = []
        for operand in dict.fromkeys(x for given in lists for x in given[:3]):
            (part,) = plan(db, collection, operand).parts
            unit = (part.point / np.linalg.norm(part.point)).astype(np.float32)
            cosines = np.einsum("ij,j", column.codes, unit) / np.sqrt(column.squares)
            best = np.maximum.reduceat(cosines, table.starts[:-1].clip(max=table.size - 1))
            queries = [
                (quantized_index.CosineBound(unit, index), np.quantile(best, 1 - 1 / x))
                for x in RANKS
            ]
            found = quantized_index.scan(
                index, table.size, range(table.size), queries, lambda: None
            )
            shares.append([len(rows) / table.size for rows in found])
        medians = zip(RANKS, np.median(shares, axis=0), strict=True)
        text = ", ".join(f"{share:.2%} for one image in {rank}" for rank, share in medians)
        print(f"rows kept in {collection.name}, {kind}: {text}")


def against_pgvector(db, connection, collection, feature, lists, hnsw):
    vectors = peers.Vectors(db, collection.name, {feature: 1})
    table = peers.Table(connection, f"pgvector_{collection.name}_half", vectors, kind="halfvec")
    triples = [
        [{feature: plan(db, collection, x).parts[0].descriptor} for x in given[:3]]
        for given in lists
    ]
    texts = {form: [FORMS[form].format(*given) for given in lists] for form in ("one", "compound")}
    timed(ours(db, collection.name, texts["one"][:1]))
    mine, expected = timed(ours(db, collection.name, texts["one"]))
    connection.execute("SET enable_indexscan = off")
    for name, setting in peers.SESSIONS.items():
        connection.execute(setting)
        times, results = timed(table.run(NEAREST, triple) for triple in triples[:3])
        pairs = zip(results, expected, strict=False)
        same = np.mean([len({x[0] for x in a} & {x[1] for x in b}) / K for a, b in pairs])
        print(
            f"one term: {np.median(mine):.1f} ms; {name} halfvec scan {np.median(times):.0f} ms, "
            f"{np.median(times) / np.median(mine):.0f}×, with {same:.0%} of the same images"
        )
    if hnsw:
        # pgvector knows no curves, so its recall is of its own exact answer, by cosines.
        exact = [[x[::-1] for x in table.run(EXACT_AND, triple)()] for triple in triples]
        connection.execute("RESET enable_indexscan")
        table.add_hnsw()
        for form, template, wanted in (("one", "like", expected), ("compound", "compound", exact)):
            mine = np.median(timed(ours(db, collection.name, texts[form]))[0])
            times, setting = shortlists(table, HNSW[template], triples, wanted)
            peer = np.median(times)
            print(f"{form}: {mine:.1f} ms; HNSW, {setting}: {peer:.1f} ms, {peer / mine:.1f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("collection")
    parser.add_argument("--only", nargs="*", choices=FORMS, default=list(FORMS))
    parser.add_argument("--queries", type=int, default=9)
    parser.add_argument("--examples", help="their collection, if not queries-RECIPE")
    parser.add_argument("--real")
    parser.add_argument("--pgvector")
    parser.add_argument("--hnsw", action="store_true")
    given = parser.parse_args()

    with blobsql.connect() as db, blobsql.connect() as other:
        collection = catalog.find(db.session, given.collection)
        (feature,) = (name for name, weight in collection.recipe.weights.items() if weight)
        kinds = operands(db, collection, given.queries, given.examples)
        # A phrase is put through the text model once, and then remembered. That is not timed.
        phrases = kinds.get("phrase", [])
        for operand in {x for some in phrases for x in some[:20]}:
            db.connection.execute(
                "SELECT blobsql.compile(%s, collection => %s)", (operand, collection.name)
            )
        if given.only:
            against_faiss(db, collection, feature, kinds, given.only)
        for name in (given.real, given.collection) if given.real else ():
            kept(db, catalog.find(db.session, name), feature, kinds)
        if given.pgvector:
            peers.use_pgvector(other.connection, given.pgvector)
            lists = phrases or kinds["example"]
            against_pgvector(db, other.connection, collection, feature, lists, given.hnsw)


if __name__ == "__main__":
    main()
