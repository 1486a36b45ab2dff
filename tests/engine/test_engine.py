"""The engine on packs of made-up embeddings: bounds hold, and it finds what brute force does."""

from dataclasses import replace
from functools import cache
from hashlib import sha256

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blobsql
from blobsql.engine import (
    best_rows,
    fast_scan,
    pack_builder,
    quantized_index,
    search,
    similar_pairs,
)
from blobsql.engine.known_bounds import BestCosines
from blobsql.engine.pack import BlobAttributes, OutdatedPack, Pack, serialize
from blobsql.engine.pack_builder import ByteStrings, Contents
from blobsql.engine.search import Selection, Stages
from blobsql.engine.tuning import DEFAULT_TUNING, Tuning
from blobsql.engine.word_table import WordList
from blobsql.language import tree
from blobsql.language.parser import parse
from blobsql.language.planner import Planner
from blobsql.model import dot_products, faiss_loader
from blobsql.model.distances import Embedding, Euclidean, Histogram, Shares, WeightedFeature
from blobsql.model.example import Example
from blobsql.model.score_curve import Curve
from blobsql.vision import features, recipes

needs_faiss = pytest.mark.skipif(not faiss_loader.available(), reason="needs FAISS")
SPACE = features.find("own").space
LENGTHS = (1, 3, 17, 256, 300, 1100, 4096)
QUERIES = (
    "b1",
    "like(b1, own=3, position=2)",
    "like(b1, min_area=0.2, max_area=0.7)",
    "like(b1, center=true)",
    "like(i1)",
    "like(i1, own=0) AND b1",
    "b1 AND (b2 OR b3)",
    "b1 OR b2 OR like(i1) OR like(b3, own=0, position=1)",
    "b1 AND NOT b2",
    "NOT b1",
    "NOT (b1 AND b2)",
    "b1 WEIGHT 0.4 AND b2",
    "left_of(b1, b2)",
    "same(b1 AND b2)",
    "same(b1 AND like(b2, position=1) AND b3 WEIGHT 0.5)",
    "same(b1 AND like(b2, own=0, position=1) AND NOT b3)",
    "count(b1) >= 3",
    "count(b1) = 1",
    "count(b1) < 1 AND b2",
    "NOT count(b1) < 2 AND NOT left_of(b2, b3)",
    "blend(like(i1), b1 WEIGHT 0.3, count(b1) >= 2 WEIGHT 0.2, b2 WEIGHT 0.3) AND NOT b3",
    "NOT blend(b1, NOT b2)",
    "count(b1) >= 2 OR same(NOT b2) AND near(b3, b3)",
)


def idle():
    pass


def embeddings(random, count, length):
    """Return signed bytes in clusters, among them copies, near copies, extremes and outliers."""
    spread = 1 / np.sqrt(1 + np.arange(length) / 8, dtype=np.float32)
    centres = random.standard_normal((40, length), np.float32)
    vectors = random.standard_normal((count, length), np.float32)
    vectors *= random.choice(np.float32([0, 0.01, 0.5, 1, 1, 1]), (count, 1))
    vectors = (vectors + centres[random.integers(40, size=count)] + 0.3) * spread
    vectors[1::499] = np.eye(1, length, length - 1)
    codes = np.rint(vectors * 127 / abs(vectors).max(axis=1, keepdims=True)).astype(np.int8)
    codes[2::499] = -128
    return codes


def cosines(codes, example):
    codes, example = codes.astype(np.float64), example.astype(np.float64)
    return codes @ example / np.linalg.norm(codes, axis=1) / np.linalg.norm(example)


def packed(values):
    data = np.ascontiguousarray(values).view(np.uint8)
    return ByteStrings(data.ravel(), np.full(len(data), data.shape[1]))


def recipe_of(length):
    weights = {"weights": {"own": 1, "position": 0}, "image_weights": {"own": 1}}
    return replace(recipes.find("own"), model={"dimensions": length}, **weights)


