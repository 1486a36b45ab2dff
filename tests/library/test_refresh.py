"""`refresh` brings a collection to a later version of its recipe, and loses nothing."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import psycopg
import pytest

import accounts
import blobsql
import citus
import listings
import paintings
import towers
from blobsql import Region, Source, errors
from blobsql.client.doctor import examine
from blobsql.library import refresh_task, worker_task
from blobsql.store import index, staging
from blobsql.vision.recipes import blobworld, obir_grid
from reference import Reference, assert_top

# A later `blobworld`, as a release might bring: one more feature of blobs, and one of images.
LATER = replace(
    blobworld.RECIPE,
    version=2,
    weights={**blobworld.RECIPE.weights, "categories": 1},
    image_weights={**blobworld.RECIPE.image_weights, "categories": 1},
)
QUERY = "like(b1) AND NOT like(i2)"
KEPT = [
    "SELECT * FROM blobsql.images ORDER BY id",
    "SELECT * FROM blobsql.sources ORDER BY key",
    "SELECT * FROM blobsql.blobs ORDER BY id",
    "SELECT id, mask, supplied FROM blobsql.blob ORDER BY id",
    "SELECT * FROM blobsql.picture ORDER BY image_id",
    "SELECT name, image_id, words, shared, marked_images, owner FROM blobsql.examples ORDER BY 1",
]


@pytest.fixture
def release(monkeypatch):
    """Call this to install the later version."""
    return lambda: monkeypatch.setattr(blobworld, "RECIPE", LATER)


def kept(url):
    return [citus.run(url, statement) for statement in KEPT]


def ingest(target, photos):
    """Ingest a folder's paintings along their true regions."""
    sources = [Source(x, labels=paintings.label_map(int(x.stem))) for x in sorted(photos.iterdir())]
    assert not target.ingest(sources).failed


def categories(url, collection="default"):
    """Return the new feature's descriptors of all blobs, and then of all images, by path."""
    sql = """
        SELECT path, number, categories FROM blobsql.descriptors
        JOIN blobsql.image ON image.id = image_id AND image.collection = %s UNION ALL
        SELECT path, 0, categories FROM blobsql.image_descriptors
        JOIN blobsql.image ON image.id = image_id AND image.collection = %s
    """
    return {(path, n): value for path, n, value in citus.run(url, sql, collection, collection)}


def assert_searches(db):
    assert_top(db.query(QUERY, None), Reference(db.connection).scores(blobsql.parse(QUERY)))


def test_a_refresh_gives_what_a_new_ingest_would_and_keeps_the_rest(db, url, sql, photos, release):
    ingest(db, photos)
    db.set_labels({2: "cow"})
    db.attach({1: {"price": 3}})
    db.save_example("saved", 3)
    db.teach("taught", good=[1, 9], bad=[2])
    sql("UPDATE blobsql.examples SET owner = 'ann'")
    sql("CREATE TABLE mine (id bigint REFERENCES blobsql.blob); INSERT INTO mine VALUES (2)")
    before, uploaded = kept(url), db.blob(1).to_json()

    release()
    assert any("refresh" in (x.remedy or "") for x in examine(url))
    assert_searches(db)
    assert db.refresh() == [("default", "blobworld", 1, 2, 6, 1, [])]
    assert kept(url) == before
    assert_searches(db)
    assert not [x for x in examine(url) if x.verdict == "fault" or "refresh" in (x.remedy or "")]
    assert sql("SELECT count(*) FROM blobsql.staged") == [(0,)]
    assert db.refresh() == [("default", "blobworld", 2, 2, 0, 0, [])]

    db.teach("again", good=[1, 9], bad=[2])
    for name, same in ((":saved", "b3"), (":taught", ":again")):
        assert [x.score for x in db.query(name)] == [x.score for x in db.query(same)]
    assert db.query("like(:old, categories=0)", bindings={"old": uploaded})[0].image_id == 1
    ingest(db.collection("new"), photos)
    assert categories(url) == categories(url, "new")


def test_an_original_that_is_gone_or_changed_is_looked_for_again(db, url, photos, release):
    ingest(db, photos)
    (in_memory,) = paintings.ingest(db, [9])
    away = shutil.copytree(photos, photos.with_name("away"))
    (photos / "1.png").unlink()
    (photos / "2.png").write_bytes(paintings.png(20))
    (photos / "3.png.xmp").write_text(
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="3"/>'
        "</rdf:RDF></x:xmpmeta>"
    )

    release()
    ingest(db.collection("new"), away)
    assert db.collection().refresh().without_original == [2, 3, 4, in_memory]
    assert_searches(db)
    new = {
        (path.replace("away", "photos"), n): x for (path, n), x in categories(url, "new").items()
    }
    found = categories(url)
    errors = [abs(np.frombuffer(found[x], "<f4") - np.frombuffer(new[x], "<f4")).sum() for x in new]
    assert np.median(errors) < 0.1 < max(errors)  # the thumbnails' JPEG is close, but not exact

    shutil.copytree(away, photos, dirs_exist_ok=True)
    (photos / "3.png.xmp").unlink()
    assert db.collection().refresh().without_original == [in_memory]


