"""`tags` and `facets`, on blobs that are given the shipped embeddings of known words."""

import json
from concurrent.futures import ThreadPoolExecutor
from hashlib import blake2b

import pytest
from click.testing import CliRunner

import blobsql
import paintings
import towers
from blobsql import Region, Source
from blobsql.cli import main
from blobsql.errors import UsageError
from blobsql.procedures import phrases
from blobsql.store import catalog
from blobsql.vision.features import objects
from blobsql.vision.models.objects import joint_space
from blobsql.web import suggestions
from project import ROOT

(SHIPPED,) = (ROOT / "blobsql/vision/models/projections").glob("*-*.npz")
LEFT, RIGHT, HAT = (0, 0.1, 0.45, 1), (0.5, 0.2, 1, 1), (0.1, 0.1, 0.3, 0.25)
SCENES = {
    "walk": {"woman": LEFT, "person": (0, 0.1, 0.4, 0.9), "hat": HAT, "dog": RIGHT},
    "kennel": {"dog": LEFT, "puppy": RIGHT, "animal": (0.5, 0, 1, 0.15)},
    "table": {"fork": LEFT, "spoon": RIGHT, "mug": HAT, "cup": (0.6, 0, 0.8, 0.1)},
    "yard": {"dog": LEFT, "grass": RIGHT},
}


@pytest.fixture(scope="module")
def shared_url(new_database, tmp_path_factory):
    options = towers.write(tmp_path_factory.mktemp("towers"))
    frozen = SHIPPED.read_bytes()
    embeddings = joint_space.JointProjection.from_bytes(frozen).meanings
    embedding_of = dict(zip(joint_space.vocabulary(), embeddings, strict=True))
    sources = [
        Source(paintings.png(n), key, regions=[Region(box, label=x) for x, box in things.items()])
        for n, (key, things) in enumerate(SCENES.items())
    ]
    with new_database() as url:
        with blobsql.connect(url) as db, ThreadPoolExecutor(1) as executor:
            db.init()
            db.ingest(sources, recipe="objects", options=options, executor=executor, jobs=1)
            ((recipe,),) = db.connection.execute("SELECT recipe FROM blobsql.collection")
            recipe["model"]["frame"] = blake2b(frozen, digest_size=16).hexdigest()
            sql = "UPDATE blobsql.collection SET recipe = %s, frozen = %s"
            db.connection.execute(sql, [json.dumps(recipe), frozen])
            for word in {word for things in SCENES.values() for word in things}:
                sql = "UPDATE blobsql.blob SET objects = %s, supplied = false WHERE label = %s"
                db.connection.execute(sql, [objects.SPACE.encode(embedding_of[word]), word])
        yield url


@pytest.fixture(scope="module")
def shared(shared_url):
    with blobsql.connect(shared_url) as db:
        yield db


def words(rows):
    return {row["word"] for row in rows}


def select(db, statement):
    return db.connection.execute(statement).fetchall()


def test_tags_name_each_kind_of_thing_once(shared):
    walk, kennel, table = (words(shared.tags(key)) for key in ("walk", "kennel", "table"))
    assert walk - {"woman", "person"} == {"hat", "dog"} and len(walk) == 3
    assert len(kennel & {"dog", "puppy"}) == 1 and "animal" not in kennel
    assert table - {"mug", "cup"} == {"fork", "spoon"} and len(table) == 3


def test_tags_are_ranked_and_name_their_blobs(shared):
    image = shared.image("yard")
    rows = shared.tags(image.id)
    assert {row["word"]: row["blob_id"] for row in rows} == {x.label: x.id for x in image.blobs}
    assert rows[0]["score"] >= rows[1]["score"] > 0.9
    assert shared.tags(image.id, 1) == rows[:1] and shared.tags(image.id, min_score=1) == []
    assert select(shared, f"SELECT * FROM blobsql.tags({image.id})") == [
        tuple(row.values()) for row in rows
    ]
    assert select(shared, "SELECT * FROM blobsql.tags(NULL)") == []


def test_given_words_score_as_in_a_query(shared):
    given = ["red ball", "a cow", "the sky's edge"]
    image_id = shared.image_id("walk")
    rows = shared.tags(image_id, words=[*given, given[0], " "], min_score=0)
    assert len(rows) == 3 and words(rows) == set(given)
    for row in rows:
        (result,) = shared.query(blobsql.like(blobsql.phrase(row["word"])), among=[image_id])
        assert row["score"] == pytest.approx(result.score, rel=1e-9)
        assert row["blob_id"] == result.matches[0]["blob_id"]
    assert shared.tags(image_id, words=[]) == []


def test_facets_count_images_commonest_first(shared):
    rows = shared.facets(k=None)
    counts = {row["word"]: row["images"] for row in rows}
    assert rows[0] == {"word": "dog", "images": 3}
    assert counts["grass"] == counts["fork"] == 1 and "animal" not in counts
    assert len(counts.keys() & {"cup", "mug"}) == 1
    assert select(shared, "SELECT * FROM blobsql.facets(k => 2)") == [
        tuple(row.values()) for row in rows[:2]
    ]
    yard = shared.image_id("yard")
    some = shared.facets(keys=["yard", "table", "gone"], among=[yard, 999])
    assert {"dog", "grass"} <= words(some) and "fork" not in words(some)
    assert shared.facets(among=[]) == shared.facets(keys=[]) == []
    assert suggestions.words(shared, "default")[0] == "dog"


def test_facets_of_given_words_count_what_a_query_finds(shared):
    (blob,) = (x for x in shared.image("yard").blobs if x.label == "grass")
    with shared.connection.transaction(force_rollback=True):
        (descriptors,) = phrases.descriptors(
            shared.session, catalog.find(shared.session, "default"), ["red ball"]
        )
        sql = "UPDATE blobsql.blob SET objects = %s WHERE id = %s"
        shared.connection.execute(sql, [descriptors["objects"], blob.id])
        rows = shared.facets(words=["green square", "red ball"])
        assert len(rows) == 2 and rows[0]["images"] >= 1
        for row in rows:
            assert row["images"] == len(shared.query(row["word"], min_score=0.5))


def test_what_has_no_words_is_refused(db, shared):
    paintings.ingest(db, range(1))
    with pytest.raises(UsageError, match="has no vocabulary"):
        db.tags(1)
    with pytest.raises(UsageError, match="can't search by words"):
        db.facets(words=["dog"])
    with pytest.raises(UsageError, match="unknown image i99"):
        shared.tags(99)
    with pytest.raises(UsageError, match="limit is 1,000"):
        shared.facets(words=map(str, range(1001)))


def test_the_command_prints_a_table_json_and_csv(shared, shared_url):
    def run(*more):
        arguments = ["--db", shared_url, "tags", "yard", *more]
        return CliRunner().invoke(main, arguments, catch_exceptions=False).stdout

    assert {line.split()[-1] for line in run().splitlines()} == {"word", "dog", "grass"}
    assert json.loads(run("--json")) == shared.tags("yard")
    lines = run("=a cow", "--min-score", "0", "--csv").removeprefix("\ufeff").splitlines()
    assert [line.split(",")[0] for line in lines] == ["word", "'=a cow"]