def contents_of(ids, counts, codes):
    size, random = len(codes), np.random.default_rng(ids[0])
    area, x, y = random.random((3, size), np.float32)
    box = np.column_stack([x - area / 4, y - area / 4, x + area / 4, y + area / 4]).clip(0, 1)
    numbers = np.concatenate([np.arange(1, count + 1) for count in counts])
    blobs = BlobAttributes(
        ids.repeat(counts) * 100 + numbers, area, x, y, numbers == 1, box, area < 0
    )
    descriptors = {
        ("blob", "own"): packed(codes),
        ("blob", "position"): packed(np.column_stack([x, y])),
        ("image", "own"): packed(codes[: len(ids)]),
    }
    sides, borders = np.full(len(ids), 100), ByteStrings(np.empty(0, np.uint8), np.zeros(size, int))
    return Contents(ids, sides, sides, counts, blobs, numbers, borders, descriptors)


def pack_of(contents, recipe, indexed=True, tuning=DEFAULT_TUNING, words=None):
    records = pack_builder.build(contents, recipe, indexed, tuning=tuning, words=lambda: words)
    buffer = b"".join(serialize(records))
    return Pack(buffer, sha256(buffer).digest())


class Memory(dict):
    """A cache of bounds."""

    def get(self, key, size):
        return super().get(key)

    put = dict.__setitem__


class Stock:
    """Three packs of 250 images, with and without an index. The first four seeds give words."""

    def __init__(self, length):
        random, self.recipe = np.random.default_rng(length), recipe_of(length)
        self.counts = random.integers(0, 13 if length <= 300 else 5, 750)
        self.ids, self.codes = np.arange(1, 751), embeddings(random, self.counts.sum(), length)
        words = np.vstack([self.examples(seed) for seed in range(4)])
        self.words, self.cache = WordList("own", words, random.random(len(words))), Memory()
        self.packs, self.plain = ([self._pack(n, x) for n in range(3)] for x in (True, False))

    def _pack(self, number, indexed):
        mine = self.ids % 3 == number
        codes = self.codes[mine.repeat(self.counts)]
        contents = contents_of(self.ids[mine], self.counts[mine], codes)
        return pack_of(contents, self.recipe, indexed, Tuning(min_rows_to_quantize=200), self.words)

    def plan(self, text, vectors, curve=None, by_blob=False):
        place = np.float32([0.3, 0.6]).tobytes()
        given = [{"own": x.tobytes(), "position": place} for x in vectors]
        examples = {tree.BlobId(n): Example("blob", x, curve=curve) for n, x in enumerate(given, 1)}
        planner = Planner(
            self.recipe, examples | {tree.ImageId(1): Example("image", given[0])}, {}, {}
        )
        return (planner.blobs if by_blob else planner.images)(parse(text))

    def examples(self, seed):
        """Return three rows or, as phrases are, three vectors far from all rows."""
        random = np.random.default_rng(seed)
        if seed % 2:
            return self.codes[random.integers(len(self.codes), size=3)]
        return random.integers(-60, 60, (3, self.codes.shape[1]), np.int8) | 1


stock_of = cache(Stock)


def top(step, packs, k, min_score=0, stages=None, tuning=DEFAULT_TUNING, cache=None, **selection):
    stages = stages or Stages()
    found = search.search(
        step, packs, k, min_score, Selection(**selection), idle, stages, tuning, cache
    )
    return list(zip(found.scores.tolist(), found.ids.tolist(), strict=True))


@pytest.fixture
def compared(monkeypatch):
    """A list of how many rows each step of tightening has compared in full."""
    counts, compare = [], BestCosines._best_of
    monkeypatch.setattr(BestCosines, "_best_of", lambda *x: counts.append(len(x[1])) or compare(*x))
    return counts