@pytest.mark.parametrize("step", [(staging, "put"), (staging, "clear"), (index, "rebuild")])
def test_a_stopped_refresh_changes_nothing_and_goes_on(db, url, photos, release, monkeypatch, step):
    ingest(db, photos)
    answers, described = accounts.answers(db), []
    release()
    process, real = refresh_task.process, getattr(*step)

    def counting(tasks, **recipes):
        described.extend(task.image.id for task in tasks)
        return process(tasks, **recipes)

    def stopping(session, *arguments):
        real(session, *arguments)
        with blobsql.connect(url) as other:  # which must neither wait nor see half of the work
            assert accounts.answers(other) == answers
        if step[1] != "put" or arguments[-1].state.image_id == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(refresh_task, "process", counting)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, stopping)
        db.refresh()
    assert accounts.answers(db) == answers
    described.clear()
    assert db.refresh()[0].images == 6
    assert described == ([5, 6] if step[1] == "put" else [])
    assert_searches(db)


def test_what_writers_do_meanwhile_is_refreshed_too(db, url, photos, release, monkeypatch):
    ingest(db, photos)
    release()
    put, boxes = staging.put, [Region((0, 0, 0.5, 0.5)), Region((0.2, 0.2, 1, 1))]

    def write_meanwhile(session, version, staged):
        put(session, version, staged)
        if staged.state.image_id == 4:
            with blobsql.connect(url) as other:
                other.remove([3, 6])
                other.ingest([Source(photos / "0.png", regions=boxes)])
                paintings.ingest(other, [9])

    monkeypatch.setattr(staging, "put", write_meanwhile)
    assert db.refresh()[0].images == 5
    db.collection("new").ingest([Source(photos / "0.png", regions=boxes)])
    assert categories(url, "new").items() < categories(url).items()
    assert all(categories(url).values())


def test_an_ingest_takes_up_the_version_that_a_refresh_brings(
    db, url, photos, release, monkeypatch
):
    paintings.ingest(db, [9])
    process = worker_task.process

    def refresh_meanwhile(*arguments, **options):
        release()
        with blobsql.connect(url) as other:
            other.refresh()
        return process(*arguments, **options)

    monkeypatch.setattr(worker_task, "process", refresh_meanwhile)
    ingest(db, photos)
    assert len(db.images()) == 7
    assert all(categories(url).values())
    assert_searches(db)


def test_an_image_that_cannot_be_described_is_named(db, sql, cli, release):
    paintings.ingest(db, range(3))
    db.teach("broken", good=[1])
    sql("""UPDATE blobsql.examples SET marks = '[]'""")
    sql("UPDATE blobsql.picture SET thumbnail = 'x' WHERE image_id = 3")
    answers = db.query(QUERY)
    release()
    result = cli("refresh")
    assert result.exit_code == 1
    assert "i3 could not be described" in result.stderr
    assert db.query(QUERY) == answers
    db.remove(3)
    assert "has version 2 of blobworld: 2 images described, 0 names" in cli("refresh").stdout
    assert json.loads(cli("refresh", "--json").stdout)[0]["without_original"] == [1, 2]
    assert cli("refresh", "-c", "nothing").exit_code == 2


def test_only_the_owner_refreshes_and_needs_no_extension(new_database, photos, release):
    with (
        new_database() as url,
        accounts.owner(url) as owner,
        accounts.login(url) as writer,
        blobsql.connect(owner) as db,
    ):
        assert db.init().no_functions
        ingest(db, photos)
        db.teach("taught", good=[1, 9], bad=[2])
        citus.run(url, f"GRANT blobsql_writer TO {accounts.name_of(writer)}")
        release()
        with (
            blobsql.connect(writer) as other,
            pytest.raises(errors.SetupError, match="may not"),
        ):
            other.refresh()
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            citus.run(writer, "SELECT FROM blobsql.staged")
        assert db.refresh()[0].names == 1
        assert_searches(db)


def test_a_search_in_the_client_sees_one_version(new_database, photos, release, monkeypatch):
    with new_database() as url, accounts.owner(url) as owner, blobsql.connect(owner) as db:
        db.init()
        ingest(db, photos)
        answers, index_of = db.query(QUERY), index.of

        def refresh_meanwhile(*arguments):
            monkeypatch.setattr(index, "of", index_of)
            with blobsql.connect(owner) as other:
                assert other.refresh()[0].version == 2
                other.remove(answers[0].image_id)
            return index_of(*arguments)

        release()
        monkeypatch.setattr(index, "of", refresh_meanwhile)
        assert db.query(QUERY) == answers


@pytest.mark.parametrize("kind", ["bytea", "text"])
def test_a_followed_table_is_refreshed_from_its_rows(db, url, sql, photos, monkeypatch, kind):
    sql(f"SET DateStyle = German; CREATE TABLE listings (day date PRIMARY KEY, photo {kind})")
    for n in range(3):
        photo = paintings.png(n) if kind == "bytea" else f"{n}.png"
        sql("INSERT INTO listings VALUES (date '2020-01-01' + %s, %s)", n, photo)
    sql(f"SELECT blobsql.follow('listings', 'day', 'photo', recipe => '{listings.RECIPE}')")
    db.work(jobs=0, roots=[photos])
    grid = obir_grid.RECIPE
    later = replace(grid, version=2, weights={**grid.weights, "color": 1})
    monkeypatch.setattr(obir_grid, "RECIPE", later)
    assert len(db.refresh()[0].without_original) == (3 if kind == "text" else 0)
    assert db.refresh(roots=[photos])[0].without_original == []
    assert sql("SHOW DateStyle")[0][0].startswith("German")

    # A worker that began with one version stores nothing by it after a refresh.
    later = replace(later, version=3, weights={**later.weights, "texture": 1})
    process = worker_task.process

    def refresh_meanwhile(*arguments, **options):
        monkeypatch.setattr(obir_grid, "RECIPE", later)
        db.refresh(roots=[photos])
        return process(*arguments, **options)

    monkeypatch.setattr(worker_task, "process", refresh_meanwhile)
    photo = paintings.png(3) if kind == "bytea" else "3.png"
    sql("INSERT INTO listings VALUES ('2021-01-01', %s)", photo)
    db.work(jobs=0, roots=[photos])
    assert len(listings.found(db)) == 4
    assert sql("SELECT id FROM blobsql.blob WHERE color IS NULL OR texture IS NULL") == []


def test_on_a_cluster(photos, release):
    with ExitStack() as stack:
        url = stack.enter_context(citus.database(citus.coordinator()))
        citus.join(url, citus.coordinator())
        db = stack.enter_context(blobsql.connect(url))
        db.init()
        db.distribute(4)
        ingest(db, photos)
        paintings.ingest(db, [9])
        db.teach("taught", good=[1, 9], bad=[2])
        before = kept(url)
        release()
        assert db.refresh() == [("default", "blobworld", 1, 2, 7, 1, [7])]
        assert kept(url) == before
        assert_searches(db)


def test_models_describe_the_stored_regions_as_an_ingest_does(db, url, sql, photos, tmp_path):
    db.ingest(photos, recipe="objects", options=towers.write(tmp_path))
    regions = [Region((0.1, 0.1, 0.6, 0.7), label="cow"), Region(mask=paintings.label_map(0) == 1)]
    db.ingest([Source(photos / "0.png", regions=regions)])
    marks = {"good": db.image(2).blobs[0].id, "bad": db.image(3).blobs[0].id}
    db.teach("taught", **marks, words="red disc")
    select = """
        SELECT objects FROM (SELECT objects FROM blobsql.blob ORDER BY id) x UNION ALL
        SELECT objects FROM (SELECT objects FROM blobsql.scene ORDER BY image_id) x UNION ALL
        SELECT scene FROM (SELECT scene.scene FROM blobsql.scene ORDER BY image_id) x
    """
    new, taught, recipe = sql(select), db.query(":taught"), db.collections()

    # Make it a collection of version 1, whose descriptors are others and whose images lack `scene`.
    (stored,) = sql("SELECT recipe FROM blobsql.collection")[0]
    del stored["image_weights"]["scene"], stored["model"]["dimensions"]
    sql("UPDATE blobsql.collection SET recipe = %s", json.dumps(stored | {"version": 1}))
    sql("UPDATE blobsql.blob SET objects = substr(objects, 100) || substr(objects, 1, 99)")
    sql("UPDATE blobsql.scene SET scene = NULL")
    db.forget_example("taught")
    db.teach("taught", **marks, words="red disc")
    assert db.query(":taught") != taught
    upload = blobsql.segment(photos / "1.png", "objects", options=towers.write(tmp_path))
    assert db.query("like(:it)", bindings={"it": upload})  # of version 2

    (photos / "5.png").rename(tmp_path / "5.png")
    last = "SELECT objects FROM blobsql.blob WHERE image_id = 6 ORDER BY id"
    without_original = sql(last)
    assert db.collection().refresh().without_original == [6]
    assert sql(last) == without_original
    (tmp_path / "5.png").rename(photos / "5.png")
    assert db.refresh() == [("default", "objects", 2, 2, 1, 1, [])]

    assert db.collections() == recipe
    for (before,), (after,) in zip(new, sql(select), strict=True):
        assert (
            abs(np.frombuffer(before, np.int8) - np.frombuffer(after, np.int8).astype(int)).max()
            <= 1
        )
    assert [x.score for x in db.query(":taught")] == pytest.approx(
        [x.score for x in taught], abs=0.02
    )
    assert len(db.query("scene('red disc')")) == 6