@needs_faiss
@settings(max_examples=25)
@given(st.sampled_from([2, 12, 162, 2592]), st.integers(1, 700), st.integers(1, 4), st.data())
def test_the_kernel_sums_what_a_plain_loop_does(count, size, queries, data):
    assert fast_scan.available()
    random = np.random.default_rng(size)
    nibbles = random.integers(16, size=(count, size), dtype=np.uint8)
    most = min(fast_scan.LARGEST_ENTRY, fast_scan.LARGEST_SUM // count)
    tables = random.integers(most + 1, size=(queries, count, 16), dtype=np.uint8)
    tables[..., 7], nibbles[:, 0] = most, 7
    step_bytes, shift = count * data.draw(st.sampled_from([48, 1000])), data.draw(st.integers(0, 2))
    codes = np.pad(fast_scan.interleave(nibbles), (16 * shift, 0))[16 * shift :]  # at any address
    found = fast_scan.sums(codes, size, tables, idle, step_bytes)
    assert np.array_equal(found, tables[:, np.arange(count)[:, None], nibbles].sum(axis=1))


@pytest.mark.parametrize("faiss_from", [pytest.param(0, marks=needs_faiss), np.inf])
@pytest.mark.parametrize("length", [*LENGTHS, 1023, 1024])
def test_products_of_bytes_are_exact(length, faiss_from):
    table = np.random.default_rng(length).integers(-128, 128, (600, length), np.int8)
    table[:3] = [[-128], [127], [-127]]
    for rows in (np.arange(37, -1, -1), np.arange(0), np.arange(1, 599)):
        factors = dot_products.Int8Rows(table, rows, faiss_from)
        for vector in table[:5]:
            expected = table[rows].astype(int) @ vector
            assert factors.dot(np.float32(vector)).tolist() == expected.tolist()


@needs_faiss
@pytest.mark.parametrize("length", LENGTHS)
def test_no_cosine_is_above_its_upper_bound(length):
    stock = stock_of(length)
    table, kept = stock.packs[0].tables["blob"], []
    index, codes = table.quantized["own"], table.columns["own"].codes
    assert index.codes.nbytes < (0.4 * length + 24) * (table.size + 31)
    for example in np.vstack([stock.examples(seed) for seed in range(4)]):
        true = cosines(codes, example)
        direction = example / np.linalg.norm(example.astype(float))
        (bounds,) = quantized_index.scan(index, table.size, [direction], idle)
        assert (bounds.base + bounds.unit * bounds.sums >= true).all()
        assert (bounds.sums >= [bounds.min_sum(x) for x in true]).all()
        if true.max() > 0.99:
            kept.append(np.mean(bounds.sums >= bounds.min_sum(true.max())))
    assert length < 256 or np.median(kept) < 0.05


@pytest.mark.parametrize("length", LENGTHS)
def test_one_example_ranks_images_by_their_best_cosine(length):
    stock = stock_of(length)
    for seed in range(2, 6):
        examples = stock.examples(seed)
        best = np.full(len(stock.ids) + 1, -np.inf)
        np.maximum.at(best, stock.ids.repeat(stock.counts), cosines(stock.codes, examples[0]))
        expected = np.exp(-SPACE.scale * (1 - best))
        scores, ids = zip(*top(stock.plan("b1", examples), stock.packs, 5), strict=True)
        assert scores == pytest.approx(np.sort(expected)[:-6:-1], abs=1e-10)
        assert scores == pytest.approx(expected[list(ids)], abs=1e-10)


@settings(max_examples=300)
@given(
    st.sampled_from(LENGTHS),
    st.sampled_from(QUERIES),
    st.integers(0, 9),
    st.sampled_from([None, Curve(1.2, 0.15), Curve(2.2, 0.02)]),
    st.sampled_from([1, 3, 20, None]),
    st.data(),
)
def test_the_index_finds_what_scoring_every_image_does(length, text, seed, curve, k, data):
    stock = stock_of(length)
    step = stock.plan(text, stock.examples(seed), curve)
    among = data.draw(st.sampled_from([None, stock.ids[::2], stock.ids[333:]]))
    everything = top(step, stock.plain, None, among=among)
    min_score = data.draw(st.sampled_from([0, everything[30][0]]))
    skip = data.draw(st.sampled_from([0, 0, 7]))
    after = everything[skip - 1] if skip else None
    expected = [x for x in everything[skip:] if x[0] >= min_score][:k]
    tuning = Tuning(
        few_rows=4,
        scan_cost=data.draw(st.sampled_from([0, 0.3, 1])),  # always scan, sometimes, or never
        chunk_growth=2,
        spare_levels=data.draw(st.sampled_from([0, 12])),
        spare_rows=0.5,
        min_rows_for_rounds=0,
        max_row_bounds=data.draw(st.sampled_from([0, 10**6])),
    )
    # The stock's cache has whatever earlier examples left, for other queries, curves and images.
    options = {"tuning": tuning, "among": among, "after": after}
    for known in (None, stock.cache, stock.cache):
        assert top(step, stock.packs, k, min_score, cache=known, **options) == expected


@pytest.mark.parametrize("text", QUERIES)
def test_every_score_is_the_same_from_the_remembered_best_rows(monkeypatch, text):
    monkeypatch.setattr(best_rows, "_MAX_SHARE", 1)  # these images have few blobs
    stock, memory = stock_of(17), Memory()
    plan = stock.plan(text, stock.examples(1))
    for among in (stock.ids[::2], None, None):  # none is known, then some, then all
        found, expected = (
            search.search(plan, stock.packs, None, 0, Selection(among), idle, Stages(), cache=x)
            for x in (memory, None)
        )
        np.testing.assert_equal(found[:4], expected[:4])
        np.testing.assert_equal(found.boxes[found.blobs > 0], expected.boxes[found.blobs > 0])
    of_one_blob = "b1" in text and not any(x in text for x in ("count", "same", "left_of"))
    assert bool(memory) == of_one_blob

    if of_one_blob:
        monkeypatch.delattr(best_rows, "RowReader")  # with which it would read every row again
        assert len(top(plan, stock.packs, None, cache=memory)) == len(stock.ids)


def test_a_pack_whose_best_images_all_come_last_is_not_scored_in_full():
    random, ids = np.random.default_rng(0), np.arange(1, 3001)
    codes = random.integers(-40, 40, (len(ids), 64), np.int8)
    codes[1000:] += 60
    contents = contents_of(ids, np.ones(len(ids), int), codes.copy())
    stock, stages = Stock(64), Stages()
    pack = pack_of(contents, stock.recipe)
    found = top(stock.plan("b1", np.ones((1, 64), np.int8)), [pack], 3, stages=stages)
    assert [image for _, image in found] == ids[
        cosines(codes, np.ones(64)).argsort()[:-4:-1]
    ].tolist()
    assert stages.totals["scored"][0] < 500


def test_an_and_tries_first_the_term_that_rules_out_most(compared):
    random, ids = np.random.default_rng(0), np.arange(1, 20001)
    codes = random.integers(-40, 40, (len(ids), 64), np.int8)
    codes[:, :2] = 127
    stock, examples = Stock(64), np.eye(3, 64, dtype=np.int8)
    tuning = Tuning(min_rows_to_quantize=10**9, chunk_growth=4)  # so that every term costs the same
    contents = contents_of(ids, np.ones(len(ids), int), codes)
    pack = pack_of(contents, stock.recipe, tuning=tuning)
    assert top(stock.plan("b1 AND b2 AND b3", examples), [pack], 30, tuning=tuning)
    assert len(ids) * 0.9 < sum(compared) < len(ids) * 1.2


@pytest.mark.parametrize("text", ["b1", "NOT b1", "b1 AND NOT (b2 OR b3)", "left_of(b1, b2) OR b3"])
def test_blobs_are_ranked_as_images_are_and_hidden_ones_never(text):
    stock = stock_of(256)
    step, hidden = stock.plan(text, stock.examples(1), by_blob=True), stock.ids[::2]
    everything = top(step, [x.by_blob() for x in stock.plain], None)
    expected = [(score, blob) for score, blob in everything if blob // 100 not in hidden][:9]
    assert top(step, [x.without(hidden).by_blob() for x in stock.packs], 9) == expected


@needs_faiss
def test_a_search_compares_few_embeddings_and_needs_no_faiss_to_be_right(monkeypatch, compared):
    stock, tuning = stock_of(256), DEFAULT_TUNING
    step = stock.plan("b1 OR b2", stock.examples(5))
    found = top(step, stock.packs, None, 0.9, tuning=tuning)
    assert found
    assert sum(compared) < len(stock.codes) / 4
    compared.clear()
    for module in (faiss_loader, fast_scan):
        monkeypatch.setattr(module, "available", lambda: False)
    assert top(step, stock.packs, None, 0.9, tuning=tuning) == found
    assert sum(compared) >= len(stock.codes)


@pytest.mark.parametrize("length", [17, 1100])
def test_similar_pairs_of_embeddings_are_all_found(length):
    stock = stock_of(length)
    units = stock.codes / np.linalg.norm(stock.codes.astype(float), axis=1, keepdims=True)
    images = stock.ids.repeat(stock.counts)
    scores = np.exp(-SPACE.scale * (1 - units @ units.T))[images[:, None] < images]
    parts = [WeightedFeature("own", 1, SPACE)]
    _, found = similar_pairs.find(parts, stock.packs, 0.9, 0, Selection(), idle)
    assert len(found) > 1000
    np.testing.assert_allclose(found, np.sort(scores[scores >= 0.9])[::-1], atol=1e-10)


@pytest.mark.parametrize(
    ("space", "good", "bad"),
    [
        (Euclidean(1), [bytes(4)], [b"", bytes(5), *map(bytes, np.float32([[np.nan], [1e9]]))]),
        (Shares(2), [b"\0\xfa"], [b"", bytes(3)]),
        (Embedding(2, 1), [b"\0\x80"], [b"", b"\1", b"\0\0"]),
        (
            Histogram(lambda: np.eye(4)),
            [b"", b"\3\1\0", b"\0\1\0\2\1\0"],
            [b"\1", b"\4\1\0", b"\1\1\0\1\1\0", b"\2\1\0\1\1\0"],
        ),
    ],
)
def test_malformed_descriptors_are_told_from_sound_ones(space, good, bad):
    values = [*good, *bad, *good]
    data, sizes = np.frombuffer(b"".join(values), np.uint8), np.array([len(x) for x in values])
    assert space.valid(data, sizes).tolist() == [x in good for x in values]


def test_a_pack_of_another_version_is_refused():
    contents = contents_of(np.array([1]), np.array([1]), np.ones((1, 3), np.int8))
    buffer = b"".join(serialize(pack_builder.build(contents, recipe_of(3))))
    assert len(Pack(buffer)) == 1
    with pytest.raises(OutdatedPack, match="blobsql init"):
        Pack(buffer.replace(b"pack ", b"pack 1", 1))


@needs_faiss
def test_a_server_scans_quantized_embeddings(db, sql):
    count = DEFAULT_TUNING.min_rows_to_quantize // 128
    codes = embeddings(np.random.default_rng(0), DEFAULT_TUNING.min_rows_to_quantize, 64).reshape(
        count, 128, 64
    )
    sources = (
        blobsql.Source(
            np.full((8, 8, 3), number, np.uint8),
            f"{number}.png",
            regions=[blobsql.Region(box=(0, 0, 1, 1), embedding=x) for x in image],
        )
        for number, image in enumerate(codes)
    )
    db.ingest(sources, recipe="own", options={"dimensions": 64})
    db.init(reindex=True)  # one pack, since each of several would be too small to quantize
    ((blob,),) = sql("SELECT min(id) FROM blobsql.blobs")
    in_sql = sql(f"SELECT * FROM ({db.compile(f'b{blob}')}) x ORDER BY 2 DESC LIMIT 2")
    found = sql("SELECT score FROM blobsql.query(%s, k => 2)", f"b{blob}")
    assert [score for (score,) in found] == pytest.approx([score for _, score in in_sql], abs=1e-6)
    scanned = "from blobsql.engine import fast_scan; assert fast_scan._kernel.cache_info().hits"
    sql(f"DO $${scanned}$$ LANGUAGE plpython3u")
